"""Words the comparison of a run's agents, for the terminal, SUMMARY.md and the page."""

from collections.abc import Callable, Iterator

from runner.report.formatting import (
    TextSection,
    TextTable,
    dollars,
    duration,
    omission_note,
    percent,
    whole_number,
)
from runner.report.model import AgentChange, Change, Stopping, Uses
from runner.text import counted, one_line

_KIND_NAMES = {"skill": "skill", "mcp_server": "MCP server", "mcp_tool": "MCP tool"}
_MAX_SETTING_LENGTH = 70


def section(comparison: AgentChange, max_rows: int, page: str) -> TextSection:
    tables = [differences_table(comparison), changes_table(comparison), tools_table(comparison)]
    tables.append(flipped_table(comparison))
    cut = [
        TextTable(table.header, table.rows[:max_rows], omission_note(len(table.rows), max_rows, page))
        for table in tables
        if table.rows
    ]
    title = f"{verdict_text(comparison)}: {comparison.new} against {comparison.base}"
    return TextSection(title, list(explanation(comparison)), cut)


def verdict_text(comparison: AgentChange) -> str:
    if comparison.is_undecided:
        return "Not decided yet"
    is_small = comparison.stopping and comparison.stopping.decision == "too small to matter"
    return "Too small to matter" if is_small else comparison.verdict.capitalize()


def explanation(comparison: AgentChange) -> Iterator[str]:
    if comparison.pass_rate is None:
        yield "No task has a scored trial of both agents."
        return
    yield change_sentence(comparison.pass_rate.change, comparison.tasks, comparison.p_value, comparison.alpha)
    if comparison.stopping:
        yield _why_it_stopped(comparison.stopping)
    elif comparison.unfinished:
        yield f"With {counted(comparison.unfinished, 'trial')} unfinished, this verdict is not final."
    if comparison.trials_needed and comparison.detectable:
        yield advice_sentence(comparison.trials_needed, comparison.detectable)
    if any(comparison.crashes):
        base, new = comparison.crashes
        yield f"The new agent crashed in {counted(new, 'trial')}, and the base in {base}."
    for tool in comparison.tools:
        if tool.kind != "mcp_tool" and tool.new and not tool.base and not tool.new.trials:
            yield f"The {_KIND_NAMES[tool.kind]} {tool.name} was offered, and never used."


def change_sentence(change: float, tasks: int, p_value: float | None, alpha: float) -> str:
    start = f"The pass rate changed by {100 * change:+.1f} points over {counted(tasks, 'task')}"
    if p_value is None:
        return f"{start} (a sequential test, with false alarms held to {100 * alpha:.3g}%)."
    evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    return f"{start} ({evidence}; significant up to {alpha:.3g})."


def advice_sentence(trials_needed: int, detectable: float) -> str:
    return (
        f"About {trials_needed} trials per task, on both sides, would find a true change of "
        f"{100 * detectable:.0f} points 4 times in 5."
    )


def differences_table(comparison: AgentChange) -> TextTable:
    rows = [
        [each.setting, *(one_line(text or "-", _MAX_SETTING_LENGTH) for text in (each.base, each.new))]
        for each in comparison.differences
    ]
    return TextTable(["What differs", "Base", "New"], rows)


def changes_table(comparison: AgentChange) -> TextTable:
    figures: list[tuple[str, Change | None, Callable[[float], str]]] = [
        ("Cost/trial", comparison.cost_usd, dollars),
        ("Tokens/trial", comparison.tokens, whole_number),
        ("Turns/trial", comparison.turns, lambda turns: f"{turns:.1f}"),
        ("Time/trial", comparison.seconds, duration),
    ]
    rows = [_change_row(title, change, as_text, as_text) for title, change, as_text in figures if change]
    if rate := comparison.pass_rate:
        rows.insert(0, _change_row("Pass rate", rate, percent, lambda share: f"{100 * share:.1f} points"))
    return TextTable(["Figure", "Base", "New", "Change", "Interval"], rows)


def tools_table(comparison: AgentChange) -> TextTable:
    rows = [
        [f"{_KIND_NAMES[tool.kind]} {tool.name}", _uses_text(tool.base), _uses_text(tool.new)]
        for tool in comparison.tools
    ]
    return TextTable(["Really used", "Base", "New"], rows)


def flipped_table(comparison: AgentChange) -> TextTable:
    rows = [
        [task.task, *(f"{passes}/{n}" for passes, n in (task.base, task.new)), f"{100 * task.change:+.0f}"]
        for task in comparison.flipped
    ]
    return TextTable(["Flipped", "Base", "New", "Points"], rows)


def _why_it_stopped(stopping: Stopping) -> str:
    trials = f"{stopping.trials:,} of at most {stopping.max_trials:,} trials"
    match stopping.decision:
        case None:
            return f"It is not decided yet, after {trials}."
        case "too small to matter":
            return f"After {trials}, any change is smaller than the margin of {stopping.margin:g} points."
        case "out of trials":
            return f"It stayed open after {trials}. More tasks, or a larger --trials, could settle it."
    return f"It was decided with {trials}."


def _change_row(
    title: str, change: Change, as_text: Callable[[float], str], size_as_text: Callable[[float], str]
) -> list[str]:
    def signed(amount: float) -> str:
        return ("-" if amount < 0 else "+") + size_as_text(abs(amount))

    interval = "n/a"
    if change.interval:
        low, high = map(signed, change.interval)
        interval = f"{low.removesuffix(' points')} to {high} ({change.level:.0%})"
    return [title, as_text(change.base), as_text(change.new), signed(change.change), interval]


def _uses_text(uses: Uses | None) -> str:
    if uses is None:
        return "-"
    return f"in {uses.trials} of {counted(uses.offered, 'trial')}, {counted(uses.calls, 'time')}"
