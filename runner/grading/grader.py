"""Gives the verdict on a piece of work: for trials, regrades, probes and reproductions alike."""

from contextlib import closing
from dataclasses import dataclass

from runner.errors import Fault
from runner.grading.check_run import run_checks
from runner.grading.classes import check_results, classify, plain_class, results_of
from runner.grading.controls import Controls
from runner.grading.modes import mode_of
from runner.grading.records import CheckOutcome, CheckRun, Trouble
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.grading.tampering import weakens_protected_files
from runner.masking import MaskedSink, Masker
from runner.outcome import Checks
from runner.results import CheckResult, Grade
from runner.sandbox.model import Sink
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree
from runner.text import one_line

_STATUSES: dict[str, Checks] = {"complete": "pass", "partial": "partial"}


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    status: Checks
    tampered: bool
    # The edits that the checks did not get, by the reason.
    withheld: dict[Reason, list[str]]
    # The checks that may have failed for another reason than the work, by their position.
    troubles: dict[int, Trouble]

    @property
    def withheld_paths(self) -> list[str]:
        """All withheld paths, with the likeliest cause of a failure first."""
        return [path for paths in self.withheld.values() for path in paths]

    @property
    def failed_with_withheld_edits(self) -> bool:
        return bool(self.withheld_paths) and not self.grade.passed

    @property
    def flags(self) -> list[str]:
        flags = {"tampered": self.tampered, "withheld": self.failed_with_withheld_edits}
        return [flag for flag, is_set in flags.items() if is_set]


class Grader:
    """Grades work on one task. Safe to share between threads."""

    def __init__(self, task_image: TaskImage) -> None:
        self.task_image, self.task = task_image, task_image.task
        self.mode, self.controls = mode_of(task_image), Controls(task_image)

    def grade(self, work: Submission, log: Sink | None = None, mask: Masker | None = None) -> Verdict:
        """The checks get the real bytes. `mask`, by default the task's, applies to the log and the grade."""
        selection, mask = Selection(self.controls.rules, work.changes), mask or self.task.masker()
        with closing(MaskedSink(mask, log or _discard)) as masked_log:
            run = self._comparable(run_checks(selection, work, masked_log))
        results = results_of(self.task.spec, run, self.controls.expected())
        if any(result.passed for result in results) and not all(result.passed for result in results):
            # The class now depends on what passed untouched.
            self.controls.retry_untouched()
        untouched = self.untouched()
        grade = classify(self.task.spec, results, untouched)
        is_forged = any(outcome.is_forged for outcome in run.outcomes)
        return Verdict(
            grade.model_copy(
                update={"checks": [mask.record(check, "name", "detail") for check in grade.checks]}
            ),
            _STATUSES.get(plain_class(grade.checks, untouched), "fail"),
            tampered=is_forged or weakens_protected_files(selection, grade.passed),
            withheld=self.mode.withheld(selection),
            troubles=run.troubles,
        )

    def grade_probe(self, probe: Tree, log: Sink | None = None) -> Verdict:
        with (
            closing(MaskedSink(self.task.masker(), log or _discard)) as masked_log,
            self.mode.probe_work(probe, masked_log) as work,
        ):
            masked_log.close()
            return self.grade(work, log)

    def first_failure(self, work: Submission) -> CheckResult | None:
        """None if the work passes. Quicker than `grade`, as it stops at the first check that fails."""
        spec, expected = self.task.spec, self.controls.expected()
        failed: list[CheckResult] = []

        def has_failed(index: int, outcome: CheckOutcome) -> bool:
            outcome = self.controls.comparable(index, outcome)
            results = check_results(
                spec.checks[index], outcome, expected.outcomes[index] if expected else None
            )
            failed.extend(result for result in results if not result.passed)
            return bool(failed)

        run = run_checks(Selection(self.controls.rules, work.changes), work, stops_at=has_failed)
        if not failed:
            grade = classify(spec, results_of(spec, self._comparable(run), expected), self.untouched())
            failed = [result for result in grade.checks if not result.passed]
        return failed[0] if failed else None

    def require_something_to_do(self) -> None:
        """Also settles the controls, so that no trial's container waits for them."""
        if all(result.passed for result in self.untouched()):
            raise Fault("task", "the task passes untouched. Add a check that fails until the work is done.")

    def require_working_reference(self) -> None:
        """No agent can be expected to pass checks that fail the task's own solution."""
        if not self._failure_of_reference():
            return
        self.controls.retry_reference()
        if (failure := self._failure_of_reference()) and (reference := self.controls.reference):
            cause = one_line(self.task.masker().text(f"{failure.name}: {failure.detail}"))
            raise Fault(
                "task",
                f"the reference solution fails its own grader ({cause}). "
                "`airlock calibrate` shows more. Mend the task and start a new run: this one has a copy.",
                transient=any(trouble.kind == "download" for trouble in reference.run.troubles.values()),
            )

    def untouched(self) -> list[CheckResult]:
        """Returns the results of the untouched template."""
        run = self._comparable(self.controls.untouched.run)
        return results_of(self.task.spec, run, self.controls.expected())

    def _failure_of_reference(self) -> CheckResult | None:
        run = self.controls.expected()
        results = results_of(self.task.spec, run, run) if run else []
        return next((result for result in results if not result.passed), None)

    def _comparable(self, run: CheckRun) -> CheckRun:
        return CheckRun(outcomes=[self.controls.comparable(*item) for item in enumerate(run.outcomes)])


def _discard(channel: int, data: bytes) -> None:
    pass
