"""One trial. `Trial.run` is the whole of it."""

import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from runner.agents import records
from runner.agents import registry as kinds
from runner.agents.config import AgentConfig
from runner.agents.context import AgentContext, AgentOutcome, claims_done
from runner.agents.install import AgentInstall
from runner.agents.logs import OutputLog
from runner.agents.notes import Notes
from runner.agents.start import provider_keys, seat
from runner.agents.start_check import start_fault
from runner.errors import BadInput, Fault, Interrupted, is_disk_full
from runner.files import write_text
from runner.gateway.replay import Replay
from runner.grading.blame import grade_with_control
from runner.grading.grader import Grader
from runner.grading.judgement import with_verdict
from runner.masking import Masker
from runner.outcome import checks_decide, decide
from runner.results import Error, Resources, Result
from runner.run_cache import RunCache
from runner.sandbox.changes import FILE_NAME, Changes
from runner.sandbox.clock import awake_time
from runner.sandbox.diff import write_diff
from runner.sandbox.docker.process import Sink
from runner.sandbox.masked_changes import place_to_collect, store_changes, unmasked
from runner.sandbox.snapshot_search import holds_secret
from runner.sandbox.submission import Submission
from runner.store import ERROR_LOG, RESULT, UNGRADED
from runner.task.checks import AnswerCheck
from runner.task.model import Task
from runner.task.tree import Tree
from runner.text import one_line, printable

_CHECKPOINT_SECONDS = 600


@dataclass
class Trial:
    bench: RunCache
    task: Task
    setup: AgentConfig
    agent_files: Tree
    folder: Path
    # Names the trial, and is filled in as it goes. If it has a `stop`, the agent's part is done and stored.
    result: Result
    echo: Sink | None = None
    replay: Replay | None = None
    keep_snapshot: bool = False
    # Where the unmasked Changes go, if the caller needs them. By default they are deleted after grading.
    scratch: Path | None = None
    _until_graded: ExitStack = field(init=False)

    def run(self) -> Result:
        """Raises Interrupted, and leaves no result, if the run ended under it."""
        with self._recorded(), ExitStack() as self._until_graded, ExitStack() as containers:
            scratch = self.scratch or Path(self._until_graded.enter_context(tempfile.TemporaryDirectory()))
            with self._phase("build"):
                grader = self.bench.grader(self.task)
                kit = (
                    None
                    if self.result.stop
                    else self.bench.kit(grader.environment, self.setup, self.agent_files)
                )
            if kit is None:
                work = self._stored_work(scratch)
            else:
                with self._phase("start"):
                    desk = containers.enter_context(self._seat(grader, kit))
                with self._phase("agent"):
                    outcome = kinds.work(desk)
                with self._phase("collect"):
                    work = self._collect(grader, desk, outcome, scratch)
                    self._record_agent(desk, kit, outcome, work)
                if not work.live:
                    containers.close()
            with self._phase("grade"):
                self._grade(grader, work)
            containers.close()
            if kit and self.result.status == "pass" and not self.keep_snapshot:
                work.drop_snapshot(self.bench.engine)
                self.result.snapshot = None
        return self.result

    @cached_property
    def _mask(self) -> Masker:
        return self.setup.masker_on(self.task)

    def _stored_work(self, scratch: Path) -> Submission:
        if self.result.snapshot and self.bench.engine.image(self.result.snapshot) is None:
            (self.folder / UNGRADED).unlink(missing_ok=True)
            raise Fault(
                "engine", "the snapshot of the agent's container is not on this engine", transient=True
            )
        if self.result.not_stored:
            raise Fault("task", f"the work cannot be graded again: {self.result.what_is_not_stored}.")
        return Submission(unmasked(Changes.open(self.folder / FILE_NAME), scratch), self.result.snapshot)

    @contextmanager
    def _seat(self, grader: Grader, kit: AgentInstall) -> Iterator[AgentContext]:
        records.write_surroundings(self.folder, grader.environment, kit, self.result, self._mask)
        place = (grader.environment, kit, self.bench.gateway, self.folder, self.result.trial)
        # A loop's checkpoints are taken off the clock.
        pauses = _CHECKPOINT_SECONDS if self.setup.kind == "multimodel" else 0
        with seat(*place, echo=self.echo, replay=self.replay, extra_seconds=pauses) as desk:
            try:
                yield desk
            finally:
                # Money was spent, however the trial ends.
                if desk.session:
                    self.result.usage, self.result.traffic = desk.session.endpoint.usage, desk.session.traffic

    def _collect(
        self, grader: Grader, desk: AgentContext, outcome: AgentOutcome, scratch: Path
    ) -> Submission:
        """Returns the work as the agent left it, and stores it without its secrets."""
        result, mask, container = self.result, self._mask, desk.shell.container
        notes = Notes(self.folder, mask)
        file = place_to_collect(self.folder, scratch, mask)
        work = grader.mode.capture(desk.shell, file, outcome.final_message, notes)
        result.snapshot = work.snapshot
        grades_message = any(isinstance(check, AnswerCheck) for check in self.task.spec.checks)
        result.not_stored = store_changes(work.changes, self.folder, mask, grades_message=grades_message)
        result.not_stored += notes.not_stored
        if work.snapshot and holds_secret(container, work.snapshot, mask):
            self._until_graded.callback(work.drop_snapshot, self.bench.engine)
            result.snapshot, result.not_stored = None, ["the snapshot", *result.not_stored]
        write_diff(desk.environment, work.changes, self.folder / "changes.diff", mask)
        ran_out = outcome.stop == "crashed" and container.ran_out_of_memory()
        outcome.stop = "disk" if work.passed_disk_limit else "oom" if ran_out else outcome.stop
        return work

    def _record_agent(
        self, desk: AgentContext, kit: AgentInstall, outcome: AgentOutcome, work: Submission
    ) -> None:
        """Fills in how the agent ended, and stores the result so far."""
        result, spec, container = self.result, self.task.spec, desk.shell.container
        self._settle_traffic(desk)
        if container.disturbance and not result.error:
            result.error = Error.of(container.disturbance)
        if not (work.changes.edits or result.usage.calls or result.error):
            fault = start_fault(desk.environment, kit, outcome)
            result.error = Error.of(fault) if fault else None
        result.stop, result.exit_code = outcome.stop, outcome.exit_code
        result.final_message = self._mask.text(outcome.final_message)[-4000:]
        if result.stop == "crashed":
            result.complaint = one_line(self._mask(outcome.complaint).strip().rpartition(b"\n")[2], 120)
        claimed = claims_done(outcome.final_message, spec.prompt, spec.promise)
        result.claims_done = claimed if outcome.claims_done is None else outcome.claims_done
        flags = {
            "model_changed": desk.session and desk.session.endpoint.model_changed,
            "output_cut": desk.output.was_cut,
        }
        result.flags = [flag for flag, is_set in flags.items() if is_set]
        result.resources = Resources(
            peak_memory_bytes=container.peak_memory, cpu_seconds=container.cpu_seconds
        )
        records.write_metrics(self.folder, outcome, result)
        self._write(UNGRADED)

    def _settle_traffic(self, desk: AgentContext) -> None:
        if not desk.session:
            return
        desk.session.settle()
        endpoint, result = desk.session.endpoint, self.result
        result.usage, result.traffic = endpoint.usage, desk.session.traffic
        result.seconds |= {name: round(seconds, 3) for name, seconds in desk.session.seconds.items()}
        if endpoint.halted == "run" and not endpoint.fault:
            raise Interrupted
        result.error = Error.of(endpoint.fault) if endpoint.fault else None

    def _grade(self, grader: Grader, work: Submission) -> None:
        try:
            with closing(
                OutputLog(self.folder / "grader.log", self.task.spec.limits.output, echo=self.echo)
            ) as log:
                if checks_decide(self.result.stop, self.result.error):
                    verdict = grade_with_control(grader, work, log, self._mask)
                else:
                    verdict = grader.grade(work, log, self._mask)
        finally:
            records.read_output(self.folder, self.task, self.setup, self.result, self._mask)
        self.result = with_verdict(self.result, verdict, work)

    def _write(self, name: str) -> None:
        mask = self._mask | provider_keys()
        self.result = mask.record(self.result, "withheld", "not_stored", "traffic")
        if self.result.error:
            self.result.error = mask.record(self.result.error, "message")
        self.result.write(self.folder / name)

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        began = awake_time()
        try:
            yield
        finally:
            self.result.seconds[name] = round(awake_time() - began, 3)

    @contextmanager
    def _recorded(self) -> Iterator[None]:
        """Whatever goes wrong inside Airlock makes an `error`, never a verdict."""
        self.folder.mkdir(parents=True, exist_ok=True)
        earlier = sum(self.result.seconds.get(phase, 0) for phase in ("start", "agent", "collect"))
        try:
            with self._phase("total"):
                yield
        except Exception as error:
            self.bench.engine.check_running()
            if isinstance(error, Interrupted) or is_disk_full(error):
                raise
            self.result.error = Error.of(_as_fault(error))
            self.result.status = decide(self.result.stop, self.result.error, "ungraded").status
            write_text(
                self.folder / ERROR_LOG,
                printable((self._mask | provider_keys()).text(traceback.format_exc())),
            )
        # Once the run is closing its containers, a dead agent or a failed check proves nothing.
        self.bench.engine.check_running()
        self.result.seconds["total"] = round(self.result.seconds["total"] + earlier, 3)
        self._write(RESULT)
        if self.result.grade:
            (self.folder / UNGRADED).unlink(missing_ok=True)


def _as_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, BadInput):
        return Fault("task", str(error))
    return Fault("internal", f"{type(error).__name__}: {error}")
