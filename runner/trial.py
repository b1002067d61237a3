"""Runs one trial, which is one agent on one task, once. `Trial.run` lists its steps."""

import tempfile
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome
from runner.agents.files import AgentFiles
from runner.agents.logs import OutputLog
from runner.agents.notes import NoteWriter
from runner.agents.records import read_output
from runner.agents.registry import run_agent
from runner.agents.service_logs import service_log_writer
from runner.agents.start import start_agent
from runner.errors import Fault
from runner.gateway.gateway import Gateway
from runner.gateway.replay import Replay
from runner.grading.blame import grade_with_control
from runner.grading.grader import Grader, Verdict
from runner.grading.judge import Judge
from runner.outcome import checks_decide
from runner.results import Result
from runner.run_cache import RunCache
from runner.sandbox.capacity import Reservation
from runner.sandbox.changes import Changes
from runner.sandbox.masked_changes import place_to_collect, unmasked
from runner.sandbox.model import Sink
from runner.sandbox.submission import Submission
from runner.store import TrialPaths
from runner.task.model import Task
from runner.trial_record import TrialRecord


@dataclass(frozen=True)
class TrialJob:
    """Says what one attempt at a trial is to do: which agent runs on which task, and where the files go."""

    task: Task
    config: AgentConfig
    agent_files: AgentFiles
    paths: TrialPaths
    # This is the result so far, which the trial goes on to fill in.
    initial_result: Result
    # This is true if the agent has finished before, as in a regrade, so that only the grading is left.
    grades_stored_work: bool = False
    reservation: Reservation = field(default_factory=Reservation)


@dataclass(frozen=True)
class TrialOptions:
    """Holds the choices that the caller makes, and that are no part of the task or the agent."""

    # This gets a live copy of the agent's and the grader's output.
    echo: Sink | None = None
    # This recording answers the agent's model calls in the providers' place.
    replay: Replay | None = None
    # Without this, a new snapshot is removed again if the trial passes.
    keep_snapshot: bool = False
    # Changes that hold secrets are left unmasked in this folder. By default they go after grading.
    scratch: Path | None = None
    judge_model: str | None = None
    # In a replay, these recorded answers stand in for that model.
    judge_answers: Path | None = None


class Trial:
    """Carries out one TrialJob: builds the image, runs the agent, grades the work and records the result."""

    def __init__(self, job: TrialJob, cache: RunCache, gateway: Gateway, options: TrialOptions) -> None:
        self._job = job
        self._cache = cache
        self._gateway = gateway
        self._options = options
        self._mask = job.config.masker_on(job.task)
        self._record = TrialRecord(job.task, job.paths, job.initial_result, self._mask, cache.backend)

    def run(self) -> Result:
        """Returns the stored result. Raises Interrupted, and stores none, if the run ends first."""
        with self._record.saved_at_end(), ExitStack() as cleanup:
            grader = self._prepare()
            if self._job.grades_stored_work:
                submission = self._load_submission(cleanup)
            else:
                submission = self._run_agent(grader, cleanup)
            with self._record.timing("queue"):
                self._job.reservation.wait_for_checks(submission.live)
            verdict = self._grade(grader, submission)
            self._record.add_verdict(verdict, submission)
        return self._record.result

    def _prepare(self) -> Grader:
        """Builds the image, tests the grader and installs the agent, unless an earlier trial has done so."""
        job = self._job
        with self._record.timing("build"):
            grader = self._cache.grader(job.task)
            if not job.grades_stored_work:
                self._cache.agent_install(grader.task_image, job.config, job.agent_files)
        return grader

    def _run_agent(self, grader: Grader, cleanup: ExitStack) -> Submission:
        """Starts a sandbox, runs the agent in it, and collects what the agent left there."""
        job, record = self._job, self._record
        install = self._cache.agent_install(grader.task_image, job.config, job.agent_files)
        scratch = self._scratch_folder(cleanup)
        with ExitStack() as sandbox_cleanup:
            with record.timing("start"):
                record.add_agent_settings(grader.task_image, install)
                context = sandbox_cleanup.enter_context(
                    start_agent(
                        grader.task_image,
                        install,
                        self._gateway,
                        job.paths,
                        job.initial_result.trial,
                        graded_in_place=grader.mode.grades_in_place,
                        echo=self._options.echo,
                        replay=self._options.replay,
                        may_wait=job.reservation.may_wait,
                    )
                )
                # The usage must be recorded even if the trial fails.
                sandbox_cleanup.callback(record.add_usage, context)
            job.reservation.agent_started(context.sandbox)
            with record.timing("agent"):
                outcome = run_agent(context)
            with record.timing("collect"):
                submission = self._collect(grader, context, outcome, scratch, cleanup)
                record.add_agent_outcome(context, install, outcome, submission)
            if submission.live:
                # The checks run in this sandbox, so it must last until they are done.
                cleanup.enter_context(sandbox_cleanup.pop_all())
        return submission

    def _collect(
        self, grader: Grader, context: AgentContext, outcome: AgentOutcome, scratch: Path, cleanup: ExitStack
    ) -> Submission:
        """Returns the work exactly as the agent left it, and stores a copy without its secrets."""
        # An agent's notes are the files that it keeps for itself under .agent/ in the workspace.
        notes = NoteWriter(self._job.paths, self._mask)
        changes_file = place_to_collect(self._job.paths, scratch, self._mask)
        given = context.tools.files.restore()
        submission = grader.mode.capture(
            context.sandbox, changes_file, outcome.final_message, notes, given=given
        )
        cleanup.callback(self._remove_unneeded_snapshot, submission)
        self._record.add_submission(context, submission, notes.not_stored)
        return submission

    def _load_submission(self, cleanup: ExitStack) -> Submission:
        """Returns the work that an earlier attempt stored, with its secrets put back."""
        paths, earlier = self._job.paths, self._job.initial_result
        if earlier.snapshot and not self._cache.backend.has_image(earlier.snapshot):
            # Without this file, the next attempt runs the agent again.
            paths.ungraded_result.unlink(missing_ok=True)
            raise Fault(
                "engine", "the snapshot of the agent's container is not on this engine", transient=True
            )
        if earlier.not_stored:
            raise Fault("task", f"the work cannot be graded again: {earlier.what_is_not_stored}.")
        changes = unmasked(Changes.open(paths.changes), self._scratch_folder(cleanup))
        return Submission(changes, earlier.snapshot, image=paths.recorded_image())

    def _grade(self, grader: Grader, submission: Submission) -> Verdict:
        """Runs the task's checks. A failure that suggests a broken grader is tried without the work too."""
        job, result = self._job, self._record.result
        limit = job.task.spec.limits.output
        log = OutputLog(job.paths.grader_log, limit, echo=self._options.echo)
        service_log = service_log_writer(job.paths.grader_service_logs, limit, self._mask)
        submission = replace(submission, service_log=service_log)
        model, recorded = self._options.judge_model, self._options.judge_answers
        judge = Judge(
            model, None if recorded else self._gateway, recorded or job.paths.judge_answers, self._mask
        )
        with self._record.timing("grade"), closing(log):
            try:
                if checks_decide(result.stop, result.error):
                    return grade_with_control(grader, submission, log, self._mask, judge)
                return grader.grade(submission, log, self._mask, judge)
            finally:
                result.judge = judge.use
                read_output(job.paths, job.task, job.config, result, self._mask)

    def _remove_unneeded_snapshot(self, submission: Submission) -> None:
        """Removes the snapshot if it could not be stored because of a secret, or if the trial passed."""
        result, backend = self._record.result, self._cache.backend
        if submission.snapshot != result.snapshot:
            submission.remove_snapshot(backend)
        elif result.status == "pass" and not self._options.keep_snapshot:
            # A pass stands even if the engine fails now.
            with suppress(Fault):
                submission.remove_snapshot(backend)
                result.snapshot = None

    def _scratch_folder(self, cleanup: ExitStack) -> Path:
        return self._options.scratch or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
