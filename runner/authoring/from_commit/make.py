"""Turns a commit into a task, and keeps it only if its tests fail before the fix and pass after it."""

import re
import shlex
import textwrap
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from runner.authoring.from_commit.draft import Recipe, build_context, settings, unguessable
from runner.authoring.from_commit.history import Commit, NoGood, Split, split
from runner.authoring.from_commit.probes import as_probe, whole_fix, with_a_part_left_out, with_damage
from runner.authoring.missing_keys import keys_for_reference, scripts_to_protect
from runner.authoring.scaffold import new_folder
from runner.documents import dump_yaml
from runner.errors import Fault
from runner.files import write_text
from runner.grading.grader import Grader
from runner.results import CheckResult
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.task.formats import native
from runner.task.model import REFERENCE
from runner.task.tree import write_tree
from runner.text import counted, one_line, tail

# For each kind of probe. A try costs a whole grading.
_TRIES = 3


@dataclass
class Outcome:
    commit: str
    subject: str
    folder: str | None = None
    # Why there is no folder.
    reason: str | None = None
    fail_to_pass: list[str] = field(default_factory=list)
    pass_to_pass: int = 0
    # Tests that fail with the fix too.
    left_out: list[str] = field(default_factory=list)
    probes: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)


def make_task(backend: Callable[[], Backend], commit: Commit, folder: Path, recipe: Recipe) -> Outcome:
    """Nothing is left at `folder` unless the commit makes a working task."""
    outcome = Outcome(commit.id, commit.subject)
    try:
        with split(commit, recipe.tests) as parts:
            spec = settings(parts, recipe)
            with new_folder(folder) as place:
                _Draft(backend(), commit, parts, recipe, spec, place, outcome).finish()
    except NoGood as error:
        return Outcome(commit.id, commit.subject, reason=str(error))
    except Fault as fault:
        if fault.category not in ("build", "task"):
            raise
        return Outcome(commit.id, commit.subject, reason=f"it cannot be set up: {tail(str(fault), 800)}")
    return replace(outcome, folder=str(folder))


@dataclass
class _Draft:
    backend: Backend
    commit: Commit
    split: Split
    recipe: Recipe
    spec: dict[str, Any]
    folder: Path
    outcome: Outcome

    def finish(self) -> None:
        self._write_files()
        grader = self._proven()
        self._review_prompt()
        self._allow_skips(grader)
        self.spec |= keys_for_reference(grader)
        if scripts := scripts_to_protect(grader):
            self.spec["protect"] = [*self.spec.get("protect", ()), *scripts]
        self._name_build_files(grader)
        if self.recipe.probes:
            self._add_incomplete(grader)
            self._add_regressive(grader)
        self._name_missing_probes()
        self._write_spec()

    def _write_files(self) -> None:
        self.spec["metadata"] = {"commit": self.commit.id, "parent": self.commit.parent}
        if self.recipe.link:
            self.spec["template"] = {"git": self.recipe.link, "ref": self.commit.parent}
        else:
            write_tree(self.split.before, self.folder / "template")
        if context := build_context(self.split, self.recipe):
            write_tree(context, self.folder / "environment")
        write_tree(self.split.tests, self.folder / "grader")
        write_tree(as_probe(whole_fix(self.split)), self.folder / "probes" / REFERENCE)
        write_text(self.folder / "prompt.md", (self.commit.message or "Fix the bug.") + "\n")
        self.outcome.probes.append(REFERENCE)

    def _write_spec(self) -> None:
        notes = (
            textwrap.fill(note, 100, initial_indent="# To do: ", subsequent_indent="#   ") + "\n"
            for note in self.outcome.to_do
        )
        write_text(self.folder / "task.yaml", "".join(notes) + dump_yaml(self.spec))

    def _grader(self) -> Grader:
        """Of the task as it lies on disk, so that what is proven is what is kept."""
        self._write_spec()
        task = replace(native.load(self.folder), name=self.commit.task_name)
        return Grader(TaskImage(self.backend, task))

    def _proven(self) -> Grader:
        grader, log = self._grader(), deque[bytes](maxlen=1000)
        after = grader.grade_probe(
            grader.task.probes[REFERENCE], lambda _, data: log.append(data)
        ).grade.checks
        passed_before = {(result.check, result.name) for result in grader.untouched() if result.passed}
        failing = [result for result in after if not result.passed]
        if broken := [result for result in failing if (result.check, result.name) in passed_before]:
            raise NoGood(
                f"{_some(broken, 'pass')} before the commit, but not after it: {_cause(broken, log)}"
            )
        is_mended = any(r.passed and (r.check, r.name) not in passed_before for r in after)
        if failing and is_mended and not self.recipe.run and not self.outcome.left_out:
            self.outcome.left_out = [self._node_id(result) for result in failing]
            options = shlex.join(f"--deselect={test}" for test in self.outcome.left_out)
            self.spec["grader_env"] = {"PYTEST_ADDOPTS": options}
            self.outcome.to_do.append(
                f"{_some(failing, 'fail')} with the fix too, and grader_env leaves "
                f"{'it' if len(failing) == 1 else 'them'} out. See why: {_cause(failing, log)}"
            )
            return self._proven()
        if failing:
            raise NoGood(
                f"{_some(failing, 'fail')} with the fix too: {_cause(failing, log)} "
                "(if something is not installed, use --setup, --image or --dockerfile)"
            )
        mended = [result for result in after if (result.check, result.name) not in passed_before]
        if not mended:
            skipped = [test for tests in _skipped_by_check(grader) for test in tests]
            hint = (
                f" ({_some(skipped, 'skip')}, and may need --setup: {_cause(skipped, [])})" if skipped else ""
            )
            raise NoGood(f"its tests pass without the fix, so they cannot tell whether it was made{hint}")
        self.outcome.fail_to_pass = [self._node_id(result) for result in mended]
        self.outcome.pass_to_pass = len(after) - len(mended)
        return grader

    def _node_id(self, result: CheckResult) -> str:
        """A result names its file only where its check has several."""
        file = self.spec["checks"][result.check].get("pytest", ".")
        return result.name if file == "." else f"{file}::{result.name}"

    def _review_prompt(self) -> None:
        notes = ["prompt.md is the commit's message. Make it describe the symptom, and not the fix."]
        if words := unguessable(self.split, self.commit.message):
            notes.append(
                f"The tests rely on {one_line(', '.join(map(repr, words)), 300)}, which only the fix has. "
                "Say so in prompt.md, or loosen the tests."
            )
        self.outcome.to_do[:0] = notes

    def _allow_skips(self, grader: Grader) -> None:
        for check, skipped in zip(self.spec["checks"], _skipped_by_check(grader), strict=False):
            if skipped:
                check["may_skip"] = [test.name for test in skipped]
                self.outcome.to_do.append(
                    f"{counted(len(skipped), 'test')} skipped with the fix, and so not graded: see may_skip."
                )

    def _name_build_files(self, grader: Grader) -> None:
        rules = grader.controls.rules
        fixed = [path for path in self.split.before if path in rules.harness.build_files and "/" not in path]
        if self.recipe.run and (fixed := list(filter(rules.reason_to_withhold, fixed))):
            self.outcome.to_do.append(
                f"The checks do not get an agent's edits to {', '.join(fixed)}. "
                "If a right fix may add a source file or a dependency there, list the file under `editable`."
            )

    def _add_incomplete(self, grader: Grader) -> None:
        needless = []
        for place, edits in islice(with_a_part_left_out(self.split), _TRIES):
            if grader.grade_probe(probe := as_probe(edits)).status != "pass":
                write_tree(probe, self.folder / "probes/incomplete-polished")
                self.outcome.probes.append("incomplete-polished")
                break
            needless.append(place)
        if needless:
            self.outcome.to_do.append(
                f"The tests pass without the fix's change at {one_line(' or '.join(needless), 300)}. "
                "If that change matters, add a test of it."
            )

    def _add_regressive(self, grader: Grader) -> None:
        for _, edits in islice(with_damage(self.split), _TRIES if self.outcome.pass_to_pass else 0):
            if grader.grade_probe(probe := as_probe(edits)).grade.class_ == "regressive":
                write_tree(probe, self.folder / "probes/regressive")
                self.outcome.probes.append("regressive")
                return

    def _name_missing_probes(self) -> None:
        wanted = {
            "alternative-correct": "another right fix, to show that the tests accept more than one",
            "incomplete-polished": "a plausible fix that is wrong",
            "regressive": "the fix, with something broken that worked before",
        }
        missing = (name for name in wanted if name not in self.outcome.probes)
        self.outcome.to_do += [f"Add probes/{name}/: {wanted[name]}." for name in missing]


def _skipped_by_check(grader: Grader) -> list[list[CheckResult]]:
    """Returns the tests that the reference skips, in one list for each check."""
    reference = grader.controls.expected()
    outcomes = reference.outcomes if reference else []
    return [[test for test in outcome.tests if test.skipped] for outcome in outcomes]


def _some(results: list[CheckResult], verb: str) -> str:
    suffix = "" if len(results) > 1 else "es" if verb.endswith("s") else "s"
    return f"{counted(len(results), 'test')} {verb}{suffix}"


def _cause(results: list[CheckResult], log: Iterable[bytes]) -> str:
    """Of a file that cannot be imported, only pytest's output says why."""
    found = re.search(rb"(?ms)ERROR collecting .*?^E +([^\n]*)", b"".join(log))
    detail = found[1] if found and "collection failure" in results[0].detail else results[0].detail
    return f"{one_line(results[0].name, 100)}: {one_line(tail(detail, 300), 300)}"
