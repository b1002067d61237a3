"""`airlock new`"""

import sys
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from runner.authoring.scaffold import scaffold
from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.cli.options import build_network_option
from runner.documents import Document
from runner.errors import BadInput
from runner.files import read_text, require_new_folder, safe_name
from runner.sandbox.backends import open_backend
from runner.task.git import is_url
from runner.task.model import Spec
from runner.text import counted, one_line

if TYPE_CHECKING:
    from runner.authoring.from_commit.draft import Recipe
    from runner.authoring.from_commit.make import Outcome


@click.command()
@click.argument("folder", metavar="[NAME]", type=PATH, required=False)
@click.option(
    "--from-commit",
    "origin",
    nargs=2,
    metavar="REPO COMMIT",
    help="Make the task from a fix in a git repository. With OLD..NEW, one from each commit that works.",
)
@click.option("--limit", type=click.IntRange(1), help="Stop a range after this many tasks.")
@click.option("--tests", metavar="PATTERN", multiple=True, help="The test files, as in .gitignore. Repeats.")
@click.option("--all-tests", is_flag=True, help="Grade with every pytest file, not only the changed ones.")
@click.option("--run", metavar="COMMAND", help="Runs the tests, where pytest does not.")
@click.option("--junit", metavar="FILE", help="The JUnit report that --run writes.")
@click.option("--image", help="An image that has the project's tools.")
@click.option("--dockerfile", type=PATH, help="Builds such an image. It can COPY nothing.")
@click.option("--setup", metavar="COMMAND", multiple=True, help="Runs in the template at build. Repeats.")
@click.option("--memory", metavar="SIZE", help="The task's memory limit.")
@click.option("--grader-timeout", metavar="TIME", help="How long its tests may take.")
@click.option("--link", is_flag=True, help="Name the repository in task.yaml, and copy no template.")
@click.option("--probes/--no-probes", default=True, help="Also derive wrong fixes, and try them.")
@build_network_option
@json_option
def new_command(folder: Path | None, origin: tuple[str, str] | None, **options: Any) -> None:
    """Scaffold a task in the folder NAME, or make tasks from a repository's history."""
    if origin:
        _from_commit(folder, *origin, **options)
        return
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in options and context.get_parameter_source(option.name) != ParameterSource.DEFAULT:
            raise BadInput(f"{option.opts[0]} goes with --from-commit REPO COMMIT. Add that, or drop this.")
    if folder is None:
        raise BadInput("Name the new task's folder, as in: airlock new fix-login")
    scaffold(folder)
    say(f"Made {folder}. Edit it, then try it with: airlock check {folder}")


def _from_commit(
    folder: Path | None,
    source: str,
    revisions: str,
    limit: int | None,
    build_network: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    from runner.authoring.from_commit.history import commits, is_range
    from runner.authoring.from_commit.make import Outcome, make_task

    address = source if is_url(source) else str(Path(source).expanduser().resolve())
    recipe, outcomes = _recipe(address, **options), []
    suite = folder or Path(safe_name(Path(address).name.removesuffix(".git")) + "-tasks")
    with ExitStack() as stack:
        backend = cache(lambda: stack.enter_context(open_backend(notice, build_network)))
        for commit in commits(source, revisions):
            place = suite / commit.task_name if is_range(revisions) else folder or Path(commit.task_name)
            if is_range(revisions) and (place / "task.yaml").exists():
                outcome = Outcome(commit.id, commit.subject, str(place))
            else:
                require_new_folder(place)
                outcome = make_task(backend, commit, place, recipe)
            outcomes.append(outcome)
            (notice if as_json else say)(_described(outcome))
            if sum(bool(outcome.folder) for outcome in outcomes) == limit:
                break
    kept = [outcome.folder for outcome in outcomes if outcome.folder]
    if as_json:
        print_json([asdict(outcome) for outcome in outcomes])
    elif is_range(revisions):
        say(f"{counted(len(kept), 'task')} from {counted(len(outcomes), 'commit')}, in {suite}.")
    sys.exit(0 if kept else 1)


def _recipe(
    address: str, link: bool, memory: str | None, grader_timeout: str | None, **options: Any
) -> "Recipe":
    from runner.authoring.from_commit.draft import Recipe

    limits = {key: value for key, value in (("memory", memory), ("grader_timeout", grader_timeout)) if value}
    recipe = Recipe(link=address if link else None, limits=limits, **options)
    if recipe.image and recipe.dockerfile:
        raise BadInput("--image and --dockerfile both name the image. Keep one of them.")
    if recipe.junit and not recipe.run:
        raise BadInput("--junit names the report of --run. Add --run, or drop --junit.")
    if recipe.dockerfile:
        read_text(recipe.dockerfile)
    check = {"run": "true" if recipe.run is None else recipe.run}
    check |= {} if recipe.junit is None else {"junit": recipe.junit}
    Document(Path("the options"), {"limits": limits, "checks": [check]}).parse(Spec)
    return recipe


def _described(outcome: "Outcome") -> str:
    title = f"{outcome.commit[:7]} {one_line(outcome.subject, 70)}"
    if not outcome.folder:
        return f"{title}\n  no task: {outcome.reason}"
    if not outcome.probes:
        return f"{title}\n  kept as it is: {outcome.folder}"
    lines = [
        f"made {outcome.folder}",
        f"tests that fail before the fix and pass after it: {len(outcome.fail_to_pass)}; "
        f"that pass both times: {outcome.pass_to_pass}",
        f"probes: {', '.join(outcome.probes)}",
        *(f"to do: {note}" for note in outcome.to_do),
    ]
    return "\n  ".join([title, *lines])
