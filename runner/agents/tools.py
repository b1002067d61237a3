"""Gives an agent the skills and the MCP servers of its task.

Each program gets them at the paths that its agent file names. The prompt describes whatever a program cannot
get in that way. Nothing is written inside the workspace, where it would count as the agent's work.
"""

import posixpath
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import yaml

from runner.agents.mcp_config import McpConfig, can_describe
from runner.agents.spec import AgentSpec
from runner.files import decode
from runner.sandbox.archive import ROOT, Member, Upload, copy_of
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.task.model import McpServer
from runner.text import one_line

MCP_CONFIG_FILE = "/airlock/mcp.json"
_SKILL_FILE = "SKILL.md"
_MAX_FRONT_MATTER_BYTES = 16 << 10
# This is the longest description that the Agent Skills specification allows.
_MAX_DESCRIPTION_LENGTH = 1024


def give_tools(task_image: TaskImage, sandbox: Sandbox, programs: Sequence[AgentSpec]) -> str:
    """Prepares a started sandbox for these programs. Returns the text that it added to the prompt, if any."""
    spec = task_image.task.spec
    installer = _ToolInstaller(task_image, sandbox, programs)
    sections = []
    if spec.skills_dir:
        sections.append(installer.add_skills(spec.skills_dir))
    if spec.mcp_servers:
        sections.append(installer.add_servers(spec.mcp_servers))
    addition = "".join(f"\n\n{section}" for section in sections if section)
    if addition:
        sandbox.upload(Upload().file(PROMPT_FILE, spec.prompt + addition))
    return addition


class _ToolInstaller:
    """Puts skills and MCP settings into one sandbox. Its methods return what the prompt has to say."""

    def __init__(self, task_image: TaskImage, sandbox: Sandbox, programs: Sequence[AgentSpec]) -> None:
        self._task_image = task_image
        self._layout = task_image.layout
        self._home = sandbox.env.get("HOME") or task_image.layout.home
        self._sandbox = sandbox
        self._programs = programs
        # A program that has never been run may not read the paths that its makers' docs name.
        self._reads_paths = bool(programs) and all(program.tried for program in programs)

    def add_skills(self, skills_dir: str) -> str:
        folder = self._absolute(skills_dir)
        descriptions = dict(self._skills_in(folder))
        self._sandbox.env["AIRLOCK_SKILLS_DIR"] = folder
        if not descriptions:
            self._task_image.backend.notify(
                f"{self._task_image.task.name}: the agent gets no skill, since its image has no "
                f"{folder}/NAME/{_SKILL_FILE}. Check `skills_dir`."
            )
            return ""
        targets = [self._usable_path(program.skills_path) for program in self._programs]
        for target in dict.fromkeys(targets):
            if target and target != folder:
                self._make_parents(target)
                self._sandbox.upload(copy_of(self._files_in(folder), target))
        if all(targets) and self._reads_paths:
            return ""
        lines = [f"- {path}: {description}".rstrip(": ") for path, description in descriptions.items()]
        return "\n".join(
            ["You have these skills. When one fits the task, read its file and follow it.", *lines]
        )

    def add_servers(self, servers: Sequence[McpServer]) -> str:
        config = McpConfig(servers, [*self._layout.variables, *self._task_image.task.spec.env])
        self._sandbox.env |= config.variables() | {"AIRLOCK_MCP_CONFIG": MCP_CONFIG_FILE}
        self._sandbox.upload(Upload().file(MCP_CONFIG_FILE, config.text("standard")))
        not_given = [] if self._reads_paths else list(servers)
        for program in self._programs:
            target = self._usable_path(program.mcp_path)
            if target:
                self._make_parents(target)
                owner = self._layout.owner if self._is_in_home(target) else ROOT
                self._sandbox.upload(Upload().file(target, config.text(program.mcp_format), owner))
            not_given += [
                server for server in servers if not (target and can_describe(program.mcp_format, server))
            ]
        if not not_given:
            return ""
        lines = [_describe_server(server, config) for server in servers if server in not_given]
        return "\n".join(
            [
                "You can use these MCP servers. If they are not among your tools, connect to them yourself.",
                *lines,
            ]
        )

    def _files_in(self, folder: str) -> Iterator[Member]:
        """Yields a folder's content. Each link points at its own original, so that it works from a copy."""
        # The dot follows `folder` if that is a link itself.
        for member, content in self._sandbox.download(f"{folder}/."):
            if member.issym():
                member.linkname = posixpath.join(folder, member.name.partition("/")[2])
            yield member, content

    def _skills_in(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yields the path and the description of each skill's file."""
        for member, content in self._files_in(folder):
            parts = member.name.split("/")[1:]
            if len(parts) == 2 and parts[1] == _SKILL_FILE:
                start = decode(content.read(_MAX_FRONT_MATTER_BYTES)) if content else ""
                yield posixpath.join(folder, *parts), _description_of(start)
            elif len(parts) == 1 and member.issym():
                yield posixpath.join(folder, *parts, _SKILL_FILE), ""

    def _absolute(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            path = self._home + path[1:]
        return posixpath.normpath(posixpath.join(self._layout.workdir, path))

    def _usable_path(self, path: str | None) -> str | None:
        """Returns an agent file's path as an absolute one, or None if there is none outside the workspace."""
        if path is None:
            return None
        absolute = self._absolute(path)
        workdir = self._layout.workdir
        # With a workdir of /, no file is collected as work.
        return None if workdir != "/" and PurePosixPath(absolute).is_relative_to(workdir) else absolute

    def _is_in_home(self, path: str) -> bool:
        return PurePosixPath(path).is_relative_to(self._home)

    def _make_parents(self, path: str) -> None:
        """Makes the missing folders in the agent's home. Those that the engine makes would be root's."""
        for parent in map(str, reversed(PurePosixPath(path).parents)):
            if self._is_in_home(parent) and parent != "/" and not self._sandbox.stat(parent):
                self._sandbox.upload(Upload().folder(parent, self._layout.owner))


def _description_of(skill: str) -> str:
    """Returns the description in the YAML front matter of a skill's file, or "" if it has none."""
    with suppress(yaml.YAMLError, RecursionError, StopIteration, LookupError, TypeError):
        description = next(yaml.load_all(skill, yaml.BaseLoader))["description"]
        if isinstance(description, str):
            return one_line(description, _MAX_DESCRIPTION_LENGTH)
    return ""


def _describe_server(server: McpServer, config: McpConfig) -> str:
    if server.transport == "stdio":
        command = shlex.join([server.command or "", *server.args])
        return f"- {server.name}: stdio transport, started with {command}"
    headers = [f"{header}: ${variable}" for header, variable in config.header_variables(server).items()]
    needs = f", with the headers {', '.join(headers)}" if headers else ""
    return f"- {server.name}: {server.transport} transport, at {server.url}{needs}"
