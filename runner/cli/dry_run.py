"""Prints the forecast of `airlock run --dry-run`."""

from collections.abc import Callable

from runner.report.formatting import TextTable, dollars, duration
from runner.report.terminal import Terminal
from runner.run.forecast import Forecast
from runner.text import counted, listed

_MAX_NAMED = 10


def print_forecast(forecast: Forecast) -> None:
    terminal = Terminal()
    at_most = "at most " if forecast.until_decided else ""
    at_once = f", {forecast.jobs} at a time" if forecast.jobs else ""
    size = f"{counted(len(forecast.tasks), 'task')}, {counted(len(forecast.agents), 'agent')}"
    terminal.heading(f"Plan: {size}, {at_most}{counted(forecast.trials, 'trial')}{at_once}")
    terminal.lines(f"Tasks: {listed(forecast.tasks, _MAX_NAMED)}")
    rows = [
        [
            agent.label,
            str(agent.trials),
            _known(agent.cost_usd, dollars),
            _known(agent.seconds, duration),
            agent.basis,
        ]
        for agent in forecast.agents
    ]
    terminal.table(TextTable(["Agent", "Trials", "Cost", "Time in all", "Going by"], rows))
    to_build = "unknown" if forecast.to_build is None else listed(forecast.to_build, _MAX_NAMED) or "nothing"
    terminal.heading(f"To build first: {to_build}")
    terminal.lines(
        f"Likely cost: {_known(forecast.cost_usd, dollars, at_most)}",
        f"Likely time, without the builds: {_known(forecast.seconds, duration, at_most)}",
        *(f"It would not start: {problem}" for problem in forecast.problems),
    )


def _known(amount: float | None, as_text: Callable[[float], str], prefix: str = "") -> str:
    return "unknown" if amount is None else prefix + as_text(amount)
