"""Defines the command `airlock new`."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path

import click
from click.core import ParameterSource

from runner.authoring.from_commit.batch import Batch, outcomes_table
from runner.authoring.from_commit.history import (
    SHORT_ID_LENGTH,
    SourceCommit,
    absolute_address,
    commits,
    is_range,
)
from runner.authoring.from_commit.make import CommitResult, SharedResources, make_task
from runner.authoring.from_commit.options import FromCommitOptions
from runner.authoring.from_commit.projects.resolver import Resolver
from runner.authoring.scaffold import scaffold
from runner.cli.common import PATH, json_option, notice, print_json, say
from runner.cli.gather import gather
from runner.cli.options import build_network_option
from runner.documents import Document
from runner.errors import BadInput
from runner.files import read_text, require_new_folder, safe_name
from runner.gateway.gateway import Gateway
from runner.report.formatting import dollars
from runner.report.terminal import Terminal
from runner.sandbox.backends import open_backend
from runner.sandbox.protocols import Backend
from runner.task.model import TaskSpec
from runner.text import counted, one_line

_SUBJECT_WIDTH = 70


@click.command()
@click.argument("folder", metavar="[NAME]", type=PATH, required=False)
@click.option(
    "--from-commit",
    nargs=2,
    metavar="REPO COMMIT",
    help="Make the task from a bug fix in a git repository. "
    "If COMMIT is a range, OLD..NEW, make a task from each suitable commit.",
)
@click.option(
    "--limit", type=click.IntRange(1), help="Stop once a range of commits has given this many tasks."
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Try N commits at once. The default is as many as fit the engine.",
)
@click.option(
    "--model", metavar="MODEL", help="Let this model draft each prompt, or a script given as scripted:FILE."
)
@click.option(
    "--python", metavar="VERSION", help="Use this version of Python, as in 3.12, and not the project's."
)
@click.option(
    "--tests",
    metavar="PATTERN",
    multiple=True,
    help="Treat the files that match this .gitignore pattern as the tests. Repeatable.",
)
@click.option(
    "--all-tests",
    is_flag=True,
    help="Grade with the whole suite even if it is too slow, and make no task then.",
)
@click.option("--run", metavar="COMMAND", help="Run the tests with this command instead of the derived one.")
@click.option("--junit", metavar="FILE", help="Read each test's result from this JUnit report of --run.")
@click.option("--image", help="Run the task in this image, which has the project's tools.")
@click.option(
    "--dockerfile", type=PATH, help="Build the task's image from this Dockerfile, which cannot COPY any file."
)
@click.option(
    "--setup",
    metavar="COMMAND",
    multiple=True,
    help="Run this command in the template when the task's image is built. Repeatable.",
)
@click.option("--memory", metavar="SIZE", help="Limit the task's memory to this size, as in 2G.")
@click.option("--grader-timeout", metavar="TIME", help="Let the task's tests run for this long, as in 10m.")
@click.option("--link", is_flag=True, help="Name the repository in task.yaml instead of copying its files.")
@click.option(
    "--probes/--no-probes",
    default=True,
    help="Derive wrong solutions from the fix, and keep those that fail as probes. This is the default.",
)
@build_network_option
@json_option
@gather("options", FromCommitOptions)
def new_command(
    folder: Path | None,
    from_commit: tuple[str, str] | None,
    limit: int | None,
    jobs: int | None,
    options: FromCommitOptions,
    build_network: str | None,
    as_json: bool,
) -> None:
    """Create an example task in the folder NAME, or make tasks from the commits of a git repository.

    All of the other flags go with --from-commit.
    """
    if from_commit is None:
        _write_example(folder)
        return
    source, revisions = from_commit
    _check_options(options)
    if is_range(revisions) and folder is None:
        repository_name = Path(absolute_address(source)).name.removesuffix(".git")
        folder = Path(f"{safe_name(repository_name)}-tasks")
    print_progress = notice if as_json else say
    results = []
    # Commits end in any order, and JSON has them in that of the history.
    order: dict[str, int] = {}

    def noted(found: Iterator[SourceCommit]) -> Iterator[SourceCommit]:
        for commit in found:
            order[commit.id] = len(order)
            yield commit

    with ExitStack() as cleanup:
        gateway = cleanup.enter_context(Gateway())
        shared = _shared_resources(cleanup, gateway, options, build_network)
        if folder and is_range(revisions):
            outcomes = Batch(shared, folder, options, jobs).run(noted(commits(source, revisions)), limit)
        else:
            (commit,) = noted(commits(source, revisions))
            task_folder = folder or Path(commit.task_name)
            require_new_folder(task_folder)
            outcomes = iter([make_task(shared, commit, task_folder, options)])
        for result in outcomes:
            results.append(result)
            print_progress(_describe(result))
    task_count = sum(result.folder is not None for result in results)
    if gateway.spent:
        notice(f"The prompts cost {dollars(gateway.spent)}.")
    if as_json:
        print_json([asdict(result) for result in sorted(results, key=lambda result: order[result.commit])])
    elif is_range(revisions):
        Terminal().table(outcomes_table(results))
        say(f"\n{counted(task_count, 'task')} from {counted(len(results), 'commit')}, in {folder}.")
    sys.exit(0 if task_count else 1)


def _shared_resources(
    cleanup: ExitStack, gateway: Gateway, options: FromCommitOptions, build_network: str | None
) -> SharedResources:
    lock = threading.Lock()
    connect = cache(lambda: cleanup.enter_context(open_backend(notice, build_network)))

    def get_backend() -> Backend:
        with lock:
            return connect()

    if options.model is None:
        return SharedResources(get_backend, Resolver(get_backend))
    # This imports aiohttp, which is slow to load.
    from runner.gateway.question import Questioner

    questioner = Questioner(gateway, options.model)
    return SharedResources(get_backend, Resolver(get_backend), lambda question: questioner.ask(question).text)


def _write_example(folder: Path | None) -> None:
    context = click.get_current_context()
    flags = [parameter for parameter in context.command.params if isinstance(parameter, click.Option)]
    for flag in flags:
        if context.get_parameter_source(str(flag.name)) == ParameterSource.COMMANDLINE:
            raise BadInput(f"{flag.opts[0]} goes with --from-commit REPO COMMIT. Add that, or drop this.")
    if folder is None:
        raise BadInput("Name the new task's folder, as in: airlock new fix-login")
    scaffold(folder)
    say(f"Made {folder}. Edit it, then try it with: airlock check {folder}")


def _check_options(options: FromCommitOptions) -> None:
    """Raises BadInput, before any commit is tried, for flags that could not make a valid task."""
    if options.image and options.dockerfile:
        raise BadInput("--image and --dockerfile both name the image. Keep one of them.")
    if options.junit and not options.run:
        raise BadInput("--junit names the report of --run. Add --run, or drop --junit.")
    if options.python is not None and not re.fullmatch(r"3\.\d\d?(\.\d+)?", options.python):
        raise BadInput(f"--python {options.python} is not a version of Python 3. Write it like 3.12.")
    if options.python and options.has_own_image:
        raise BadInput(
            "--python is for a derived environment, which --image and --dockerfile replace. Drop --python."
        )
    if options.dockerfile:
        read_text(options.dockerfile)
    # The other values are validated as the settings of a task, which needs at least one check.
    check = {"run": "true" if options.run is None else options.run}
    if options.junit is not None:
        check["junit"] = options.junit
    Document(Path("the options"), {"limits": options.limits, "checks": [check]}).parse(TaskSpec)


def _describe(result: CommitResult) -> str:
    lines = [f"{result.commit[:SHORT_ID_LENGTH]} {one_line(result.subject, _SUBJECT_WIDTH)}"]
    if not result.folder:
        lines.append(f"no task: {result.reason}")
    elif not result.probes:
        # A task that was made just now always has its reference among the probes.
        lines.append(f"kept as it is: {result.folder}")
    else:
        lines += [
            f"made {result.folder}",
            f"tests that fail before the fix and pass after it: {len(result.fail_to_pass)}; "
            f"that pass both times: {result.pass_to_pass}",
            f"probes: {', '.join(result.probes)}",
        ]
        lines += [f"note: {note}" for note in result.to_do]
    return "\n  ".join(lines)
