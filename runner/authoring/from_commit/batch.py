"""Makes the tasks of a range of commits side by side, and goes on where an earlier command stopped."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from runner import __version__
from runner.authoring.from_commit.history import SourceCommit, changed_tests_and_fix
from runner.authoring.from_commit.make import CommitResult, SharedResources, dropped, make_task
from runner.authoring.from_commit.options import FLAG_FOR_CAUSE, Cause, FromCommitOptions, UnsuitableCommit
from runner.files import cache_dir, digest, read_text, require_new_folder, write_text
from runner.report.formatting import TextTable
from runner.sandbox.capacity import Capacity
from runner.task.model import TaskSpec
from runner.text import counted

# This is more threads than any engine has room for. Only those that get a commit are started.
_MAX_THREADS = 256
# A download may work next time, and a machine may be less busy.
_CAUSES_THAT_MAY_PASS = {Cause.SUBMODULE.value, Cause.SET_UP.value, Cause.PYTHON.value, Cause.TOO_SLOW.value}


class Batch:
    """Tries commits, and puts each one's task into a folder of its own under `folder`."""

    def __init__(
        self, shared: SharedResources, folder: Path, options: FromCommitOptions, jobs: int | None
    ) -> None:
        self._shared = shared
        self._folder = folder
        self._options = options
        self._wanted_jobs = jobs
        # Whoever deletes the folder means to start again.
        self._is_resumed = folder.exists()

    def run(self, commits: Iterable[SourceCommit], limit: int | None) -> Iterator[CommitResult]:
        """Yields each result as soon as it is known, until there are `limit` tasks."""
        made = 0
        running: set[Future[CommitResult]] = set()
        pool = ThreadPoolExecutor(_MAX_THREADS)

        def finished() -> Iterator[CommitResult]:
            nonlocal made
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                running.remove(future)
                made += future.result().folder is not None
                yield future.result()

        try:
            for commit in commits:
                if known := self._known_result(commit):
                    made += known.folder is not None
                    yield known
                else:
                    running.add(pool.submit(self._make, commit))
                # No commit is begun whose task could be one too many.
                while running and (len(running) >= self._jobs or made + len(running) == limit):
                    yield from finished()
                if made == limit:
                    return
            while running:
                yield from finished()
        finally:
            # After an interrupt, closing the back end ends the commits that are still running.
            pool.shutdown(wait=False, cancel_futures=True)

    @cached_property
    def _jobs(self) -> int:
        limits = TaskSpec.model_validate({"limits": self._options.limits, "checks": [{"run": "true"}]}).limits
        return self._wanted_jobs or Capacity(self._shared.get_backend()).room_for(limits)

    def _known_result(self, commit: SourceCommit) -> CommitResult | None:
        """Returns the result if it takes no container to find it."""
        folder = self._folder / commit.task_name
        if (folder / "task.yaml").exists():
            # An earlier command made this task, and its author may have edited it since.
            return CommitResult(commit.id, commit.subject, folder=str(folder))
        require_new_folder(folder)
        try:
            changed_tests_and_fix(commit, self._options.tests)
        except UnsuitableCommit as why:
            return dropped(commit, why)
        if self._is_resumed:
            with suppress(OSError, ValueError, TypeError):
                return CommitResult(**json.loads(self._record_of(commit).read_bytes()))
        return None

    def _make(self, commit: SourceCommit) -> CommitResult:
        result = make_task(self._shared, commit, self._folder / commit.task_name, self._options)
        if result.cause and result.cause not in _CAUSES_THAT_MAY_PASS:
            write_text(self._record_of(commit), json.dumps(asdict(result)))
        return result

    def _record_of(self, commit: SourceCommit) -> Path:
        """Returns the file that says why a commit was dropped from this folder under these flags."""
        options = replace(self._options, model=None, link=False, probes=True)
        dockerfile = read_text(options.dockerfile) if options.dockerfile else ""
        return cache_dir("commits") / digest(
            __version__, commit.id, self._folder.resolve(), options, dockerfile
        )


def outcomes_table(results: Sequence[CommitResult]) -> TextTable:
    """Counts the commits by what became of them, and names the flag that could save the most."""
    counts = Counter(Cause(result.cause) for result in results if result.cause)
    rows = [[str(len(results) - counts.total()), "made a task", ""]]
    rows += [
        [str(count), cause.value, FLAG_FOR_CAUSE.get(cause, "")] for cause, count in counts.most_common()
    ]
    savings = Counter[str]()
    for cause, count in counts.items():
        if cause in FLAG_FOR_CAUSE:
            savings[FLAG_FOR_CAUSE[cause]] += count
    if counts[Cause.NO_TEST] and counts[Cause.NO_TEST] + counts[Cause.HISTORY] == len(results):
        savings["--tests"] = counts[Cause.NO_TEST]
    advice = [
        f"{flag} could save the most: up to {counted(count, 'commit')}."
        for flag, count in savings.most_common(1)
    ]
    return TextTable(["Commits", "Outcome", "Try"], rows, "".join(advice))
