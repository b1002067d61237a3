"""The `airlock` command. A subcommand's module is imported only when it is called."""

import errno
import gc
import importlib
import signal
import sys
import traceback
from typing import Any

import click

from runner import __version__
from runner.cli.project import defaults_for
from runner.cli.streams import outlive_readers
from runner.errors import BadInput, Fault, Interrupted
from runner.text import printable

# name: (module, summary). The module holds a click command named <name>_command.
COMMANDS = {
    "run": ("run", "Run agents on tasks."),
    "resume": ("run", "Finish a run's missing and errored trials."),
    "regrade": ("run", "Grade a run's stored Changes with today's graders."),
    "shell": ("repro", "Open a task's container as the agent would find it."),
    "repro": ("repro", "Reproduce a trial."),
    "report": ("report", "Write and show a run's reports."),
    "compare": ("report", "Tell whether one run is better or worse than another."),
    "triage": ("report", "Write a work order for each group of failures."),
    "loop": ("loop", "Run the multi-model loop on a copy of your repository."),
    "routing": ("routing", "Tell how events moved between the hats of a Ralph run."),
    "baseline": ("baseline", "Promote, monitor and roll back a baseline."),
    "validate": ("inspect", "Check tasks for missing parts and leaks."),
    "audit": ("inspect", "Check a task collection or a git repo for consistency."),
    "prepare": ("inspect", "Export tasks without their hidden parts."),
    "calibrate": ("calibrate", "Try tasks' graders on known outcomes and cheats."),
    "grade": ("calibrate", "Grade one probe, or work done elsewhere."),
    "check": ("calibrate", "Validate, calibrate and audit."),
    "new": ("new", "Scaffold a task, or make tasks from a repository's fixes."),
    "list": ("tasks", "List tasks."),
    "build": ("tasks", "Build tasks' images ahead of a run."),
    "agents": ("agents", "List the built-in agents and what each needs."),
    "schema": ("schema", "Print the JSON Schema of task.yaml or agent.yaml."),
    "doctor": ("machine", "Check that this machine can run trials."),
    "clean": ("machine", "Remove what Airlock left on the engine."),
}


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        outlive_readers()
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # What modules define is never garbage. Searching it, above all at exit, takes over 0.1 s.
        gc.disable()
        module = importlib.import_module(f"runner.cli.{COMMANDS[cmd_name][0]}")
        gc.freeze()
        gc.enable()
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if name and not ctx.resilient_parsing:
            ctx.default_map = {name: defaults_for(name, rest)}
        return name, command, rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> Any:
        """Click's own would import every command."""
        from click.shell_completion import CompletionItem

        names = [
            CompletionItem(name, help=about)
            for name, (_, about) in COMMANDS.items()
            if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        # Being told to end, or losing the terminal, is tidied up after as Ctrl-C is. nohup stays in force.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _interrupt)
        try:
            return super().invoke(ctx)
        except BadInput as error:
            _stop(str(error), 2)
        except Fault as error:
            _stop(str(error), 125)
        except (KeyboardInterrupt, Interrupted):
            _stop("interrupted", 130)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            if error.filename and error.errno != errno.ENOSPC:
                _stop(f"{error.filename}: {error.strerror}. Check the path and its mode.", 2)
            _stop(f"{error}. `airlock doctor` checks the engine and the disk.", 125)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception:
            # Python's own exit code, 1, would say that a trial failed.
            _stop(f"Airlock itself failed. Please report this:\n{traceback.format_exc().rstrip()}", 125)


def _interrupt(*_: object) -> None:
    # A second signal must not cut short the removal of containers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _stop(message: str, code: int) -> None:
    click.echo(f"airlock: {printable(message)}", err=True)
    sys.exit(code)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="airlock")
def main() -> None:
    """Benchmarks coding agents in containers: a pass you can trust, a failure you can replay."""
