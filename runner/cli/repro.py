"""Defines the commands `airlock shell` and `repro`."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import click

from runner.agents.notes import read_notes
from runner.agents.protocol import AgentSelection
from runner.cli import options
from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.cli.echo import Echo
from runner.cli.flag_values import OverrideFlags, gather_selection
from runner.cli.gather import gather
from runner.cli.value_types import COUNT
from runner.errors import BadInput
from runner.files import display_path, require_new_folder
from runner.results import Result
from runner.run import replay, reproduce, restore
from runner.run.execute import execute, open_executor
from runner.run.plan import overridden
from runner.run.progress import Progress
from runner.run.reproduce import Reproduction
from runner.run.shell import agent_sandbox
from runner.run.stored_trial import StoredTrial
from runner.sandbox.backends import open_backend
from runner.sandbox.protocols import Backend
from runner.sandbox.task_image import TaskImage
from runner.store import TrialPaths
from runner.task.discovery import load_task
from runner.text import counted


@click.command()
@click.argument("source", metavar="TASK")
@click.argument("command", metavar="[-- CMD]", nargs=-1)
@click.option(
    "--agent", "agents", metavar="NAME|FILE", multiple=True, help="Put this agent's program on the PATH."
)
@click.option(
    "--model", "models", metavar="MODEL", multiple=True, help="Serve this model through the gateway."
)
@options.variable_options
@options.limit_options
@options.build_network_option
@gather("override_flags", OverrideFlags)
@gather_selection()
def shell_command(
    source: str,
    command: Sequence[str],
    selection: AgentSelection,
    override_flags: OverrideFlags,
    build_network: str | None,
) -> None:
    """Open a shell in TASK's container as an agent would find it, or run CMD there."""
    task = overridden(load_task(source), override_flags.as_overrides())
    if not selection.agents:
        selection = replace(selection, commands=["sh"])
    with agent_sandbox(task, selection, lambda: open_backend(notice, build_network)) as sandbox:
        sys.exit(sandbox.interact(command))


@dataclass(frozen=True)
class _ReproFlags:
    """Holds the flags that say what `airlock repro` does with the trial."""

    shell: bool
    command: Sequence[str]
    export: Path | None
    apply: Path | None
    rerun: bool
    replay: bool
    stop_at: int | None
    iteration: int | None

    def check(self) -> None:
        """Raises BadInput for flags that contradict each other."""
        if (self.command or self.stop_at) and not self.shell:
            raise BadInput(f"{'A command' if self.command else '--stop-at'} goes with --shell. Add it.")
        actions = {
            "--shell": self.shell,
            "--export": self.export,
            "--apply": self.apply,
            "--rerun": self.rerun,
            # --stop-at implies a replay, so --replay may stand beside it.
            "--replay": self.replay and not self.stop_at,
            "--iteration": self.iteration and (self.rerun or self.replay or self.stop_at),
        }
        given = [flag for flag, value in actions.items() if value]
        if len(given) > 1:
            raise BadInput(f"{' and '.join(given)} do not go together. Pass one of them.")
        if self.export:
            require_new_folder(self.export)


class _CommandAfterDashes(click.Command):
    """Keeps the first word after `--` from being taken for a TRIAL that was left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        command = tuple(args[end + 1 :])
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = command
        return rest


@click.command(cls=_CommandAfterDashes)
@click.argument("path", metavar="[TRIAL] [-- CMD]", type=PATH, default=".eval/results/latest")
@click.option(
    "--shell", is_flag=True, help="Open a shell in the state that the agent left, or run CMD there."
)
@click.option("--export", type=PATH, metavar="DIR", help="Write the workspace to DIR as the agent left it.")
@click.option(
    "--apply", type=PATH, metavar="DIR", help="Apply the agent's edits to a checkout of the project."
)
@click.option("--rerun", is_flag=True, help="Run the agent again, as a new run. This calls its model.")
@click.option("--replay", is_flag=True, help="Run the agent again on its recorded model calls, at no cost.")
@click.option(
    "--stop-at", type=COUNT, metavar="N", help="With --shell, open the state just before model call N."
)
@click.option("--iteration", type=COUNT, metavar="N", help="Use a loop's state after its iteration N.")
@click.option(
    "--out", type=PATH, help="Store the run of --rerun here. By default it goes beside the trial's."
)
@options.build_network_option
@options.verbose_option
@json_option
@gather("flags", _ReproFlags)
def repro_command(
    path: Path, flags: _ReproFlags, out: Path | None, build_network: str | None, verbose: bool, as_json: bool
) -> None:
    """Grade TRIAL's stored work again, and exit 0 if the verdict repeats.

    Given a run's folder, it takes the first trial that did not pass. The default is the latest run.
    """
    flags.check()
    trial = StoredTrial.open(path, flags.iteration)
    echo = Echo() if verbose else None
    if flags.rerun:
        _print_and_exit(_rerun(trial, out, build_network, echo), as_json)
    if not (flags.replay or flags.stop_at):
        for caveat in trial.caveats():
            notice(caveat)
    if flags.apply:
        _apply(trial, flags.apply, as_json)
        return
    with open_backend(notice, build_network) as backend, tempfile.TemporaryDirectory() as scratch:
        if flags.export:
            _export(backend, trial, flags.export, as_json)
        elif flags.shell:
            sys.exit(_open_shell(backend, trial, TrialPaths(Path(scratch)), flags))
        elif flags.replay:
            _print_and_exit(replay.replay(backend, trial, TrialPaths(Path(scratch)), echo), as_json)
        else:
            _print_and_exit(reproduce.grade_again(backend, trial, echo), as_json)


def _apply(trial: StoredTrial, checkout: Path, as_json: bool) -> None:
    files = restore.apply_to_checkout(trial, checkout)
    if as_json:
        print_json({"files": files})
    else:
        say(f"Changed {counted(len(files), 'file')} in {checkout}.")


def _export(backend: Backend, trial: StoredTrial, folder: Path, as_json: bool) -> None:
    left_out = restore.export_workspace(backend, trial, folder)
    if left_out:
        notice(f"Left out, to protect this machine: {', '.join(left_out[:10])}")
    if as_json:
        print_json({"folder": str(folder), "left_out": left_out})
    else:
        say(f"Wrote {folder}.")


def _open_shell(backend: Backend, trial: StoredTrial, scratch: TrialPaths, flags: _ReproFlags) -> int:
    with ExitStack() as stack:
        if flags.stop_at:
            submission = replay.submission_before_call(backend, trial, scratch, flags.stop_at)
            stack.callback(submission.remove_snapshot, backend)
            notes = read_notes(scratch, trial.mask)
        else:
            submission = trial.submission(backend)
            notes = read_notes(trial.paths, trial.mask)
        sandbox = stack.enter_context(
            restore.restored_sandbox(TaskImage(backend, trial.task), submission, notes)
        )
        return sandbox.interact(flags.command)


def _rerun(
    trial: StoredTrial, out: Path | None, build_network: str | None, echo: Echo | None
) -> Reproduction:
    plan = trial.rerun_plan()
    plan.check_host()
    settings = plan.settings.model_copy(
        update={"build_network": build_network or plan.settings.build_network}
    )
    progress = Progress()
    with open_executor(settings, progress, echo) as executor:
        stored = plan.store(out or trial.stored_run.run.out or Path(".eval"))
        outcome = execute(stored, settings, executor, progress, live=echo is None)
    new_trial = next(stored.run.planned_trials())
    result = new_trial.result()
    if result is None:
        sys.exit(outcome.exit_code)
    reproduction = reproduce.compare_with_stored(trial, result)
    reproduction.notes.append(f"The new trial is {display_path(new_trial.folder)}.")
    return reproduction


def _print_and_exit(reproduction: Reproduction, as_json: bool) -> NoReturn:
    if as_json:
        print_json(reproduction.as_json())
    else:
        _print(reproduction)
    if reproduction.repeats:
        sys.exit(0)
    sys.exit(125 if reproduction.now.error else 1)


def _print(reproduction: Reproduction) -> None:
    say(display_path(Path(reproduction.trial)))
    if reproduction.stored:
        say(f"  stored: {_verdict(reproduction.stored)}")
    say(f"  now:    {_verdict(reproduction.now)}")
    if reproduction.now.reason:
        say(f"  reason: {reproduction.now.reason}")
    for note in reproduction.notes:
        say(note)
    if reproduction.stored:
        say("The verdict repeats." if reproduction.repeats else "The trial does not repeat.")


def _verdict(result: Result) -> str:
    details = [*result.flags, f"{result.grading} grading"]
    if result.grade:
        details.insert(0, result.grade.class_)
    return f"{result.status.upper()} ({', '.join(details)})"
