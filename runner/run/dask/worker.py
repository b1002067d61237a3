"""A Dask worker's share of a run: its copy of the tasks, its engine and its keys."""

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
from runner.errors import BadInput, Fault, FaultCategory, Interrupted
from runner.gateway.gateway import Gateway
from runner.results import Result
from runner.run.cost_limits import check_cost_limits
from runner.run.dask.transfer import pack, unpack
from runner.run.executor import Job, LocalExecutor
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.sandbox.docker.engine import Engine
from runner.store import Run

PIECE_BYTES = 4 << 20


@dataclass
class Reply:
    worker: str
    # Where the trial's packed folder waits on the worker, and its first piece.
    parcel: str = ""
    piece: bytes = b""
    # Why this worker can run no more trials.
    unfit: str | None = None
    # Why the whole run must stop. A Fault cannot be pickled, so it travels as its category and message.
    stop_category: FaultCategory | None = None
    stop_message: str | None = None

    @property
    def stopped_by(self) -> Fault | BadInput | None:
        if self.stop_message is None:
            return None
        message = f"{self.worker}: {self.stop_message}"
        return Fault(self.stop_category, message) if self.stop_category else BadInput(message)


class Share(WorkerPlugin):
    """Dask hands it to each worker once, to those that join later too."""

    def __init__(self, name: str, inputs: bytes, settings: RunSettings) -> None:
        self.name, self._inputs, self._settings = name, inputs, settings.as_json()
        self._version = __version__

    def setup(self, worker: Worker) -> None:
        self._worker, self._stack, self._lock = worker, ExitStack(), threading.Lock()
        self._site: LocalExecutor | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="airlock-", dir=worker.local_directory))
        self._stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
        settings = RunSettings.model_validate(self._settings)
        self._gateway = self._stack.enter_context(Gateway(settings.max_cost, settings.prices))

    def teardown(self, worker: Worker) -> None:
        self._stack.close()

    def run(self, setup: dict[str, Any], blank: dict[str, Any], work: bytes) -> Reply:
        reply, folder = Reply(self._worker.address), self._folder / secrets.token_hex(8)
        try:
            site, result = self._open(), Result.model_validate(blank)
            unpack(io.BytesIO(work), folder)
            task, files = self._stored.task(result.task), self._stored.agent_files
            try:
                error = site.run(Job(task, AgentConfig.model_validate(setup), files, folder, result)).error
            except Interrupted:
                site.engine.check_running()
                error = None
            if error and error.category == "engine" and not site.recover():
                reply.unfit = "its Docker engine stopped answering"
            reply.parcel = f"{folder}.tar.gz"
            with Path(reply.parcel).open("wb") as parcel:
                pack(folder, parcel)
            reply.piece = read_piece(reply.parcel, 0)
        except (BadInput, Fault, OSError, Interrupted) as problem:
            reply.parcel, reply.unfit = "", str(problem) or "it is shutting down"
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if cause := self._gateway.stopped_by:
            reply.stop_message = str(cause)
            reply.stop_category = cause.category if isinstance(cause, Fault) else None
        return reply

    def settle(self, budget: float, spent_by: dict[str, float]) -> float:
        """Takes what the others have spent, and gives what this one has."""
        self._gateway.max_cost = budget - sum(
            usd for who, usd in spent_by.items() if who != self._worker.address
        )
        return self._gateway.spent

    def _open(self) -> LocalExecutor:
        with self._lock:
            if self._site is None:
                if self._version != __version__:
                    raise BadInput(f"it has Airlock {__version__}. Install {self._version} there.")
                if not (self._folder / "run").exists():
                    unpack(io.BytesIO(self._inputs), self._folder / "run")
                self._stored = StoredRun(Run(self._folder / "run"))
                settings = RunSettings.model_validate(self._settings | {"cluster": None})
                if not self._stored.run.manifest.regrade_of:
                    self._check_host(settings)
                engine = self._stack.enter_context(Engine(settings.build_network, self._tell))
                self._site = LocalExecutor(engine, self._gateway, settings)
            return self._site

    def _check_host(self, settings: RunSettings) -> None:
        plan = replace(self._stored.plan(), settings=settings)
        try:
            check_cost_limits(plan.tasks, plan.variants, settings)
        except BadInput as refusal:
            # The fix is a flag of the run, so it stops the run and not only this worker.
            self._gateway.stopped_by = refusal
            return
        try:
            plan.check_host()
        except BadInput as lack:
            raise BadInput(f"{lack} Do that where the worker starts: it uses its own variables.") from None

    def _tell(self, text: str) -> None:
        self._worker.log_event(self.name, f"{self._worker.name}: {text}")


def run_trial(share: str, setup: dict[str, Any], blank: dict[str, Any], work: bytes) -> Reply:
    return _share(get_worker(), share).run(setup, blank, work)


def settle(share: str, budget: float, spent_by: dict[str, float], dask_worker: Worker) -> float:
    return _share(dask_worker, share).settle(budget, spent_by)


def read_piece(parcel: str, offset: int) -> bytes:
    """A short piece is the last, and the parcel goes with it."""
    with Path(parcel).open("rb") as file:
        file.seek(offset)
        piece = file.read(PIECE_BYTES)
    if len(piece) < PIECE_BYTES:
        Path(parcel).unlink()
    return piece


def _share(worker: Worker, name: str) -> Share:
    share = worker.plugins[name]
    assert isinstance(share, Share)
    return share
