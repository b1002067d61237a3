"""Runs all of a task's checks on one piece of work."""

from collections.abc import Callable
from contextlib import ExitStack

from runner.grading.checks import runner_class
from runner.grading.checks.context import CheckContext
from runner.grading.modes import mode_of
from runner.grading.records import CheckOutcome, CheckRun
from runner.grading.selection import Selection
from runner.grading.trouble import trouble_of
from runner.sandbox.apply import UnappliableChanges
from runner.sandbox.model import Sink
from runner.sandbox.submission import Submission
from runner.text import one_line


def run_checks(
    selection: Selection,
    work: Submission,
    log: Sink | None = None,
    stops_at: Callable[[int, CheckOutcome], bool] = lambda *_: False,
    written: set[str] | None = None,
) -> CheckRun:
    """Runs the checks that run no code first, and skips all that follow one at which it `stops_at`.

    If `written` is given, the paths of the workspace that the checks wrote are added to it.
    """
    checks = selection.task_image.task.spec.checks
    if work.changes.too_large:
        return CheckRun(outcomes=[CheckOutcome(problem="the Changes are over the disk limit")] * len(checks))
    with ExitStack() as stack:
        context = CheckContext(mode_of(selection.task_image), selection, work, stack, log)
        runners = [runner_class(check.kind)(check, index, context) for index, check in enumerate(checks)]
        context.file_sources = [runner.files for runner in runners]
        for reason, paths in context.mode.withheld(selection).items():
            context.note(one_line(f"== withheld from the checks ({reason.value}): {', '.join(paths)}", 2000))
        outcomes, refusal = {}, None
        for runner in sorted(runners, key=lambda runner: runner.check.runs_code):
            context.note(f"== {runner.check.label}")
            context.last_exit = None
            try:
                outcome = CheckOutcome(problem=refusal) if refusal else runner.run()
            except UnappliableChanges as error:
                refusal = f"the Changes cannot be applied: {error}"
                outcome = CheckOutcome(problem=refusal)
            if context.last_exit:
                outcome.trouble = trouble_of(context.mode, runner.check, outcome, context.last_exit)
            context.note(f"-> {outcome.problem or _tally(outcome)}")
            if not outcome.passed:
                context.check_undisturbed()
            outcomes[runner.index] = outcome
            if stops_at(runner.index, outcome):
                refusal = "an earlier check failed"
        if written is not None and not refusal and context.mode.builds_from_source:
            written |= context.written_paths()
        return CheckRun(outcomes=[outcomes[index] for index in sorted(outcomes)])


def _tally(outcome: CheckOutcome) -> str:
    passed = sum(test.passed for test in outcome.tests)
    return f"{passed} of {len(outcome.tests)} passed" if outcome.tests else "passed"
