"""Runs a task's checks on one submission. Each built-in kind of check has a module in this package."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from runner.errors import BadInput
from runner.extensions import load_subclass, plugins
from runner.grading.checks.answer import AnswerRunner
from runner.grading.checks.context import CheckContext, CheckRunner
from runner.grading.checks.file import FileRunner
from runner.grading.checks.judge import JudgeRunner
from runner.grading.checks.pytest import PytestRunner
from runner.grading.checks.reward import RewardRunner
from runner.grading.checks.run import CommandRunner
from runner.grading.checks.swebench import SwebenchRunner
from runner.grading.judge import Judge
from runner.grading.modes import mode_of
from runner.grading.records import CheckOutcome, GradingRun
from runner.grading.selection import Selection
from runner.grading.symptoms import find_symptom
from runner.sandbox.apply import UnappliableChanges
from runner.sandbox.model import Sink
from runner.sandbox.submission import Submission
from runner.text import one_line

_MAX_NOTE_LENGTH = 2000

BUILT_IN_RUNNERS: dict[str, type[CheckRunner[Any]]] = {
    runner.check_type.kind: runner
    for runner in (
        FileRunner,
        AnswerRunner,
        PytestRunner,
        CommandRunner,
        RewardRunner,
        SwebenchRunner,
        JudgeRunner,
    )
}


def runner_class(kind: str) -> type[CheckRunner[Any]]:
    """Returns the class that runs checks of this kind. A plug-in cannot replace a built-in kind."""
    if kind in BUILT_IN_RUNNERS:
        return BUILT_IN_RUNNERS[kind]
    # The last plug-in that names a kind wins, as it does when a task is loaded.
    for plugin in reversed(plugins()):
        if kind in plugin.checks:
            return load_subclass(plugin.checks[kind], CheckRunner)  # type: ignore[type-abstract]
    raise BadInput(f"No plug-in runs '{kind}' checks. Add the one that does to AIRLOCK_PLUGINS.")


def run_checks(
    selection: Selection,
    submission: Submission,
    log: Sink | None = None,
    stop_after: Callable[[int, CheckOutcome], bool] | None = None,
    written: set[str] | None = None,
    judge: Judge | None = None,
) -> GradingRun:
    """Runs all checks. Those that run no code go first, so that the submission's code cannot affect them.

    `judge` checks go last, so that no sandbox waits for a model. Only a control may leave out the judge.
    `stop_after` gets each check's index and outcome. Once it returns true, the rest fail without running.
    If `written` is given, the paths of the workspace that the checks wrote are added to it.
    """
    checks = selection.task_image.task.spec.checks
    if submission.changes.too_large:
        problem = "the Changes are over the disk limit"
        return GradingRun(outcomes=[CheckOutcome(problem=problem) for _ in checks])

    mode = mode_of(selection.task_image)
    with ExitStack() as cleanup:
        context = CheckContext(mode, selection, submission, cleanup, log, judge)
        runners = [runner_class(check.kind)(check, index, context) for index, check in enumerate(checks)]
        context.file_providers = [runner.files for runner in runners]
        for reason, paths in mode.withheld(selection).items():
            note = f"== withheld from the checks ({reason.value}): {', '.join(paths)}"
            context.note(one_line(note, _MAX_NOTE_LENGTH))

        outcomes = {}
        # Once this is set, each remaining check fails with it as its problem.
        reason_to_skip = None
        for runner in sorted(runners, key=lambda each: (isinstance(each, JudgeRunner), each.check.runs_code)):
            context.note(f"== {runner.check.label}")
            context.last_result = None
            try:
                outcome = CheckOutcome(problem=reason_to_skip) if reason_to_skip else runner.run()
            except UnappliableChanges as error:
                reason_to_skip = f"the Changes cannot be applied: {error}"
                outcome = CheckOutcome(problem=reason_to_skip)
            # Any kind of check that lists tests may have this field, including a plug-in's.
            left_out = set(getattr(runner.check, "leave_out", ()))
            outcome.tests = [test for test in outcome.tests if test.name not in left_out]
            if context.last_result:
                outcome.symptom = find_symptom(mode, runner.check, outcome, context.last_result)
            context.note(f"-> {_summary(outcome)}")
            if not outcome.passed:
                context.require_undisturbed()
            outcomes[runner.index] = outcome
            if stop_after and stop_after(runner.index, outcome):
                reason_to_skip = "an earlier check failed"

        if written is not None and not reason_to_skip and mode.builds_from_source:
            written.update(context.written_paths())
        seconds = selection.task_image.task.spec.limits.grader_timeout - context.deadline.remaining
        return GradingRun(outcomes=[outcomes[index] for index in sorted(outcomes)], seconds=seconds)


def _summary(outcome: CheckOutcome) -> str:
    if outcome.problem:
        return outcome.problem
    if outcome.tests:
        passed = sum(test.passed for test in outcome.tests)
        return f"{passed} of {len(outcome.tests)} passed"
    return "passed"
