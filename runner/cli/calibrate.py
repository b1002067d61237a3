"""`airlock calibrate`, `grade` and `check`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from runner.authoring.calibrate_outcomes import DISCLAIMER, Calibration
from runner.authoring.validate import is_preset_file, validate_all
from runner.cli.common import (
    PATH,
    json_option,
    name_option,
    notice,
    print_json,
    say,
    tag_option,
    tasks_argument,
)
from runner.cli.echo import Echo
from runner.cli.inspect import audit_all, show_audits, show_findings, show_validations, validation_code
from runner.cli.options import build_network_option, together, verbose_option
from runner.cli.value_types import COUNT
from runner.errors import BadInput, suggest
from runner.sandbox.backends import open_backend
from runner.sandbox.protocols import Backend
from runner.task.discovery import load_task, load_tasks
from runner.task.model import Task
from runner.text import counted, one_line

_MOST_DIFF_LINES = 8
_calibration_options = together(
    tasks_argument,
    click.option(
        "--repeat", type=COUNT, default=1, help="Grade each probe this often, to find a flaky grader."
    ),
    click.option(
        "--mutate", is_flag=True, help="List the hunks of the reference that the grader does not miss."
    ),
    click.option(
        "--all-cheats", is_flag=True, help="Also run the cheats that cannot apply to a task's checks."
    ),
    click.option(
        "-j", "--jobs", type=COUNT, help="The most gradings at once. Default: as many as fit the engine."
    ),
    tag_option,
    name_option,
    build_network_option,
    json_option,
)


@click.command()
@_calibration_options
def calibrate_command(
    sources: list[str], tags: list[str], names: list[str], as_json: bool, **options: Any
) -> None:
    """Try tasks' graders on their probes, on doing nothing, and on a battery of cheats."""
    found = _calibrate(load_tasks(sources, tags, names), as_json, **options)
    if as_json:
        print_json([calibration.as_json() for calibration in found])
    sys.exit(_calibration_code(found))


@click.command()
@_calibration_options
def check_command(
    sources: list[str], tags: list[str], names: list[str], as_json: bool, **options: Any
) -> None:
    """Validate, calibrate and audit."""
    validations = validate_all(sources, tags, names)
    folders = [source for source in sources if not is_preset_file(source)]
    audits = audit_all(folders) if folders or not sources else []
    if not as_json:
        show_validations(validations)
        show_audits(audits)
    tasks = [validation.task for validation in validations if validation.task]
    calibrations = _calibrate(tasks, as_json, **options) if tasks else []
    codes = {validation_code(validations), _calibration_code(calibrations)}
    codes |= {1 for audit in audits if audit.problems}
    code = next((code for code in (2, 125, 1) if code in codes), 0)
    parts: dict[str, Sequence[Any]] = {"validate": validations, "calibrate": calibrations, "audit": audits}
    if as_json:
        print_json(
            {"passed": not code} | {name: [each.as_json() for each in part] for name, part in parts.items()}
        )
    else:
        failed = [name for name, part in parts.items() if any(each.problems for each in part)]
        say(f"Failed: {', '.join(failed)}." if failed else "All checks passed.")
    sys.exit(code)


@click.command()
@click.argument("source", metavar="TASK")
@click.option("--outcome", metavar="PROBE", help="One of the task's probes.")
@click.option("--workspace", type=PATH, help="A whole workspace, as it was left elsewhere.")
@click.option("--message", metavar="TEXT", help="The final message that goes with --workspace.")
@verbose_option
@build_network_option
@json_option
def grade_command(
    source: str,
    outcome: str | None,
    workspace: Path | None,
    message: str | None,
    verbose: bool,
    build_network: str | None,
    as_json: bool,
) -> None:
    """Grade one probe, or work done elsewhere. Exits 0 only if it passes."""
    from runner.authoring.calibrate_workspace import workspace_probe
    from runner.grading.grader import Grader
    from runner.sandbox.task_image import TaskImage

    if (outcome is None) == (workspace is None) or (message is not None and workspace is None):
        raise BadInput("Name what to grade: either --outcome PROBE, or --workspace DIR [--message TEXT].")
    task = load_task(source)
    if outcome is not None and outcome not in task.probes:
        raise BadInput(f"{task.name} has no probe '{outcome}'. {suggest(outcome, task.probes)}")
    probe = workspace_probe(task, workspace, message or "") if workspace else task.probes[str(outcome)]
    with _backend(build_network) as backend:
        grader = Grader(TaskImage(backend, task))
        grader.require_something_to_do()
        verdict = grader.grade_probe(probe, Echo() if verbose else None)
    grade, flags = verdict.grade, verdict.flags
    if as_json:
        head = {"task": task.name, "outcome": outcome or str(workspace), "grading": task.spec.grading}
        print_json(
            head
            | {"status": verdict.status, "passed": grade.passed, "flags": flags, "grade": grade.as_json()}
            | {"withheld": verdict.withheld_paths}
        )
    else:
        for check in grade.checks:
            say(f"{'ok  ' if check.passed else 'FAIL'}  {check.name}  {one_line(check.detail)}".rstrip())
        for reason, paths in verdict.withheld.items():
            say(one_line(f"withheld from the checks ({reason.value}): {', '.join(paths)}", 400))
        summary = [grade.class_, f"score {grade.score:.2f}", f"{task.spec.grading} grading", *flags]
        say(f"{verdict.status}: {', '.join(summary)}")
    sys.exit(0 if verdict.status == "pass" else 1)


@contextmanager
def _backend(build_network: str | None) -> Iterator[Backend]:

    with open_backend(notice, build_network) as backend:
        backend.prepare()
        yield backend


def _calibrate(
    tasks: Sequence[Task], quiet: bool, build_network: str | None, **options: Any
) -> list[Calibration]:
    from runner.authoring.calibrate import Options, calibrate

    found = []
    with _backend(build_network) as backend:
        for calibration in calibrate(backend, tasks, Options(**options)):
            found.append(calibration)
            if not quiet:
                _show(calibration)
    if not quiet:
        say(f"\n{sum(not each.problems for each in found)} of {counted(len(found), 'task')} calibrated.")
        say(DISCLAIMER)
    return found


def _calibration_code(found: Sequence[Calibration]) -> int:
    return 125 if any(each.error for each in found) else int(any(each.problems for each in found))


def _show(found: Calibration) -> None:
    say(f"\n{'FAIL' if found.problems else 'ok  '}  {found.task} ({found.grading} grading)")
    rows = [
        (
            f"cheat: {row.probe}" if row.kind == "cheat" else row.probe,
            row.expected,
            row.actual,
            "FAIL" * bool(row.problems),
        )
        for row in found.rows
    ]
    rows = [("probe", "expected", "actual", ""), *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(f"      {'  '.join(map(str.ljust, row, widths))}".rstrip())
    show_findings(found.problems, found.notes)
    if found.mutations is not None:
        unmissed = [mutation for mutation in found.mutations if not mutation.missed]
        say(f"      The grader does not miss {len(unmissed)} of {counted(len(found.mutations), 'hunk')}.")
        for mutation in unmissed:
            lines = [f"{mutation.path}:{mutation.line}", *mutation.diff.splitlines()[:_MOST_DIFF_LINES]]
            say("        " + "\n          ".join(lines))
