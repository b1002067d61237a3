"""`airlock loop`."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from runner.agents.protocol import AgentSelection
from runner.cli import options
from runner.cli.common import PATH, json_option, print_json, say
from runner.cli.echo import Echo
from runner.cli.flag_values import OverrideFlags, SettingsFlags, gather_selection
from runner.cli.gather import gather
from runner.errors import BadInput
from runner.files import read_text
from runner.plugins.loop import PLUGIN
from runner.plugins.loop.agent import NAME
from runner.plugins.loop.run import Handover, Order, run_loop
from runner.report.build import shown
from runner.report.models_used import busiest_first
from runner.run.patch import apply_command
from runner.run.progress import Progress
from runner.run.settings import RunSettings
from runner.text import counted, listed

_OUTCOMES = {
    "completed": "completed",
    "max_iterations_reached": "ran out of iterations",
    "stalled": "stalled, changing nothing,",
}


@click.command(params=list(PLUGIN.agent_flags))
@click.argument("goal", required=False)
@click.argument("name", metavar="[LOOP_ID]", required=False)
@click.option("--prompt-file", type=PATH, help="The goal, as in a file from `airlock triage`.")
@click.option("--repo", type=PATH, default=".", help="The project. By default this folder.")
@click.option("--apply", "applies", is_flag=True, help="Apply the patch to --repo if the loop completes.")
@click.option("--id", "--loop-id", "loop_id", help="Names the loop, as LOOP_ID does.")
@click.option("--fresh", is_flag=True, help="Start again, instead of resuming an interrupted loop.")
@click.option("--agent-cmd", "command", metavar="SHELL", help="One command for every phase.")
@click.option("--model", help="The default backend's model, or scripted:FILE for all.")
@options.variable_options
@click.option("--image", help="The container's image. By default Debian with Python, pytest and git.")
@click.option("--setup", metavar="SHELL", multiple=True, help="Run once, when the image is built. Repeats.")
@options.limit_options
@options.spending_options
@options.build_network_option
@options.out_option
@options.verbose_option
@json_option
@gather("override_flags", OverrideFlags)
@gather("settings_flags", SettingsFlags)
@gather_selection(PLUGIN.agent_flags)
def loop_command(
    goal: str | None,
    name: str | None,
    selection: AgentSelection,
    override_flags: OverrideFlags,
    settings_flags: SettingsFlags,
    verbose: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Work towards GOAL on a copy of a repository, in a container, and hand back a patch.

    The same command again resumes a loop that was interrupted. MAX_ITERATIONS, COMPLETION_PROMISE,
    USE_COUNCIL and CODEX_MODE stand in for their flags.
    """
    file, loop_id, model = (flags.pop(key) for key in ("prompt_file", "loop_id", "model"))
    if (goal is None) == (file is None):
        raise BadInput('Give one goal: as in airlock loop "Fix the tests", or with --prompt-file FILE.')
    if name and loop_id:
        raise BadInput("LOOP_ID and --id both name the loop. Pass one of them.")
    settings = settings_flags.applied_to(RunSettings(overrides=override_flags.as_overrides()))
    own = {key: flags.pop(key) for key in ("repo", "out", "fresh", "applies")}
    image = {key: flags[key] for key in ("image", "setup") if flags[key] not in (None, ())}
    loop_options = {**selection.options, "command": flags["command"]}
    choice = replace(selection, agents=[NAME], models=[model] if model else [], options=loop_options)
    text = read_text(file) if goal is None else goal
    order = Order(text, choice=choice, settings=settings, image=image, loop_id=name or loop_id, **own)
    handover = run_loop(order, Progress(), Echo() if verbose else None)
    if as_json:
        print_json(handover.as_json())
    else:
        _tell(handover, order)
    sys.exit(handover.exit_code)


def _tell(handover: Handover, order: Order) -> None:
    state, result = handover.state, handover.result
    if state:
        cost = "" if state.cost_usd is None else f", for ${state.cost_usd:.2f}"
        outcome = _OUTCOMES.get(state.status, "was stopped")
        say(f"The loop {state.loop_id} {outcome} after {counted(state.iterations, 'iteration')}{cost}.")
    if result and result.status != "pass":
        if state and state.status == "completed" and not result.error and result.stop != "disk":
            say(
                "But the check fails in a fresh container: the work rests on something outside the workspace."
            )
        say(f"  reason: {result.reason}")
    if result and "model_changed" in result.flags:
        say(f"  model_changed: {listed(busiest_first(result.usage.models))} answered, not {result.model}")
    say(f"  record: {shown(Path(handover.trial))}")
    left_out = {
        "left out by .gitignore": handover.ignored,
        "left out for the disk limit": handover.too_large,
        "missing from the record, as a secret cannot be masked in it": result.not_stored if result else [],
        "notes, kept in the record's agent/ and not in the patch": handover.notes,
    }
    for why, paths in left_out.items():
        if paths:
            say(f"  {why}: {listed(paths, 5)}")
    if handover.files:
        _tell_of_patch(handover, order.repo)
    elif result and result.stop == "disk":
        say("No other file was kept, so there is no patch.")
    else:
        say("No file changed, so there is no patch.")


def _tell_of_patch(handover: Handover, repo: Path) -> None:
    if handover.patch:
        place = shown(Path(handover.patch))
        command = ["git", "-C", str(repo), *apply_command(repo), str(Path(handover.patch).resolve())]
    else:
        place = "not stored, as it holds a secret"
        command = ["airlock", "repro", shown(Path(handover.trial)), "--apply", str(repo)]
    say(f"  patch:  {place} ({listed(handover.files, 5)})")
    if handover.applied:
        say(f"Applied it to {repo.resolve()}")
        return
    if handover.conflict:
        say(f"{repo} has changed since it was copied: {handover.conflict}")
    say(f"Your files are untouched. To apply it: {shlex.join(command)}")
