"""One container's way out: its relay, and what answers on the relay's two ports."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

from aiohttp import web

from runner.errors import Fault
from runner.gateway import relay
from runner.gateway.endpoint import Endpoint
from runner.gateway.gateway import Access, Gateway
from runner.gateway.hosts import HostList
from runner.gateway.providers import MODEL_PORT, PROXY_PORT, stand_ins
from runner.gateway.proxy import Proxy
from runner.gateway.scripted import ScriptedModel
from runner.results import Traffic
from runner.task.limits import Network
from runner.text import tail

PORTS = MODEL_PORT, PROXY_PORT
_READY_SECONDS = 60
# How long a call may go on once its agent has ended, so that its usage is still read.
_GRACE_SECONDS = 1
_STDOUT = 1
# What an agent sends amiss is answered to the agent, and is no news for the terminal.
_SILENT = logging.Logger("gateway", logging.CRITICAL)


class Wire(Protocol):
    """The relay's stdio. Both calls block."""

    def frames(self) -> Iterable[tuple[int, bytes]]: ...

    def write(self, data: bytes) -> None: ...


class Session:
    """Nothing in it is shared with another container, so no call needs to say whose it is."""

    def __init__(self, gateway: Gateway, access: Access, wire: Wire, ports: tuple[int, int] = PORTS) -> None:
        self.gateway = gateway
        self.access = access
        self.ports = ports
        self.hosts = HostList(access.network if isinstance(access.network, list) else [])
        self.proxy = Proxy(self.hosts, lambda: self._connect(ports[0]))
        # Docker's name for the network that the container must join.
        self.network = ""
        self.set_online: Callable[[bool], None] = lambda _: None
        self._outbox: SimpleQueue[bytes] = SimpleQueue()
        self._complaints = b""
        gateway.wait(self._start(wire))

    @property
    def env(self) -> dict[str, str]:
        return stand_ins(self.access.providers) | (self.hosts.env if self.hosts.rules else {})

    @property
    def traffic(self) -> Traffic:
        return Traffic(
            last_status=self.endpoint.blame.last_status,
            retries=self.endpoint.retrier.retries,
            refused_hosts=list(self.proxy.refused),
            scripted=isinstance(self.access.stand_in, ScriptedModel),
            control_usage=self.endpoint.blame.control_usage,
        )

    @property
    def seconds(self) -> dict[str, float]:
        waited = self.endpoint.retrier.waiting.seconds
        return {"model": max(self.endpoint.calling.seconds - waited, 0.0), "retry": waited}

    def settle(self) -> None:
        """Ends the open calls, settles `endpoint.fault`, and raises what went wrong on Airlock's side."""
        self.gateway.wait(self._hang_up())
        if self.endpoint.breakdown:
            raise self.endpoint.breakdown
        if self._linked.done():
            raise Fault("engine", "the relay to the gateway ended during the trial", transient=True)
        if self.access.afterwards is not None:
            self._narrow(self.access.afterwards)
        self.provider_fault()

    def provider_fault(self) -> Fault | None:
        """Returns the provider's fault, if the agent has not recovered from one. It may make a control."""
        return self.gateway.wait(self.endpoint.find_fault())

    def _narrow(self, network: Network) -> None:
        """What the agent left running loses its model, and reaches no more than the checks do."""
        self.access.providers = ()
        if network != "open":
            self.proxy.hosts = HostList(network if isinstance(network, list) else [])
            if self.access.network == "open":
                self.set_online(False)

    def close(self) -> None:
        self._outbox.put(b"")
        if self.gateway.loop.is_running():
            self.gateway.wait(self._hang_up(for_good=True))

    async def _start(self, wire: Wire) -> None:
        self.endpoint = Endpoint(self.gateway, self.access)
        self._calls: set[asyncio.Task[object]] = set()
        self._server = web.Server(self._handle, access_log=None, logger=_SILENT)
        reader = asyncio.StreamReader()
        self._link = relay.Link(reader, self._outbox.put)
        threading.Thread(target=self._read, args=(wire, reader), daemon=True).start()
        threading.Thread(target=self._write, args=(wire,), daemon=True).start()
        self._linked = asyncio.create_task(self._link.run(self._connect))
        ready = asyncio.create_task(self._link.ready.wait())
        await asyncio.wait([ready, self._linked], timeout=_READY_SECONDS, return_when="FIRST_COMPLETED")
        if ready.cancel():
            self._outbox.put(b"")
            raise Fault("engine", f"the relay did not start: {tail(self._complaints)}", transient=True)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            return await self.endpoint.handle(request)
        finally:
            self._calls.discard(task)

    async def _connect(self, port: int) -> relay.Streams:
        near, far = socket.socketpair()
        if port == self.ports[0]:
            await self.gateway.loop.connect_accepted_socket(self._server, far)
        else:
            self._link.spawn(self.proxy.serve(*await asyncio.open_connection(sock=far)))
        return await asyncio.open_connection(sock=near)

    async def _hang_up(self, for_good: bool = False) -> None:
        if for_good:
            self._linked.cancel()
        await self._link.close()
        if calls := set(self._calls):
            await asyncio.wait(calls, timeout=0 if for_good else _GRACE_SECONDS)
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)

    def _read(self, wire: Wire, reader: asyncio.StreamReader) -> None:
        # The link's windows bound what can wait in `reader`, and in the outbox.
        loop = self.gateway.loop
        with suppress(RuntimeError):
            for channel, data in wire.frames():
                if channel == _STDOUT:
                    loop.call_soon_threadsafe(reader.feed_data, data)
                else:
                    self._complaints = (self._complaints + data)[-2000:]
            loop.call_soon_threadsafe(reader.feed_eof)

    def _write(self, wire: Wire) -> None:
        with suppress(OSError, ValueError):
            for data in iter(self._outbox.get, b""):
                wire.write(data)
