"""Defines `airlock runs` and `airlock view`."""

import errno
import gc
from contextlib import suppress
from pathlib import Path

import click

from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.errors import BadInput
from runner.report import history_text
from runner.report.history import read_history
from runner.report.server import Viewer
from runner.report.terminal import Terminal
from runner.store import Run

_USUAL_PORT = 7878
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_out_option = click.option(
    "--out", type=PATH, default=".eval", show_default=True, help="Read the runs of this output folder."
)


@click.command()
@_out_option
@json_option
def runs_command(out: Path, as_json: bool) -> None:
    """List the runs of an output folder, and each agent's trend."""
    history = read_history(Run.all_in(out))
    for problem in history.problems:
        notice(problem)
    if as_json:
        print_json(history.as_json())
    elif history.runs:
        terminal = Terminal()
        for table in (history_text.runs_table(history), history_text.trends_table(history)):
            if table.rows:
                terminal.table(table)
    else:
        say(f"{out} has no run. Start one with `airlock run`, or name another folder with --out.")


@click.command()
@click.argument("path", metavar="[RUN]", type=PATH, required=False)
@_out_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"Listen on this port of 127.0.0.1. The default is {_USUAL_PORT}, or any free one if that is taken.",
)
def view_command(path: Path | None, out: Path, port: int | None) -> None:
    """Serve a run's page on this machine, and keep it current while the run goes.

    RUN is a run's folder or an output folder, and defaults to the latest run. The page also shows what each
    running trial is doing, and the trend across runs. Ctrl-C stops it.
    """
    start = Run.open(path) if path else None
    with _listen(start.out if start else out, start, port) as viewer:
        say(f"Open {viewer.url}")
        # Collecting after every few hundred objects would take a third of the time of a large run's page.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        viewer.read_ahead()
        viewer.serve_forever()


def _listen(out: Path | None, start: Run | None, port: int | None) -> Viewer:
    if port is None:
        with suppress(OSError):
            return Viewer(out, start, _USUAL_PORT)
    try:
        return Viewer(out, start, port or 0)
    except OSError as error:
        cause = "it is taken" if error.errno == errno.EADDRINUSE else error.strerror
        raise BadInput(f"Cannot listen on port {port} ({cause}). Name another with --port.") from None
