"""Keeps an accepted run's scores in a baseline file, and gates, promotes and rolls back against that file."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, Field, ValidationError

from runner.errors import BadInput
from runner.files import read_text, write_text
from runner.report.compare import Comparison, changed_or_missing, compare
from runner.report.comparison_output import print_comparison, store_comparison
from runner.report.scores import AgentScores, read_scores
from runner.report.terminal import Terminal
from runner.results import Record
from runner.store import Run
from runner.task.left_out import count_left_out
from runner.text import counted, listed, one_line

# The file keeps this many earlier baselines to roll back to.
_MAX_PREVIOUS = 3
_MAX_OBJECTIONS_IN_HISTORY = 3
_MAX_FILE_BYTES = 64 << 20
_LONGEST_WINDOW = timedelta(days=3650)

HistoryAction = Literal["promoted", "forced", "rolled back"]
UtcDatetime = Annotated[AwareDatetime, AfterValidator(lambda moment: moment.astimezone(UTC))]


class PromotedRun(Record):
    """Holds the scores of a run that is the baseline, or once was."""

    run: str
    started: UtcDatetime
    # A regression in a run that started by this time rolls the baseline back.
    watched_until: UtcDatetime
    agents: list[AgentScores] = Field(min_length=1)


class HistoryEntry(Record):
    """Records a promotion or a rollback. `run` names the run that became the baseline."""

    at: UtcDatetime
    action: HistoryAction
    run: str
    pass_rates: dict[str, float]
    reason: str


class Baseline(Record):
    """Holds the content of a baseline file."""

    format: Literal[1] = 1
    current: PromotedRun
    # The newest comes first.
    previous: list[PromotedRun]
    history: list[HistoryEntry]

    def write(self, path: Path) -> None:
        write_text(path, _reviewable_json(self.as_json()) + "\n")


class BaselineDecision(Record):
    """Says what a baseline command did. `ok` is false after a refusal or a regression."""

    ok: bool
    message: str
    # This names the run that is the baseline now.
    baseline: str
    objections: list[str] = Field(default_factory=list)
    comparison: Comparison | None = None


def read(path: Path) -> Baseline:
    if not path.is_file():
        raise BadInput(
            f"{path} is not a baseline file. Make one with `airlock baseline promote RUN --file FILE`."
        )
    try:
        # Git and editors may have changed its encoding and line ends.
        return Baseline.model_validate_json(read_text(path, _MAX_FILE_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        cause = one_line(f"{location} {problem['msg']}")
        fix = "Upgrade Airlock" if location == "format" else "Restore it from git, or name another"
        raise BadInput(f"{path} is not a baseline that can be read ({cause}). {fix}.") from None


def gate(baseline: Baseline, run: Run, max_drop: float | None, *, allow_changed: bool = False) -> int:
    """Compares a run with the baseline, prints the comparison to stderr, and writes it to the run's folder.

    Returns an exit code: 0 if the run passes, 1 if it fails, and 2 if nothing can be compared.
    """
    try:
        comparison = compare(
            baseline.current.agents, read_scores(run), max_drop, require_all=not allow_changed
        )
    except BadInput as error:
        terminal = Terminal(stderr=True)
        terminal.heading("The baseline does not fit this run")
        terminal.lines(*str(error).split("\n"))
        return 2
    store_comparison(comparison, run)
    print_comparison(comparison, stderr=True)
    return 0 if comparison.passes else 1


def promote(
    path: Path, run: Run, *, window: float, max_drop: float, force: bool, allow_changed: bool
) -> BaselineDecision:
    """Makes a run the baseline, unless it is worse than the present one or its tasks changed.

    For the next `window` seconds, `monitor` may roll the promotion back.
    """
    if window > _LONGEST_WINDOW.total_seconds():
        raise BadInput(f"--window is over {_LONGEST_WINDOW.days} days. Give a shorter one, like 7d.")
    agents = read_scores(run)
    if not _pass_rates(agents):
        raise BadInput(f"{run.folder} has no scored trial. Finish it with `airlock resume` first.")

    objections: list[str] = []
    comparison = None
    previous = []
    history = []
    if path.exists():
        old = read(path)
        objections, comparison = _find_objections(old.current, agents, max_drop, allow_changed)
        if objections and not force:
            return _refusal(old.current, objections, comparison)
        # Promoting a run twice must not make it its own fallback.
        previous = [kept for kept in (old.current, *old.previous) if kept.run != run.manifest.id]
        history = old.history

    until = _now() + timedelta(seconds=window)
    promoted = PromotedRun(
        run=run.manifest.id, started=run.manifest.started, watched_until=until, agents=agents
    )
    reason = "; ".join(objections[:_MAX_OBJECTIONS_IN_HISTORY])
    history.append(_history_entry("forced" if objections else "promoted", promoted, reason))
    Baseline(current=promoted, previous=previous[:_MAX_PREVIOUS], history=history).write(path)

    message = f"Promoted {promoted.run}; it is monitored until {until:%Y-%m-%d %H:%M} UTC. Commit {path}."
    unscored = sum(score.errors + score.unfinished for agent in agents for score in agent.tasks.values())
    if unscored:
        message += f" It lacks {counted(unscored, 'trial')} that errored or did not finish."
    if left_out := run.manifest.left_out:
        message += f" It has {count_left_out(left_out)}: {listed([entry.task for entry in left_out])}."
    return BaselineDecision(
        ok=True, message=message, baseline=promoted.run, objections=objections, comparison=comparison
    )


def monitor(path: Path, run: Run, max_drop: float | None, *, allow_changed: bool) -> BaselineDecision:
    """Compares a later run with the baseline. A regression within the window rolls the baseline back."""
    baseline = read(path)
    current = baseline.current
    if run.manifest.started < current.started:
        raise BadInput(f"{run.manifest.id} is older than the baseline, {current.run}. Name a later run.")
    comparison = compare(current.agents, read_scores(run), max_drop, require_all=not allow_changed)
    baseline_run = current.run
    stays = f"The baseline stays {current.run}"
    if not comparison.regression:
        scope = " in the part that could be compared" if comparison.changed else ""
        message = f"No regression was shown{scope}. {stays}."
    elif run.manifest.started > current.watched_until:
        message = f"Regression. {stays}: its window closed on {current.watched_until:%Y-%m-%d %H:%M} UTC."
    elif not baseline.previous:
        message = f"Regression. {stays}: there is none to roll back to."
    else:
        rolled_back = rollback(path, f"regression in {run.manifest.id}")
        baseline_run = rolled_back.baseline
        message = f"Regression. {rolled_back.message}"
    return BaselineDecision(
        ok=comparison.passes, message=message, baseline=baseline_run, comparison=comparison
    )


def rollback(path: Path, reason: str) -> BaselineDecision:
    """Restores the baseline that came before the present one."""
    baseline = read(path)
    if not baseline.previous:
        raise BadInput(f"{path} holds no earlier baseline. Promote another run with --force instead.")
    restored, *older = baseline.previous
    # Closing its window keeps a second `monitor` of the same bad run from rolling back further.
    restored.watched_until = min(restored.watched_until, restored.started)
    history = [*baseline.history, _history_entry("rolled back", restored, reason)]
    Baseline(current=restored, previous=older, history=history).write(path)
    message = f"Rolled the baseline back from {baseline.current.run} to {restored.run}. Commit {path}."
    return BaselineDecision(ok=True, message=message, baseline=restored.run)


def _find_objections(
    current: PromotedRun, agents: list[AgentScores], max_drop: float, allow_changed: bool
) -> tuple[list[str], Comparison | None]:
    """Returns the reasons not to promote these scores, and the comparison if one could be made."""
    objections = [] if allow_changed else changed_or_missing(current.agents, agents)
    try:
        comparison = compare(current.agents, agents, max_drop)
    except BadInput:
        return objections or ["nothing can be compared"], None
    for pair in comparison.pairs:
        if pair.regression:
            objections.append(f"{pair.new.name} is worse by {-100 * pair.change:.1f} points")
    return objections, comparison


def _refusal(current: PromotedRun, objections: list[str], comparison: Comparison | None) -> BaselineDecision:
    flag = "--allow-changed" if comparison and not comparison.regression else "--force"
    return BaselineDecision(
        ok=False,
        message=f"Refused: the baseline stays {current.run}. Use {flag} to promote all the same.",
        baseline=current.run,
        objections=objections,
        comparison=comparison,
    )


def _history_entry(action: HistoryAction, promoted: PromotedRun, reason: str) -> HistoryEntry:
    rates = _pass_rates(promoted.agents)
    return HistoryEntry(at=_now(), action=action, run=promoted.run, pass_rates=rates, reason=reason)


def _pass_rates(agents: list[AgentScores]) -> dict[str, float]:
    """Returns the pass rate of each agent that has a scored trial, by the agent's name."""
    pass_rates = {}
    for agent in agents:
        rates = [score.count.rate for score in agent.tasks.values() if score.n]
        if rates:
            pass_rates[agent.name] = round(sum(rates) / len(rates), 4)
    return pass_rates


def _reviewable_json(value: object, indent: str = "") -> str:
    """Returns indented JSON with one line for each task, so that a promotion is a readable diff."""
    inner = indent + "  "
    is_about_a_task = isinstance(value, dict) and isinstance(value.get("digest", value.get("cause")), str)
    if isinstance(value, list) and value:
        lines = [inner + _reviewable_json(item, inner) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    if isinstance(value, dict) and value and not is_about_a_task:
        lines = [f"{inner}{json.dumps(key)}: {_reviewable_json(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return json.dumps(value)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
