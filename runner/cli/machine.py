"""Defines the commands `airlock doctor` and `clean`."""

import shutil
import sys

import click

from runner.cli.common import json_option, notice, print_json, say
from runner.cli.value_types import DURATION
from runner.errors import BadInput, Fault
from runner.files import check_cache
from runner.sandbox.backends import open_backend
from runner.sandbox.model import CleanOptions, Diagnosis

_STATUS_WIDTH = 9


@click.command()
@json_option
def doctor_command(as_json: bool) -> None:
    """Check the engine, the limits that it can enforce, its disk and Airlock's cache."""
    diagnoses = [*_check_engine(), _check_cache(), _check_git()]
    if as_json:
        print_json([diagnosis.as_json() for diagnosis in diagnoses])
    else:
        for diagnosis in diagnoses:
            say(f"{diagnosis.status:{_STATUS_WIDTH}}{diagnosis.name}: {diagnosis.detail}")
            if diagnosis.advice:
                say(" " * _STATUS_WIDTH + diagnosis.advice)
    sys.exit(125 if any(diagnosis.status == "problem" for diagnosis in diagnoses) else 0)


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@click.option("--older-than", type=DURATION, help="Remove only what is older than this, as in 7d.")
@click.option(
    "--containers", "only_containers", is_flag=True, help="Remove only containers. Keep images and installs."
)
@click.option(
    "--snapshots", is_flag=True, help="Also remove the snapshots that failed trials need for `repro`."
)
@json_option
def clean_command(
    dry_run: bool, older_than: float | None, only_containers: bool, snapshots: bool, as_json: bool
) -> None:
    """Remove dead runs' containers, and Airlock's images and volumes. Run folders and snapshots stay."""
    if only_containers and snapshots:
        raise BadInput("--containers keeps every image, and snapshots are images. Pass one of the two flags.")
    options = CleanOptions(
        images=not only_containers, snapshots=snapshots, older_than=older_than or 0, dry_run=dry_run
    )
    with open_backend(notice) as backend:
        removed = backend.clean(options)
    if as_json:
        print_json([{"kind": item.kind, "name": item.name, "removed": not dry_run} for item in removed])
        return
    for item in removed:
        say(f"{'Would remove' if dry_run else 'Removed'} the {item.kind} {item.name}")
    if not removed:
        say("There is nothing to remove.")


def _check_engine() -> list[Diagnosis]:
    try:
        with open_backend() as backend:
            return list(backend.diagnose())
    except Fault as fault:
        return [Diagnosis(name="engine", status="problem", detail="no engine answers", advice=str(fault))]


def _check_cache() -> Diagnosis:
    try:
        return Diagnosis(name="cache", detail=str(check_cache()))
    except BadInput as error:
        return Diagnosis(name="cache", status="problem", detail="cannot be written", advice=str(error))


def _check_git() -> Diagnosis:
    if shutil.which("git"):
        return Diagnosis(name="git", detail="found")
    return Diagnosis(
        name="git", status="warning", detail="not found", advice="Install it to take tasks from repos."
    )
