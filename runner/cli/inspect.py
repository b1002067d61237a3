"""Defines the commands `airlock validate`, `audit` and `prepare`, none of which needs an engine."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runner.authoring.leaks import find_leaks
from runner.authoring.prepare import prepare
from runner.authoring.validate import Validation, validate_all
from runner.cli.common import (
    PATH,
    TaskFilter,
    json_option,
    notice,
    print_json,
    say,
    tasks_argument,
)
from runner.cli.gather import gather
from runner.cli.options import filter_options
from runner.files import require_new_folder, write_text
from runner.task.discovery import DEFAULT_SUITE, locate
from runner.text import counted

if TYPE_CHECKING:
    from runner.authoring.audit.findings import Audit, MetadataAdoption

# The lines under a status line start in the same column as its title.
INDENT = " " * len("FAIL  ")
_MAX_METADATA_FIELDS_PRINTED = 12


@click.command()
@tasks_argument
@filter_options
@json_option
@gather("task_filter", TaskFilter)
def validate_command(task_filter: TaskFilter, as_json: bool) -> None:
    """Check tasks for missing parts and leaked answers, without running them.

    A TASK may also be a preset's YAML file.
    """
    validations = validate_chosen(task_filter)
    if as_json:
        print_json([validation.as_json() for validation in validations])
    else:
        print_validations(validations)
    sys.exit(validation_exit_code(validations))


@click.command()
@click.argument("sources", metavar="[FOLDER]...", nargs=-1)
@click.option("--inventory", type=PATH, help="Write all of the audit's findings to this file, as JSON.")
@json_option
def audit_command(sources: Sequence[str], inventory: Path | None, as_json: bool) -> None:
    """Check a collection of tasks or a git repository for consistency.

    The default FOLDER is the current one if it is a git repository, and otherwise the smoke suite.
    """
    if not sources and Path(".git").exists():
        sources = ["."]
    audits = audit_all(sources)
    findings = audits[0].as_json() if len(audits) == 1 else [result.as_json() for result in audits]
    if inventory:
        write_text(inventory, json.dumps(findings, indent=2) + "\n")
    if as_json:
        print_json(findings)
    else:
        print_audits(audits)
    sys.exit(audit_exit_code(audits))


@click.command()
@tasks_argument
@click.option(
    "--output",
    type=PATH,
    required=True,
    help="Export the tasks into this folder, which must be new or empty.",
)
@filter_options
@json_option
@gather("task_filter", TaskFilter)
def prepare_command(task_filter: TaskFilter, output: Path, as_json: bool) -> None:
    """Export each task's prompt, workspace and public contract, and nothing that grades it."""
    require_new_folder(output)
    tasks = task_filter.load()
    leaks = [f"{task.name}: {leak}" for task in tasks for leak in find_leaks(task)]
    if leaks:
        notice("\n".join([*leaks, "Nothing was exported."]))
        sys.exit(1)
    folders = prepare(tasks, output)
    for task in tasks:
        if task.spec.setup or task.context or task.spec.image:
            notice(f"{task.name}: the export lacks what the task's image and `setup` provide.")
        if task.spec.services:
            notice(f"{task.name}: the export lacks the task's services.")
    if as_json:
        exported = zip(tasks, folders, strict=True)
        print_json([{"task": task.name, "folder": str(folder)} for task, folder in exported])
    else:
        say(f"Exported {counted(len(tasks), 'task')} to {output}.")


def validate_chosen(task_filter: TaskFilter) -> list[Validation]:
    return validate_all(
        task_filter.sources,
        task_filter.tags,
        task_filter.names,
        exclude=task_filter.exclude,
        skip_unsupported=task_filter.skip_unsupported,
        notify=notice,
    )


def audit_all(sources: Sequence[str]) -> list["Audit"]:
    """Audits each of the sources once, or the default suite if there are none."""
    # The Markdown parser is slow to import, and `validate` does not need it.
    from runner.authoring.audit import audit

    roots = [locate(source).resolve() for source in sources or [DEFAULT_SUITE]]
    return [audit(root) for root in dict.fromkeys(roots)]


def validation_exit_code(validations: Sequence[Validation]) -> int:
    if any(validation.is_malformed for validation in validations):
        return 2
    return 1 if any(validation.problems for validation in validations) else 0


def audit_exit_code(audits: Sequence["Audit"]) -> int:
    return 1 if any(result.problems for result in audits) else 0


def print_validations(validations: Sequence[Validation]) -> None:
    for validation in validations:
        print_status(validation.name, validation.problems)
        print_findings(validation.problems, validation.notes)
    valid_count = sum(1 for validation in validations if not validation.problems)
    say(f"{valid_count} of {len(validations)} valid.")


def print_audits(audits: Sequence["Audit"]) -> None:
    for result in audits:
        size = f"{counted(result.files, 'file')}, {counted(len(result.tasks), 'task')}"
        print_status(f"audit of {result.root} ({size})", result.problems)
        print_findings(result.problems, result.notes)
        for group, adoption in result.metadata_adoption.items():
            say(f"{INDENT}metadata in {group}: {_describe_adoption(adoption)}")


def print_status(title: str, problems: Sequence[str]) -> None:
    """Prints the line that heads the findings on one task or folder."""
    status = "FAIL" if problems else "ok"
    say(status.ljust(len(INDENT)) + title)


def print_findings(problems: Sequence[str], notes: Sequence[str]) -> None:
    for problem in problems:
        say(f"{INDENT}- {problem}")
    for note in notes:
        say(f"{INDENT}note: {note}")


def _describe_adoption(adoption: "MetadataAdoption") -> str:
    share = f"{adoption.with_metadata} of {adoption.files}"
    counts = [f"{field} {count}" for field, count in adoption.fields.items()]
    if not counts:
        return share
    return f"{share} ({', '.join(counts[:_MAX_METADATA_FIELDS_PRINTED])})"
