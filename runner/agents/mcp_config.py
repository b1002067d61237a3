"""Writes a list of MCP servers in the configuration format of each agent that reads one."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from runner import secrets
from runner.agents.variant import VariantServer
from runner.task.model import McpServer

McpFormat = Literal["standard", "codex", "gemini", "cline"]

_CODEX_START_SECONDS = 60


@dataclass(frozen=True)
class McpConfig:
    """Holds the MCP servers of one trial.

    The values of headers, and of a server's own variables, are in variables too, so no file holds a secret.
    """

    servers: Sequence[McpServer]
    # A server that the agent starts itself needs these variables of the task and its image.
    inherited_variables: Sequence[str] = ()

    def variables(self) -> dict[str, str]:
        """Returns the variables that hold those values. Raises BadInput if the host lacks one."""
        values: dict[str, str] = {}
        for server in self.servers:
            values |= {
                variable: server.headers[name] for name, variable in self.header_variables(server).items()
            }
            values |= {
                variable: _env_of(server)[name] for name, variable in self._env_variables(server).items()
            }
        return secrets.expand(values)

    def header_variables(self, server: McpServer) -> dict[str, str]:
        """Maps each header of a server to the name of the variable that holds its value."""
        return self._numbered("HEADER", server, server.headers)

    def needed_variables(self, server: McpServer) -> list[str]:
        """Returns the variables that an agent must pass on to a server which it starts."""
        return [*self.inherited_variables, *self._env_variables(server).values()]

    def url(self, server: McpServer) -> str:
        return _expanded(server, server.url or "")

    def command(self, server: McpServer) -> list[str]:
        """Returns the program and the arguments that start a server on stdio."""
        words = [_expanded(server, word) for word in (server.command or "", *server.args)]
        variables = self._env_variables(server)
        if not variables:
            return words
        settings = " ".join(f'{shlex.quote(name)}="${variable}"' for name, variable in variables.items())
        return ["sh", "-c", f'exec env {settings} "$@"', "sh", *words]

    def text(self, file_format: McpFormat, only: Sequence[McpServer] | None = None) -> str:
        """Returns the content of the file. It has only the servers that `can_describe` accepts."""
        chosen = self.servers if only is None else only
        servers = [server for server in chosen if can_describe(file_format, server)]
        if file_format == "codex":
            # Codex refuses a server whose name has any other character.
            names = [re.sub(r"[^\w-]", "_", server.name, flags=re.ASCII) for server in servers]
            tables = dict(zip(names, map(self._codex_table, servers), strict=True))
            # Without the 0, Codex goes on without any server that takes over a second to start.
            return f"mcp_optional_startup_grace_ms = 0\nmcp_servers = {_toml_value(tables)}\n"
        entries = {server.name: self._json_entry(file_format, server) for server in servers}
        return json.dumps({"mcpServers": entries}, indent=2) + "\n"

    def _env_variables(self, server: McpServer) -> dict[str, str]:
        return self._numbered("ENV", server, _env_of(server))

    def _numbered(self, kind: str, server: McpServer, names: Iterable[str]) -> dict[str, str]:
        prefix = f"AIRLOCK_MCP_{kind}_{self.servers.index(server) + 1}"
        return {name: f"{prefix}_{number}" for number, name in enumerate(names, 1)}

    def _json_entry(self, file_format: McpFormat, server: McpServer) -> Mapping[str, object]:
        if server.transport == "stdio":
            program, *arguments = self.command(server)
            return {"command": program, "args": arguments}
        is_sse = server.transport == "sse"
        url = self.url(server)
        entry: dict[str, object]
        if file_format == "gemini":
            entry = {"url" if is_sse else "httpUrl": url}
        else:
            http_type = "streamableHttp" if file_format == "cline" else "http"
            entry = {"type": "sse" if is_sse else http_type, "url": url}
        if variables := self.header_variables(server):
            scope = "env:" if file_format == "cline" else ""
            entry["headers"] = {header: f"${{{scope}{variable}}}" for header, variable in variables.items()}
        return entry

    def _codex_table(self, server: McpServer) -> Mapping[str, object]:
        table: dict[str, object] = {"startup_timeout_sec": _CODEX_START_SECONDS}
        if server.transport == "stdio":
            program, *arguments = self.command(server)
            variables = self.needed_variables(server)
            return table | {"command": program, "args": arguments, "env_vars": variables}
        return table | {"url": self.url(server), "env_http_headers": self.header_variables(server)}


def _env_of(server: McpServer) -> Mapping[str, str]:
    return server.env if isinstance(server, VariantServer) else {}


def _expanded(server: McpServer, text: str) -> str:
    """A task's server refers to the host's variables only in its headers."""
    return secrets.expand_text(text) if isinstance(server, VariantServer) else text


def can_describe(file_format: McpFormat, server: McpServer) -> bool:
    """Returns whether an agent that reads this format can connect to the server. Codex lacks SSE."""
    return not (file_format == "codex" and server.transport == "sse")


def _toml_value(value: object) -> str:
    """Writes a mapping as an inline table. TOML spells text, numbers and their lists as JSON does."""
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{_toml_value(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
        )
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
