"""Defines a variant, which is what an agent file adds to the agent that it extends."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from runner import secrets
from runner.agents.instructions import read_instructions
from runner.documents import Strict
from runner.errors import BadInput
from runner.files import read_text
from runner.task.model import McpServer
from runner.task.tree import Entry, Tree, read_tree, tree_digest, with_runnable_scripts
from runner.text import counted

RepoInstructions = Literal["keep", "replace", "remove"]
# The files of --agent-dir, and those of a variant, are mounted here.
AGENT_DIR = "/opt/agent"
# A variant's own files are stored under these names.
INSTRUCTIONS = "instructions.md"
SKILLS = "skills"
FILES = "files"
SKILL_FILE = "SKILL.md"
_SHOWN_DIGEST_LENGTH = 6


class VariantServer(McpServer):
    """Describes an MCP server of a variant. Its texts may refer to the host's variables as ${NAME}."""

    env: dict[str, str] = {}

    @property
    def texts(self) -> list[str]:
        return [self.command or "", *self.args, self.url or "", *self.headers.values(), *self.env.values()]

    def check_host(self) -> None:
        """Raises BadInput if this host lacks one of the server's variables."""
        try:
            for text in self.texts:
                secrets.expand_text(text)
        except BadInput as error:
            raise BadInput(f"The MCP server {self.name} {error}") from None
        self.remote_host()

    def remote_host(self) -> str | None:
        """Returns the HOST:PORT that the agent must be let through to, unless it is its own container."""
        try:
            url = urlsplit(secrets.expand_text(self.url or ""))
            port = url.port or (443 if url.scheme == "https" else 80)
        except ValueError:
            raise BadInput(f"The MCP server {self.name} has a bad host or port. Check its `url`.") from None
        return None if url.hostname in (None, "localhost", "127.0.0.1", "::1") else f"{url.hostname}:{port}"


class Variant(Strict):
    """Holds what one arm of an experiment gets besides its base. Paths are those on the host."""

    name: str
    instructions: str | None = None
    repo_instructions: RepoInstructions = "keep"
    # This has each skill's folder by its name.
    skills: dict[str, str] = {}
    servers: list[VariantServer] = []
    args: list[str] = []
    # Each pair is a path under AGENT_DIR, and the file or folder that goes there. A later one wins.
    files: list[tuple[str, str]] = []
    # The run stores the variant's files in a folder of this name.
    folder: str = ""
    # This describes those files, and the keys of the base that get other values, in a few words each.
    summary: dict[str, str] = {}

    def read_files(self) -> Tree:
        """Returns all that the run must store for this variant."""
        tree = {}
        if self.instructions:
            tree[INSTRUCTIONS] = Entry(read_instructions(Path(self.instructions)).encode())
        for name, folder in self.skills.items():
            skill = with_runnable_scripts(_read_skill(Path(folder)))
            # Agents do not find the front matter behind a byte order mark.
            skill[SKILL_FILE] = Entry(read_text(Path(folder, SKILL_FILE)).encode())
            tree |= under(f"{SKILLS}/{name}", skill)
        for target, source in self.files:
            path = Path(source)
            files = read_agent_folder(path) if path.is_dir() else {path.name: Entry(path, executable=True)}
            tree |= under(f"{FILES}/{target}".rstrip("/"), with_runnable_scripts(files))
        return tree

    def describe_files(self, tree: Tree) -> Iterator[tuple[str, str]]:
        """Yields the entries of `summary` for what `read_files` returned."""

        def describe(files: Tree, size: str = "") -> str:
            return f"{size or counted(len(files), 'file')}, {tree_digest(files)[:_SHOWN_DIGEST_LENGTH]}"

        if self.instructions:
            lines = counted(len(tree[INSTRUCTIONS].read().splitlines()), "line")
            yield (
                "instructions",
                f"{Path(self.instructions).name} ({describe({'': tree[INSTRUCTIONS]}, lines)})",
            )
        for name in self.skills:
            yield f"skill {name}", describe(inside(f"{SKILLS}/{name}", tree))
        if self.files:
            yield "files", describe(inside(FILES, tree))

    def settings(self) -> dict[str, str]:
        """Describes each addition in a few words, for a report to show how two arms differ."""
        settings = dict(self.summary)
        if self.repo_instructions != "keep":
            settings["repo_instructions"] = self.repo_instructions
        for server in self.servers:
            variables = [f"{name}={value}" for name, value in server.env.items()]
            words = [*variables, server.command or "", *server.args]
            settings[f"MCP server {server.name}"] = server.url or " ".join(words)
        if self.args:
            settings["args"] = shlex.join(self.args)
        return settings


def read_agent_folder(folder: Path) -> Tree:
    """Reads a folder of an agent's own files, without any git repository in it."""
    return read_tree(folder, lambda path: path.rpartition("/")[2] == ".git")


def _read_skill(folder: Path) -> Tree:
    """A link that leaves the skill would lead nowhere in a container, so what it leads to takes its place."""
    tree = dict(read_agent_folder(folder))
    for path, entry in list(tree.items()):
        target = Path(os.path.realpath(folder / path))
        if entry.kind == "link" and not target.is_relative_to(folder):
            del tree[path]
            tree |= under(path, read_agent_folder(target)) if target.is_dir() else {path: Entry(target)}
    return tree


def under(folder: str, tree: Tree) -> dict[str, Entry]:
    return {f"{folder}/{path}": entry for path, entry in tree.items()}


def inside(folder: str, tree: Tree) -> dict[str, Entry]:
    prefix = f"{folder}/"
    return {path.removeprefix(prefix): entry for path, entry in tree.items() if path.startswith(prefix)}
