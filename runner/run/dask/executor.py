"""Sends trials to the workers of a Dask cluster. Only this side stores results, so each is recorded once."""

import io
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from runner.errors import BadInput, Fault, Interrupted
from runner.gateway.gateway import Gateway
from runner.results import Error, Result
from runner.run.attempts import note_money_spent
from runner.run.dask.transfer import pack, unpack
from runner.run.executor import wait_until
from runner.run.plan import StoredRun
from runner.run.settings import RunSettings
from runner.sandbox.capacity import Reservation
from runner.store import TrialPaths
from runner.task.model import Task
from runner.text import one_line
from runner.trial import TrialJob

try:
    import distributed

    from runner.run.dask import worker
    from runner.run.dask.client import connected
except ImportError:
    raise BadInput("--cluster needs Dask. Install it with: pip install 'airlock-bench[cluster]'") from None

_WATCH_SECONDS = 1.0
# Dask raises these when it has lost a worker or the scheduler.
_CONNECTION_LOST = (OSError, CancelledError, distributed.KilledWorker, KeyError)


@contextmanager
def open_cluster(
    settings: RunSettings, gateway: Gateway, notify: Callable[[str], None]
) -> Iterator["DaskExecutor"]:
    with connected(settings) as client, closing(DaskExecutor(client, settings, gateway, notify)) as executor:
        yield executor


class DaskExecutor:
    """Implements `Executor` on a cluster. Its own gateway serves no calls, and only adds up the spending."""

    def __init__(
        self, client: Any, settings: RunSettings, gateway: Gateway, notify: Callable[[str], None]
    ) -> None:
        self.gateway = gateway
        self._client = client
        self._settings = settings
        self._notify = notify
        # This names the run's plug-in on the workers, once they have it.
        self._plugin_name = ""
        self._unfit_workers: dict[str, str] = {}
        self._spent_by_worker: dict[str, float] = {}
        self._closed = threading.Event()

    def prepare(self, stored: StoredRun, tasks: Sequence[Task], trials: int) -> int:
        if not self._wait_for_workers():
            raise Fault(
                "engine", "The cluster has no worker. Start one with `dask worker ADDRESS`, and resume."
            )
        self._run = stored.run
        self._spent_before = self.gateway.spent
        self._plugin_name = f"airlock-{stored.run.manifest.id}"
        inputs = io.BytesIO()
        pack(stored.input_paths, inputs)
        self._client.subscribe_topic(self._plugin_name, lambda event: self._notify(event[1]))
        self._client.register_plugin(worker.RunOnWorker(self._plugin_name, inputs.getvalue(), self._settings))
        self._exchange_spending()
        threading.Thread(target=self._watch_cluster, daemon=True).start()
        return min(self._settings.jobs or sum(self._client.nthreads().values()), trials)

    def reserve(self, task: Task, *, may_share: bool) -> AbstractContextManager[Reservation]:
        """Each worker reserves room on its own engine."""
        return nullcontext(Reservation())

    def run(self, job: TrialJob) -> Result:
        try:
            reply = self._submit(job)
            # A worker that turns out to be unfit sends no archive, and another one gets the trial.
            while not reply.archive:
                reply = self._submit(job)
            with tempfile.TemporaryFile() as archive:
                self._download(reply, archive)
                _replace_trial_files(job.paths, archive)
        except _CONNECTION_LOST as error:
            if self._closed.is_set():
                raise Interrupted from None
            if isinstance(error, OSError) and error.filename:
                # A file on this machine is at fault, and not the connection.
                raise
            message = f"the trial's worker or scheduler was lost: {one_line(repr(error))}"
            lost = Error.of(Fault("engine", message, transient=True))
            job.initial_result.model_copy(update={"error": lost}).write(job.paths.result)
        self._exchange_spending()
        if not job.paths.result.exists():
            raise Interrupted
        return Result.read(job.paths.result)

    def recover(self) -> bool:
        return self._wait_for_workers()

    def close(self) -> None:
        if self._plugin_name and not self._closed.is_set():
            self._closed.set()
            with suppress(*_CONNECTION_LOST, ValueError, RuntimeError):
                if self._client.status == "running":
                    self._client.unregister_worker_plugin(self._plugin_name)

    def _submit(self, job: TrialJob) -> worker.TrialReply:
        if self._closed.is_set() or (self.gateway.has_ended and not job.grades_stored_work):
            raise Interrupted
        preferred = self._fit_workers() if self._unfit_workers else None
        if preferred == []:
            raise Fault("engine", f"no worker can run trials: {next(iter(self._unfit_workers.values()))}")
        archive = io.BytesIO()
        pack(_current_files(job.paths), archive)
        request = worker.TrialRequest(
            job.config.as_stored(), job.initial_result.as_json(), job.grades_stored_work, archive.getvalue()
        )
        # Unless other workers are allowed, a trial would wait for ever if the preferred ones died.
        future = self._client.submit(
            worker.run_trial,
            self._plugin_name,
            request,
            pure=False,
            workers=preferred,
            allow_other_workers=bool(preferred),
        )
        reply: worker.TrialReply = future.result()
        if self._closed.is_set() and not reply.archive:
            raise Interrupted
        if why := reply.unfit_because:
            # Several threads may hear it at once, and only the first one's reason is stored.
            is_news = self._unfit_workers.setdefault(reply.worker, why) is why
            if is_news:
                self._notify(f"The worker {reply.worker} gets no more trials: {why}")
        self.gateway.stopped_by = self.gateway.stopped_by or reply.stopped_by
        return reply

    def _download(self, reply: worker.TrialReply, archive: IO[bytes]) -> None:
        chunk = reply.first_chunk
        while archive.write(chunk) == worker.CHUNK_BYTES:
            answers = self._client.run(
                worker.read_chunk, reply.archive, archive.tell(), workers=[reply.worker]
            )
            chunk = answers[reply.worker]

    def _fit_workers(self) -> list[str]:
        return [address for address in self._client.nthreads() if address not in self._unfit_workers]

    def _has_workers(self) -> bool:
        with suppress(*_CONNECTION_LOST):
            return self._client.status == "running" and bool(self._fit_workers())
        return False

    def _wait_for_workers(self) -> bool:
        if self._has_workers():
            return True
        self._notify("Waiting for a worker.")
        return wait_until(self._has_workers, self._settings.engine_wait, self._closed)

    def _watch_cluster(self) -> None:
        """Keeps the spending up to date, and cancels trials that Dask would hold for a worker for ever."""
        while not self._closed.wait(_WATCH_SECONDS):
            self._exchange_spending()
            if not self._wait_for_workers():
                with suppress(*_CONNECTION_LOST, RuntimeError):
                    waiting: list[Any] = [
                        distributed.Future(key, self._client) for key in list(self._client.futures)
                    ]
                    self._client.cancel(waiting)

    def _exchange_spending(self) -> None:
        """Tells each worker what the others have spent, so that together they keep to --max-cost."""
        if self._settings.max_cost is None:
            return
        budget = self._settings.max_cost - self._spent_before
        with suppress(*_CONNECTION_LOST, RuntimeError):
            self._spent_by_worker |= self._client.run(
                worker.exchange_spending,
                self._plugin_name,
                budget,
                dict(self._spent_by_worker),
                on_error="ignore",
            )
        spent = self._spent_before + sum(self._spent_by_worker.values())
        if spent > self.gateway.spent:
            self.gateway.spent = spent
            # A full disk is reported where results are written.
            with suppress(OSError):
                note_money_spent(self._run, spent)


def _current_files(paths: TrialPaths) -> list[Path]:
    """Returns what the trial's folder holds, apart from its earlier attempts."""
    return [path for path in paths.folder.iterdir() if path != paths.attempts]


def _replace_trial_files(paths: TrialPaths, archive: IO[bytes]) -> None:
    old_files = _current_files(paths)
    with tempfile.TemporaryDirectory(dir=paths.folder, prefix=".draft-") as draft:
        unpack(archive, Path(draft))
        for old in old_files:
            if old.is_dir():
                shutil.rmtree(old)
            else:
                old.unlink()
        # The result comes last, so that a trial which has one is whole.
        for new in sorted(Path(draft).iterdir(), key=lambda path: path.name == paths.result.name):
            new.rename(paths.folder / new.name)
