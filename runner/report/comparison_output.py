"""What the terminal, comparison.md and comparison.html say about a comparison."""

from collections.abc import Iterator
from pathlib import Path

from runner.files import write_text
from runner.report.blocks import (
    Block,
    Heading,
    Item,
    Table,
    dollars,
    duration,
    markdown,
    percent,
    span,
    the_rest,
)
from runner.report.compare import Comparison, Pairing
from runner.report.page import render
from runner.report.summary import BESIDE_RATES
from runner.text import counted, listed

_PAGE = "comparison.html"
_ACCEPT = "If that is intended, pass --allow-changed, or promote a new baseline with it."


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Returns the page."""
    comparison.write(folder / "comparison.json")
    write_text(folder / "comparison.md", markdown(describe(comparison, 30)))
    parts = {"explain": explain, "standings": standings, "accept": _ACCEPT}
    render("comparison.html", folder / _PAGE, comparison=comparison, **parts)
    return folder / _PAGE


def describe(comparison: Comparison, most: int = 20) -> Iterator[Block]:
    for pair in comparison.pairs:
        yield Heading(f"{pair.verdict.capitalize()}: {pair.new.name} against {pair.base.name}")
        yield from explain(comparison, pair)
        yield standings(pair)
        for title, tasks in (("Regressed", pair.regressed), ("Improved", pair.improved)):
            if tasks:
                rows = [
                    [
                        task.task,
                        *(f"{passes}/{n}" for passes, n in (task.base, task.new)),
                        f"{100 * task.change:+.0f}",
                    ]
                    for task in tasks[:most]
                ]
                yield Table([title, "Base", "New", "Points"], rows)
                yield from the_rest(len(tasks), most, _PAGE)
    for title, lines in (("Not compared", comparison.left_out), ("Notes", comparison.notices)):
        if lines:
            yield Heading(title)
            yield from [*map(Item, lines[:most]), *the_rest(len(lines), most, _PAGE)]
    if changed := comparison.changed:
        yield Heading("The gate does not pass: part of the baseline changed or is missing")
        yield from [*map(Item, changed[:most]), *the_rest(len(changed), most, _PAGE)]
        yield _ACCEPT


def explain(comparison: Comparison, pair: Pairing) -> Iterator[str]:
    p_value = "p < 0.001" if pair.p_value < 0.001 else f"p = {pair.p_value:.3f}"
    yield (
        f"The pass rate changed by {100 * pair.change:+.1f} points over {counted(pair.tasks, 'task')} "
        f"({p_value}; significant up to {comparison.alpha:.3g})."
    )
    if pair.detectable:
        yield (
            f"About {pair.trials_needed} trials per task, on both sides, would find a true change of "
            f"{100 * pair.detectable:.0f} points 4 times in 5."
        )
    if pair.verdict == "cannot tell" and pair.change < 0 and comparison.max_drop is None:
        yield "A drop that may be noise fails no gate. To fail on its size alone, pass --max-drop POINTS."
    if pair.over_max_drop:
        yield f"The drop is a regression: --max-drop allows {comparison.max_drop:g} points."


def standings(pair: Pairing) -> Table:
    base, new = pair.base, pair.new
    rows = [
        ["Run", base.run, new.run, ""],
        ["Pass rate", percent(base.pass_rate), percent(new.pass_rate), f"{100 * pair.change:+.1f} points"],
        ["95% interval", span(base.interval), span(new.interval), ""],
    ]
    if base.models or new.models:
        rows.append(["Answered by", listed(base.models) or "n/a", listed(new.models) or "n/a", ""])
    keys = ("errors", "false_completions", "complete_timeouts", "unfinished")
    for title, key in zip((*BESIDE_RATES, "Unfinished"), keys, strict=True):
        old, young = getattr(base, key), getattr(new, key)
        rows.append([title, str(old), str(young), f"{young - old:+}" if young != old else ""])
    for title, key, form in (("Cost/trial", "cost_usd", dollars), ("Time/trial", "seconds", duration)):
        old, young = getattr(base, key), getattr(new, key)
        rows.append(
            [title, form(old), form(young), f"{young / old - 1:+.0%}" if old and young is not None else ""]
        )
    return Table(["Figure", "Base", "New", "Change"], rows)
