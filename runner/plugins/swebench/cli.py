"""Defines `airlock export`."""

import json
from pathlib import Path

import click

from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.cli.report import run_argument
from runner.errors import BadInput
from runner.files import write_text
from runner.plugins.swebench.export import choose_trials, export
from runner.run.plan import StoredRun
from runner.sandbox.backends import open_backend
from runner.store import Run
from runner.text import counted, listed


@click.command()
@run_argument
@click.option(
    "--format",
    type=click.Choice(["swebench"]),
    default="swebench",
    expose_value=False,
    help="Write this format. The only one, and the default, is SWE-bench's predictions file.",
)
@click.option(
    "--output",
    type=PATH,
    metavar="FILE",
    required=True,
    help="Write this file. It holds a list if its name ends in .json, and JSON Lines otherwise.",
)
@click.option("--agent", metavar="AGENT[@MODEL]", help="Export this agent's work, if the run has several.")
@click.option("--trial", type=int, metavar="N", help="Export trial N of each task. The default is the first.")
@json_option
def export_command(path: Path, output: Path, agent: str | None, trial: int | None, as_json: bool) -> None:
    """Write the patches of a run as a predictions file, which SWE-bench's own harness can grade.

    RUN defaults to the latest run. This needs the engine, as the tasks' images have the original files.
    """
    stored = StoredRun(Run.open(path))
    trials = choose_trials(stored, agent, trial)
    with open_backend(notice) as backend:
        done = export(backend, stored, trials)
    if not done.predictions:
        raise BadInput(f"No agent finished in {stored.run.folder}. Resume the run first.")
    if output.suffix.lower() == ".json":
        text = json.dumps(done.predictions, indent=2) + "\n"
    else:
        text = "".join(json.dumps(prediction) + "\n" for prediction in done.predictions)
    try:
        write_text(output, text)
    except OSError as error:
        raise BadInput(f"{output}: cannot be written ({error.strerror}). Name another file.") from None

    warnings = {
        "No work is stored, so there is no prediction": done.without_work,
        "The patch has edits that Airlock withheld, so the verdicts may differ": done.with_withheld_edits,
        "The patch has a placeholder in place of a secret": done.masked,
    }
    for warning, tasks in warnings.items():
        if tasks:
            notice(f"{warning}: {listed(tasks)}.")
    if as_json:
        print_json({"file": str(output), "predictions": len(done.predictions), "left_out": done.without_work})
    else:
        say(f"Wrote {counted(len(done.predictions), 'prediction')} to {output}.")
