"""Grades a task without an agent: once untouched, and once with its reference solution.

These two runs tell which tests there are, which of them fail at first, and which files are part of the work.
They are cached on disk, but only when they went as they should.
"""

import inspect
import posixpath
import sys
import threading
import time
from contextlib import AbstractContextManager, suppress
from functools import cache, cached_property
from pathlib import Path

from runner.errors import BadInput, Fault
from runner.files import cache_dir, digest
from runner.grading import matching
from runner.grading.check_run import run_checks
from runner.grading.checks import runner_class
from runner.grading.harness import Harness
from runner.grading.modes import mode_of
from runner.grading.own_tests import written_by_reference
from runner.grading.records import CheckOutcome, CheckRun, Observed
from runner.grading.rules import Reason, Rules
from runner.grading.selection import Selection
from runner.grading.shared_settings import NAMES
from runner.masking import Masker
from runner.results import Record
from runner.sandbox.submission import Submission
from runner.sandbox.task_image import TaskImage
from runner.secrets import expand, has_secret_name, looks_secret
from runner.task.checks import BaseCheck, PytestCheck
from runner.task.model import REFERENCE
from runner.task.tree import modes_of, read_tree, tree_digest

UNTOUCHED = "untouched"
# A name that is drawn at random may come out the same twice.
_REPEATS = 3
# A time limit that is meant to hurry agents must not fail the reference.
_EXTRA_SECONDS = 1800


class Control(Record):
    """One grading without an agent."""

    run: CheckRun
    # The paths of the workspace that the checks wrote.
    written: set[str] = set()
    # The work's changes that an agent's would not get through, and why.
    edits: dict[str, Reason] = {}
    # How the names of tests begin that differ from run to run, by the position of their check.
    varying: dict[int, set[str]] = {}


class Controls:
    """The controls of one task, each run when it is first needed. Safe to share between threads."""

    def __init__(self, task_image: TaskImage) -> None:
        self._task_image, self._task = task_image, task_image.task
        self._mode = mode_of(task_image)
        self._known: dict[str, Control] = {}
        self._lock = threading.RLock()
        self._settled_names: set[tuple[int, str]] = set()
        self._was_retried = False
        # The latest repeat of each control, and when it began.
        self._repeats: dict[str, tuple[float, CheckRun]] = {}
        self._repeat_lock = threading.Lock()

    @property
    def untouched(self) -> Control:
        return self._control(UNTOUCHED)

    @property
    def reference(self) -> Control | None:
        """None where there is no reference, or the checks can learn nothing from it."""
        return self._control(REFERENCE) if self._uses_reference else None

    @cached_property
    def rules(self) -> Rules:
        """The rules by which an agent's work is selected."""
        observed = self._observed_untouched()
        if reference := self.reference:
            observed.reference_edits = set(reference.edits)
            observed.written |= reference.written
            observed.installed_modules |= _installed_modules(reference.run)
            if reference.run.passed:
                observed.generated = reference.written - self._task_image.manifest.keys()
        return Rules(self._task_image, self._harness, observed)

    def expected(self) -> CheckRun | None:
        """Returns the reference's run. Its own tests are optional, unless the template has them too."""
        if self.reference is None:
            return None
        outcomes = []
        for solved, before in zip(self.reference.run.outcomes, self.untouched.run.outcomes, strict=True):
            own = set(solved.own_tests) - {test.name for test in before.tests}
            outcomes.append(solved.model_copy(update={"own_tests": own}))
        return CheckRun(outcomes=outcomes)

    def comparable(self, index: int, outcome: CheckOutcome) -> CheckOutcome:
        """Returns one check's outcome with its tests named as in the controls, and judges altered files."""
        controls = [control for control in (self.reference, self.untouched) if control]
        usual = {path for control in controls for path in control.run.outcomes[index].altered}
        if altered := [path for path in outcome.altered if path not in usual]:
            return CheckOutcome(problem=f"{altered[0]} was changed while the tests ran", is_forged=True)
        if not outcome.tests:
            return outcome
        name, expected = (REFERENCE if self.reference else UNTOUCHED), controls[0].run.outcomes[index].tests
        with self._lock:
            for attempt in range(_REPEATS + 1):
                tests = matching.named_as(outcome.tests, expected, controls[0].varying.get(index, set()))
                missing = {(index, test) for test in matching.perhaps_renamed(tests, expected)}
                if missing <= self._settled_names or attempt == _REPEATS:
                    break
                self._find_varying_names(name)
            self._settled_names |= missing
        return outcome.model_copy(update={"tests": tests})

    def retry_untouched(self) -> None:
        """Runs the untouched task once more if it left no report, which may have been one bad moment."""
        with self._lock:
            if not self._was_retried and self._lacks_report(self.untouched.run):
                self._was_retried = True
                self._keep(UNTOUCHED, self._run(UNTOUCHED))

    def retry_reference(self) -> None:
        with self._lock:
            self._keep(REFERENCE, self._run(REFERENCE))

    def run_again(self, name: str, since: float) -> CheckRun:
        """Returns a run of a control that began after `since`. Trials that fail together share one."""
        with self._repeat_lock:
            if name not in self._repeats or self._repeats[name][0] < since:
                self._repeats[name] = time.monotonic(), self._run(name).run
            return self._repeats[name][1]

    def is_known_to_work(self, index: int) -> bool:
        """Tells whether a repeat of the reference has passed this check, the last time that there was one."""
        return REFERENCE in self._repeats and self._repeats[REFERENCE][1].outcomes[index].passed

    @cached_property
    def has_reference(self) -> bool:
        """Whether the task has a reference, and this host has the variables that it needs."""
        with suppress(BadInput):
            expand(self._task.spec.solution_env)
            return REFERENCE in self._task.probes
        return False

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
            if any(check.lists_tests for check in self._task.spec.checks):
                raise
            self._task_image.backend.notify(
                f"{self._task.name} is graded without its reference, which {error}"
            )
            return False
        return True

    @cached_property
    def _code_digest(self) -> str:
        """This changes with the code that grades the task, so that such a change outdates the cache."""
        runners = [runner_class(check.kind) for check in self._task.spec.checks]
        classes = [type(self._mode), *runners, *map(type, self._task.spec.checks)]
        return digest(_grading_package_digest(), _plugin_sources(classes))

    def _observed_untouched(self) -> Observed:
        untouched = self.untouched
        return Observed(written=set(untouched.written), installed_modules=_installed_modules(untouched.run))

    def _control(self, name: str) -> Control:
        if name not in self._known:
            with self._lock:
                if name not in self._known:
                    with suppress(BadInput):
                        self._known[name] = Control.read(self._cache_file(name))
                if name not in self._known:
                    self._keep(name, self._run(name))
        return self._known[name]

    def _keep(self, name: str, control: Control) -> None:
        self._known[name] = control
        # One bad moment, of load or of a flaky test, must not mislead every later run.
        run = control.run
        is_troubled = any(each.may_clear or each.kind == "no_report" for each in run.troubles.values())
        is_as_expected = not is_troubled and not self._lacks_report(run) and run.passed == (name == REFERENCE)
        if is_as_expected and not self._holds_secret(control):
            control.write(self._cache_file(name))

    def _holds_secret(self, control: Control) -> bool:
        """A loop's task has its agent's variables in `grader_env`, where a secret may be written out."""
        variables = expand(self._task.spec.grader_env).items()
        mask = Masker(
            value for name, value in variables if has_secret_name(name) or looks_secret(name, value)
        )
        return bool((mask | self._task.masker()).find(control.model_dump_json().encode()))

    def _lacks_report(self, run: CheckRun) -> bool:
        pairs = zip(self._task.spec.checks, run.outcomes, strict=True)
        return any(check.lists_tests and (outcome.problem or not outcome.tests) for check, outcome in pairs)

    def _run(self, name: str) -> Control:
        observed = Observed() if name == UNTOUCHED else self._observed_untouched()
        with self._work(name) as work:
            self._require_work_is_visible(work)
            usual = Selection(Rules(self._task_image, self._harness, observed), work.changes)
            edits = {
                path: reason
                for path, reason in usual.withheld.items()
                if reason not in (Reason.CACHE, Reason.LINK)
                and (path in work.changes.deleted or not usual.is_folder(path))
            }
            observed.reference_edits = set(edits)
            selection = Selection(Rules(self._task_image, self._harness, observed), work.changes)
            written: set[str] = set()
            run = run_checks(selection, work, written=written)
            for check, outcome in zip(self._task.spec.checks, run.outcomes, strict=True):
                if name == REFERENCE and outcome.tests and not isinstance(check, PytestCheck):
                    outcome.own_tests = written_by_reference(selection, outcome.tests)
        return Control(run=run, written=written, edits=edits)

    def _require_work_is_visible(self, work: Submission) -> None:
        """A hidden file that is laid over a file of the work would be graded in its place."""
        targets = [check.pytest for check in self._task.spec.checks if isinstance(check, PytestCheck)]
        for path in sorted(self._task.grader.keys() & work.changes.listing.keys()) if targets else ():
            is_test = self._harness.is_test(path) or any(f"{path}/".startswith(f"{t}/") for t in targets)
            if not (is_test or path in self._harness.settings or posixpath.basename(path) in NAMES):
                raise Fault(
                    "task",
                    f"a pytest check lays grader/{path} over the {path} that the reference writes, so no "
                    "agent's would be graded. Rename the one in grader/.",
                )

    def _work(self, name: str) -> AbstractContextManager[Submission]:
        if name == UNTOUCHED:
            return self._mode.empty_submission()
        return self._mode.probe_work(self._task.probes[name], extra_seconds=_EXTRA_SECONDS)

    def _find_varying_names(self, name: str) -> None:
        control, again = self._known[name], self._run(name)
        for index, (first, second) in enumerate(zip(control.run.outcomes, again.run.outcomes, strict=True)):
            control.varying.setdefault(index, set()).update(
                matching.varying_prefixes(first.tests, second.tests)
            )
        self._keep(name, control)

    def _cache_file(self, name: str) -> Path:
        task, spec = self._task, self._task.spec
        settings = spec.limits.model_dump(exclude={"timeout"}), expand(spec.env), expand(spec.grader_env)
        modes = modes_of(task.probes.get(REFERENCE, {}))
        key = digest(name, self._code_digest, self._task_image.id, task.digest, modes, settings)
        return cache_dir("controls") / f"{key}.json"


def _installed_modules(run: CheckRun) -> set[str]:
    return {module for outcome in run.outcomes for module in outcome.installed_modules}


@cache
def _grading_package_digest() -> str:
    return tree_digest(read_tree(Path(__file__).parent))


def _plugin_sources(classes: list[type]) -> list[str]:
    """Returns the source of the modules that define a plug-in's classes and their base classes."""
    modules: set[str] = set()
    for class_ in classes:
        if not class_.__module__.startswith(("runner.grading.", BaseCheck.__module__)):
            modules.update(base.__module__ for base in class_.__mro__)
    sources = []
    for name in sorted(modules & sys.modules.keys()):
        # A built-in or compiled module has no source.
        with suppress(TypeError, OSError):
            sources.append(inspect.getsource(sys.modules[name]))
    return sources
