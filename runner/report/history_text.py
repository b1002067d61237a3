"""Words a folder's runs and trends, for the terminal and the live page."""

from runner.report.formatting import TextTable, dollars, percent
from runner.report.history import History, Trend
from runner.text import counted, listed

MAX_POINTS = 20
_BARS = "▁▂▃▄▅▆▇█"
_MAX_AGENTS_NAMED = 4


def runs_table(history: History) -> TextTable:
    rows = []
    for entry in history.runs:
        rates = [f"{agent.label} {percent(agent.pass_rate)}" for agent in entry.agents]
        counts = map(str, (entry.tasks, entry.trials, entry.errors))
        rows.append(
            [entry.run, entry.state, *counts, dollars(entry.cost_usd), listed(rates, _MAX_AGENTS_NAMED)]
        )
    return TextTable(["Run", "State", "Tasks", "Trials", "Errors", "Cost", "Pass rates"], rows)


def trends_table(history: History) -> TextTable:
    rows = []
    for trend in history.trends:
        rates = [point.pass_rate for point in trend.points[-MAX_POINTS:]]
        bars = "".join(_BARS[round(rate * (len(_BARS) - 1))] for rate in rates)
        rows.append([trend.label, str(len(trend.points)), bars, percent(rates[-1]), last_change(trend)])
    return TextTable(["Agent", "Runs", "Trend", "Latest", "Since the run before"], rows)


def last_change(trend: Trend) -> str:
    latest = trend.points[-1]
    if latest.change is None:
        return "no task in common" if len(trend.points) > 1 else ""
    return f"{100 * latest.change:+.1f} points on {counted(latest.shared_tasks, 'shared task')}"
