"""Writes a list of MCP servers in the configuration format of each agent that reads one."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from runner import secrets
from runner.task.model import McpServer

McpFormat = Literal["standard", "codex", "gemini", "cline"]

_CODEX_START_SECONDS = 60


@dataclass(frozen=True)
class McpConfig:
    """Holds the MCP servers of one trial. Each header's value is in a variable, so no file holds a secret."""

    servers: Sequence[McpServer]
    # A server that the agent starts itself needs these variables of the task and its image.
    inherited_variables: Sequence[str] = ()

    def variables(self) -> dict[str, str]:
        """Returns the variables that hold the headers. Raises BadInput if the host lacks one's value."""
        values = {
            variable: server.headers[header]
            for server in self.servers
            for header, variable in self.header_variables(server).items()
        }
        return secrets.expand(values)

    def header_variables(self, server: McpServer) -> dict[str, str]:
        """Maps each header of a server to the name of the variable that holds its value."""
        prefix = f"AIRLOCK_MCP_HEADER_{self.servers.index(server) + 1}"
        return {header: f"{prefix}_{number}" for number, header in enumerate(server.headers, 1)}

    def text(self, file_format: McpFormat) -> str:
        """Returns the content of the file. It has only the servers that `can_describe` accepts."""
        servers = [server for server in self.servers if can_describe(file_format, server)]
        if file_format == "codex":
            # Codex refuses a server whose name has any other character.
            names = [re.sub(r"[^\w-]", "_", server.name, flags=re.ASCII) for server in servers]
            tables = dict(zip(names, map(self._codex_table, servers), strict=True))
            # Without the 0, Codex goes on without any server that takes over a second to start.
            return f"mcp_optional_startup_grace_ms = 0\nmcp_servers = {_toml_value(tables)}\n"
        entries = {server.name: self._json_entry(file_format, server) for server in servers}
        return json.dumps({"mcpServers": entries}, indent=2) + "\n"

    def _json_entry(self, file_format: McpFormat, server: McpServer) -> Mapping[str, object]:
        if server.transport == "stdio":
            return {"command": server.command, "args": server.args}
        is_sse = server.transport == "sse"
        entry: dict[str, object]
        if file_format == "gemini":
            entry = {"url" if is_sse else "httpUrl": server.url}
        else:
            http_type = "streamableHttp" if file_format == "cline" else "http"
            entry = {"type": "sse" if is_sse else http_type, "url": server.url}
        if variables := self.header_variables(server):
            scope = "env:" if file_format == "cline" else ""
            entry["headers"] = {header: f"${{{scope}{variable}}}" for header, variable in variables.items()}
        return entry

    def _codex_table(self, server: McpServer) -> Mapping[str, object]:
        table: dict[str, object] = {"startup_timeout_sec": _CODEX_START_SECONDS}
        if server.transport == "stdio":
            return table | {
                "command": server.command,
                "args": server.args,
                "env_vars": self.inherited_variables,
            }
        return table | {"url": server.url, "env_http_headers": self.header_variables(server)}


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
