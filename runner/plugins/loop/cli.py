"""Defines the command `airlock loop`, and what it prints when the loop ends."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from runner.agents.protocol import AgentSelection
from runner.cli import options
from runner.cli.common import PATH, json_option, print_json, say
from runner.cli.echo import Echo
from runner.cli.flag_values import OverrideFlags, SettingsFlags, gather_selection
from runner.cli.gather import gather
from runner.errors import BadInput
from runner.files import display_path, read_text
from runner.plugins.loop import PLUGIN
from runner.plugins.loop.agent import NAME
from runner.plugins.loop.run import LoopOutcome, LoopRequest, run_loop
from runner.plugins.loop.state import LoopState, LoopStatus
from runner.report.models_used import busiest_first
from runner.results import Result
from runner.run.patch import git_apply_arguments
from runner.run.progress import Progress
from runner.run.settings import RunSettings
from runner.text import counted, listed

_STATUS_PHRASES: dict[LoopStatus, str] = {
    "completed": "completed",
    "max_iterations_reached": "ran out of iterations",
    "stalled": "stalled, changing nothing,",
}
_MAX_PATHS_SHOWN = 5


@dataclass(frozen=True)
class _LoopCommandFlags:
    """Holds the arguments and flags of `airlock loop` that it does not share with `airlock run`."""

    goal: str | None
    prompt_file: Path | None
    loop_id_argument: str | None
    loop_id: str | None
    repo: Path
    apply: bool
    fresh: bool
    command: str | None
    model: str | None
    image: str | None
    setup_commands: Sequence[str]

    def read_goal(self) -> str:
        if self.goal is not None and self.prompt_file is None:
            return self.goal
        if self.goal is None and self.prompt_file is not None:
            return read_text(self.prompt_file)
        raise BadInput('Give one goal: as in airlock loop "Fix the tests", or with --prompt-file FILE.')

    def chosen_loop_id(self) -> str | None:
        if self.loop_id_argument and self.loop_id:
            raise BadInput("LOOP_ID and --id both name the loop. Pass one of them.")
        return self.loop_id_argument or self.loop_id


@click.command(params=list(PLUGIN.agent_flags))
@click.argument("goal", required=False)
@click.argument("loop_id_argument", metavar="[LOOP_ID]", required=False)
@click.option(
    "--prompt-file", type=PATH, help="Read the goal from this file, such as one that `airlock triage` wrote."
)
@click.option(
    "--repo", type=PATH, default=".", help="Work on a copy of this folder. The default is the current one."
)
@click.option("--apply", is_flag=True, help="Apply the patch to the repository if the loop completes.")
@click.option(
    "--id",
    "--loop-id",
    "loop_id",
    help="Give the loop this name. By default its name is made from the goal and the repository.",
)
@click.option("--fresh", is_flag=True, help="Start again, instead of resuming an interrupted loop.")
@click.option(
    "--agent-cmd",
    "command",
    metavar="SHELL",
    help="Run this shell command for every step, in the place of the loop's agents.",
)
@click.option(
    "--model",
    help="Run the loop's default agent on this model, or all its agents on a script given as scripted:FILE.",
)
@options.variable_options
@click.option(
    "--image", help="Run the loop in this container image. The default is Debian with Python, pytest and git."
)
@click.option(
    "--setup",
    "setup_commands",
    metavar="SHELL",
    multiple=True,
    help="Run this shell command once, when the loop's image is built. Repeatable.",
)
@options.limit_options
@options.spending_options
@options.build_network_option
@options.out_option
@options.verbose_option
@json_option
@gather("flags", _LoopCommandFlags)
@gather("override_flags", OverrideFlags)
@gather("settings_flags", SettingsFlags)
@gather_selection(PLUGIN.agent_flags)
def loop_command(
    flags: _LoopCommandFlags,
    selection: AgentSelection,
    override_flags: OverrideFlags,
    settings_flags: SettingsFlags,
    out: Path,
    verbose: bool,
    as_json: bool,
) -> None:
    """Work towards GOAL on a copy of a repository, in a container, and return the work as a patch.

    LOOP_ID names the loop, as --id does. To resume a loop that was interrupted, run the same command again.

    The variables MAX_ITERATIONS, COMPLETION_PROMISE, USE_COUNCIL and CODEX_MODE give defaults for
    --max-iterations, --promise, --council and --codex-mode.
    """
    request = LoopRequest(
        goal=flags.read_goal(),
        loop_id=flags.chosen_loop_id(),
        repo=flags.repo,
        out=out,
        selection=replace(
            selection,
            agents=[NAME],
            models=[flags.model] if flags.model else [],
            options={**selection.options, "command": flags.command},
        ),
        run_settings=settings_flags.applied_to(RunSettings(overrides=override_flags.as_overrides())),
        image=flags.image,
        setup_commands=flags.setup_commands,
        fresh=flags.fresh,
        apply=flags.apply,
    )
    outcome = run_loop(request, Progress(), Echo() if verbose else None)
    if as_json:
        print_json(outcome.as_json())
    else:
        _print_outcome(outcome, request.repo)
    sys.exit(outcome.exit_code)


def _print_outcome(outcome: LoopOutcome, repo: Path) -> None:
    if outcome.state:
        _print_status(outcome.state)
    if outcome.result:
        _print_problems(outcome.result, outcome.loop_completed)
    say(f"  record: {display_path(Path(outcome.trial))}")
    _print_paths_left_out(outcome)
    if outcome.files:
        _print_patch(outcome, repo)
    elif outcome.result and outcome.result.stop == "disk":
        say("No other file was kept, so there is no patch.")
    else:
        say("No file changed, so there is no patch.")


def _print_status(state: LoopState) -> None:
    phrase = _STATUS_PHRASES.get(state.status, "was stopped")
    cost = "" if state.cost_usd is None else f", for ${state.cost_usd:.2f}"
    say(f"The loop {state.loop_id} {phrase} after {counted(state.iterations, 'iteration')}{cost}.")


def _print_problems(result: Result, loop_completed: bool) -> None:
    if result.status != "pass":
        if loop_completed and not result.error and result.stop != "disk":
            say(
                "But the check fails in a fresh container: the work rests on something outside the workspace."
            )
        say(f"  reason: {result.reason}")
    if "model_changed" in result.flags:
        say(f"  model_changed: {listed(busiest_first(result.usage.models))} answered, not {result.model}")


def _print_paths_left_out(outcome: LoopOutcome) -> None:
    not_stored = outcome.result.not_stored if outcome.result else []
    paths_by_reason = {
        "left out by .gitignore": outcome.ignored,
        "left out for the disk limit": outcome.too_large,
        "missing from the record, as a secret cannot be masked in it": not_stored,
        "notes, kept in the record's agent/ and not in the patch": outcome.notes,
    }
    for reason, paths in paths_by_reason.items():
        if paths:
            say(f"  {reason}: {listed(paths, _MAX_PATHS_SHOWN)}")


def _print_patch(outcome: LoopOutcome, repo: Path) -> None:
    """Prints where the patch is, and either that it was applied or how to apply it."""
    if outcome.patch:
        file = Path(outcome.patch)
        location = display_path(file)
        command = ["git", "-C", str(repo), *git_apply_arguments(repo), str(file.resolve())]
    else:
        location = "not stored, as it holds a secret"
        command = ["airlock", "repro", display_path(Path(outcome.trial)), "--apply", str(repo)]
    say(f"  patch:  {location} ({listed(outcome.files, _MAX_PATHS_SHOWN)})")
    if outcome.applied:
        say(f"Applied it to {repo.resolve()}")
        return
    if outcome.conflict:
        say(f"{repo} has changed since it was copied: {outcome.conflict}")
    say(f"Your files are untouched. To apply it: {shlex.join(command)}")
