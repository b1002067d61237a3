"""`airlock shell` and `repro`."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from runner.agents.notes import read_notes
from runner.cli import options
from runner.cli.common import PATH, Echo, json_option, notice, print_json, say
from runner.errors import BadInput
from runner.files import require_new_folder
from runner.report.build import shown
from runner.results import Result
from runner.run import replay, reproduce
from runner.run.execute import execute, open_executor
from runner.run.plan import overridden
from runner.run.progress import Progress
from runner.run.reproduce import Reproduction, StoredTrial
from runner.run.shell import visit
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.terminal import interact
from runner.sandbox.task_image import TaskImage
from runner.task.discovery import load_task
from runner.text import counted


@click.command()
@click.argument("source", metavar="TASK")
@click.argument("command", metavar="[-- CMD]", nargs=-1)
@click.option("--agent", metavar="NAME|FILE", multiple=True, help="Put this agent's program on the PATH.")
@click.option("--model", multiple=True, help="The model that the gateway then serves.")
@options.variable_options
@options.limit_options
@options.build_network_option
def shell_command(source: str, command: tuple[str, ...], build_network: str | None, **flags: Any) -> None:
    """Open TASK's container as an agent would find it, or run CMD there."""
    from runner.cli.run import take_choice

    task = overridden(load_task(source), options.take_overrides(flags))
    choice = take_choice(flags | {"agent_cmd": () if flags["agent"] else ("sh",)})
    with visit(task, choice, lambda: Engine(build_network, notice)) as shell:
        sys.exit(interact(shell, command))


class _WithCommand(click.Command):
    """Keeps the first word after `--` from standing in for a TRIAL that was left out."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        command, rest = tuple(args[end + 1 :]), super().parse_args(ctx, args[:end])
        ctx.params["command"] = command
        return rest


@click.command(cls=_WithCommand)
@click.argument("path", metavar="[TRIAL] [-- CMD]", type=PATH, default=".eval/results/latest")
@click.option(
    "--shell", is_flag=True, help="Open a shell in the state that the agent left, or run CMD there."
)
@click.option("--export", type=PATH, metavar="DIR", help="Write the workspace as the agent left it.")
@click.option(
    "--apply", type=PATH, metavar="DIR", help="Apply the agent's edits to a checkout of the project."
)
@click.option("--rerun", is_flag=True, help="Run the agent again, as a new run. This calls its model.")
@click.option("--replay", "replays", is_flag=True, help="Run the agent again on its recorded model calls.")
@click.option(
    "--stop-at", type=options.COUNT, metavar="N", help="With --shell: the state before model call N."
)
@click.option("--iteration", type=options.COUNT, metavar="N", help="Take a loop's state after iteration N.")
@click.option("--out", type=PATH, help="Where --rerun stores its run. By default, beside the trial's.")
@options.build_network_option
@options.verbose_option
@json_option
def repro_command(path: Path, command: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Grade TRIAL's stored Changes again, and exit 0 if the verdict repeats.

    A run's folder stands for its first trial that did not pass. The default is the latest run.
    """
    _check_flags(flags, command)
    subject = StoredTrial.open(path, flags["iteration"])
    echo = Echo() if flags["verbose"] else None
    if flags["rerun"]:
        _tell(_rerun(subject, flags["out"], flags["build_network"], echo), as_json)
    if not (flags["replays"] or flags["stop_at"]):
        for caveat in subject.caveats():
            notice(caveat)
    if flags["apply"]:
        files = reproduce.apply_to(subject, flags["apply"])
        print_json({"files": files}) if as_json else say(
            f"Changed {counted(len(files), 'file')} in {flags['apply']}."
        )
        return
    with Engine(flags["build_network"], notice) as engine, tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if folder := flags["export"]:
            left_out = reproduce.export_workspace(engine, subject, folder)
            if left_out:
                notice(f"Left out, to protect this machine: {', '.join(left_out[:10])}")
            print_json({"folder": str(folder), "left_out": left_out}) if as_json else say(f"Wrote {folder}.")
        elif flags["shell"]:
            sys.exit(_open_shell(engine, subject, scratch, flags["stop_at"], command))
        elif flags["replays"]:
            _tell(replay.replay(engine, subject, scratch, echo), as_json)
        else:
            _tell(reproduce.grade_again(engine, subject, echo), as_json)


def _open_shell(
    engine: Engine, subject: StoredTrial, scratch: Path, call: int | None, command: tuple[str, ...]
) -> int:
    with ExitStack() as stack:
        work = replay.work_before_call(engine, subject, scratch, call) if call else subject.work(engine)
        if call:
            stack.callback(work.drop_snapshot, engine)
        notes = read_notes(scratch if call else subject.folder, subject.mask)
        restored = reproduce.restored(TaskImage(engine, subject.task), work, notes)
        return interact(stack.enter_context(restored), command)


def _check_flags(flags: dict[str, Any], command: tuple[str, ...]) -> None:
    if (command or flags["stop_at"]) and not flags["shell"]:
        raise BadInput(f"{'A command' if command else '--stop-at'} goes with --shell. Add it.")
    ways = {f"--{name}": flags[name] for name in ("shell", "export", "apply", "rerun")}
    ways["--replay"] = flags["replays"] and not flags["stop_at"]
    if flags["iteration"] and (flags["rerun"] or flags["replays"] or flags["stop_at"]):
        ways["--iteration"] = True
    if len(given := [name for name, value in ways.items() if value]) > 1:
        raise BadInput(f"{' and '.join(given)} do not go together. Pass one of them.")
    if flags["export"]:
        require_new_folder(flags["export"])


def _rerun(
    subject: StoredTrial, out: Path | None, build_network: str | None, echo: Echo | None
) -> Reproduction:
    plan, progress = subject.rerun_plan(), Progress()
    plan.check_host()
    settings = plan.settings.model_copy(
        update={"build_network": build_network or plan.settings.build_network}
    )
    with open_executor(settings, progress, echo) as site:
        stored = plan.store(out or subject.stored.run.out or Path(".eval"))
        code = execute(stored, settings, site, progress, live=echo is None).exit_code
    planned = next(stored.run.planned_trials())
    if (now := planned.result()) is None:
        sys.exit(code)
    found = reproduce.compared(subject, now)
    found.notes.append(f"The new trial is {shown(planned.folder)}.")
    return found


def _tell(found: Reproduction, as_json: bool) -> None:
    if as_json:
        print_json(found.as_json())
    else:
        say(shown(Path(found.trial)))
        for label, result in (("stored", found.stored), ("now", found.now)):
            if result:
                say(f"  {label + ':':7} {_verdict(result)}")
        if found.now.reason:
            say(f"  reason: {found.now.reason}")
        for note in found.notes:
            say(note)
        if found.stored:
            say("The verdict repeats." if found.repeats else "The trial does not repeat.")
    sys.exit(0 if found.repeats else 125 if found.now.error else 1)


def _verdict(result: Result) -> str:
    details = [*([result.grade.class_] if result.grade else []), *result.flags, f"{result.grading} grading"]
    return f"{result.status.upper()} ({', '.join(details)})"
