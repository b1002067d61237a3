"""Runs a task's two controls, which grade it without an agent: untouched, and with its reference solution.

The controls show which tests there are, which of them fail at first, and which files an agent may change.
They are cached on disk, but only when they went as they should.
"""

import posixpath
import re
import threading
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

from runner.errors import BadInput, Fault
from runner.grading import matching, shared_settings
from runner.grading.checks import run_checks
from runner.grading.control_cache import ControlCache
from runner.grading.hardening.guard import VerifierGuard
from runner.grading.harness import Harness
from runner.grading.modes import mode_of
from runner.grading.modes.hardened import Hardened
from runner.grading.records import CheckOutcome, ControlRun, GradingRun
from runner.grading.rules import ControlFindings, Reason, WithholdingRules
from runner.grading.selection import Selection
from runner.results import CheckResult
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand
from runner.task.checks import PytestCheck
from runner.task.model import REFERENCE

# This is the name of one control. REFERENCE is the name of the other.
UNTOUCHED = "untouched"
# One repeat may not show that a test's name varies, since a random name can come out the same twice.
_MAX_REPEATS = 3
# A time limit that is meant to hurry agents must not fail the reference.
_EXTRA_SECONDS_FOR_REFERENCE = 1800
_IDENTIFIER = re.compile(rb"[A-Za-z_]\w{3,}")
_MAX_SOURCE_BYTES = 1 << 20


class _Repeat(NamedTuple):
    """Records a run of a control that was made to see whether the grader works at that moment."""

    started_at: float
    run: GradingRun


class Controls:
    """Runs each control of one task when it is first needed. Many threads may use it at once."""

    def __init__(self, task_image: TaskImage) -> None:
        self._task_image = task_image
        self._task = task_image.task
        self._mode = mode_of(task_image)
        self._cache = ControlCache(self._mode)
        self._lock = threading.RLock()
        self._controls: dict[str, ControlRun] = {}
        # The control was already repeated because of these missing tests, given by check index and name.
        self._investigated: set[tuple[int, str]] = set()
        self._untouched_was_retried = False
        self._guard: VerifierGuard | None = None
        self._repeat_lock = threading.Lock()
        self._latest_repeats: dict[str, _Repeat] = {}

    @property
    def untouched(self) -> ControlRun:
        return self._control(UNTOUCHED)

    @property
    def reference(self) -> ControlRun | None:
        """This is None if the task has no reference, or if the checks can learn nothing from it."""
        return self._control(REFERENCE) if self._uses_reference else None

    @cached_property
    def has_reference(self) -> bool:
        """This is true if the task has a reference, and this host has the variables that it needs."""
        try:
            expand(self._task.spec.solution_env)
        except BadInput:
            return False
        return REFERENCE in self._task.probes

    @cached_property
    def rules(self) -> WithholdingRules:
        """These decide which of an agent's changes reach the checks."""
        findings = self._findings_of_untouched()
        if reference := self.reference:
            findings.reference_edits = set(reference.edits)
            findings.written |= reference.written
            findings.installed_modules |= reference.run.installed_modules
            if reference.run.passed:
                findings.generated = reference.written - self._task_image.manifest.keys()
        return self._rules_from(findings)

    def guard(self) -> VerifierGuard | None:
        """Returns None unless the task's grading is hardened. The first call traces the verifier."""
        if self._guard is None and isinstance(self._mode, Hardened):
            with self._lock:
                if self._guard is None:
                    self._guard = VerifierGuard(
                        self._mode, self.rules, self._solve if self.has_reference else None
                    )
                    if self._guard.concession:
                        self._task_image.backend.notify(self._guard.concession)
        return self._guard

    def select(self, submission: Submission) -> Selection:
        """Divides a submission's changes into those that the checks get and those that are withheld."""
        guard = self.guard()
        return guard.select(submission) if guard else Selection(self.rules, submission.changes)

    def expected(self) -> GradingRun | None:
        """Returns the reference's run, whose tests a submission must pass too.

        Its `own_tests` are optional, and so leave out any test that the untouched task has as well.
        """
        if self.reference is None:
            return None
        outcomes = []
        for solved, untouched in zip(self.reference.run.outcomes, self.untouched.run.outcomes, strict=True):
            own_tests = solved.own_tests - {test.name for test in untouched.tests}
            outcomes.append(solved.model_copy(update={"own_tests": own_tests}))
        return GradingRun(outcomes=outcomes)

    def comparable(self, index: int, outcome: CheckOutcome) -> CheckOutcome:
        """Returns one check's outcome with its tests named as they are in the controls.

        The outcome counts as forged if it has a changed test file, or a suspicion, that no control has.
        """
        controls = [control for control in (self.reference, self.untouched) if control]
        usually_altered = {path for control in controls for path in control.run.outcomes[index].altered}
        for path in outcome.altered:
            if path not in usually_altered:
                return CheckOutcome(problem=f"{path} was changed while the tests ran", is_forged=True)
        usual = {sign for control in controls for sign in control.run.outcomes[index].suspicions}
        for sign in outcome.suspicions:
            if sign not in usual:
                return CheckOutcome(problem=sign, is_forged=True)
        if not outcome.tests:
            return outcome
        return outcome.model_copy(update={"tests": self._named_as_in_control(index, outcome.tests)})

    def retry_untouched(self) -> None:
        """Runs the untouched task once more if it left no report, in case that failure was transient."""
        with self._lock:
            if not self._untouched_was_retried and self._lacks_report(self.untouched.run):
                self._untouched_was_retried = True
                self._keep(UNTOUCHED, self._run(UNTOUCHED))

    def retry_reference(self) -> None:
        """Runs the reference once more, and replaces its earlier result."""
        with self._lock:
            self._keep(REFERENCE, self._run(REFERENCE))

    def run_again(self, name: str, since: float) -> GradingRun:
        """Returns a run of a control that began after `since`. Trials that fail together share one run."""
        with self._repeat_lock:
            latest = self._latest_repeats.get(name)
            if latest is None or latest.started_at < since:
                latest = _Repeat(started_at=time.monotonic(), run=self._run(name).run)
                self._latest_repeats[name] = latest
            return latest.run

    def is_known_to_work(self, index: int) -> bool:
        """Tells whether this check passed the last time that `run_again` ran the reference."""
        latest = self._latest_repeats.get(REFERENCE)
        return latest is not None and latest.run.outcomes[index].passed

    @cached_property
    def _harness(self) -> Harness:
        return Harness(self._task_image)

    @cached_property
    def _uses_reference(self) -> bool:
        if REFERENCE not in self._task.probes or not self._mode.guards_harness:
            return False
        try:
            expand(self._task.spec.solution_env)
        except BadInput as error:
            # Only the reference can say which tests a submission must pass.
            if any(check.lists_tests for check in self._task.spec.checks):
                raise
            notice = f"{self._task.name} is graded without its reference, which {error}"
            self._task_image.backend.notify(notice)
            return False
        return True

    def _findings_of_untouched(self) -> ControlFindings:
        untouched = self.untouched
        return ControlFindings(
            written=set(untouched.written), installed_modules=untouched.run.installed_modules
        )

    def _rules_from(self, findings: ControlFindings) -> WithholdingRules:
        return WithholdingRules(self._task_image, self._harness, findings)

    def _control(self, name: str) -> ControlRun:
        """Returns a control from memory or from the cache, and runs it if it is in neither."""
        # A thread that needs a known control must not wait while another holds the lock for a run.
        if name not in self._controls:
            with self._lock:
                if name not in self._controls:
                    if cached := self._cache.read(name, ControlRun):
                        self._controls[name] = cached
                    else:
                        self._keep(name, self._run(name))
        return self._controls[name]

    def _keep(self, name: str, control: ControlRun) -> None:
        """Remembers a control. It is cached only if it went as it should, lest a fluke mislead later runs."""
        self._controls[name] = control
        run = control.run
        has_symptom = any(
            symptom.may_be_transient or symptom.kind == "no_report" for symptom in run.symptoms.values()
        )
        should_pass = name == REFERENCE
        if run.passed == should_pass and not has_symptom and not self._lacks_report(run):
            self._cache.write(name, control)

    def _lacks_report(self, run: GradingRun) -> bool:
        pairs = zip(self._task.spec.checks, run.outcomes, strict=True)
        return any(check.lists_tests and (outcome.problem or not outcome.tests) for check, outcome in pairs)

    def _run(self, name: str) -> ControlRun:
        """Grades the untouched task or the reference now."""
        findings = ControlFindings() if name == UNTOUCHED else self._findings_of_untouched()
        written: set[str] = set()
        with self._submission(name) as submission:
            self._require_no_hidden_file_replaces(submission)
            # Select twice: first to learn what an agent could not change, then to let those edits through.
            edits = _edits_to_allow(Selection(self._rules_from(findings), submission.changes))
            findings.reference_edits = set(edits)
            selection = Selection(self._rules_from(findings), submission.changes)
            run = run_checks(selection, submission, written=written)
            for check, outcome in zip(self._task.spec.checks, run.outcomes, strict=True):
                # A pytest check knows each test's file, and has found these by itself.
                if name == REFERENCE and outcome.tests and not isinstance(check, PytestCheck):
                    outcome.own_tests = _tests_written_by_reference(selection, outcome.tests)
        return ControlRun(run=run, written=written, edits=edits)

    def _submission(self, name: str) -> AbstractContextManager[Submission]:
        return self._mode.empty_submission() if name == UNTOUCHED else self._solve()

    def _solve(self, extra_seconds: float = 0) -> AbstractContextManager[Submission]:
        reference = self._task.probes[REFERENCE]
        return self._mode.probe_submission(
            reference, extra_seconds=_EXTRA_SECONDS_FOR_REFERENCE + extra_seconds
        )

    def _require_no_hidden_file_replaces(self, submission: Submission) -> None:
        """Raises a Fault if a pytest check would grade a file of grader/ in place of a submitted source."""
        targets = [check.pytest for check in self._task.spec.checks if isinstance(check, PytestCheck)]
        if not targets:
            return
        for path in sorted(self._task.grader.keys() & submission.changes.listing.keys()):
            is_in_target = any(f"{path}/".startswith(f"{target}/") for target in targets)
            is_settings = path in self._harness.settings or posixpath.basename(path) in shared_settings.NAMES
            if not (is_in_target or is_settings or self._harness.is_test(path)):
                raise Fault(
                    "task",
                    f"a pytest check copies grader/{path} over the {path} that the reference writes, so no "
                    "agent's would be graded. Rename the one in grader/.",
                )

    def _named_as_in_control(self, index: int, tests: list[CheckResult]) -> list[CheckResult]:
        """Renames the tests whose names vary. If some may be of that sort, it repeats the control to see."""
        name = REFERENCE if self.reference else UNTOUCHED
        control = self._control(name)
        expected = control.run.outcomes[index].tests
        with self._lock:
            for repeats in range(_MAX_REPEATS + 1):
                renamed = matching.named_as(tests, expected, control.varying_prefixes.get(index, set()))
                missing = {(index, test) for test in matching.perhaps_renamed(renamed, expected)}
                if missing <= self._investigated or repeats == _MAX_REPEATS:
                    break
                self._learn_varying_names(name)
            self._investigated |= missing
        return renamed

    def _learn_varying_names(self, name: str) -> None:
        """Repeats a control, and notes which of its tests come out with another name."""
        control = self._controls[name]
        repeat = self._run(name)
        for index, (first, second) in enumerate(zip(control.run.outcomes, repeat.run.outcomes, strict=True)):
            prefixes = matching.varying_prefixes(first.tests, second.tests)
            control.varying_prefixes.setdefault(index, set()).update(prefixes)
        self._keep(name, control)


def _edits_to_allow(selection: Selection) -> dict[str, Reason]:
    """Returns the withheld edits of the reference that it, and so every agent, is allowed after all."""
    return {
        path: reason
        for path, reason in selection.withheld.items()
        if reason not in (Reason.CACHE, Reason.LINK)
        and (path in selection.changes.deleted or not selection.is_folder(path))
    }


def _tests_written_by_reference(selection: Selection, tests: Iterable[CheckResult]) -> set[str]:
    """Returns the names of the tests that the reference wrote into its source files. No agent needs those.

    A JUnit report names no file, so a test is the reference's if only the reference's files have its name.
    A doctest is named after its file, and is the reference's if the reference changed that file.
    """
    task = selection.task_image.task
    changed_paths = set()
    new_identifiers = set()
    for member, content in selection.members():
        if content and member.name not in task.grader:
            changed_paths.add(member.name)
            new_identifiers.update(_IDENTIFIER.findall(content.read(_MAX_SOURCE_BYTES)))
    for path, entry in (*task.template.items(), *task.grader.items()):
        new_identifiers.difference_update(_IDENTIFIER.findall(path.encode(errors="replace")))
        new_identifiers.difference_update(_IDENTIFIER.findall(entry.read()))

    def is_written_by_reference(name: str) -> bool:
        words = re.findall(rb"\w+", name.encode(errors="replace"))
        if words and words[-1] in new_identifiers:
            return True
        return any(f"{path} - " in name for path in changed_paths)

    return {test.name for test in tests if is_written_by_reference(test.name)}
