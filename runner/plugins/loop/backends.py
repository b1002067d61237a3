"""Runs the loop's backends, which are the agents that take its steps, in a trial's sandbox."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.logs import OutputLog
from runner.agents.spec import AgentSpec
from runner.files import write_text
from runner.plugins.loop.settings import CodexMode, LoopSettings
from runner.sandbox.archive import Upload
from runner.store import TrialPaths

# Codex's own sandbox cannot start in an unprivileged container, so the container is the sandbox in each mode.
_CODEX_FLAGS: dict[CodexMode, str] = {
    "yolo": "--dangerously-bypass-approvals-and-sandbox",
    "full-auto": "--sandbox danger-full-access",
    "sandbox": "--sandbox danger-full-access -c web_search=disabled",
}
_WORKSPACE_COPY = "/airlock/council"
_MIN_LOG_BYTES = 1 << 16


class LoopBackends:
    """Runs a backend by its name in phases.yaml. One that has no key is replaced by the default."""

    def __init__(self, context: AgentContext, settings: LoopSettings) -> None:
        self._context = context
        self._settings = settings
        served_providers = set(context.session.access.providers if context.session else ())
        programs_by_name = {program.name: program for program in context.config.programs}
        self._available: dict[str, AgentSpec] = {}
        for backend, program_name in settings.programs.items():
            program = programs_by_name[program_name]
            if not program.providers or served_providers.intersection(program.providers):
                self._available[backend] = program
        preferred = settings.table.backends(with_council=settings.council)
        self.default = next(backend for backend in preferred if backend in self._available)

    def is_available(self, backend: str) -> bool:
        return backend in self._available

    def program_for(self, backend: str) -> AgentSpec:
        """Returns the program that runs when this backend is asked for."""
        return self._available[self._resolve(backend)]

    def run(
        self, backend: str, prompt: str, env: Mapping[str, str], log_folder: Path, workdir: str | None = None
    ) -> AgentOutcome:
        """Runs a backend once, and stores its prompt and its output in `log_folder`."""
        context = self._context
        backend = self._resolve(backend)
        defaults = {
            "AIRLOCK_MODEL": self._model_for(backend),
            "AIRLOCK_CODEX_FLAGS": _CODEX_FLAGS[self._settings.codex_mode],
        }
        # A variable from --env wins over these defaults.
        variables = {name: value for name, value in defaults.items() if name not in context.config.env}
        variables.update(env)
        write_text(log_folder / "prompt.md", context.mask.text(prompt))
        log_limit = max(context.task.spec.limits.output // self._settings.max_iterations, _MIN_LOG_BYTES)
        with closing(OutputLog(TrialPaths(log_folder).output_log, log_limit, context.mask)) as log:
            return context.run(self._available[backend], prompt, env=variables, workdir=workdir, sink=log)

    def run_in_copy(
        self, backend: str, prompt: str, env: Mapping[str, str], log_folder: Path
    ) -> AgentOutcome:
        """Runs a backend in a fresh copy of the workspace, so that nothing else sees its edits."""
        context = self._context
        context.sandbox.upload(Upload().emptied_folder(_WORKSPACE_COPY, context.task_image.layout.owner))
        context.sandbox.exec(f"cp -a . {_WORKSPACE_COPY}", context.deadline)
        return self.run(backend, prompt, env, log_folder, workdir=_WORKSPACE_COPY)

    def _resolve(self, backend: str) -> str:
        return backend if self.is_available(backend) else self.default

    def _model_for(self, backend: str) -> str:
        """Returns a backend's model, or an empty string to leave the choice to its program."""
        config = self._context.config
        # One provider's model means nothing to another, so --model is only the default backend's.
        is_default_program = self._available[backend] is self._available[self.default]
        if config.model and (is_default_program or config.script):
            return config.model
        return self._settings.table.models.get(backend, "")
