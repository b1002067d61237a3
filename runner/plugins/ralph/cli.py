"""`airlock routing`."""

import sys
from pathlib import Path
from typing import Any

import click

from runner.cli.common import PATH, json_option, print_json, say
from runner.plugins.ralph.recording import find_logs, promise_of, read_recording
from runner.plugins.ralph.routing import diagnose
from runner.report.build import shown


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@json_option
def routing_command(folder: Path, as_json: bool) -> None:
    """Tell how events moved between the hats of the Ralph runs in DIR, and exit 1 unless all are good.

    DIR holds session.jsonl and output.log, as .eval/logs/PRESET/latest does, or is a folder of such folders.
    """
    found: list[dict[str, Any]] = []
    for logs in find_logs(folder):
        recording = read_recording(logs)
        counts = {"iterations": len(recording.turns), "events_published": len(recording.events)}
        found.append({"folder": shown(logs)} | counts | diagnose(recording, promise_of(logs)))
    if as_json:
        print_json(found)
    for routing in () if as_json else found:
        say(f"{routing['folder']}: {routing['diagnosis']}")
        width = max((len(step["hat"]) for step in routing["timeline"]), default=0)
        for step in routing["timeline"]:
            say(
                f"  {step['iteration']:3}  {step['hat']:{width}}  {', '.join(step['events']) or '(no event)'}"
            )
        for line in (*routing["evidence"], routing["advice"]):
            say(f"  {line}")
    sys.exit(0 if all(routing["diagnosis"] == "good" for routing in found) else 1)
