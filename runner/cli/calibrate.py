"""Defines the commands `airlock calibrate`, `check` and `grade`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from runner.authoring.calibrate.calibrator import CalibrationOptions, calibrate
from runner.authoring.calibrate.results import DISCLAIMER, Calibration, CalibrationCase, Mutation
from runner.authoring.validate import is_preset_file
from runner.authoring.workspace_probe import workspace_probe
from runner.cli.common import (
    PATH,
    TaskFilter,
    json_option,
    notice,
    print_json,
    say,
    tasks_argument,
)
from runner.cli.echo import Echo, wait_for_echo
from runner.cli.gather import gather
from runner.cli.inspect import (
    INDENT,
    audit_all,
    audit_exit_code,
    print_audits,
    print_findings,
    print_status,
    print_validations,
    validate_chosen,
    validation_exit_code,
)
from runner.cli.options import build_network_option, filter_options, judge_option, together, verbose_option
from runner.cli.value_types import COUNT
from runner.errors import BadInput, suggest
from runner.grading.grader import Grader, Verdict
from runner.grading.judge import Judge
from runner.report.formatting import dollars
from runner.report.terminal import print_table
from runner.run.judging import open_judge
from runner.sandbox.backends import open_backend
from runner.sandbox.task_image import TaskImage
from runner.task.discovery import load_task, names_rows
from runner.task.model import Task
from runner.task.tree import Tree
from runner.text import counted, one_line

_MAX_DIFF_LINES = 8
_WITHHELD_LINE_WIDTH = 400
# `check` exits with the first of these codes that any of its steps has: bad input, an error, or a problem.
_EXIT_CODES_BY_PRIORITY = (2, 125, 1, 0)

_calibration_flags = together(
    tasks_argument,
    click.option(
        "--repeat", type=COUNT, default=1, help="Grade each probe this many times, to find a flaky grader."
    ),
    click.option(
        "--mutate", is_flag=True, help="List the hunks of the reference solution that no test covers."
    ),
    click.option(
        "--all-cheats", is_flag=True, help="Try every cheat, and not only those that fit a task's checks."
    ),
    click.option(
        "-j",
        "--jobs",
        type=COUNT,
        help="Grade at most this many probes at once. The default is as many as fit the engine.",
    ),
    judge_option,
    filter_options,
    build_network_option,
    json_option,
)


@click.command()
@_calibration_flags
@gather("task_filter", TaskFilter)
@gather("options", CalibrationOptions)
def calibrate_command(
    task_filter: TaskFilter, options: CalibrationOptions, build_network: str | None, as_json: bool
) -> None:
    """Test tasks' graders on their sample solutions (probes), on doing nothing, and on known cheats."""
    calibrations = _calibrate_all(task_filter.load(), options, build_network, quiet=as_json)
    if as_json:
        print_json([calibration.as_json() for calibration in calibrations])
    sys.exit(_calibration_exit_code(calibrations))


@click.command()
@_calibration_flags
@gather("task_filter", TaskFilter)
@gather("options", CalibrationOptions)
def check_command(
    task_filter: TaskFilter, options: CalibrationOptions, build_network: str | None, as_json: bool
) -> None:
    """Run `validate`, `calibrate` and `audit` on tasks, and exit 0 only if all three pass."""
    validations = validate_chosen(task_filter)
    folders = [source for source in task_filter.sources if not (is_preset_file(source) or names_rows(source))]
    has_only_files = bool(task_filter.sources) and not folders
    audits = [] if has_only_files else audit_all(folders)
    if not as_json:
        print_validations(validations)
        print_audits(audits)
    tasks = [validation.task for validation in validations if validation.task]
    calibrations = _calibrate_all(tasks, options, build_network, quiet=as_json) if tasks else []

    exit_codes = {
        "validate": validation_exit_code(validations),
        "calibrate": _calibration_exit_code(calibrations),
        "audit": audit_exit_code(audits),
    }
    failed_steps = [step for step, code in exit_codes.items() if code]
    if as_json:
        print_json(
            {
                "passed": not failed_steps,
                "validate": [validation.as_json() for validation in validations],
                "calibrate": [calibration.as_json() for calibration in calibrations],
                "audit": [audit.as_json() for audit in audits],
            }
        )
    elif failed_steps:
        say(f"Failed: {', '.join(failed_steps)}.")
    else:
        say("All checks passed.")
    sys.exit(min(exit_codes.values(), key=_EXIT_CODES_BY_PRIORITY.index))


@click.command()
@click.argument("source", metavar="TASK")
@click.option("--outcome", "probe_name", metavar="PROBE", help="Grade the task's probe of this name.")
@click.option("--workspace", type=PATH, help="Grade this folder, which holds a whole finished workspace.")
@click.option("--message", metavar="TEXT", help="Grade this text as the final message of --workspace.")
@judge_option
@verbose_option
@build_network_option
@json_option
def grade_command(
    source: str,
    probe_name: str | None,
    workspace: Path | None,
    message: str | None,
    judge_model: str | None,
    verbose: bool,
    build_network: str | None,
    as_json: bool,
) -> None:
    """Grade one of a task's probes, or work that was done elsewhere, and exit 0 only if it passes."""
    if workspace is not None and probe_name is None:
        task = load_task(source)
        probe = workspace_probe(task, workspace, message or "")
    elif probe_name is not None and workspace is None and message is None:
        task = load_task(source)
        probe = _probe_named(task, probe_name)
    else:
        raise BadInput("Name what to grade: either --outcome PROBE, or --workspace DIR [--message TEXT].")
    with open_judge([task], judge_model) as judge, open_backend(notice, build_network) as backend:
        backend.prepare()
        grader = Grader(TaskImage(backend, task))
        grader.require_something_to_do()
        verdict = grader.grade_probe(probe, Echo() if verbose else None, judge)
    _tell_of(judge)
    if as_json:
        print_json(
            {
                "task": task.name,
                "outcome": probe_name or str(workspace),
                "grading": task.spec.grading,
                "status": verdict.status,
                "passed": verdict.grade.passed,
                "flags": verdict.flags,
                "grade": verdict.grade.as_json(),
                "withheld": verdict.withheld_paths,
                "judge": judge.use.as_json() if judge.use else None,
            }
        )
    else:
        _print_verdict(task, verdict)
    sys.exit(0 if verdict.status == "pass" else 1)


def _probe_named(task: Task, name: str) -> Tree:
    if name not in task.probes:
        raise BadInput(f"{task.name} has no probe '{name}'. {suggest(name, task.probes)}")
    return task.probes[name]


def _print_verdict(task: Task, verdict: Verdict) -> None:
    grade = verdict.grade
    wait_for_echo()
    print_table(
        [], [["ok" if check.passed else "FAIL", check.name, one_line(check.detail)] for check in grade.checks]
    )
    for reason, paths in verdict.withheld.items():
        say(one_line(f"withheld from the checks ({reason.value}): {', '.join(paths)}", _WITHHELD_LINE_WIDTH))
    summary = [grade.class_, f"score {grade.score:.2f}", f"{task.spec.grading} grading", *verdict.flags]
    say(f"{verdict.status}: {', '.join(summary)}")


def _calibrate_all(
    tasks: Sequence[Task], options: CalibrationOptions, build_network: str | None, *, quiet: bool
) -> list[Calibration]:
    """Calibrates the tasks. Unless `quiet` is set, it prints each result as it arrives, and a summary."""
    calibrations = []
    with open_judge(tasks, options.judge_model) as judge, open_backend(notice, build_network) as backend:
        backend.prepare()
        for calibration in calibrate(backend, tasks, options, judge):
            calibrations.append(calibration)
            if not quiet:
                _print_calibration(calibration)
    _tell_of(judge)
    if not quiet:
        calibrated_count = sum(1 for calibration in calibrations if not calibration.problems)
        say(f"\n{calibrated_count} of {counted(len(calibrations), 'task')} calibrated.")
        say(DISCLAIMER)
    return calibrations


def _tell_of(judge: Judge) -> None:
    if use := judge.use:
        calls = counted(use.usage.calls, "call")
        notice(f"This is model-judged, by {use.model}: {calls}, at a cost of {dollars(use.usage.cost_usd)}.")


def _calibration_exit_code(calibrations: Sequence[Calibration]) -> int:
    if any(calibration.error for calibration in calibrations):
        return 125
    return 1 if any(calibration.problems for calibration in calibrations) else 0


def _print_calibration(calibration: Calibration) -> None:
    say("")
    print_status(f"{calibration.task} ({calibration.grading} grading)", calibration.problems)
    if calibration.cases:
        rows = [_table_row(case) for case in calibration.cases]
        print_table(["probe", "expected", "actual", ""], rows, indent=len(INDENT))
    print_findings(calibration.problems, calibration.notes)
    if calibration.mutations is not None:
        _print_uncovered_hunks(calibration.mutations)


def _table_row(case: CalibrationCase) -> list[str]:
    name = f"cheat: {case.name}" if case.kind == "cheat" else case.name
    return [name, case.expected, case.actual, "FAIL" if case.problems else ""]


def _print_uncovered_hunks(mutations: Sequence[Mutation]) -> None:
    uncovered = [mutation for mutation in mutations if not mutation.is_covered]
    say(f"{INDENT}Hunks of the reference that no test covers: {len(uncovered)} of {len(mutations)}.")
    for mutation in uncovered:
        say(f"{INDENT}  {mutation.path}:{mutation.line}")
        for line in mutation.diff.splitlines()[:_MAX_DIFF_LINES]:
            say(f"{INDENT}    {line}")
