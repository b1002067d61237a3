"""Shows a comparison in the terminal, and writes it as JSON, Markdown and HTML."""

from collections.abc import Callable, Iterator
from pathlib import Path

from runner.files import write_text
from runner.report.compare import AgentComparison, Comparison
from runner.report.experiment_text import advice_sentence, change_sentence
from runner.report.formatting import (
    ListItem,
    TextList,
    TextTable,
    dollars,
    duration,
    omission_note,
    percent,
    percent_range,
    reward_text,
)
from runner.report.rendering import render_html, render_markdown
from runner.report.terminal import Terminal
from runner.store import Run
from runner.text import listed

_PAGE = "comparison.html"
_HOW_TO_ACCEPT = "If that is intended, pass --allow-changed, or promote a new baseline with it."
_ITEMS_IN_TERMINAL = 20
_ITEMS_IN_MARKDOWN = 30


def store_comparison(comparison: Comparison, run: Run) -> Path:
    """Writes a comparison to a folder of its own in the run, and returns the path of its page.

    The run's own comparison.json, .md and .html are always those of the latest one.
    """
    names = []
    for pair in comparison.pairs:
        base = pair.base.label if pair.base.run == pair.new.run else f"{pair.base.label} of {pair.base.run}"
        names.append(f"{pair.new.label} against {base}")
    write_comparison(comparison, run.folder)
    return write_comparison(comparison, run.comparison_folder(" and ".join(names)))


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Writes comparison.json, comparison.md and comparison.html. Returns the path of the HTML page."""
    comparison.write(folder / "comparison.json")
    shared = {"comparison": comparison, "explanation": _explanation, "how_to_accept": _HOW_TO_ACCEPT}
    markdown = render_markdown(
        "comparison.md",
        **shared,
        headline=_headline,
        tables=_tables,
        lists=_lists,
        max_items=_ITEMS_IN_MARKDOWN,
    )
    write_text(folder / "comparison.md", markdown)
    write_text(folder / _PAGE, render_html("comparison.html", **shared, figures_table=_figures_table))
    return folder / _PAGE


def print_comparison(comparison: Comparison, *, stderr: bool = False) -> None:
    terminal = Terminal(stderr=stderr)
    for pair in comparison.pairs:
        terminal.heading(_headline(pair))
        terminal.lines(*_explanation(comparison, pair))
        for table in _tables(pair, _ITEMS_IN_TERMINAL):
            terminal.table(table)
    for text_list in _lists(comparison, _ITEMS_IN_TERMINAL):
        terminal.list(text_list)
    if comparison.changed:
        terminal.lines(_HOW_TO_ACCEPT)


def _headline(pair: AgentComparison) -> str:
    return f"{pair.verdict.capitalize()}: {pair.new.name} against {pair.base.name}"


def _explanation(comparison: Comparison, pair: AgentComparison) -> Iterator[str]:
    """Yields the sentences that explain a verdict."""
    yield change_sentence(
        pair.change, pair.tasks, None if pair.is_sequential else pair.p_value, comparison.alpha
    )
    if pair.trials_needed and pair.detectable:
        yield advice_sentence(pair.trials_needed, pair.detectable)
    if pair.verdict == "cannot tell" and pair.change < 0 and comparison.max_drop is None:
        yield "A drop that may be noise fails no gate. To fail on its size alone, pass --max-drop POINTS."
    if pair.over_max_drop:
        yield f"The drop is a regression: --max-drop allows {comparison.max_drop:g} points."


def _tables(pair: AgentComparison, max_rows: int) -> Iterator[TextTable]:
    """Yields the figures of both sides, and then the tasks that regressed and those that improved."""
    yield _figures_table(pair)
    for title, tasks in (("Regressed", pair.regressed), ("Improved", pair.improved)):
        rows = []
        for task in tasks[:max_rows]:
            scores = [f"{passes}/{scored}" for passes, scored in (task.base, task.new)]
            rows.append([task.task, *scores, f"{100 * task.change:+.0f}"])
        if rows:
            yield TextTable(
                [title, "Base", "New", "Points"], rows, omission_note(len(tasks), max_rows, _PAGE)
            )


def _lists(comparison: Comparison, max_items: int) -> Iterator[TextList]:
    lines_by_title = {
        "Not compared": comparison.left_out,
        "Notes": comparison.notices,
        "The gate does not pass: part of the baseline changed or is missing": comparison.changed,
    }
    for title, lines in lines_by_title.items():
        if lines:
            items = [ListItem(line) for line in lines[:max_items]]
            yield TextList(title, items, omission_note(len(lines), max_items, _PAGE))


def _figures_table(pair: AgentComparison) -> TextTable:
    base = pair.base
    new = pair.new
    rows = [
        ["Run", base.run, new.run, ""],
        ["Pass rate", percent(base.pass_rate), percent(new.pass_rate), f"{100 * pair.change:+.1f} points"],
        ["95% interval", percent_range(base.interval), percent_range(new.interval), ""],
    ]
    if base.mean_reward is not None or new.mean_reward is not None:
        change = ""
        if base.mean_reward is not None and new.mean_reward is not None:
            change = f"{new.mean_reward - base.mean_reward:+.3f}"
        rows.append(["Mean reward", reward_text(base.mean_reward), reward_text(new.mean_reward), change])
    if base.left_out or new.left_out:
        rows.append(_count_row("Tasks left out", len(base.left_out), len(new.left_out)))
    if base.models or new.models:
        rows.append(["Answered by", listed(base.models) or "n/a", listed(new.models) or "n/a", ""])
    rows += [
        _count_row("Errors", base.errors, new.errors),
        _count_row("False completions", base.false_completions, new.false_completions),
        _count_row("Complete but late", base.complete_timeouts, new.complete_timeouts),
        _count_row("Unfinished", base.unfinished, new.unfinished),
        _amount_row("Cost/trial", base.cost_usd, new.cost_usd, dollars),
        _amount_row("Time/trial", base.seconds, new.seconds, duration),
    ]
    return TextTable(["Figure", "Base", "New", "Change"], rows)


def _count_row(title: str, base: int, new: int) -> list[str]:
    change = f"{new - base:+}" if new != base else ""
    return [title, str(base), str(new), change]


def _amount_row(
    title: str, base: float | None, new: float | None, as_text: Callable[[float | None], str]
) -> list[str]:
    change = f"{new / base - 1:+.0%}" if base and new is not None else ""
    return [title, as_text(base), as_text(new), change]
