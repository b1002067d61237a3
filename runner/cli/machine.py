"""`airlock doctor` and `clean`."""

import sys

import click

from runner.cli.common import json_option, notice, print_json, say
from runner.cli.options import DURATION
from runner.errors import BadInput, Fault
from runner.sandbox.docker.cleanup import clean, count_snapshots, has_live_run
from runner.sandbox.docker.doctor import Finding, findings
from runner.sandbox.docker.engine import Engine
from runner.text import counted


@click.command()
@json_option
def doctor_command(as_json: bool) -> None:
    """Check the engine, the limits that it can enforce, and its disk."""
    try:
        with Engine() as engine:
            found = list(findings(engine))
    except Fault as fault:
        found = [Finding(name="engine", status="problem", detail="no engine answers", mend=str(fault))]
    if as_json:
        print_json([finding.as_json() for finding in found])
    for finding in [] if as_json else found:
        say(
            f"{finding.status:8} {finding.name}: {finding.detail}"
            + (f"\n{'':9}{finding.mend}" if finding.mend else "")
        )
    sys.exit(125 if any(finding.status == "problem" for finding in found) else 0)


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option("--older-than", type=DURATION, help="Only what is older than this, as in 7d.")
@click.option("--containers", "only_containers", is_flag=True, help="Keep images and agents' installs.")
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
    with Engine() as engine:
        if not only_containers and has_live_run(engine):
            only_containers = True
            notice("A run is going on, so images and volumes stay.")
        removed = clean(
            engine,
            images=not only_containers,
            snapshots=snapshots,
            older_than=older_than or 0,
            dry_run=dry_run,
        )
        if not (snapshots or only_containers) and (kept := count_snapshots(engine)):
            notice(f"Keeping {counted(kept, 'snapshot')} for `repro`. To remove those too, pass --snapshots.")
    if as_json:
        print_json([{"kind": item.kind, "name": item.name, "removed": not dry_run} for item in removed])
        return
    for item in removed:
        say(f"{'Would remove' if dry_run else 'Removed'} the {item.kind} {item.name}")
    if not removed:
        say("There is nothing to remove.")
