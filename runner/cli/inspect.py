"""`airlock validate`, `audit` and `prepare`. None of them needs an engine."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runner.authoring.validate import Validation, validate_all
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
from runner.files import require_new_folder, write_text
from runner.task.discovery import DEFAULT_SUITE, load_tasks, locate
from runner.text import counted

if TYPE_CHECKING:
    from runner.authoring.audit import Audit


@click.command()
@tasks_argument
@tag_option
@name_option
@json_option
def validate_command(sources: list[str], tags: list[str], names: list[str], as_json: bool) -> None:
    """Check tasks for missing parts and leaks. A TASK may also be a preset's YAML file."""
    found = validate_all(sources, tags, names)
    if as_json:
        print_json([validation.as_json() for validation in found])
    else:
        show_validations(found)
    sys.exit(validation_code(found))


@click.command()
@click.argument("sources", metavar="[FOLDER]...", nargs=-1)
@click.option("--inventory", type=PATH, help="Write all that was found to this file, as JSON.")
@json_option
def audit_command(sources: list[str], inventory: Path | None, as_json: bool) -> None:
    """Check a task collection or a git repo for consistency. Default: this repo, or else the smoke suite."""
    found = audit_all(sources or (["."] if Path(".git").exists() else []))
    data = found[0].as_json() if len(found) == 1 else [audit.as_json() for audit in found]
    if inventory:
        write_text(inventory, json.dumps(data, indent=2) + "\n")
    if as_json:
        print_json(data)
    else:
        show_audits(found)
    sys.exit(1 if any(audit.problems for audit in found) else 0)


@click.command()
@tasks_argument
@click.option("--output", type=PATH, required=True, help="A new or empty folder.")
@tag_option
@name_option
@json_option
def prepare_command(
    sources: list[str], output: Path, tags: list[str], names: list[str], as_json: bool
) -> None:
    """Export each task's prompt, workspace and public contract, and nothing that grades it."""
    from runner.authoring.leaks import find_leaks
    from runner.authoring.prepare import prepare

    require_new_folder(output)
    tasks = load_tasks(sources, tags, names)
    if leaks := [f"{task.name}: {leak}" for task in tasks for leak in find_leaks(task)]:
        notice("\n".join([*leaks, "Nothing was exported."]))
        sys.exit(1)
    folders = prepare(tasks, output)
    for task in tasks:
        if task.spec.setup or task.context or task.spec.image:
            notice(f"{task.name}: the export lacks what the task's image and `setup` provide.")
    if as_json:
        print_json([{"task": t.name, "folder": str(f)} for t, f in zip(tasks, folders, strict=True)])
    else:
        say(f"Exported {counted(len(tasks), 'task')} to {output}.")


def audit_all(sources: Sequence[str]) -> list["Audit"]:
    from runner.authoring.audit import audit

    return [audit(root) for root in dict.fromkeys(locate(s).resolve() for s in sources or [DEFAULT_SUITE])]


def validation_code(found: Sequence[Validation]) -> int:
    return 2 if any(each.is_malformed for each in found) else int(any(each.problems for each in found))


def show_validations(found: Sequence[Validation]) -> None:
    for validation in found:
        say(f"{'FAIL' if validation.problems else 'ok  '}  {validation.name}")
        show_findings(validation.problems, validation.notes)
    say(f"{sum(not validation.problems for validation in found)} of {len(found)} valid.")


def show_audits(found: Sequence["Audit"]) -> None:
    for audit in found:
        size = f"{counted(audit.files, 'file')}, {counted(len(audit.tasks), 'task')}"
        say(f"{'FAIL' if audit.problems else 'ok  '}  audit of {audit.root} ({size})")
        show_findings(audit.problems, audit.notes)
        for kind, adoption in audit.metadata_adoption.items():
            fields = ", ".join(f"{name} {count}" for name, count in list(adoption.fields.items())[:12])
            share = f"{adoption.with_metadata} of {adoption.files}"
            say(f"      metadata in {kind}: {share}{f' ({fields})' if fields else ''}")


def show_findings(problems: Sequence[str], notes: Sequence[str]) -> None:
    for line in (*(f"- {problem}" for problem in problems), *(f"note: {note}" for note in notes)):
        say(f"      {line}")
