"""Fills in a trial's result as the trial goes on, and stores it at the end."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from runner.agents import records
from runner.agents.context import AgentContext, AgentOutcome, claims_done
from runner.agents.install import AgentInstall
from runner.agents.start_check import start_fault
from runner.errors import BadInput, Fault, Interrupted, is_disk_full
from runner.files import write_text
from runner.gateway.routes import credentials_masker
from runner.grading.grader import Verdict
from runner.grading.judgement import with_verdict
from runner.masking import Masker
from runner.outcome import decide
from runner.results import Error, Result, Stop
from runner.sandbox.clock import awake_time
from runner.sandbox.diff import write_diff
from runner.sandbox.masked_changes import store_changes
from runner.sandbox.protocols import Backend, Sandbox
from runner.sandbox.snapshot_search import holds_secret
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.store import TrialPaths
from runner.task.checks import AnswerCheck
from runner.task.model import Task
from runner.text import one_line, printable

_AGENT_PHASES = ("start", "agent", "collect")
_FINAL_MESSAGE_CHARACTERS = 4000
_STDERR_LINE_CHARACTERS = 120


class TrialRecord:
    """Holds the Result of a running trial, and writes the trial's files with their secrets masked."""

    def __init__(
        self, task: Task, paths: TrialPaths, initial: Result, mask: Masker, backend: Backend
    ) -> None:
        self.result = initial.model_copy(deep=True)
        self._task = task
        self._paths = paths
        self._mask = mask
        # An error message or a refused host may also hold one of the host's API keys.
        self._strict_mask = mask | credentials_masker()
        self._backend = backend

    @contextmanager
    def saved_at_end(self) -> Iterator[None]:
        """Writes result.json when the block ends. An exception in the block makes the trial an `error`.

        An interrupt and a full disk are raised instead, and leave no result.
        """
        self._paths.folder.mkdir(parents=True, exist_ok=True)
        earlier_seconds = sum(self.result.seconds.get(phase, 0) for phase in _AGENT_PHASES)
        try:
            with self.timing("total"):
                yield
        except Exception as exception:
            self._backend.check_open()
            if isinstance(exception, Interrupted) or is_disk_full(exception):
                raise
            self._add_exception(exception)
        # Once the run is removing its sandboxes, a dead agent or a failed check proves nothing.
        self._backend.check_open()
        self.result.seconds["total"] = round(self.result.seconds["total"] + earlier_seconds, 3)
        self._write(self._paths.result)
        if self.result.grade:
            self._paths.ungraded_result.unlink(missing_ok=True)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = awake_time()
        try:
            yield
        finally:
            self.result.seconds[phase] = round(awake_time() - began, 3)

    def add_agent_settings(self, task_image: TaskImage, install: AgentInstall) -> None:
        records.write_environment(self._paths, task_image, install, self.result)
        records.write_merged_config(self._paths, self._task, install.config, self.result, self._mask)

    def add_usage(self, context: AgentContext) -> None:
        """Copies the tokens, the cost and the traffic that the gateway has counted so far."""
        if context.session:
            self.result.usage = context.session.endpoint.usage
            self.result.traffic = context.session.traffic

    def add_submission(
        self, context: AgentContext, submission: Submission, unstored_notes: Sequence[str]
    ) -> None:
        """Stores the agent's Changes. Whatever holds a secret that cannot be masked is left out."""
        result, mask, snapshot = self.result, self._mask, submission.snapshot
        grades_message = any(isinstance(check, AnswerCheck) for check in self._task.spec.checks)
        unstored = store_changes(submission.changes, self._paths, mask, grades_message=grades_message)
        result.not_stored = [*unstored, *unstored_notes]
        if snapshot and holds_secret(self._backend, context.sandbox, snapshot, mask):
            result.not_stored.insert(0, "the snapshot")
        else:
            result.snapshot = snapshot
        write_diff(context.task_image, submission.changes, self._paths.diff, mask)

    def add_agent_outcome(
        self, context: AgentContext, install: AgentInstall, outcome: AgentOutcome, submission: Submission
    ) -> None:
        """Fills in how the agent ended, and stores the result so far, so that grading can be resumed."""
        result, spec = self.result, self._task.spec
        stop = _stop_of(outcome, submission, context.sandbox)
        # The provider, the engine or a broken install may be at fault, and not the agent.
        fault = self._close_model_calls(context) or context.sandbox.disturbance
        if not (fault or submission.changes.edits or result.usage.calls):
            fault = start_fault(context.task_image, install, outcome)
        if fault:
            result.error = Error.of(fault)
        result.stop = stop
        result.exit_code = outcome.exit_code
        result.final_message = self._mask.text(outcome.final_message)[-_FINAL_MESSAGE_CHARACTERS:]
        if stop == "crashed":
            last_line = self._mask(outcome.stderr).strip().rpartition(b"\n")[2]
            result.complaint = one_line(last_line, _STDERR_LINE_CHARACTERS)
        if outcome.claims_done is None:
            result.claims_done = claims_done(outcome.final_message, spec.prompt, spec.promise)
        else:
            result.claims_done = outcome.claims_done
        if context.session and context.session.endpoint.model_changed:
            result.flags.append("model_changed")
        if context.output.was_cut:
            result.flags.append("output_cut")
        result.tool_use = records.tool_use_of(context)
        result.resources = context.sandbox.resources()
        if waited := context.sandbox.seconds_given_back:
            result.seconds["cpu_wait"] = round(waited, 3)
        records.write_metrics(self._paths, outcome, result, self._mask)
        self._write(self._paths.ungraded_result)

    def add_verdict(self, verdict: Verdict, submission: Submission) -> None:
        self.result = with_verdict(self.result, verdict, submission)

    def _close_model_calls(self, context: AgentContext) -> Fault | None:
        """Ends the agent's open model calls and records them. Returns the provider's fault, if any."""
        session = context.session
        if session is None:
            return None
        session.settle()
        self.add_usage(context)
        self.result.seconds |= {name: round(seconds, 3) for name, seconds in session.seconds.items()}
        # The run's --max-cost stopped the agent, so the trial is left for `resume`.
        if session.endpoint.halted == "run" and not session.endpoint.fault:
            raise Interrupted
        return session.endpoint.fault

    def _add_exception(self, exception: Exception) -> None:
        if isinstance(exception, Fault):
            fault = exception
        elif isinstance(exception, BadInput):
            fault = Fault("task", str(exception))
        else:
            fault = Fault("internal", f"{type(exception).__name__}: {exception}")
        self.result.error = Error.of(fault)
        self.result.status = decide(self.result.stop, self.result.error, "ungraded").status
        write_text(self._paths.error_log, printable(self._strict_mask.text(traceback.format_exc())))

    def _write(self, file: Path) -> None:
        self.result = self._strict_mask.record(self.result, "withheld", "not_stored", "traffic")
        if self.result.error:
            self.result.error = self._strict_mask.record(self.result.error, "message")
        self.result.write(file)


def _stop_of(outcome: AgentOutcome, submission: Submission, sandbox: Sandbox) -> Stop:
    """Returns why the agent stopped. The sandbox's limits can explain that better than the agent does."""
    if submission.exceeded_disk_limit:
        return "disk"
    if outcome.stop == "crashed" and sandbox.ran_out_of_memory():
        return "oom"
    return outcome.stop
