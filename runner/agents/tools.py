"""Gives an agent the skills and the MCP servers of its task, and all that its variant adds.

Each program gets them at the paths that its agent file names. The prompt describes whatever of the task's a
program cannot get in that way.
"""

import posixpath
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import yaml

from runner.agents.files import AgentFiles
from runner.agents.given_files import GivenFiles
from runner.agents.mcp_check import require_answer
from runner.agents.mcp_config import McpConfig, can_describe
from runner.agents.spec import AgentSpec
from runner.agents.variant import INSTRUCTIONS, SKILL_FILE, SKILLS, Variant, inside
from runner.files import MAX_TEXT_BYTES, decode
from runner.sandbox.archive import Member, Upload, copy_of
from runner.sandbox.protocols import Sandbox
from runner.sandbox.task_image import PROMPT_FILE, TaskImage
from runner.task.model import McpServer
from runner.task.tree import Entry, Tree
from runner.text import one_line

MCP_CONFIG_FILE = "/airlock/mcp.json"
_MAX_FRONT_MATTER_BYTES = 16 << 10
# This is the longest description that the Agent Skills specification allows.
_MAX_DESCRIPTION_LENGTH = 1024


@dataclass
class GivenTools:
    """Says what one sandbox was given."""

    files: GivenFiles
    # This ends every prompt.
    prompt_addition: str = ""
    # These are the names of the skills and the MCP servers.
    skills: list[str] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)
    mcp: McpConfig = field(default_factory=lambda: McpConfig([]))


def give_tools(
    task_image: TaskImage, sandbox: Sandbox, programs: Sequence[AgentSpec], files: AgentFiles
) -> GivenTools:
    """Prepares a started sandbox for these programs."""
    spec = task_image.task.spec
    installer = _ToolInstaller(task_image, sandbox, programs)
    sections = [installer.add_skills(spec.skills_dir) if spec.skills_dir else "", installer.add_servers()]
    for program in programs:
        if program.variant:
            installer.add_variant(program, program.variant, files.of(program.variant))
    given = installer.given
    given.files.hide_from_git()
    given.prompt_addition = "".join(f"\n\n{section}" for section in sections if section)
    if given.prompt_addition:
        sandbox.upload(Upload().file(PROMPT_FILE, spec.prompt + given.prompt_addition))
    return given


class _ToolInstaller:
    """Puts skills, MCP settings and instructions into one sandbox.

    The methods for the task's skills and servers return what the prompt has to say of them.
    """

    def __init__(self, task_image: TaskImage, sandbox: Sandbox, programs: Sequence[AgentSpec]) -> None:
        self._task_image = task_image
        self._sandbox = sandbox
        self._programs = programs
        self._files = GivenFiles(task_image, sandbox)
        self.given = GivenTools(self._files)
        # A program that has never been run may not read the paths that its makers' docs name.
        self._reads_paths = bool(programs) and all(program.tried for program in programs)

    def add_skills(self, skills_dir: str) -> str:
        folder = self._files.absolute(skills_dir)
        descriptions = dict(self._skills_in(folder))
        self._sandbox.env["AIRLOCK_SKILLS_DIR"] = folder
        if not descriptions:
            self._task_image.backend.notify(
                f"{self._task_image.task.name}: the agent gets no skill, since its image has no "
                f"{folder}/NAME/{SKILL_FILE}. Check `skills_dir`."
            )
            return ""
        self.given.skills += [path.split("/")[-2] for path in descriptions]
        targets = [self._outside_workspace(program.skills_path) for program in self._programs]
        for target in dict.fromkeys(targets):
            if target and target != folder:
                self._files.make_parents(target)
                self._sandbox.upload(copy_of(self._files_in(folder), target))
        if all(targets) and self._reads_paths:
            return ""
        lines = [f"- {path}: {description}".rstrip(": ") for path, description in descriptions.items()]
        return "\n".join(
            ["You have these skills. When one fits the task, read its file and follow it.", *lines]
        )

    def add_servers(self) -> str:
        """Adds the servers of the task and of the variants. A variant's replaces the task's of that name."""
        task = self._task_image.task.spec
        of_variants = [server for program in self._programs for server in program.variant_servers]
        if not task.mcp_servers and not of_variants:
            return ""
        config = McpConfig([*task.mcp_servers, *of_variants], [*self._task_image.layout.variables, *task.env])
        self.given.mcp = config
        self.given.servers = list(dict.fromkeys(server.name for server in config.servers))
        self._sandbox.env |= config.variables() | {"AIRLOCK_MCP_CONFIG": MCP_CONFIG_FILE}
        self._sandbox.upload(Upload().file(MCP_CONFIG_FILE, config.text("standard")))
        for server in {server.name: server for server in of_variants if server.command}.values():
            require_answer(self._sandbox, server.name, config.command(server))
        not_given = [] if self._reads_paths else list(task.mcp_servers)
        for program in self._programs:
            if program.gets_servers_by_protocol:
                continue
            target = (
                program.mcp_path if program.variant_servers else self._outside_workspace(program.mcp_path)
            )
            if target:
                text = config.text(program.mcp_format, [*task.mcp_servers, *program.variant_servers])
                self._write(target, text.encode())
            not_given += [
                server
                for server in task.mcp_servers
                if not (target and can_describe(program.mcp_format, server))
            ]
        lines = [_describe_server(server, config) for server in task.mcp_servers if server in not_given]
        heading = "You can use these MCP servers. If they are not among your tools, connect to them yourself."
        return "\n".join([heading, *lines]) if lines else ""

    def add_variant(self, program: AgentSpec, variant: Variant, files: Tree) -> None:
        if variant.skills and program.skills_path:
            self._files.write(self._files.absolute(program.skills_path), inside(SKILLS, files))
            self.given.skills += [name for name in variant.skills if name not in self.given.skills]
        if variant.repo_instructions != "keep":
            self._files.remove(program.repo_instructions_paths)
        if not variant.instructions:
            return
        text = files[INSTRUCTIONS].read()
        if variant.repo_instructions == "keep" and self._repo_has(text, program):
            self._task_image.backend.notify(
                f"{variant.name}: the repo of {self._task_image.task.name} has these instructions already, "
                "so every agent reads them. To test them, compare with `repo_instructions: remove`."
            )
        if variant.repo_instructions == "replace":
            self._write(program.repo_instructions_paths[0].strip("/"), text)
        elif program.instructions_path:
            # The other arms read what the image has there, so this one must too.
            of_image = self._sandbox.read(self._files.absolute(program.instructions_path), MAX_TEXT_BYTES)
            self._write(program.instructions_path, of_image + b"\n" + text if of_image else text)

    def _repo_has(self, instructions: bytes, program: AgentSpec) -> bool:
        paths = map(self._files.absolute, program.repo_instructions_paths)
        texts = ((self._sandbox.read(path, MAX_TEXT_BYTES) or b"").strip() for path in paths)
        return any(text and text in instructions for text in texts)

    def _write(self, path: str, content: bytes) -> None:
        folder, name = posixpath.split(self._files.absolute(path))
        self._files.write(folder, {name: Entry(content)})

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
            if len(parts) == 2 and parts[1] == SKILL_FILE:
                start = decode(content.read(_MAX_FRONT_MATTER_BYTES)) if content else ""
                yield posixpath.join(folder, *parts), _description_of(start)
            elif len(parts) == 1 and member.issym():
                yield posixpath.join(folder, *parts, SKILL_FILE), ""

    def _outside_workspace(self, path: str | None) -> str | None:
        """Returns an agent file's path as an absolute one, or None if there is none outside the workspace."""
        absolute = path and self._files.absolute(path)
        return absolute if absolute and not self._files.is_in_workspace(absolute) else None


def _description_of(skill: str) -> str:
    """Returns the description in the YAML front matter of a skill's file, or "" if it has none."""
    with suppress(yaml.YAMLError, RecursionError, StopIteration, LookupError, TypeError):
        description = next(yaml.load_all(skill, yaml.BaseLoader))["description"]
        if isinstance(description, str):
            return one_line(description, _MAX_DESCRIPTION_LENGTH)
    return ""


def _describe_server(server: McpServer, config: McpConfig) -> str:
    if server.transport == "stdio":
        return f"- {server.name}: stdio transport, started with {shlex.join(config.command(server))}"
    headers = [f"{header}: ${variable}" for header, variable in config.header_variables(server).items()]
    needs = f", with the headers {', '.join(headers)}" if headers else ""
    return f"- {server.name}: {server.transport} transport, at {server.url}{needs}"
