"""A loop's backends: who stands in for one that has no key, and how each is run."""

from contextlib import closing
from pathlib import Path

from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.logs import OutputLog
from runner.agents.spec import AgentSpec
from runner.files import write_text
from runner.plugins.loop.settings import CODEX_FLAGS, LoopSettings
from runner.sandbox.archive import Upload

_COPY = "/airlock/council"


class Backends:
    def __init__(self, context: AgentContext, settings: LoopSettings) -> None:
        self._context, self._settings = context, settings
        served = set(context.session.access.providers if context.session else ())
        programs = {program.name: program for program in context.config.programs}
        self._ready = {
            backend: programs[name]
            for backend, name in settings.programs.items()
            if not programs[name].providers or served.intersection(programs[name].providers)
        }
        self.default = next(name for name in settings.table.backends(settings.council) if name in self._ready)

    def serving(self, backend: str) -> str:
        return backend if backend in self._ready else self.default

    def program(self, backend: str) -> AgentSpec:
        return self._ready[self.serving(backend)]

    def run(self, backend: str, prompt: str, env: dict[str, str], folder: Path) -> AgentOutcome:
        """Keeps the prompt and the output in `folder`."""
        return self._run(backend, prompt, env, folder)

    def run_apart(self, backend: str, prompt: str, env: dict[str, str], folder: Path) -> AgentOutcome:
        """In a fresh copy of the workspace, so that neither the work nor the next member sees its edits."""
        context = self._context
        context.sandbox.upload(Upload().emptied_folder(_COPY, context.task_image.layout.owner))
        context.sandbox.exec(f"cp -a . {_COPY}", context.deadline)
        return self._run(backend, prompt, env, folder, workdir=_COPY)

    def _run(
        self, backend: str, prompt: str, env: dict[str, str], folder: Path, workdir: str | None = None
    ) -> AgentOutcome:
        context = self._context
        backend, setup, settings = self.serving(backend), context.config, self._settings
        # One provider's model means nothing to another, so --model is the default backend's.
        takes_the_model = setup.script or self._ready[backend] is self._ready[self.default]
        model = (setup.model if takes_the_model else None) or settings.table.models.get(backend, "")
        own = {"AIRLOCK_MODEL": model, "AIRLOCK_CODEX_FLAGS": CODEX_FLAGS[settings.codex_mode]}
        env = {name: value for name, value in own.items() if name not in setup.env} | env
        write_text(folder / "prompt.md", context.mask.text(prompt))
        room = max(context.task.spec.limits.output // settings.max_iterations, 1 << 16)
        with closing(OutputLog(folder / "output.log", room, context.mask)) as log:
            return context.run(self._ready[backend], prompt, env=env, workdir=workdir, sink=log)
