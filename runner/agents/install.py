"""Installs an agent's programs and files into volumes, which any task's sandbox can mount."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.agents.config import AgentConfig
from runner.agents.files import AgentFiles
from runner.agents.spec import AgentSpec
from runner.agents.variant import AGENT_DIR, FILES, inside
from runner.sandbox.model import Volume
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree


@dataclass(frozen=True)
class AgentInstall:
    """Describes an agent that is ready to start: its settings, and the volumes that hold its programs."""

    # Unlike the stored config, this one has the values of its secrets.
    config: AgentConfig
    files: AgentFiles
    volumes: list[Volume]
    # These folders go first on the agent's PATH.
    path_folders: list[str]
    # A program's version is None if the user's own build in --agent-dir replaces it.
    versions: dict[str, str | None]

    def sandbox_env(self, task_image: TaskImage, variables: Mapping[str, str]) -> dict[str, str]:
        """Returns these variables with the agent's programs put on the PATH."""
        path = variables.get("PATH", task_image.layout.path)
        return {**variables, "PATH": ":".join([*self.path_folders, path])}


def install_agent(task_image: TaskImage, stored_config: AgentConfig, agent_files: AgentFiles) -> AgentInstall:
    """Installs what the back end lacks."""
    backend = task_image.backend
    install = AgentInstall(stored_config.unmasked(), agent_files, volumes=[], path_folders=[], versions={})
    config = install.config
    files = mounted_files(config, agent_files)
    if files or config.has_files:
        # Files that may hold a secret must not stay on the engine after the run.
        is_cached = not config.masker_on(task_image.task).secrets
        install.volumes.append(backend.create_volume(files, AGENT_DIR, task_image.id, is_cached=is_cached))
        install.path_folders.extend([AGENT_DIR, f"{AGENT_DIR}/bin"])
    distinct_programs = {program.prefix: program for program in config.programs}
    for program in distinct_programs.values():
        install.versions[program.name] = None if is_own_build(files, program) else program.version
        if (script := program.install_script) and not replaces(files, program):
            install.volumes.append(backend.install(program.name, script, program.prefix))
            install.path_folders.append(f"{program.prefix}/bin")
    return install


def mounted_files(config: AgentConfig, agent_files: AgentFiles) -> Tree:
    """Returns what one agent finds in AGENT_DIR. A variant's file replaces that of --agent-dir."""
    files = dict(agent_files.shared)
    for variant in config.variants:
        files |= inside(FILES, agent_files.of(variant))
    return files


def replaces(files: Tree, program: AgentSpec) -> bool:
    """Tells whether the files in AGENT_DIR take the place of a program's whole install."""
    return program.name in files or f"bin/{program.name}" in files


def is_own_build(files: Tree, program: AgentSpec) -> bool:
    """Tells whether those files hold the user's own build of a program, which may still need the install."""
    roots = tuple(f"{path}/" for path in program.replaced_by)
    return replaces(files, program) or any(f"{path}/".startswith(roots) for path in files)
