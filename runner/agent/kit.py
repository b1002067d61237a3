"""An agent's programs and files, as read-only mounts for any task's image."""

import re
import shlex
from dataclasses import dataclass, replace

from runner.agent.desk import Ending
from runner.agent.setup import Setup
from runner.errors import Fault
from runner.sandbox import volumes
from runner.sandbox.container import Mount, read_only
from runner.sandbox.environment import Environment
from runner.sandbox.process import Clock, Shell
from runner.task.tree import Tree
from runner.text import one_line

OWN_FILES = "/opt/agent"
_CANNOT_START = re.compile(
    rb"not found|No such file|format error|cannot execute|Permission denied|error while loading|relocating"
)
_LOADER_FAILED = re.compile(rb"GLIBC_[\d.]+' not found|Syntax error: .* unexpected|syntax error: unexpected")
_CHECK_SECONDS = 20


@dataclass(frozen=True)
class Kit:
    setup: Setup
    mounts: list[Mount]
    folders: list[str]
    # By program. Null for one that the user's own build stands in for.
    versions: dict[str, str | None]

    @classmethod
    def install(cls, environment: Environment, setup: Setup, files: Tree) -> "Kit":
        engine, mounts, folders = environment.engine, [], []
        versions: dict[str, str | None] = {}
        if setup.has_files:
            mounts.append(read_only(volumes.holding(engine, files, environment.image), OWN_FILES))
            folders += [OWN_FILES, f"{OWN_FILES}/bin"]
        for program in {program.prefix: program for program in setup.programs}.values():
            is_replaced = setup.has_files and not {program.name, f"bin/{program.name}"}.isdisjoint(files)
            versions[program.name] = None if is_replaced else program.version
            if program.install and not is_replaced:
                volume = volumes.installed(engine, program.name, program.install, program.prefix)
                mounts.append(read_only(volume, program.prefix))
                folders.append(f"{program.prefix}/bin")
        return cls(setup, mounts, folders, versions)

    def equip(self, environment: Environment, shell: Shell, env: dict[str, str]) -> Shell:
        variables = {**shell.env, **env}
        path = ":".join([*self.folders, variables.get("PATH", environment.layout.path)])
        return replace(shell, env=variables | {"PATH": path})

    def require_it_can_start(self, environment: Environment, ending: Ending) -> None:
        """An agent could fake the signs, so only a fresh container, in which it never ran, is believed."""
        if ending.stop != "crashed" or not _looks_unstarted(ending.exit_code, ending.complaint):
            return
        for program in self.setup.programs:
            command = program.check or _version_command(program.command)
            with environment.start(_CHECK_SECONDS, mounts=self.mounts) as shell:
                env = program.env | {"AIRLOCK_AGENT_PREFIX": program.prefix} | self.setup.variables()
                done = self.equip(environment, shell, env).run(command, Clock(_CHECK_SECONDS))
            if _looks_unstarted(done.code, bytes(done.stderr)):
                raise Fault(
                    "agent_start",
                    f"{program.name} cannot be executed in this image: {one_line(done.output[-300:], 300)}. "
                    "Check that it is on the PATH, and built for the image's libc and CPU architecture.",
                )


def _looks_unstarted(code: int | None, stderr: bytes) -> bool:
    return bool(
        code and (_LOADER_FAILED.search(stderr) or (code in (126, 127) and _CANNOT_START.search(stderr)))
    )


def _version_command(command: str) -> str:
    found = re.match(r"\s*(?:\w+=\S*\s+|exec\s+)*([\w./+-]+)(?:\s|;|$)", command)
    return f"{shlex.quote(found[1])} --version" if found else "true"
