"""Connects one container to the gateway: it drives the relay, and serves the relay's two ports."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

from aiohttp import web

from runner.errors import Fault
from runner.gateway import relay
from runner.gateway.gateway import Access, Gateway
from runner.gateway.providers import MODEL_PORT, PROXY_PORT, container_env
from runner.gateway.proxy import HostList, Proxy
from runner.gateway.routes import NAMED
from runner.gateway.scripted import ScriptedModel
from runner.gateway.server.endpoint import Endpoint
from runner.results import Traffic
from runner.task.limits import Network
from runner.text import tail

PORTS = MODEL_PORT, PROXY_PORT
# How long a call may go on once its agent has ended, so that its usage is still read.
GRACE_SECONDS = 1
_READY_SECONDS = 60
_STDOUT = 1
_KEPT_STDERR_BYTES = 2000
# Putting this in the outbox ends the thread that writes to the relay.
_END_OF_OUTPUT = b""
# The agent gets an error for a malformed request. aiohttp need not also log it to the user's terminal.
_SILENT_LOGGER = logging.Logger("gateway", logging.CRITICAL)


class RelayStdio(Protocol):
    """Gives access to the standard streams of a running relay. Both methods block."""

    def frames(self) -> Iterable[tuple[int, bytes]]:
        """Yields each piece of the relay's output with its channel: 1 for stdout, and 2 for stderr."""

    def write(self, data: bytes) -> None:
        """Writes to the relay's stdin."""


class Session:
    """Serves the model calls and the proxy requests of one container.

    Each container has a relay and a session of its own, so a call needs no token to say whose it is. The
    public methods are for the trial's thread, and the coroutines run on the gateway's thread.
    """

    def __init__(
        self, gateway: Gateway, access: Access, stdio: RelayStdio, ports: tuple[int, int] = PORTS
    ) -> None:
        """Waits until the relay listens on `ports`: one for model calls, and one for the proxy."""
        self.gateway = gateway
        self.access = access
        self.ports = ports
        # Connects the container to the open network, or disconnects it. Whoever starts the container sets it.
        self.set_online: Callable[[bool], None] = lambda _: None
        # The container reaches these hosts without the proxy. Whoever starts the container sets this too.
        self.local_hosts: Sequence[str] = ()
        self._stdio = stdio
        self._model_port = ports[0]
        self._hosts = _listed_hosts(access.network)
        self._proxy = Proxy(self._hosts, lambda: self._connect(self._model_port))
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._relay_stderr = b""
        self._open_calls: set[asyncio.Task[object]] = set()
        gateway.wait(self._start())

    @property
    def env(self) -> dict[str, str]:
        """Returns the variables that point the container's programs at the relay."""
        env = container_env(self.access.providers)
        if self.access.route and self.access.model:
            env |= NAMED[self.access.route].container_env(self.access.model)
        if self._hosts.rules:
            env |= self._hosts.env(self.local_hosts)
        return env

    @property
    def traffic(self) -> Traffic:
        return Traffic(
            last_status=self.endpoint.faults.last_status,
            retries=self.endpoint.retrier.retries,
            refused_hosts=list(self._proxy.refused),
            scripted=isinstance(self.access.local_model, ScriptedModel),
            control_usage=self.endpoint.faults.control_usage,
        )

    @property
    def seconds(self) -> dict[str, float]:
        """Returns how long the trial waited for its model's replies, and how long between retries."""
        retrying = self.endpoint.retrier.waiting.seconds
        return {"model": max(self.endpoint.calling.seconds - retrying, 0.0), "retry": retrying}

    def settle(self) -> None:
        """Ends the open calls once the agent has stopped. After this, `endpoint.fault` is final.

        Raises any error that happened on Airlock's side during the trial.
        """
        self.gateway.wait(self._end_connections(GRACE_SECONDS))
        if self.endpoint.internal_error:
            raise self.endpoint.internal_error
        if self._relay_task.done():
            raise Fault("engine", "the relay to the gateway ended during the trial", transient=True)
        if self.access.afterwards is not None:
            self._restrict_to(self.access.afterwards)
        self.provider_fault()

    def provider_fault(self) -> Fault | None:
        """Returns the provider's fault, if the agent has not recovered from one. May make a control call."""
        return self.gateway.wait(self.endpoint.find_fault())

    def close(self) -> None:
        self._outbox.put(_END_OF_OUTPUT)
        if self.gateway.loop.is_running():
            self.gateway.wait(self._stop())

    def _restrict_to(self, network: Network) -> None:
        """Takes the model from whatever the agent left running, and gives it only the checks' network."""
        self.access.providers = ()
        if network != "open":
            self._proxy.hosts = _listed_hosts(network)
            if self.access.network == "open":
                self.set_online(False)

    async def _start(self) -> None:
        # These objects bind to the event loop, so they are made on its thread.
        self.endpoint = Endpoint(self.gateway, self.access)
        self._server = web.Server(self._handle_call, access_log=None, logger=_SILENT_LOGGER)
        reader = asyncio.StreamReader()
        self._multiplexer = relay.Multiplexer(reader, self._outbox.put)

        threading.Thread(target=self._read_from_relay, args=(reader,), daemon=True).start()
        threading.Thread(target=self._write_to_relay, daemon=True).start()
        self._relay_task = asyncio.create_task(self._multiplexer.run(self._connect))
        ready = asyncio.create_task(self._multiplexer.ready.wait())
        await asyncio.wait([ready, self._relay_task], timeout=_READY_SECONDS, return_when="FIRST_COMPLETED")
        if not ready.done():
            ready.cancel()
            self._outbox.put(_END_OF_OUTPUT)
            raise Fault("engine", f"the relay did not start: {tail(self._relay_stderr)}", transient=True)

    async def _stop(self) -> None:
        self._relay_task.cancel()
        await self._end_connections(grace_seconds=0)

    async def _handle_call(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._open_calls.add(task)
        try:
            return await self.endpoint.handle(request)
        finally:
            self._open_calls.discard(task)

    async def _connect(self, port: int) -> relay.Streams:
        """Opens a connection, inside this process, to the server for one of the relay's ports."""
        client_end, server_end = socket.socketpair()
        if port == self._model_port:
            await self.gateway.loop.connect_accepted_socket(self._server, server_end)
        else:
            reader, writer = await asyncio.open_connection(sock=server_end)
            self._multiplexer.spawn(self._proxy.serve(reader, writer))
        return await asyncio.open_connection(sock=client_end)

    async def _end_connections(self, grace_seconds: float) -> None:
        await self._multiplexer.close_connections()
        if calls := set(self._open_calls):
            await asyncio.wait(calls, timeout=grace_seconds)
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)

    def _read_from_relay(self, reader: asyncio.StreamReader) -> None:
        # The multiplexer's flow control bounds what can wait in `reader`, and in the outbox.
        loop = self.gateway.loop
        # The loop raises RuntimeError once it has closed.
        with suppress(RuntimeError):
            for channel, data in self._stdio.frames():
                if channel == _STDOUT:
                    loop.call_soon_threadsafe(reader.feed_data, data)
                else:
                    self._relay_stderr = (self._relay_stderr + data)[-_KEPT_STDERR_BYTES:]
            loop.call_soon_threadsafe(reader.feed_eof)

    def _write_to_relay(self) -> None:
        with suppress(OSError, ValueError):
            for data in iter(self._outbox.get, _END_OF_OUTPUT):
                self._stdio.write(data)


def _listed_hosts(network: Network) -> HostList:
    return HostList(network if isinstance(network, list) else [])
