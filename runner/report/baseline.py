"""The improvement cycle: a small file with the accepted result, those before it, and a history."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, Field, ValidationError

from runner.errors import BadInput
from runner.files import read_text, write_text
from runner.report.blocks import Block, Heading, Item, Table, percent, show
from runner.report.compare import Comparison, changed_or_missing, compare
from runner.report.comparison_output import describe, write_comparison
from runner.report.harbor import open_run
from runner.report.sides import Side, sides_of
from runner.results import Record
from runner.store import Run
from runner.text import counted, one_line

# How many earlier baselines the file keeps to roll back to.
_KEPT = 3
_MOST_BYTES = 64 << 20
_LONGEST_WINDOW = timedelta(days=3650)
Action = Literal["promoted", "forced", "rolled back"]
Moment = Annotated[AwareDatetime, AfterValidator(lambda moment: moment.astimezone(UTC))]


class Entry(Record):
    run: str
    started: Moment
    watched_until: Moment
    agents: list[Side] = Field(min_length=1)


class Happening(Record):
    """`run` is the baseline from then on."""

    at: Moment
    action: Action
    run: str
    pass_rates: dict[str, float]
    reason: str


class Baseline(Record):
    format: Literal[1] = 1
    current: Entry
    # Newest first.
    previous: list[Entry]
    history: list[Happening]

    def write(self, path: Path) -> None:
        write_text(path, _for_review(self.as_json()) + "\n")


class Decision(Record):
    """What a command did. `ok` is false for a refusal or a regression."""

    ok: bool
    message: str
    baseline: str
    objections: list[str] = Field(default_factory=list)
    comparison: Comparison | None = None

    def blocks(self) -> list[Block]:
        compared = describe(self.comparison) if self.comparison else ()
        return [*compared, Heading(self.message), *map(Item, self.objections)]


def read(path: Path) -> Baseline:
    if not path.is_file():
        raise BadInput(
            f"{path} is not a baseline file. Make one with `airlock baseline promote RUN --file FILE`."
        )
    try:
        # Git and editors may have changed its encoding and line ends.
        return Baseline.model_validate_json(read_text(path, _MOST_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = one_line(f"{'.'.join(map(str, problem['loc']))} {problem['msg']}")
        fix = "Upgrade Airlock" if problem["loc"] == ("format",) else "Restore it from git, or name another"
        raise BadInput(f"{path} is not a baseline that can be read ({cause}). {fix}.") from None


def open_sides(path: Path) -> tuple[list[Side], Run | None]:
    """Of a baseline file, a run or a Harbor job."""
    if path.is_file():
        return read(path).current.agents, None
    run = open_run(path)
    return sides_of(run), run


def gate(baseline: Baseline, run: Run, max_drop: float | None, *, allow_changed: bool = False) -> int:
    """Returns 0 to pass, 1 to fail, or 2 if nothing can be compared. The run's folder gets the comparison."""
    try:
        comparison = compare(baseline.current.agents, sides_of(run), max_drop, require_all=not allow_changed)
    except BadInput as error:
        show([Heading("The baseline does not fit this run"), *str(error).split("\n")], err=True)
        return 2
    write_comparison(comparison, run.folder)
    show(describe(comparison), err=True)
    return int(not comparison.passes)


def promote(
    path: Path, run: Run, *, window: float, max_drop: float, force: bool, allow_changed: bool
) -> Decision:
    if window > _LONGEST_WINDOW.total_seconds():
        raise BadInput(f"--window is over {_LONGEST_WINDOW.days} days. Give a shorter one, like 7d.")
    sides = sides_of(run)
    if not any(_rate(side) is not None for side in sides):
        raise BadInput(f"{run.folder} has no scored trial. Finish it with `airlock resume` first.")
    old = read(path) if path.exists() else None
    objections, comparison = _objections(old.current, sides, max_drop, allow_changed) if old else ([], None)
    if old and objections and not force:
        flag = "--allow-changed" if comparison and not comparison.regression else "--force"
        message = f"Refused: the baseline stays {old.current.run}. Use {flag} to promote all the same."
        return Decision(
            ok=False, message=message, baseline=old.current.run, objections=objections, comparison=comparison
        )
    until = _now() + timedelta(seconds=window)
    entry = Entry(run=run.manifest.id, started=run.manifest.started, watched_until=until, agents=sides)
    # Promoting a run twice must not make it its own fallback.
    previous = [kept for kept in (old.current, *old.previous) if kept.run != entry.run] if old else []
    happening = _happening("forced" if objections else "promoted", entry, "; ".join(objections[:3]))
    Baseline(
        current=entry, previous=previous[:_KEPT], history=[*(old.history if old else []), happening]
    ).write(path)
    message = f"Promoted {entry.run}; it is monitored until {until:%Y-%m-%d %H:%M} UTC. Commit {path}."
    if unscored := sum(tally.errors + tally.unfinished for side in sides for tally in side.tasks.values()):
        message += f" It lacks {counted(unscored, 'trial')} that errored or did not finish."
    return Decision(
        ok=True, message=message, baseline=entry.run, objections=objections, comparison=comparison
    )


def monitor(path: Path, run: Run, max_drop: float | None, *, allow_changed: bool) -> Decision:
    baseline = read(path)
    current = baseline.current
    if run.manifest.started < current.started:
        raise BadInput(f"{run.manifest.id} is older than the baseline, {current.run}. Name a later run.")
    comparison = compare(current.agents, sides_of(run), max_drop, require_all=not allow_changed)
    stays = f"The baseline stays {current.run}"
    if not comparison.regression:
        scope = " in the part that could be compared" if comparison.changed else ""
        message = f"No regression was shown{scope}. {stays}."
    elif run.manifest.started > current.watched_until:
        message = f"Regression. {stays}: its window closed on {current.watched_until:%Y-%m-%d %H:%M} UTC."
    elif not baseline.previous:
        message = f"Regression. {stays}: there is none to roll back to."
    else:
        back = rollback(path, f"regression in {run.manifest.id}")
        return Decision(
            ok=False, message=f"Regression. {back.message}", baseline=back.baseline, comparison=comparison
        )
    return Decision(ok=comparison.passes, message=message, baseline=current.run, comparison=comparison)


def rollback(path: Path, reason: str) -> Decision:
    baseline = read(path)
    if not baseline.previous:
        raise BadInput(f"{path} holds no earlier baseline. Promote another run with --force instead.")
    entry, *rest = baseline.previous
    # Its window is closed, so that monitoring one bad run twice cannot unwind further.
    entry.watched_until = min(entry.watched_until, entry.started)
    history = [*baseline.history, _happening("rolled back", entry, reason)]
    Baseline(current=entry, previous=rest, history=history).write(path)
    message = f"Rolled the baseline back from {baseline.current.run} to {entry.run}. Commit {path}."
    return Decision(ok=True, message=message, baseline=entry.run)


def history(baseline: Baseline) -> Table:
    rows = [
        [
            f"{event.at:%Y-%m-%d %H:%M}",
            event.action,
            event.run,
            ", ".join(f"{label} {percent(rate)}" for label, rate in event.pass_rates.items()),
            event.reason,
        ]
        for event in baseline.history
    ]
    return Table(["When (UTC)", "Action", "Baseline", "Pass rate", "Reason"], rows)


def _objections(
    current: Entry, sides: list[Side], max_drop: float, allow_changed: bool
) -> tuple[list[str], Comparison | None]:
    objections = [] if allow_changed else changed_or_missing(current.agents, sides)
    try:
        comparison = compare(current.agents, sides, max_drop)
    except BadInput:
        return objections or ["nothing can be compared"], None
    objections += [
        f"{pair.new.name} is worse by {-100 * pair.change:.1f} points"
        for pair in comparison.pairs
        if pair.verdict == "worse" or pair.over_max_drop
    ]
    return objections, comparison


def _happening(action: Action, entry: Entry, reason: str) -> Happening:
    rates = {side.name: rate for side in entry.agents if (rate := _rate(side)) is not None}
    return Happening(at=_now(), action=action, run=entry.run, pass_rates=rates, reason=reason)


def _rate(side: Side) -> float | None:
    rates = [tally.count.rate for tally in side.tasks.values() if tally.n]
    return round(sum(rates) / len(rates), 4) if rates else None


def _for_review(value: object, indent: str = "") -> str:
    """JSON with a line for each task, so that a promotion is a diff that one can read."""
    inner = indent + "  "
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + _for_review(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, dict) and value and not isinstance(value.get("digest"), str):
        lines = (f"{inner}{json.dumps(key)}: {_for_review(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return json.dumps(value)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
