"""Defines the `airlock` command. A subcommand's module is imported only when that subcommand is called."""

import errno
import gc
import pkgutil
import sys
import traceback
from typing import Any, NoReturn

import click

from runner import __version__
from runner.cli.commands import all_commands, commands_by_section
from runner.cli.project import defaults_for
from runner.cli.signals import treat_signals_as_interrupts
from runner.cli.streams import outlive_readers
from runner.errors import BadInput, Fault, Interrupted
from runner.text import printable


class _Airlock(click.Group):
    """Loads subcommands on demand, and turns their exceptions into messages and exit codes."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        outlive_readers()
        try:
            return super().main(*args, **kwargs)
        except BadInput as error:
            # --help loads the plug-ins before any subcommand is invoked.
            _exit_with(str(error), 2)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(all_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        entry = all_commands().get(cmd_name)
        if entry is None:
            return None
        # This keeps imported objects out of garbage collection, which saves over 0.1 s, mostly at exit.
        gc.disable()
        command: click.Command = pkgutil.resolve_name(entry.import_path)
        gc.freeze()
        gc.enable()
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if name and not ctx.resilient_parsing:
            ctx.default_map = {name: defaults_for(name, rest)}
        return name, command, rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> Any:
        """Completes from the table of commands, since click's own method would import every one."""
        from click.shell_completion import CompletionItem

        names = [
            CompletionItem(name, help=entry.summary)
            for name, entry in all_commands().items()
            if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, all_commands()))
        for heading, commands in commands_by_section().items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), entry.summary) for name, entry in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        treat_signals_as_interrupts()
        try:
            return super().invoke(ctx)
        except BadInput as error:
            _exit_with(str(error), 2)
        except Fault as error:
            _exit_with(str(error), 125)
        except (KeyboardInterrupt, Interrupted):
            _exit_with("interrupted", 130)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            if error.filename and error.errno != errno.ENOSPC:
                _exit_with(f"{error.filename}: {error.strerror}. Check the path and its mode.", 2)
            _exit_with(f"{error}. `airlock doctor` checks the engine and the disk.", 125)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception:
            # Python's own exit code, 1, would say that a trial failed.
            _exit_with(f"Airlock itself failed. Please report this:\n{traceback.format_exc().rstrip()}", 125)


def _exit_with(message: str, code: int) -> NoReturn:
    click.echo(f"airlock: {printable(message)}", err=True)
    sys.exit(code)


@click.group(cls=_Airlock, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="airlock")
def main() -> None:
    """Benchmark coding agents in containers: a pass you can trust, a failure you can replay.

    `airlock run` tries the bundled tasks, and needs no API key. `airlock COMMAND --help` explains a command.
    """
