"""Runs trials on the workers of a Dask cluster. Only this side writes results, so each is recorded once."""

import io
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from runner.errors import BadInput, Fault, Interrupted
from runner.gateway.gateway import Gateway
from runner.results import Error, Result
from runner.run.attempts import ATTEMPTS, note_money_spent
from runner.run.dask.transfer import pack, unpack
from runner.run.executor import Job, patiently
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.store import RESULT
from runner.task.model import Task
from runner.text import one_line

try:
    import distributed

    from runner.run.dask import worker
    from runner.run.dask.client import connected
except ImportError:
    raise BadInput("--cluster needs Dask. Install it with: pip install 'airlock-bench[cluster]'") from None

_SETTLE_SECONDS = 1.0
_LOST = (OSError, CancelledError, distributed.KilledWorker, KeyError)


@contextmanager
def open_cluster(
    settings: RunSettings, gateway: Gateway, tell: Callable[[str], None]
) -> Iterator["DaskExecutor"]:
    with connected(settings) as client, closing(DaskExecutor(client, settings, gateway, tell)) as site:
        yield site


class DaskExecutor:
    def __init__(
        self, client: Any, settings: RunSettings, gateway: Gateway, tell: Callable[[str], None]
    ) -> None:
        self.gateway = gateway
        self._client, self._settings, self._tell = client, settings, tell
        self._share = ""
        self._unfit: dict[str, str] = {}
        self._spent_by: dict[str, float] = {}
        self._closed = threading.Event()

    def prepare(self, stored: StoredRun, tasks: Sequence[Task]) -> int:
        if not self._await_workers():
            raise Fault(
                "engine", "The cluster has no worker. Start one with `dask worker ADDRESS`, and resume."
            )
        inputs = io.BytesIO()
        others = {path.name for path in stored.run.folder.iterdir()} - stored.INPUTS
        pack(stored.run.folder, inputs, others)
        self._share, self._spent_before = f"airlock-{stored.run.manifest.id}", self.gateway.spent
        self._run = stored.run
        self._client.subscribe_topic(self._share, lambda event: self._tell(event[1]))
        self._client.register_plugin(worker.Share(self._share, inputs.getvalue(), self._settings))
        self._settle()
        threading.Thread(target=self._watch, daemon=True).start()
        return self._settings.jobs or sum(self._client.nthreads().values())

    def run(self, job: Job) -> Result:
        try:
            while not (reply := self._submit(job)).parcel:
                pass
            with tempfile.TemporaryFile() as parcel:
                self._fetch(reply, parcel)
                _replace_content(job.folder, parcel)
        except _LOST as error:
            if self._closed.is_set() or getattr(error, "filename", None):
                raise Interrupted if self._closed.is_set() else error from None
            lost = Fault(
                "engine", f"the trial's worker or scheduler was lost: {one_line(repr(error))}", transient=True
            )
            job.result.model_copy(update={"error": Error.of(lost)}).write(job.folder / RESULT)
        self._settle()
        if not (job.folder / RESULT).exists():
            raise Interrupted
        return Result.read(job.folder / RESULT)

    def recover(self) -> bool:
        return self._await_workers()

    def close(self) -> None:
        if self._share and not self._closed.is_set():
            self._closed.set()
            with suppress(*_LOST, ValueError, RuntimeError):
                if self._client.status == "running":
                    self._client.unregister_worker_plugin(self._share)

    def _submit(self, job: Job) -> worker.Reply:
        if self._closed.is_set() or (self.gateway.has_ended and not job.result.stop):
            raise Interrupted
        fit = self._fit_workers() if self._unfit else None
        if fit == []:
            raise Fault("engine", f"no worker can run trials: {next(iter(self._unfit.values()))}")
        work = io.BytesIO()
        pack(job.folder, work, {ATTEMPTS})
        setup = job.setup.model_dump(mode="json", exclude_defaults=True, round_trip=True)
        arguments = (self._share, setup, job.result.as_json(), work.getvalue())
        # Without other workers allowed, a trial would wait for ever if the fit ones died.
        future = self._client.submit(
            worker.run_trial, *arguments, pure=False, workers=fit, allow_other_workers=bool(fit)
        )
        reply: worker.Reply = future.result()
        if self._closed.is_set() and not reply.parcel:
            raise Interrupted
        if reply.unfit and self._unfit.setdefault(reply.worker, reply.unfit) is reply.unfit:
            self._tell(f"The worker {reply.worker} gets no more trials: {reply.unfit}")
        self.gateway.stopped_by = self.gateway.stopped_by or reply.stopped_by
        return reply

    def _fetch(self, reply: worker.Reply, parcel: IO[bytes]) -> None:
        piece = reply.piece
        while parcel.write(piece) == worker.PIECE_BYTES:
            piece = self._client.run(worker.read_piece, reply.parcel, parcel.tell(), workers=[reply.worker])[
                reply.worker
            ]

    def _fit_workers(self) -> list[str]:
        return [address for address in self._client.nthreads() if address not in self._unfit]

    def _await_workers(self) -> bool:
        def has_workers() -> bool:
            with suppress(*_LOST):
                return self._client.status == "running" and bool(self._fit_workers())
            return False

        return has_workers() or patiently(
            has_workers, "Waiting for a worker.", self._settings, self._closed, self._tell
        )

    def _watch(self) -> None:
        """Dask would hold the trials for ever for a worker that never comes."""
        while not self._closed.wait(_SETTLE_SECONDS):
            self._settle()
            if not self._await_workers():
                with suppress(*_LOST, RuntimeError):
                    self._client.cancel(
                        [distributed.Future(key, self._client) for key in list(self._client.futures)]
                    )

    def _settle(self) -> None:
        if self._settings.max_cost is None:
            return
        budget = self._settings.max_cost - self._spent_before
        with suppress(*_LOST, RuntimeError):
            self._spent_by |= self._client.run(
                worker.settle, self._share, budget, dict(self._spent_by), on_error="ignore"
            )
        spent = self._spent_before + sum(self._spent_by.values())
        if spent > self.gateway.spent:
            self.gateway.spent = spent
            # A full disk is met, and told, where results are written.
            with suppress(OSError):
                note_money_spent(self._run, spent)


def _replace_content(folder: Path, parcel: IO[bytes]) -> None:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as draft:
        unpack(parcel, Path(draft))
        for old in [path for path in folder.iterdir() if path.name not in (ATTEMPTS, Path(draft).name)]:
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        for name in sorted(os.listdir(draft), key=lambda name: name == RESULT):
            Path(draft, name).rename(folder / name)
