"""Defines hardened grading, which is the default for Harbor's tasks. See the package `hardening`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from runner.errors import Fault
from runner.grading.hardening import undo
from runner.grading.hardening.download_upload import add_downloads
from runner.grading.hardening.records import Reverts
from runner.grading.hardening.releases import published_files
from runner.grading.modes.base import StartRequest, grader_upload
from runner.grading.modes.live import Live, prepare_for_checks
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.sandbox.apply import UnappliableChanges
from runner.sandbox.archive import Upload
from runner.sandbox.changes import Changes
from runner.sandbox.model import UploadRefused
from runner.sandbox.protocols import Sandbox
from runner.sandbox.submission import Submission


class Hardened(Live):
    """Runs the verifier in a second sandbox, which has the agent's files but not its changes to the verifier.

    That sandbox shares the agent's network, so the tests reach a server that the agent left running. A
    Selection with no `reverts` is a control's, which needs no guarding, and is graded as under `live`.
    """

    name = "hardened"

    @contextmanager
    def empty_submission(self) -> Iterator[Submission]:
        with Live(self.task_image).empty_submission() as submission:
            yield submission

    def make_submission(self, changes: Changes, sandbox: Sandbox, is_reproducible: bool) -> Submission:
        if changes.too_large:
            return Submission(changes, live=sandbox)
        snapshot = sandbox.snapshot()
        return Submission(changes, snapshot, live=sandbox, written_paths=frozenset(sandbox.written_paths()))

    def open_sandbox(self, request: StartRequest) -> Sandbox:
        reverts = request.selection.reverts
        if reverts is None:
            return super().open_sandbox(request)
        if reverts.placement == "live":
            sandbox = super().open_sandbox(request)
            sandbox.upload(self._undoing_upload(reverts))
        else:
            sandbox = self._start_with_control(request, reverts)
            if request.grader_files:
                sandbox.upload(grader_upload(request.grader_files))
        if reverts.releases:
            sandbox.upload(published_files(self.task_image, reverts.releases))
        undo.finish(sandbox, reverts)
        if reverts.downloads:
            # The agent's files may be in the way, and the verifier then downloads for itself.
            with suppress(UploadRefused):
                add_downloads(self.task_image, sandbox, reverts.downloads)
        return sandbox

    def withheld(self, selection: Selection) -> dict[Reason, list[str]]:
        withheld = super().withheld(selection)
        for reason, paths in selection.reverts.reported().items() if selection.reverts else ():
            withheld.setdefault(reason, []).extend(paths)
        return withheld

    def start_second_sandbox(
        self,
        submission: Submission,
        cleanup: ExitStack,
        upload: Upload | None = None,
        sees_processes: bool = False,
    ) -> Sandbox:
        """Starts a sandbox of the agent's snapshot on the agent's network, with `upload` copied in first."""
        spec = replace(
            self.task_image.sandbox_spec(self.spec.limits.grader_timeout, snapshot=submission.snapshot),
            # The entrypoint may run the agent's code, and its servers are up in the first sandbox already.
            entrypoint=(),
            first_upload=upload,
            sees_processes=sees_processes,
        )
        first = self._running_agent_sandbox(submission, cleanup)
        sandbox = cleanup.enter_context(self.task_image.backend.start_one(spec, first))
        prepare_for_checks(self.task_image, sandbox, cleanup)
        return sandbox

    def _start_with_control(self, request: StartRequest, reverts: Reverts) -> Sandbox:
        """Starts the second sandbox. If only the agent's files keep it from starting, that is a failure."""

        def start() -> Sandbox:
            upload = self._undoing_upload(reverts)
            sees_processes = reverts.placement == "beside"
            return self.start_second_sandbox(request.submission, request.cleanup, upload, sees_processes)

        with suppress(Fault):
            return start()
        # If this raises a Fault as well, the engine is to blame.
        with ExitStack() as cleanup:
            self.start_second_sandbox(replace(request.submission, snapshot=None), cleanup)
        try:
            return start()
        except Fault as fault:
            raise UnappliableChanges(str(fault)) from None

    def _undoing_upload(self, reverts: Reverts) -> Upload:
        return undo.undoing_upload(self.task_image.backend, self.task_image.id, reverts)

    def _running_agent_sandbox(self, submission: Submission, cleanup: ExitStack) -> Sandbox:
        """Returns the agent's own sandbox if it still runs, and otherwise a new one with the same network."""
        live = submission.live
        if live and live.is_running:
            return live
        # Services read the agent's files in the volumes that they share.
        needs_agents_files = bool(self.task_image.layout.entrypoint or self.spec.services)
        if live and needs_agents_files:
            live.restart()
            return live
        snapshot = submission.snapshot if needs_agents_files else None
        starting = self.task_image.start_without_agent(
            graded_in_place=True, snapshot=snapshot, service_log=submission.service_log
        )
        return cleanup.enter_context(starting)
