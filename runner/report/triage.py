"""Writes a *.code-task.md for each group of failures. An agent will read it, so it quotes no grader."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runner.files import display_path, require_new_folder, safe_name, write_text
from runner.report.build import build_report
from runner.report.causes import FAILURE_TITLES, failed_checks, name_without_parameters
from runner.report.evidence import read_ends
from runner.report.figures import read_trials
from runner.report.formatting import ListItem, TextList
from runner.report.model import FailureGroup, Report, TrialReport
from runner.report.rendering import render_markdown
from runner.results import CheckResult, Result
from runner.store import Run, TrialPaths
from runner.text import counted, printable, tail

_MAX_EXAMPLES = 3
_MAX_NAMES = 10
_MAX_MESSAGE_LENGTH = 500
_MAX_FILE_BYTES = 1 << 18
_WITHHELD = "(withheld: it may quote a hidden file)"
_SEEN_BY_AGENT = {"template", "environment", "prompt.md", "instruction.md"}
# A shorter line, like `return x`, could be in any text without being a quotation.
_MIN_HIDDEN_LINE_LENGTH = 10
_TEST_ID = re.compile(r"[\w./:-]+")
_EDITED_FILE = re.compile(r"^\+\+\+ b/(.+)", re.MULTILINE)
# The advice avoids words like "find", which would make `airlock loop` treat the fix as a research task.
_ADVICE = {
    "error": "Fix the setup: the agent was never scored.",
    "tampered": "Make the agent leave the task's protected files alone.",
    "complete_timeout": "Make the agent stop once it is done, or raise the time limit.",
    "timeout": "See in the transcript where the time goes.",
    "oom": "Work out what takes the memory, or raise the limit.",
    "disk": "Work out what fills the disk, or raise the limit.",
    "budget": "Work out which calls cost the most, or raise the limit.",
    "iterations": "Work out why the loop does not converge, or allow more iterations.",
    "rejected": "Identify the request that the provider rejected. The context may be too long.",
    "crashed": "Read the crash at the end of output.log, and fix the agent.",
    "no_changes": "Work out why the agent ends without editing a file.",
    "checks": "See in the transcript where the agent went wrong, and improve its prompt or tools.",
}


@dataclass(frozen=True)
class _ExampleTrial:
    """Holds what a code task shows of one failed trial."""

    trial: TrialReport
    # Each piece of evidence is a label and a literal text.
    evidence: list[tuple[str, str]]
    # This maps a label to the path of a file that the agent itself produced.
    files: dict[str, str]


def triage(run: Run, folder: Path, pattern_files: Sequence[Path] = ()) -> list[Path]:
    """Writes the code tasks into `folder`, which must be new or empty. Returns their paths."""
    require_new_folder(folder)
    trials = read_trials(run)
    report = build_report(run, trials, pattern_files)
    rows = {row.path: row for row in report.trials}
    results = {
        row.path: trial.result for row, trial in zip(report.trials, trials, strict=True) if trial.result
    }
    written = []
    for number, group in enumerate(report.groups, 1):
        members = [rows[path] for path in group.trials]
        # Taking the lowest trial numbers spreads the examples over different tasks.
        examples = sorted(members, key=lambda row: row.trial)[:_MAX_EXAMPLES]
        has_one_task = len(group.tasks) == 1
        text = render_markdown(
            "code-task.md",
            group=group,
            title=FAILURE_TITLES[group.kind],
            scope=group.tasks[0] if has_one_task else counted(len(group.tasks), "task"),
            run_id=report.run,
            advice=_ADVICE[group.kind],
            affected=_affected(report, members),
            examples=[_example(run, row, results[row.path]) for row in examples],
            quoted_folder=shlex.quote(display_path(run.folder)),
        )
        path = folder / _file_name(number, group)
        write_text(path, text)
        written.append(path)
    return written


def _file_name(number: int, group: FailureGroup) -> str:
    subject = group.tasks[0] if len(group.tasks) == 1 else group.category
    return safe_name(f"{number:02}-{subject}-{group.kind}") + ".code-task.md"


def _affected(report: Report, members: list[TrialReport]) -> TextList:
    """Lists the score of each agent on each task where it failed in this way."""
    affected = {(row.task, row.label) for row in members}
    items = []
    for agent in report.agents:
        for task in agent.tasks:
            if (task.task, agent.label) in affected:
                score = f"{task.passes} of {task.n} scored trials passed"
                items.append(ListItem(f"{task.task} with {agent.name_for(task)}: {score}"))
    return TextList("Affected", items)


def _example(run: Run, row: TrialReport, result: Result) -> _ExampleTrial:
    paths = TrialPaths(run.folder / row.path)
    files = {"transcript": paths.events, "diff": paths.diff, "output": paths.output_log}
    return _ExampleTrial(
        trial=row,
        evidence=list(_evidence(row, result, paths, _hidden_lines(run.task_folder(row.task)))),
        files={label: display_path(file) for label, file in files.items() if file.exists()},
    )


def _evidence(
    row: TrialReport, result: Result, paths: TrialPaths, hidden_lines: frozenset[str]
) -> Iterator[tuple[str, str]]:
    def unless_hidden(text: str) -> str:
        compact = _without_whitespace(text)
        return _WITHHELD if any(line in compact for line in hidden_lines) else text

    if result.error:
        # The message of a task's own fault holds its grader's output.
        yield "error", _WITHHELD if result.error.category == "task" else unless_hidden(result.reason)
    if row.cause:
        for fact in row.cause.facts:
            yield "fact", fact
    names = list(dict.fromkeys(_check_name(check) for check in failed_checks(result)))
    if len(names) > _MAX_NAMES:
        names = [*names[:_MAX_NAMES], "..."]
    yield "failed", ", ".join(names)
    diff = read_ends(paths.diff, head=_MAX_FILE_BYTES)
    edited = list(dict.fromkeys(_EDITED_FILE.findall(diff)))
    yield "edited", ", ".join(edited[:_MAX_NAMES])
    yield "final message", tail(unless_hidden(result.final_message), _MAX_MESSAGE_LENGTH)
    if row.cause:
        for hint in row.cause.hints:
            yield f"hint, unproven ({hint.name}: {hint.description})", unless_hidden(hint.excerpt)
    if row.routing and row.routing.diagnosis != "good":
        yield f"routing ({row.routing.diagnosis})", row.routing.advice


def _check_name(check: CheckResult) -> str:
    """Names a check without its command or its test's parameters, which may hold the expected answer."""
    name = name_without_parameters(check)
    return name if _TEST_ID.fullmatch(name) else f"check {check.check + 1}"


@cache
def _hidden_lines(task_folder: Path) -> frozenset[str]:
    """Returns the lines that occur only in files of the task that the agent cannot see, less whitespace."""
    hidden: set[str] = set()
    seen: set[str] = set()
    for path in task_folder.rglob("*"):
        if not path.is_file():
            continue
        lines = {_without_whitespace(line) for line in read_ends(path, head=_MAX_FILE_BYTES).split("\n")}
        if path.relative_to(task_folder).parts[0] in _SEEN_BY_AGENT:
            seen |= lines
        else:
            hidden |= lines
    return frozenset(line for line in hidden - seen if len(line) >= _MIN_HIDDEN_LINE_LENGTH)


def _without_whitespace(text: str) -> str:
    return "".join(printable(text).split())
