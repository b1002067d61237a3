"""Runs trials on a Dask worker, with that worker's engine and keys, and a copy of the run's inputs."""

import io
import secrets
import shutil
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker

from runner import __version__
from runner.agents.config import AgentConfig
from runner.agents.registry import load_agent
from runner.errors import BadInput, Fault, FaultCategory, Interrupted
from runner.gateway.gateway import Gateway
from runner.results import Result
from runner.run.cost_limits import check_cost_limits
from runner.run.dask.transfer import pack, unpack
from runner.run.executor import LocalExecutor
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.sandbox.backends import open_backend
from runner.store import Run, TrialPaths
from runner.trial import TrialJob, TrialOptions

# A trial's archive travels back in chunks of this size, so that a large one needs little memory.
CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class TrialRequest:
    """Carries one TrialJob to a worker, which already has the task and the agent's files."""

    # These two are an AgentConfig and a Result, as JSON.
    config: dict[str, Any]
    initial_result: dict[str, Any]
    grades_stored_work: bool
    # This holds the files that the trial's folder has so far, such as work that is to be graded again.
    archive: bytes


@dataclass
class TrialReply:
    """Carries a worker's answer to a TrialRequest."""

    worker: str
    # This is the path of the trial's archive on the worker. It is empty if the trial could not run.
    archive: str = ""
    first_chunk: bytes = b""
    # This says why the worker can run no more trials, if it cannot.
    unfit_because: str | None = None
    # These say why the whole run must stop, if it must. A Fault cannot be pickled.
    stop_category: FaultCategory | None = None
    stop_message: str | None = None

    @property
    def stopped_by(self) -> Fault | BadInput | None:
        if self.stop_message is None:
            return None
        message = f"{self.worker}: {self.stop_message}"
        return Fault(self.stop_category, message) if self.stop_category else BadInput(message)


class RunOnWorker(WorkerPlugin):
    """Holds one run's state on one worker. Dask sends it to every worker, also to those that join later."""

    def __init__(self, name: str, inputs: bytes, settings: RunSettings) -> None:
        self.name = name
        self._inputs = inputs
        self._settings = settings.as_json()
        self._client_version = __version__

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self._executor: LocalExecutor | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="airlock-", dir=worker.local_directory))
        self._cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
        settings = RunSettings.model_validate(self._settings)
        self._gateway = self._cleanup.enter_context(Gateway(settings.max_cost, settings.prices))

    def teardown(self, worker: Worker) -> None:
        self._cleanup.close()

    def run_trial(self, request: TrialRequest) -> TrialReply:
        reply = TrialReply(self._worker.address)
        folder = self._folder / secrets.token_hex(8)
        try:
            if not self._run_in(folder, request):
                reply.unfit_because = "its engine stopped answering"
            archive = f"{folder}.tar.gz"
            with Path(archive).open("wb") as file:
                pack(folder.iterdir(), file)
            reply.first_chunk = read_chunk(archive, 0)
            reply.archive = archive
        except (BadInput, Fault, OSError, Interrupted) as problem:
            reply.unfit_because = str(problem) or "it is shutting down"
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if cause := self._gateway.stopped_by:
            reply.stop_message = str(cause)
            reply.stop_category = cause.category if isinstance(cause, Fault) else None
        return reply

    def exchange_spending(self, budget: float, spent_by_worker: dict[str, float]) -> float:
        """Lowers this worker's budget by what the others have spent, and returns what it has spent itself."""
        by_others = sum(usd for address, usd in spent_by_worker.items() if address != self._worker.address)
        self._gateway.max_cost = budget - by_others
        return self._gateway.spent

    def _run_in(self, folder: Path, request: TrialRequest) -> bool:
        """Runs the trial in `folder`, and tells whether the worker's engine still works."""
        executor = self._open_executor()
        unpack(io.BytesIO(request.archive), folder)
        initial = Result.model_validate(request.initial_result)
        job = TrialJob(
            self._stored.task(initial.task),
            AgentConfig.model_validate(request.config),
            self._stored.agent_files,
            TrialPaths(folder),
            initial,
            request.grades_stored_work,
        )
        try:
            with executor.reserve(job.task, may_share=False):
                error = executor.run(job).error
        except Interrupted:
            # Unless the worker is shutting down, the money ran out. The client still gets the recording.
            executor.backend.check_open()
            return True
        return not (error and error.category == "engine") or executor.recover()

    def _open_executor(self) -> LocalExecutor:
        with self._lock:
            if self._executor is None:
                if self._client_version != __version__:
                    raise BadInput(f"it has Airlock {__version__}. Install {self._client_version} there.")
                run_folder = self._folder / "run"
                if not run_folder.exists():
                    unpack(io.BytesIO(self._inputs), run_folder)
                self._stored = StoredRun(Run(run_folder))
                settings = RunSettings.model_validate(self._settings | {"cluster": None})
                if not self._stored.run.manifest.regrade_of:
                    self._check_host(settings)
                backend = self._cleanup.enter_context(open_backend(self._notify, settings.build_network))
                self._executor = LocalExecutor(backend, self._gateway, settings, TrialOptions())
            return self._executor

    def _check_host(self, settings: RunSettings) -> None:
        plan = replace(self._stored.plan(), settings=settings)
        try:
            for variant in plan.variants:
                load_agent(AgentConfig.of(variant).kind)
        except BadInput as lack:
            raise BadInput(f"{lack} Do that where the worker starts.") from None
        try:
            check_cost_limits(plan.tasks, plan.variants, settings)
        except BadInput as refusal:
            # The fix is a flag of the run, so this stops the run and not only this worker.
            self._gateway.stopped_by = refusal
            return
        try:
            plan.check_host()
        except BadInput as lack:
            raise BadInput(f"{lack} Do that where the worker starts: it uses its own variables.") from None

    def _notify(self, text: str) -> None:
        self._worker.log_event(self.name, f"{self._worker.name}: {text}")


# The client calls the next three functions on a worker.


def run_trial(plugin_name: str, request: TrialRequest) -> TrialReply:
    return _plugin(get_worker(), plugin_name).run_trial(request)


def exchange_spending(
    plugin_name: str, budget: float, spent_by_worker: dict[str, float], dask_worker: Worker
) -> float:
    return _plugin(dask_worker, plugin_name).exchange_spending(budget, spent_by_worker)


def read_chunk(archive: str, offset: int) -> bytes:
    """Returns one chunk of an archive. A short chunk is the last, and the archive is deleted with it."""
    with Path(archive).open("rb") as file:
        file.seek(offset)
        chunk = file.read(CHUNK_BYTES)
    if len(chunk) < CHUNK_BYTES:
        Path(archive).unlink()
    return chunk


def _plugin(worker: Worker, name: str) -> RunOnWorker:
    plugin = worker.plugins[name]
    assert isinstance(plugin, RunOnWorker)
    return plugin
