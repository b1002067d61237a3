"""An agent's programs and files, as read-only mounts for any task's image."""

from dataclasses import dataclass, replace

from runner.agents.config import AgentConfig
from runner.sandbox.docker import volumes
from runner.sandbox.docker.container import Mount, read_only
from runner.sandbox.docker.process import Shell
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree

OWN_FILES = "/opt/agent"


@dataclass(frozen=True)
class AgentInstall:
    # With the values of its secrets.
    setup: AgentConfig
    mounts: list[Mount]
    volumes_from: list[str]
    folders: list[str]
    # By program. Null for one that the user's own build stands in for.
    versions: dict[str, str | None]

    @classmethod
    def install(cls, environment: TaskImage, setup: AgentConfig, files: Tree) -> "AgentInstall":
        engine, mounts, folders = environment.engine, [], []
        versions: dict[str, str | None] = {}
        setup, volumes_from = setup.unmasked(), []
        if setup.has_files:
            if setup.masker_on(environment.task).secrets:
                volumes_from.append(volumes.for_this_run(engine, files, environment.image, OWN_FILES))
            else:
                mounts.append(read_only(volumes.holding(engine, files, environment.image), OWN_FILES))
            folders += [OWN_FILES, f"{OWN_FILES}/bin"]
        for program in {program.prefix: program for program in setup.programs}.values():
            is_replaced = setup.has_files and not {program.name, f"bin/{program.name}"}.isdisjoint(files)
            versions[program.name] = None if is_replaced else program.version
            if program.install and not is_replaced:
                volume = volumes.installed(engine, program.name, program.install, program.prefix)
                mounts.append(read_only(volume, program.prefix))
                folders.append(f"{program.prefix}/bin")
        return cls(setup, mounts, volumes_from, folders, versions)

    def equip(self, environment: TaskImage, shell: Shell, env: dict[str, str]) -> Shell:
        variables = {**shell.env, **env}
        path = ":".join([*self.folders, variables.get("PATH", environment.layout.path)])
        return replace(shell, env=variables | {"PATH": path})
