"""Speaks the client's side of the Agent Client Protocol: one session, one prompt, and every permission."""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import acp
from acp import schema

from runner import __version__
from runner.agents.mcp_config import McpConfig
from runner.sandbox.model import Pipe
from runner.task.model import McpServer

# What a program gets wrong shows in its trial, and need not also go to the user's terminal.
logging.getLogger("acp").addHandler(logging.NullHandler())
# A program that asks faster than it reads the answers loses the rest of its requests.
_MAX_WAITING_MESSAGES = 1000
_Server = schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio


class Unsupported(Exception):
    """Says what the trial needs and the program lacks."""


@dataclass(frozen=True)
class SessionRequest:
    """Holds all that the program is told."""

    workdir: str
    prompt: str
    model: str
    mcp: McpConfig
    servers: Sequence[McpServer]
    # These are the sandbox's variables, which hold the servers' own.
    env: Mapping[str, str]


class Transport:
    """Carries messages between a program's stdio and the client. Only `deliver` and `end` suit any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop, stdin: Pipe) -> None:
        self._loop = loop
        self._stdin = stdin
        self._inbox: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._delivered = 0
        self._received = 0

    def deliver(self, message: dict[str, Any]) -> None:
        if self._delivered - self._received + self._stdin.backlog < _MAX_WAITING_MESSAGES:
            self._delivered += 1
            self._put(message)

    def end(self) -> None:
        self._put(None)

    async def send(self, message: dict[str, Any]) -> None:
        self._stdin.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        message = await self._inbox.get()
        self._received += 1
        return message

    async def close(self) -> None:
        self._stdin.close()

    def _put(self, message: dict[str, Any] | None) -> None:
        # The loop raises RuntimeError once the client has finished.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, message)


class _Permissions:
    """Answers the program's requests. It offers no files and no terminal, so the program uses its own."""

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        # A lasting permission may be written to a file of the workspace, and so look like the agent's work.
        for kind in ("allow_once", "allow_always"):
            for option in options:
                if option.kind == kind:
                    granted = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                    return schema.RequestPermissionResponse(outcome=granted)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class Client:
    """Leads a program through one session. Its methods raise RequestError for the program's own errors."""

    def __init__(self, transport: Transport, request: SessionRequest) -> None:
        self._connection = acp.connect_to_agent(cast(acp.Client, _Permissions()), transport)
        self._request = request
        self._session_id = ""

    async def open_session(self) -> None:
        about = schema.Implementation(name="airlock", version=__version__)
        hello = await self._connection.initialize(acp.PROTOCOL_VERSION, client_info=about)
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise Unsupported(f"it speaks version {hello.protocol_version}, not {acp.PROTOCOL_VERSION}")
        transports = hello.agent_capabilities.mcp_capabilities if hello.agent_capabilities else None
        servers = [self._describe(server, transports) for server in self._request.servers]
        session = await self._connection.new_session(self._request.workdir, mcp_servers=servers)
        self._session_id = session.session_id
        for option in session.config_options or ():
            if isinstance(option, schema.SessionConfigOptionSelect) and option.category == "model":
                await self._choose_model(option)

    async def prompt(self) -> str:
        """Returns the reason for which the program ended its turn."""
        text = self._request.prompt
        # In this protocol, a prompt that starts with a slash is a command to the program itself.
        if text.lstrip().startswith("/"):
            text = f"Task: {text}"
        block = schema.TextContentBlock(type="text", text=text)
        reply = await self._connection.prompt(self._session_id, [block])
        return reply.stop_reason

    async def close(self) -> None:
        await self._connection.close()

    async def _choose_model(self, option: schema.SessionConfigOptionSelect) -> None:
        """Picks the run's model if the program offers it. Otherwise the program's command has to name it."""
        model = self._request.model
        groups = (getattr(entry, "options", [entry]) for entry in option.options)
        if model != option.current_value and any(each.value == model for group in groups for each in group):
            await self._connection.set_config_option(option.id, self._session_id, model)

    def _describe(self, server: McpServer, transports: schema.McpCapabilities | None) -> _Server:
        config, env = self._request.mcp, self._request.env
        if server.transport == "stdio":
            program, *arguments = config.command(server)
            # A program passes few of its own variables on to a server.
            names = [name for name in config.needed_variables(server) if name in env]
            variables = [schema.EnvVariable(name=name, value=env[name]) for name in names]
            return schema.McpServerStdio(name=server.name, command=program, args=arguments, env=variables)
        is_sse = server.transport == "sse"
        if not (transports and (transports.sse if is_sse else transports.http)):
            raise Unsupported(f"it lacks the transport {server.transport} of the MCP server {server.name}")
        named = config.header_variables(server).items()
        headers = [schema.HttpHeader(name=header, value=env[variable]) for header, variable in named]
        if is_sse:
            return schema.SseMcpServer(type="sse", name=server.name, url=config.url(server), headers=headers)
        return schema.HttpMcpServer(type="http", name=server.name, url=config.url(server), headers=headers)
