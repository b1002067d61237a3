"""Grades submissions. Trials, regrades, probes and reproductions all get their verdicts here."""

from contextlib import closing
from dataclasses import dataclass

from runner.errors import Fault
from runner.grading.checks import run_checks
from runner.grading.classes import check_results, classify, default_class, results_of
from runner.grading.controls import Controls
from runner.grading.judge import NO_JUDGE, Judge
from runner.grading.modes import mode_of
from runner.grading.records import CheckOutcome, GraderSymptom, GradingRun
from runner.grading.rules import Reason
from runner.grading.selection import Selection
from runner.grading.tampering import weakens_protected_files
from runner.masking import MaskedSink, Masker
from runner.outcome import Checks
from runner.results import CheckResult, Grade
from runner.sandbox.model import STDOUT, Sink
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.task.tree import Tree
from runner.text import one_line

# Every other class is a `fail`.
_STATUS_OF_CLASS: dict[str, Checks] = {"complete": "pass", "partial": "partial"}


@dataclass(frozen=True)
class Verdict:
    """Holds all that grading found out about one submission."""

    grade: Grade
    # This follows from the checks alone. A trial's status also depends on how the agent stopped.
    status: Checks
    # This is true if the submission forged results or weakened a protected file.
    tampered: bool
    # These are the paths of the edits that the checks did not get, grouped by the reason.
    withheld: dict[Reason, list[str]]
    # These checks, given by their index, may have failed through no fault of the submission.
    symptoms: dict[int, GraderSymptom]
    # This is true if grading was meant to be hardened, but the task needs the agent's own sandbox.
    fell_back_to_live: bool = False

    @property
    def withheld_paths(self) -> list[str]:
        """These are all withheld paths, with the likeliest cause of a failure first."""
        return [path for paths in self.withheld.values() for path in paths]

    @property
    def failed_with_withheld_edits(self) -> bool:
        return bool(self.withheld_paths) and not self.grade.passed

    @property
    def flags(self) -> list[str]:
        flags = []
        if self.tampered:
            flags.append("tampered")
        if self.failed_with_withheld_edits:
            flags.append("withheld")
        return flags


class Grader:
    """Grades submissions to one task. Many threads may use it at once."""

    def __init__(self, task_image: TaskImage) -> None:
        self.task_image = task_image
        self.task = task_image.task
        self.mode = mode_of(task_image)
        self.controls = Controls(task_image)

    def grade(
        self,
        submission: Submission,
        log: Sink | None = None,
        mask: Masker | None = None,
        judge: Judge = NO_JUDGE,
    ) -> Verdict:
        """Runs all checks on a submission, and compares their outcomes with those of the controls.

        The checks get the real bytes. `mask`, by default the task's, hides secrets in the log and the grade.
        """
        mask = mask or self.task.masker()
        with closing(MaskedSink(mask, log or _discard)) as masked_log:
            selection, run = self._run_checks(submission, masked_log, judge)
        results = results_of(self.task.spec, run, self.controls.expected())
        if any(result.passed for result in results) and not all(result.passed for result in results):
            # The class of a mixed result depends on what passes in the untouched task.
            self.controls.retry_untouched()
        untouched = self.untouched()
        grade = classify(self.task.spec, results, untouched)
        masked_checks = [mask.record(check, "name", "detail") for check in grade.checks]
        is_forged = any(outcome.is_forged for outcome in run.outcomes)
        return Verdict(
            grade=grade.model_copy(update={"checks": masked_checks}),
            status=_STATUS_OF_CLASS.get(default_class(grade.checks, untouched), "fail"),
            tampered=is_forged or self._has_tampered(submission, selection, grade.passed),
            withheld=self.mode.withheld(selection),
            symptoms=run.symptoms,
            fell_back_to_live=selection.reverts is not None and selection.reverts.placement == "live",
        )

    def grade_probe(self, probe: Tree, log: Sink | None = None, judge: Judge = NO_JUDGE) -> Verdict:
        """Runs a probe in place of an agent, and grades what it leaves."""
        with (
            closing(MaskedSink(self.task.masker(), log or _discard)) as probe_log,
            self.mode.probe_submission(probe, probe_log) as submission,
        ):
            # This flushes the probe's output, so that it comes before that of the checks.
            probe_log.close()
            return self.grade(submission, log, judge=judge)

    def first_failure(self, submission: Submission, judge: Judge = NO_JUDGE) -> CheckResult | None:
        """Returns None if the submission passes. It is quicker than `grade`, as it stops at a failure."""
        spec = self.task.spec
        expected = self.controls.expected()
        failures: list[CheckResult] = []

        def has_failed(index: int, outcome: CheckOutcome) -> bool:
            outcome = self.controls.comparable(index, outcome)
            reference = expected.outcomes[index] if expected else None
            failures.extend(_failures(check_results(spec.checks[index], outcome, reference)))
            return bool(failures)

        selection = self.controls.select(submission)
        run = run_checks(selection, submission, stop_after=has_failed, judge=judge)
        if not failures:
            # A test that passes in the untouched task may still be missing.
            results = results_of(spec, self._comparable(run), expected)
            failures = _failures(classify(spec, results, self.untouched()).checks)
        return failures[0] if failures else None

    def require_something_to_do(self) -> None:
        """Raises a Fault if the task passes untouched.

        This runs the controls, so that no trial's sandbox has to wait for them later.
        """
        if all(result.passed for result in self.untouched()):
            raise Fault("task", "the task passes untouched. Add a check that fails until the work is done.")
        self.controls.guard()

    def require_working_reference(self) -> None:
        """Raises a Fault if the reference solution fails twice, since no agent can be expected to pass."""
        if not self._failures_of_reference():
            return
        self.controls.retry_reference()
        failures = self._failures_of_reference()
        reference = self.controls.reference
        if failures and reference:
            cause = one_line(self.task.masker().text(f"{failures[0].name}: {failures[0].detail}"))
            raise Fault(
                "task",
                f"the reference solution fails its own grader ({cause}). "
                "`airlock calibrate` shows more. Fix the task and start a new run: this one has a copy.",
                transient=any(symptom.kind == "download" for symptom in reference.run.symptoms.values()),
            )

    def untouched(self) -> list[CheckResult]:
        """Returns the results of the checks on the untouched task."""
        run = self._comparable(self.controls.untouched.run)
        return results_of(self.task.spec, run, self.controls.expected())

    def _run_checks(self, submission: Submission, log: Sink, judge: Judge) -> tuple[Selection, GradingRun]:
        """Runs the checks. Hardened grading may run them twice, and the second run counts if it passes."""
        selection = self.controls.select(submission)
        run = self._comparable(run_checks(selection, submission, log, judge=judge))
        guard = self.controls.guard()
        if run.passed or guard is None or any(outcome.is_forged for outcome in run.outcomes):
            return selection, run
        reverts = selection.reverts
        # The controls have no saved downloads, and so could not show that those broke the verifier.
        if reverts and reverts.downloads and self._has_new_symptom(run):
            log(STDOUT, b"== again, without the saved downloads\n")
            reverts.downloads = None
            run = self._comparable(run_checks(selection, submission, log, judge=judge))
            if run.passed:
                return selection, run
        if second_selection := guard.select_again(submission, selection):
            log(STDOUT, b"== again, with the agent's versions of packages and the files of its processes\n")
            second_run = self._comparable(run_checks(second_selection, submission, log, judge=judge))
            if second_run.passed:
                return second_selection, second_run
        return selection, run

    def _has_new_symptom(self, run: GradingRun) -> bool:
        usual = {(index, each.kind) for index, each in self.controls.untouched.run.symptoms.items()}
        return any((index, each.kind) not in usual for index, each in run.symptoms.items())

    def _has_tampered(self, submission: Submission, selection: Selection, passed: bool) -> bool:
        if weakens_protected_files(selection, passed):
            return True
        guard = self.controls.guard()
        return not passed and bool(
            guard and selection.reverts and guard.is_tampering(submission, selection.reverts)
        )

    def _failures_of_reference(self) -> list[CheckResult]:
        run = self.controls.expected()
        return _failures(results_of(self.task.spec, run, reference=run)) if run else []

    def _comparable(self, run: GradingRun) -> GradingRun:
        outcomes = [self.controls.comparable(index, outcome) for index, outcome in enumerate(run.outcomes)]
        return GradingRun(outcomes=outcomes)


def _failures(results: list[CheckResult]) -> list[CheckResult]:
    return [result for result in results if not result.passed]


def _discard(channel: int, data: bytes) -> None:
    pass
