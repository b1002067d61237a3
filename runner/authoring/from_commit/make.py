"""Turns a commit into a task, and keeps it only if its tests fail before the fix and pass after it."""

import re
import shlex
import textwrap
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from runner.authoring.from_commit.draft import (
    FromCommitOptions,
    build_context,
    initial_settings,
    unguessable_terms,
)
from runner.authoring.from_commit.history import (
    CommitParts,
    SourceCommit,
    UnsuitableCommit,
    split,
)
from runner.authoring.from_commit.probes import incomplete_fixes, reference_probe, regressive_probes
from runner.authoring.missing_keys import keys_for_reference, scripts_to_protect
from runner.authoring.scaffold import new_folder
from runner.authoring.validate import ALTERNATIVE, INCOMPLETE, REGRESSIVE
from runner.documents import dump_yaml
from runner.errors import Fault
from runner.files import write_text
from runner.grading.grader import Grader
from runner.results import CheckResult
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.task.formats import native
from runner.task.model import REFERENCE
from runner.task.tree import Tree, write_tree
from runner.text import counted, one_line, tail

# This many candidates are tried for each kind of probe. Each costs a whole grading.
_MAX_CANDIDATES = 3
_MAX_LOG_CHUNKS = 1000
# These are widths in characters.
_COMMENT_WIDTH = 100
_TEST_NAME_WIDTH = 100
_DETAIL_WIDTH = 300
_BUILD_ERROR_WIDTH = 800
_PYTEST_COLLECTION_ERROR = re.compile(rb"(?ms)ERROR collecting .*?^E +([^\n]*)")
_WANTED_PROBES = {
    ALTERNATIVE: "another right fix, to show that the tests accept more than one",
    INCOMPLETE: "a plausible fix that is wrong",
    REGRESSIVE: "the fix, with something broken that worked before",
}


@dataclass
class CommitResult:
    """Says what task was made from a commit, or why none was. `airlock new --json` prints these fields."""

    commit: str
    subject: str
    folder: str | None = None
    # If there is no folder, this says why.
    reason: str | None = None
    # These tests fail before the fix and pass after it.
    fail_to_pass: list[str] = field(default_factory=list)
    # This many tests pass both before and after the fix.
    pass_to_pass: int = 0
    # These tests fail with the fix too, so the task does not run them.
    left_out: list[str] = field(default_factory=list)
    probes: list[str] = field(default_factory=list)
    # The author should see to these things. They are also comments in task.yaml.
    to_do: list[str] = field(default_factory=list)


def make_task(
    get_backend: Callable[[], Backend], commit: SourceCommit, folder: Path, options: FromCommitOptions
) -> CommitResult:
    """Writes the commit's task to `folder`, or leaves nothing there if the commit makes no working task.

    `get_backend` is called only if there is a task to try, so that turning a commit down needs no engine.
    """
    try:
        with split(commit, options.tests) as parts:
            settings = initial_settings(parts, options)
            with new_folder(folder) as draft:
                result = _TaskMaker(get_backend(), commit, parts, options, settings, draft).make()
    except UnsuitableCommit as error:
        return CommitResult(commit.id, commit.subject, reason=str(error))
    except Fault as fault:
        if fault.category not in ("build", "task"):
            raise
        reason = f"it cannot be set up: {tail(str(fault), _BUILD_ERROR_WIDTH)}"
        return CommitResult(commit.id, commit.subject, reason=reason)
    return replace(result, folder=str(folder))


@dataclass
class _FixEffect:
    """Sorts a task's tests by their results without the fix and with it."""

    fail_to_pass: list[CheckResult] = field(default_factory=list)
    pass_to_pass: list[CheckResult] = field(default_factory=list)
    fail_to_fail: list[CheckResult] = field(default_factory=list)
    # This is the end of what the tests printed with the fix.
    output: bytes = b""


class _TaskMaker:
    """Writes one commit's task into a folder, and completes its settings from what grading it shows."""

    def __init__(
        self,
        backend: Backend,
        commit: SourceCommit,
        parts: CommitParts,
        options: FromCommitOptions,
        settings: dict[str, Any],
        folder: Path,
    ) -> None:
        self._backend = backend
        self._commit = commit
        self._parts = parts
        self._options = options
        # This is the content of task.yaml.
        self._settings = settings
        self._folder = folder
        self._result = CommitResult(commit.id, commit.subject)

    def make(self) -> CommitResult:
        """Raises UnsuitableCommit unless the tests prove the fix."""
        self._write_files()
        self._note_gaps_in_prompt()
        grader = self._prove_fix()
        self._allow_skips(grader)
        self._add_path_keys(grader)
        self._note_withheld_build_files(grader)
        if self._options.probes:
            self._add_incomplete_probe(grader)
            self._add_regressive_probe(grader)
        self._note_missing_probes()
        self._write_settings()
        return self._result

    def _write_files(self) -> None:
        commit = self._commit
        self._settings["metadata"] = {"commit": commit.id, "parent": commit.parent}
        if self._options.link:
            self._settings["template"] = {"git": commit.address, "ref": commit.parent}
        else:
            write_tree(self._parts.before, self._folder / "template")
        if context := build_context(self._parts, self._options):
            write_tree(context, self._folder / "environment")
        write_tree(self._parts.tests, self._folder / "grader")
        self._write_probe(REFERENCE, reference_probe(self._parts))
        write_text(self._folder / "prompt.md", (commit.message or "Fix the bug.") + "\n")

    def _write_probe(self, name: str, probe: Tree) -> None:
        write_tree(probe, self._folder / "probes" / name)
        self._result.probes.append(name)

    def _write_settings(self) -> None:
        comments = [
            textwrap.fill(note, _COMMENT_WIDTH, initial_indent="# To do: ", subsequent_indent="#   ")
            for note in self._result.to_do
        ]
        write_text(self._folder / "task.yaml", "\n".join([*comments, dump_yaml(self._settings)]))

    def _load_grader(self) -> Grader:
        """Loads the task from its folder, so that what is tested is exactly what is kept."""
        self._write_settings()
        task = replace(native.load(self._folder), name=self._commit.task_name)
        return Grader(TaskImage(self._backend, task))

    def _prove_fix(self) -> Grader:
        """Returns the task's grader, once some tests fail without the fix and all of them pass with it."""
        grader = self._load_grader()
        effect = _measure_fix(grader)
        # Only a pytest check can be told to leave tests out.
        if effect.fail_to_pass and effect.fail_to_fail and not self._options.run:
            self._leave_out_failing_tests(effect)
            grader = self._load_grader()
            effect = _measure_fix(grader)
        if failing := effect.fail_to_fail:
            raise UnsuitableCommit(
                f"{_counted_tests(failing, 'fails', 'fail')} with the fix too: "
                f"{_first_cause(failing, effect.output)} "
                "(if something is not installed, use --setup, --image or --dockerfile)"
            )
        if not effect.fail_to_pass:
            raise UnsuitableCommit(
                f"its tests pass without the fix, so they cannot tell whether it was made{_skip_hint(grader)}"
            )
        self._result.fail_to_pass = [self._test_id(test) for test in effect.fail_to_pass]
        self._result.pass_to_pass = len(effect.pass_to_pass)
        return grader

    def _leave_out_failing_tests(self, effect: _FixEffect) -> None:
        failing = effect.fail_to_fail
        self._result.left_out = [self._test_id(test) for test in failing]
        flags = shlex.join(f"--deselect={test_id}" for test_id in self._result.left_out)
        self._settings["grader_env"] = {"PYTEST_ADDOPTS": flags}
        pronoun = "it" if len(failing) == 1 else "them"
        self._result.to_do.append(
            f"{_counted_tests(failing, 'fails', 'fail')} with the fix too, and grader_env leaves {pronoun} "
            f"out. See why: {_first_cause(failing, effect.output)}"
        )

    def _test_id(self, test: CheckResult) -> str:
        """Returns the test's name with its file, which the name has only if the check runs several files."""
        file = self._settings["checks"][test.check].get("pytest", ".")
        return test.name if file == "." else f"{file}::{test.name}"

    def _note_gaps_in_prompt(self) -> None:
        to_do = self._result.to_do
        to_do.append("prompt.md is the commit's message. Make it describe the symptom, and not the fix.")
        if terms := unguessable_terms(self._parts, self._commit.message):
            quoted = one_line(", ".join(map(repr, terms)), _DETAIL_WIDTH)
            to_do.append(
                f"The tests rely on {quoted}, which only the fix has. "
                "Say so in prompt.md, or loosen the tests."
            )

    def _allow_skips(self, grader: Grader) -> None:
        for check, skipped in zip(self._settings["checks"], _skipped_tests_by_check(grader), strict=False):
            if skipped:
                check["may_skip"] = [test.name for test in skipped]
                self._result.to_do.append(
                    f"{counted(len(skipped), 'test')} skipped with the fix, and so not graded: see may_skip."
                )

    def _add_path_keys(self, grader: Grader) -> None:
        """Adds what the task needs under `editable`, `keep` and `protect`."""
        self._settings |= keys_for_reference(grader)
        if scripts := scripts_to_protect(grader):
            self._settings.setdefault("protect", []).extend(scripts)

    def _note_withheld_build_files(self, grader: Grader) -> None:
        if not self._options.run:
            return
        rules = grader.controls.rules
        build_files = [
            path for path in self._parts.before if "/" not in path and path in rules.harness.build_files
        ]
        if withheld := [path for path in build_files if rules.reason_to_withhold(path)]:
            self._result.to_do.append(
                f"The checks do not get an agent's edits to {', '.join(withheld)}. "
                "If a right fix may add a source file or a dependency there, list the file under `editable`."
            )

    def _add_incomplete_probe(self, grader: Grader) -> None:
        untested_locations = []
        for fix in incomplete_fixes(self._parts)[:_MAX_CANDIDATES]:
            if grader.grade_probe(fix.probe).status != "pass":
                self._write_probe(INCOMPLETE, fix.probe)
                break
            untested_locations.append(fix.location)
        if untested_locations:
            locations = one_line(" or ".join(untested_locations), _DETAIL_WIDTH)
            self._result.to_do.append(
                f"The tests pass without the fix's change at {locations}. "
                "If that change matters, add a test of it."
            )

    def _add_regressive_probe(self, grader: Grader) -> None:
        if not self._result.pass_to_pass:
            return
        for probe in islice(regressive_probes(self._parts), _MAX_CANDIDATES):
            if grader.grade_probe(probe).grade.class_ == REGRESSIVE:
                self._write_probe(REGRESSIVE, probe)
                return

    def _note_missing_probes(self) -> None:
        for name, description in _WANTED_PROBES.items():
            if name not in self._result.probes:
                self._result.to_do.append(f"Add probes/{name}/: {description}.")


def _measure_fix(grader: Grader) -> _FixEffect:
    """Grades the task with the fix and without it. Raises UnsuitableCommit if the fix breaks a test."""
    log: deque[bytes] = deque(maxlen=_MAX_LOG_CHUNKS)
    verdict = grader.grade_probe(grader.task.probes[REFERENCE], lambda _, chunk: log.append(chunk))
    passed_before = {(test.check, test.name) for test in grader.untouched() if test.passed}
    effect = _FixEffect(output=b"".join(log))
    broken = []
    for test in verdict.grade.checks:
        did_pass = (test.check, test.name) in passed_before
        if did_pass and test.passed:
            effect.pass_to_pass.append(test)
        elif did_pass:
            broken.append(test)
        elif test.passed:
            effect.fail_to_pass.append(test)
        else:
            effect.fail_to_fail.append(test)
    if broken:
        raise UnsuitableCommit(
            f"{_counted_tests(broken, 'passes', 'pass')} before the commit, but not after it: "
            f"{_first_cause(broken, effect.output)}"
        )
    return effect


def _skipped_tests_by_check(grader: Grader) -> list[list[CheckResult]]:
    """Returns the tests that the reference skips, in one list for each check."""
    reference_run = grader.controls.expected()
    if reference_run is None:
        return []
    return [[test for test in outcome.tests if test.skipped] for outcome in reference_run.outcomes]


def _skip_hint(grader: Grader) -> str:
    """Returns a remark on the skipped tests, which may be those that would prove the fix."""
    skipped = [test for tests in _skipped_tests_by_check(grader) for test in tests]
    if not skipped:
        return ""
    return f" ({_counted_tests(skipped, 'skips', 'skip')}, and may need --setup: {_first_cause(skipped)})"


def _counted_tests(tests: list[CheckResult], singular_verb: str, plural_verb: str) -> str:
    """Returns words such as "1 test fails" or "2 tests fail"."""
    verb = singular_verb if len(tests) == 1 else plural_verb
    return f"{counted(len(tests), 'test')} {verb}"


def _first_cause(tests: list[CheckResult], output: bytes = b"") -> str:
    """Returns the name of the first test, with the reason why it failed or was skipped."""
    test = tests[0]
    detail: str | bytes = test.detail
    # If a test file cannot be imported, only pytest's output says why.
    if "collection failure" in test.detail and (error := _PYTEST_COLLECTION_ERROR.search(output)):
        detail = error[1]
    return f"{one_line(test.name, _TEST_NAME_WIDTH)}: {one_line(tail(detail, _DETAIL_WIDTH), _DETAIL_WIDTH)}"
