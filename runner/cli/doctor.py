"""Defines the command `airlock doctor`."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from runner.agents.protocol import AgentSelection
from runner.cli import options
from runner.cli.common import json_option, print_json, say
from runner.cli.completion import complete_agent
from runner.cli.flag_values import SettingsFlags, gather_selection
from runner.cli.gather import gather
from runner.errors import BadInput, Fault
from runner.files import check_cache
from runner.run.first_trial import try_agents
from runner.run.settings import RunSettings
from runner.sandbox.backends import open_backend
from runner.sandbox.model import Diagnosis

_STATUS_WIDTH = 9


@click.command()
@click.option(
    "--agent",
    "agents",
    metavar="NAME|FILE|CLASS",
    multiple=True,
    shell_complete=complete_agent,
    help="Also run this agent on one trivial task. Repeatable.",
)
@click.option(
    "--model",
    "models",
    metavar="MODEL",
    multiple=True,
    help="Also make one small call to this model, and give it to the agent. Repeatable.",
)
@options.variable_options
@options.price_option
@options.build_network_option
@options.out_option
@json_option
@gather("settings_flags", SettingsFlags)
@gather_selection()
def doctor_command(
    selection: AgentSelection, settings_flags: SettingsFlags, out: Path, as_json: bool
) -> None:
    """Check the engine, the limits that it can enforce, its disk and Airlock's cache.

    With --model and --agent, it also makes one small call and one trivial trial, and shows their cost.
    """
    diagnoses = []
    for diagnosis in _diagnose(selection, settings_flags.applied_to(RunSettings()), out):
        diagnoses.append(diagnosis)
        if not as_json:
            say(f"{diagnosis.status:{_STATUS_WIDTH}}{diagnosis.name}: {diagnosis.detail}")
            if diagnosis.advice:
                say(" " * _STATUS_WIDTH + diagnosis.advice)
    if as_json:
        print_json([diagnosis.as_json() for diagnosis in diagnoses])
    sys.exit(125 if any(diagnosis.status == "problem" for diagnosis in diagnoses) else 0)


def _diagnose(selection: AgentSelection, settings: RunSettings, out: Path) -> Iterator[Diagnosis]:
    of_machine = [*_check_engine(), _check_cache(), _check_git()]
    yield from of_machine
    if selection.agents or selection.models:
        can_run = all(diagnosis.status != "problem" for diagnosis in of_machine)
        yield from try_agents(selection, settings, out, can_run=can_run)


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
