"""Turns a commit into a task, and keeps it only if its tests fail before the fix and pass after it."""

import shutil
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.authoring.from_commit.history import CommitParts, SourceCommit, split
from runner.authoring.from_commit.measure import FixEffect, Measurer, TooSlow, counted_tests, first_cause
from runner.authoring.from_commit.options import Cause, FromCommitOptions, UnsuitableCommit
from runner.authoring.from_commit.probes import incomplete_fixes, reference_probe, regressive_probes
from runner.authoring.from_commit.projects import project_of
from runner.authoring.from_commit.projects.base import CheckSettings
from runner.authoring.from_commit.projects.python import PYTEST_FILE
from runner.authoring.from_commit.projects.resolver import Resolver
from runner.authoring.from_commit.prompt import PromptWriter
from runner.authoring.missing_keys import keys_for_reference, scripts_to_protect
from runner.authoring.scaffold import new_folder
from runner.authoring.validate import INCOMPLETE, REGRESSIVE
from runner.documents import dump_yaml
from runner.errors import BadInput, Fault
from runner.files import write_text
from runner.grading.grader import Grader
from runner.results import CheckResult
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.task.formats import native
from runner.task.model import REFERENCE
from runner.task.patterns import literal
from runner.task.tree import Tree, write_tree
from runner.text import tail

# A commit costs at most this many runs of its tests, unless they have to be cut down first.
_MAX_RUNS = 5
# These are widths in characters.
_COMMENT_WIDTH = 100
_BUILD_ERROR_WIDTH = 800


@dataclass
class CommitResult:
    """Says what task was made from a commit, or why none was. `airlock new --json` prints these fields."""

    commit: str
    subject: str
    folder: str | None = None
    # If there is no folder, these say why: in a few fixed words, and in full.
    cause: str | None = None
    reason: str | None = None
    # These tests fail before the fix and pass after it.
    fail_to_pass: list[str] = field(default_factory=list)
    # This many tests pass both before and after the fix.
    pass_to_pass: int = 0
    # These tests fail, skip or are flaky with the fix, so they do not count.
    left_out: list[str] = field(default_factory=list)
    probes: list[str] = field(default_factory=list)
    # The author may want to see to these things. They are also comments in task.yaml.
    to_do: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SharedResources:
    """Holds what all commits of one command share."""

    # This is called only if there is a task to try, so that turning a commit down needs no engine.
    get_backend: Callable[[], Backend]
    resolver: Resolver
    ask_model: Callable[[str], str] | None = None


def dropped(commit: SourceCommit, why: UnsuitableCommit) -> CommitResult:
    return CommitResult(commit.id, commit.subject, cause=why.cause.value, reason=str(why))


def make_task(
    shared: SharedResources, commit: SourceCommit, folder: Path, options: FromCommitOptions
) -> CommitResult:
    """Writes the commit's task to `folder`, or leaves nothing there if the commit makes no working task."""
    try:
        with split(commit, options.tests) as parts, new_folder(folder) as draft:
            result = _TaskMaker(shared, commit, parts, options, draft).make()
    except UnsuitableCommit as why:
        return dropped(commit, why)
    except Fault as fault:
        if fault.category not in ("build", "task"):
            raise
        reason = f"it cannot be set up: {tail(str(fault), _BUILD_ERROR_WIDTH)}"
        return dropped(commit, UnsuitableCommit(Cause.SET_UP, reason))
    return replace(result, folder=str(folder))


class _TaskMaker:
    """Writes one commit's task into a folder, and completes its settings from what grading it shows."""

    def __init__(
        self,
        shared: SharedResources,
        commit: SourceCommit,
        parts: CommitParts,
        options: FromCommitOptions,
        folder: Path,
    ) -> None:
        self._shared = shared
        self._commit = commit
        self._parts = parts
        self._options = options
        self._folder = folder
        self._project = project_of(parts, options)
        # This is the content of task.yaml.
        self._settings: dict[str, Any] = {"metadata": {"commit": commit.id, "parent": commit.parent}}
        self._result = CommitResult(commit.id, commit.subject)

    def make(self) -> CommitResult:
        """Raises UnsuitableCommit unless the tests prove the fix."""
        self._write_files()
        grader, measurer, effect = self._measure()
        self._record_tests(effect)
        self._add_path_keys(grader)
        self._note_withheld_build_files(grader)
        if self._options.probes:
            self._add_probes(measurer, effect)
        self._write_prompt(effect)
        self._write_settings()
        return self._result

    def _write_files(self) -> None:
        commit, options = self._commit, self._options
        environment = self._project.environment(self._shared.resolver)
        self._result.to_do += environment.notes
        given = {
            "image": options.image,
            "setup": environment.setup,
            "env": environment.env,
            "limits": options.limits,
        }
        self._settings |= {key: value for key, value in given.items() if value}
        if options.link:
            self._settings["template"] = {"git": commit.address, "ref": commit.parent}
        else:
            write_tree(self._parts.before, self._folder / "template")
        for name, text in environment.context.items():
            write_text(self._folder / "environment" / name, text)
        self._write_probe(REFERENCE, reference_probe(self._parts))
        write_text(self._folder / "prompt.md", "This is written last.\n")

    def _write_probe(self, name: str, probe: Tree) -> None:
        write_tree(probe, self._folder / "probes" / name)
        self._result.probes.append(name)

    def _write_settings(self) -> None:
        comments = [
            textwrap.fill(note, _COMMENT_WIDTH, initial_indent="# Note: ", subsequent_indent="#   ")
            for note in self._result.to_do
        ]
        write_text(self._folder / "task.yaml", "\n".join([*comments, dump_yaml(self._settings)]))

    def _measure(self) -> tuple[Grader, Measurer, FixEffect]:
        """Measures the whole suite, or the part nearest to the change if the whole is too slow."""
        try:
            return self._measure_checks(self._project.checks())
        except TooSlow:
            nearest = [] if self._options.all_tests or self._options.run else self._project.nearest_checks()
            if not nearest:
                raise
        self._result.to_do.append(
            "The whole suite is too slow for the grader's time limit, so only the tests nearest to the "
            "change guard against damage. A larger --grader-timeout would keep them all."
        )
        return self._measure_checks(nearest)

    def _measure_checks(self, checks: list[CheckSettings]) -> tuple[Grader, Measurer, FixEffect]:
        parts = self._parts
        # The checks get the other tests as the template has them.
        wanted = {*parts.changed_tests, *(str(check.get("pytest")) for check in checks)}
        hidden = {path: entry for path, entry in parts.tests.items() if path in wanted}
        if not hidden:
            raise UnsuitableCommit(Cause.PROVES_NOTHING, "it only deletes tests")
        shutil.rmtree(self._folder / "grader", ignore_errors=True)
        write_tree(hidden, self._folder / "grader")
        self._settings["checks"] = checks
        self._write_settings()
        try:
            task = replace(native.load(self._folder), name=self._commit.task_name)
        except BadInput as error:
            raise UnsuitableCommit(Cause.SET_UP, f"its files make no valid task: {error}") from None
        grader = Grader(TaskImage(self._shared.get_backend(), task))
        measurer = Measurer(grader, parts)
        return grader, measurer, measurer.measure()

    def _record_tests(self, effect: FixEffect) -> None:
        result = self._result
        result.fail_to_pass = [self._test_id(test) for test in effect.fail_to_pass]
        result.pass_to_pass = len(effect.pass_to_pass)
        result.left_out = [self._test_id(test) for test in effect.left_out]
        for test in effect.left_out:
            self._settings["checks"][test.check].setdefault("leave_out", []).append(test.name)
        for tests, verbs in (
            (effect.failing, ("fails", "fail")),
            (effect.skipped, ("skips", "skip")),
            (effect.flaky, ("is flaky", "are flaky")),
        ):
            if tests:
                what = counted_tests(tests, *verbs)
                result.to_do.append(
                    f"{what} with the fix (see `leave_out`). The first is {first_cause(tests)}"
                )

    def _test_id(self, test: CheckResult) -> str:
        """Returns the test's name with its file, which it lacks if the check has one hidden file."""
        target = self._settings["checks"][test.check].get("pytest")
        hidden = [
            path
            for path in self._parts.changed_tests
            if path in self._parts.tests and PYTEST_FILE.search(path)
        ]
        if (
            target is None
            or "." in test.name.partition("::")[0].partition("[")[0]
            or (target == "." and not hidden)
        ):
            return test.name
        return f"{hidden[0] if target == '.' else target}::{test.name}"

    def _add_path_keys(self, grader: Grader) -> None:
        """Adds what the task needs under `editable`, `keep` and `protect`."""
        self._settings |= keys_for_reference(grader)
        parts = self._parts
        unchanged = [path for path in parts.tests if path not in parts.changed_tests]
        # The agent may well add to the tests that the commit changes, and the checks replace those.
        exposed = [
            literal(path)
            for path in unchanged
            if path in grader.task.grader or not grader.controls.rules.reason_to_withhold(path)
        ]
        if patterns := list(dict.fromkeys([*exposed, *scripts_to_protect(grader)])):
            self._settings["protect"] = patterns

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

    def _add_probes(self, measurer: Measurer, effect: FixEffect) -> None:
        """Tries the likeliest wrong solutions, as far as the runs that are left allow."""
        runs_left = _MAX_RUNS - effect.runs
        damaged = next(regressive_probes(self._parts), None) if effect.pass_to_pass else None
        for fix in incomplete_fixes(self._parts)[: runs_left - bool(damaged)]:
            if measurer.failures_of(fix.probe, [*effect.fail_to_pass, *effect.pass_to_pass]):
                self._write_probe(INCOMPLETE, fix.probe)
                break
            self._result.to_do.append(
                f"The tests pass without the fix's change at {fix.location}. If that matters, add a test."
            )
        if damaged and measurer.failures_of(damaged, effect.pass_to_pass):
            self._write_probe(REGRESSIVE, damaged)

    def _write_prompt(self, effect: FixEffect) -> None:
        prompt = PromptWriter(self._commit.message, self._parts, effect.fail_to_pass).write(
            self._shared.ask_model
        )
        write_text(self._folder / "prompt.md", prompt.text)
        self._result.to_do += prompt.notes
        if prompt.is_model_written:
            self._settings["metadata"]["prompt"] = f"model-written by {self._options.model}"
