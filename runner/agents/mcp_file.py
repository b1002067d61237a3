"""Reads a variant's `mcp` file, which has the usual form {"mcpServers": ...}."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from runner.agents.variant import AGENT_DIR, VariantServer
from runner.documents import Document, pasting_fix
from runner.errors import BadInput
from runner.files import read_text, safe_name

_URL = re.compile(r"https?://[^/\s]+\S*|\$\{.*")
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar")


class _Server(BaseModel):
    """Holds one entry of the file. Keys that only one client knows, such as `autoApprove`, are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    type: Literal["stdio", "sse", "http", "streamable-http", "streamableHttp"] | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = Field(None, validation_alias=AliasChoices("url", "httpUrl", "serverUrl"))
    headers: dict[str, str] = {}
    disabled: bool = False

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server needs either a `command` or a `url`. Give it one of them")
        if self.url and not _URL.fullmatch(self.url):
            raise ValueError(f"'{self.url}' is no address of a server. Write it like https://example.com/mcp")
        if self.cwd:
            raise ValueError("`cwd` is not supported, since a server starts in the workspace. Drop it")
        return self


class _McpFile(BaseModel):
    """Holds the whole file."""

    model_config = ConfigDict(defer_build=True)

    servers: dict[str, _Server] = Field(validation_alias=AliasChoices("mcpServers", "servers"))


class McpServers(NamedTuple):
    """Holds the servers of a file, and the scripts that they need as entries for `Variant.files`."""

    servers: list[VariantServer]
    scripts: list[tuple[str, str]]


def read_mcp_file(file: Path, folders: Sequence[Path]) -> McpServers:
    """`folders` are the variant's `files`. A path of the host becomes the path that the container has."""
    found = McpServers([], [])

    def in_container(server: str, word: str, is_command: bool = False) -> str:
        path = (file.parent / word).resolve() if "\0" not in word and len(word) < 255 else None
        if path is None or not path.is_file() or (is_command and "/" not in word):
            return word
        for folder in folders:
            if path.is_relative_to(folder):
                return f"{AGENT_DIR}/{path.relative_to(folder).as_posix()}"
        # Any other word may well mean a file of the workspace or of the image.
        if path.suffix in _SCRIPT_SUFFIXES or (is_command and not Path(word).is_absolute()):
            target = f"mcp/{safe_name(server)}"
            found.scripts.append((target, str(path)))
            return f"{AGENT_DIR}/{target}/{path.name}"
        return word

    for name, server in _parse(file).servers.items():
        if server.disabled:
            continue
        remote_transport: Literal["sse", "streamable-http"] = (
            "sse" if server.type == "sse" else "streamable-http"
        )
        found.servers.append(
            VariantServer(
                name=name or "unnamed",
                transport="stdio" if server.command else remote_transport,
                command=server.command and in_container(name, server.command, is_command=True),
                args=[in_container(name, word) for word in server.args],
                env=server.env,
                url=server.url,
                headers=server.headers,
            )
        )
    if not found.servers:
        raise BadInput(f"{file}: has no server that is enabled. Add one under `mcpServers`.")
    return found


def _parse(file: Path) -> _McpFile:
    text = read_text(file)
    try:
        data = json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        fix = pasting_fix(text, error.lineno) or "Remove any comment or trailing comma, and use plain quotes"
        raise BadInput(f"{file}:{error.lineno}: is not valid JSON ({error.msg}). {fix}.") from None
    except RecursionError:
        raise BadInput(f"{file}: is nested too deeply. Flatten it.") from None
    return Document(file, data).parse(_McpFile)
