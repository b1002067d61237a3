"""Defines the command `airlock routing`."""

import sys
from dataclasses import dataclass
from pathlib import Path

import click

from runner.cli.common import PATH, json_option, print_json, say
from runner.files import display_path
from runner.plugins.ralph.logs import find_log_folders, read_promise, read_ralph_run
from runner.plugins.ralph.routing import diagnose
from runner.report.model import Routing
from runner.report.terminal import print_table


@dataclass(frozen=True)
class _DiagnosedRun:
    """Holds what the command prints about one run of Ralph."""

    folder: str
    iterations: int
    events_published: int
    routing: Routing

    def as_json(self) -> dict[str, object]:
        return {
            "folder": self.folder,
            "iterations": self.iterations,
            "events_published": self.events_published,
            **self.routing.as_json(),
        }


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def routing_command(folder: Path, as_json: bool) -> None:
    """Show how events moved between the hats of the Ralph runs in DIR.

    DIR holds session.jsonl and output.log, as .eval/logs/PRESET/latest does, or is a folder of such folders.
    The exit code is 1 unless the diagnosis of every run is `good`.
    """
    runs = [_diagnose_folder(log_folder) for log_folder in find_log_folders(folder)]
    if as_json:
        print_json([run.as_json() for run in runs])
    else:
        for run in runs:
            _print_run(run)
    all_are_good = all(run.routing.diagnosis == "good" for run in runs)
    sys.exit(0 if all_are_good else 1)


def _diagnose_folder(folder: Path) -> _DiagnosedRun:
    run = read_ralph_run(folder)
    routing = diagnose(run, read_promise(folder))
    return _DiagnosedRun(display_path(folder), len(run.iterations), len(run.hat_events), routing)


def _print_run(run: _DiagnosedRun) -> None:
    routing = run.routing
    say(f"{run.folder}: {routing.diagnosis}")
    rows = [
        (str(step.iteration), step.hat, ", ".join(step.events) or "(no event)") for step in routing.timeline
    ]
    print_table(header=(), rows=rows, indent=4)
    for line in (*routing.evidence, routing.advice):
        say(f"  {line}")
