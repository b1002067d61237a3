"""Defines the command `airlock clean`."""

import click

from runner.cli.common import json_option, notice, print_json, say
from runner.cli.value_types import DURATION
from runner.errors import BadInput
from runner.grading import download_store
from runner.sandbox.backends import open_backend
from runner.sandbox.model import CleanOptions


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
    """Remove dead runs' containers, and Airlock's images, volumes and downloads. Runs and snapshots stay."""
    if only_containers and snapshots:
        raise BadInput("--containers keeps every image, and snapshots are images. Pass one of the two flags.")
    options = CleanOptions(
        images=not only_containers, snapshots=snapshots, older_than=older_than or 0, dry_run=dry_run
    )
    with open_backend(notice) as backend:
        removed = [*backend.clean(options), *download_store.clean(options)]
    if as_json:
        print_json([{"kind": item.kind, "name": item.name, "removed": not dry_run} for item in removed])
        return
    for item in removed:
        say(f"{'Would remove' if dry_run else 'Removed'} the {item.kind} {item.name}")
    if not removed:
        say("There is nothing to remove.")
