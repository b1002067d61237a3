"""Summarises a run for the terminal and for SUMMARY.md. The HTML page reuses some of the tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from runner.files import display_path, write_text
from runner.report import experiment_text
from runner.report.causes import FAILURE_TITLES
from runner.report.formatting import (
    ListItem,
    TextList,
    TextSection,
    TextTable,
    dollars,
    duration,
    omission_note,
    percent,
    percent_range,
    reward_text,
    whole_number,
)
from runner.report.model import AgentReport, Figures, Report, TaskReport, TrialReport
from runner.report.rendering import render_markdown
from runner.report.terminal import Terminal
from runner.store import Run
from runner.text import counted, listed

# These counts always stand beside a pass rate, which would mislead without them.
CAVEAT_TITLES = ("Errors", "False completions", "Complete but late")
_CONTROL_CALLS = "(Airlock's control calls, not in the agent's cost)"
_ITEMS_IN_TERMINAL = 10
# SUMMARY.md takes the first of these limits at which it fits a GitHub comment of 65,536 characters.
_ITEMS_IN_MARKDOWN = (200, 50, 20, 10, 3, 0)
_MAX_MARKDOWN_LENGTH = 60_000
# A list item takes about as many lines as this many table rows.
_ROWS_PER_ITEM = 3
_MIN_COMPARISON_ROWS = 5
_MAX_EARLIER_ATTEMPTS = 3
_MAX_ROUTING_EVIDENCE = 3


@dataclass(frozen=True)
class RunSummary:
    """Holds the text that the terminal and SUMMARY.md both show."""

    title: str
    introduction: list[str]
    tables: list[TextTable]
    lists: list[TextList]
    comparisons: list[TextSection]


def write_summary(run: Run, report: Report) -> None:
    for max_items in _ITEMS_IN_MARKDOWN:
        text = render_markdown("summary.md", summary=_summarise(run, report, max_items))
        if len(text) <= _MAX_MARKDOWN_LENGTH:
            break
    write_text(run.summary, text)


def print_summary(run: Run, report: Report) -> None:
    summary = _summarise(run, report, _ITEMS_IN_TERMINAL)
    terminal = Terminal()
    terminal.heading(summary.title)
    terminal.lines(*summary.introduction)
    for table in summary.tables:
        terminal.table(table)
    for text_list in summary.lists:
        terminal.list(text_list)
    # The answer comes last, where it is still on the screen.
    for section in summary.comparisons:
        terminal.heading(section.title)
        terminal.lines(*section.lines)
        for table in section.tables:
            terminal.table(table)
    terminal.heading(f"Report: {display_path(run.report_page)}")


def _summarise(run: Run, report: Report, max_items: int) -> RunSummary:
    page = run.report_page.name
    introduction = [f"{run_size(report)}. Grading: {', '.join(report.grading)}."]
    introduction += [f"Note: {notice}" for notice in report.notices]

    tables = [_status_table(report), _rates_table(report.agents), spending_table(report.agents)]
    max_rows = _ROWS_PER_ITEM * max_items
    for header, rows, _ in (models_table(report.agents), _tasks_table(report)):
        if rows:
            tables.append(TextTable(header, rows[:max_rows], omission_note(len(rows), max_rows, page)))

    items_by_title = {
        "Causes": list(_cause_items(report)),
        "Failures": [_trial_item(run, trial) for trial in _varied_failures(report)],
        "Passes to look at": [_trial_item(run, trial) for trial in report.trials if _is_unusual_pass(trial)],
        "Routing": list(_routing_items(report)),
        "Unfinished": _unfinished_items(report),
        "Left out": [ListItem(f"{entry.task}: {entry.reason}") for entry in report.left_out],
    }
    lists = [
        TextList(title, items[:max_items], omission_note(len(items), max_items, page))
        for title, items in items_by_title.items()
        if items
    ]
    sections = [
        experiment_text.section(each, max(max_items, _MIN_COMPARISON_ROWS), page)
        for each in report.comparisons
    ]
    return RunSummary(f"Airlock run {report.run}", introduction, tables, lists, sections)


def run_size(report: Report) -> str:
    """Returns a text like "5 tasks, 2 agents, 30 trials"."""
    tasks = counted(len({trial.task for trial in report.trials}), "task")
    if report.left_out:
        tasks += f" ({len(report.left_out)} more left out)"
    agents = counted(len(report.agents), "agent")
    trials = counted(len(report.trials), "trial")
    return f"{tasks}, {agents}, {trials}"


def agent_title(agent: AgentReport) -> str:
    return f"{agent.name} (scripted)" if agent.scripted else agent.name


def has_rewards(agents: list[AgentReport]) -> bool:
    return any(agent.mean_reward is not None for agent in agents)


def caveat_counts(figures: Figures) -> list[str]:
    """Returns the cells that go under CAVEAT_TITLES."""
    return [str(figures.errors), str(figures.false_completions), str(figures.complete_timeouts)]


def trial_remarks(trial: TrialReport) -> list[str]:
    """Lists what was out of the ordinary about a trial, in a few words each."""
    remarks = []
    if _stopped_abnormally(trial):
        remarks.append(f"stop: {trial.stop}")
    if trial.reward not in (None, 0, 1):
        remarks.append(f"reward {reward_text(trial.reward)}")
    remarks += trial.flags
    if trial.not_stored:
        remarks.append(f"not stored, as it held a secret: {listed(trial.not_stored)}")
    if trial.scripted:
        remarks.append("scripted")
    if trial.attempt > 1:
        remarks.append(f"attempt {trial.attempt}")
    return remarks


def spending_table(agents: list[AgentReport]) -> TextTable:
    """Tabulates each agent's cost, tokens and time. Cost and tokens are left out if no agent has any."""
    columns = {"Agent": [agent_title(agent) for agent in agents]}
    if any(agent.cost_usd.total is not None for agent in agents):
        columns["Cost/trial"] = [dollars(agent.cost_usd.per_trial) for agent in agents]
        columns["Cost/pass"] = [dollars(agent.cost_usd.per_pass) for agent in agents]
        columns["Total cost"] = [dollars(agent.cost_usd.total) for agent in agents]
    if any(agent.tokens.total is not None for agent in agents):
        columns["Tokens/trial"] = [whole_number(agent.tokens.per_trial) for agent in agents]
        columns["Tokens/pass"] = [whole_number(agent.tokens.per_pass) for agent in agents]
    columns["Time/trial"] = [duration(agent.seconds.per_trial) for agent in agents]
    columns["Time/pass"] = [duration(agent.seconds.per_pass) for agent in agents]
    return _table_of_columns(columns)


def models_table(agents: list[AgentReport]) -> TextTable:
    """Tabulates each model that answered, and then the calls that the gateway made itself."""
    usages = [(agent.label, model, usage) for agent in agents for model, usage in agent.models.items()]
    usages += [(agent.label, _CONTROL_CALLS, agent.control_usage) for agent in agents if agent.control_usage]
    rows = []
    for label, model, usage in usages:
        counts = [whole_number(count) for count in (usage.calls, usage.input_tokens, usage.output_tokens)]
        rows.append([label, model, *counts, dollars(usage.cost_usd)])
    return TextTable(["Agent", "Answered by", "Calls", "Tokens in", "Tokens out", "Cost"], rows)


def _table_of_columns(columns: dict[str, list[str]]) -> TextTable:
    return TextTable(list(columns), list(zip(*columns.values(), strict=True)))


def _status_table(report: Report) -> TextTable:
    columns = {status.upper(): [str(count)] for status, count in report.counts.items()}
    if not report.counts["unfinished"]:
        del columns["UNFINISHED"]
    return _table_of_columns(columns)


def _rates_table(agents: list[AgentReport]) -> TextTable:
    # This is the largest k that every scored agent has a figure for.
    k = min((len(agent.pass_at_k) for agent in agents if agent.n), default=0)
    header = ["Agent", "Pass rate", "95% interval"]
    if has_rewards(agents):
        header.append("Mean reward")
    if k > 1:
        header += [f"pass@{k}", f"pass^{k}"]
    rows = []
    for agent in agents:
        row = [agent_title(agent), percent(agent.pass_rate), percent_range(agent.interval)]
        if has_rewards(agents):
            row.append(reward_text(agent.mean_reward))
        if k > 1:
            row += [percent(agent.pass_at_k.get(k)), percent(agent.pass_hat_k.get(k))]
        rows.append(row + caveat_counts(agent))
    return TextTable([*header, *CAVEAT_TITLES], rows)


def _tasks_table(report: Report) -> TextTable:
    """Tabulates each agent on each task. Rows in which every trial passed come last."""
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for trial in report.trials:
        statuses[trial.task, trial.label][trial.status] += 1
    pairs = [(task, agent) for agent in report.agents for task in agent.tasks]
    pairs.sort(key=lambda pair: (_all_passed(pair[0]), pair[0].task))
    rows = []
    for task, agent in pairs:
        name = f"{task.task} ({task.grading})" if len(report.grading) > 1 else task.task
        counts = statuses[task.task, agent.label]
        trials = [f"{counts[status]} {status.upper()}" for status in report.counts if counts[status]]
        if task.false_completions:
            trials.append(counted(task.false_completions, "false completion"))
        if task.complete_timeouts:
            trials.append(f"{task.complete_timeouts} complete but late")
        scores = [f"{task.passes}/{task.n}"]
        if has_rewards(report.agents):
            scores.append(reward_text(task.mean_reward))
        time = duration(task.seconds.per_trial)
        rows.append([name, agent.name_for(task), *scores, _verdict(task), ", ".join(trials), time])
    score_titles = ["Passed", "Mean reward"] if has_rewards(report.agents) else ["Passed"]
    return TextTable(["Task", "Agent", *score_titles, "Verdict", "Trials", "Time/trial"], rows)


def _all_passed(task: TaskReport) -> bool:
    return task.passes == task.trials + task.unfinished


def _verdict(task: TaskReport) -> str:
    if task.verdict == "flaky":
        return f"flaky ({task.flakiness:.2f})"
    return task.verdict if task.trials else "unfinished"


def _cause_items(report: Report) -> Iterator[ListItem]:
    """Yields an item for each group of failures, unless they would only repeat the list of failures."""
    if all(len(group.trials) == 1 and not group.hint for group in report.groups):
        return
    for group in report.groups:
        kind_title = FAILURE_TITLES[group.kind]
        details = [("which", group.title.removeprefix(kind_title).removeprefix(": "))]
        if group.hint:
            details.append((f"hint ({group.hint.name}, {group.hint.category})", group.hint.excerpt))
        size = f"{counted(len(group.trials), 'trial')} in {counted(len(group.tasks), 'task')}"
        yield ListItem(f"{size}, {group.category.replace('_', ' ')}: {kind_title}", details)


def _varied_failures(report: Report) -> Iterator[TrialReport]:
    """Yields a trial from each group in turn, errors first, so that a short list shows every kind."""
    by_path = {trial.path: trial for trial in report.trials}
    groups = sorted(report.groups, key=lambda group: group.kind != "error")
    for paths in zip_longest(*(group.trials for group in groups)):
        yield from (by_path[path] for path in paths if path)


def _stopped_abnormally(trial: TrialReport) -> bool:
    return trial.stop not in ("exited", None)


def _is_unusual_pass(trial: TrialReport) -> bool:
    if trial.status != "pass":
        return False
    is_flagged = any(flag != "no_changes" for flag in trial.flags)
    return is_flagged or bool(trial.not_stored) or trial.attempt > 1 or _stopped_abnormally(trial)


def _trial_item(run: Run, trial: TrialReport) -> ListItem:
    text = f"{trial.status.upper()} {trial.title}"
    if remarks := trial_remarks(trial):
        text += f" ({', '.join(remarks)})"
    details = [("reason", trial.reason)]
    for attempt in trial.earlier_attempts[-_MAX_EARLIER_ATTEMPTS:]:
        details.append(("earlier attempt", f"{attempt.status}: {attempt.reason}"))
    if trial.log:
        details.append(("log", display_path(run.folder / trial.log)))
    if trial.repro:
        details.append(("reproduce", trial.repro))
    return ListItem(text, details)


def _routing_items(report: Report) -> Iterator[ListItem]:
    """Yields an item for each diagnosis of each agent on each task. Good routing comes last."""
    alike = defaultdict(list)
    for trial in report.trials:
        if trial.routing:
            alike[trial.task, trial.name, trial.routing.diagnosis].append(trial.routing)
    for task, agent, diagnosis in sorted(alike, key=lambda key: alike[key][0].diagnosis == "good"):
        routings = alike[task, agent, diagnosis]
        details = [("evidence", line) for line in routings[0].evidence[:_MAX_ROUTING_EVIDENCE]]
        details.append(("advice", routings[0].advice))
        yield ListItem(f"{task} / {agent}: {diagnosis} ({counted(len(routings), 'trial')})", details)


def _unfinished_items(report: Report) -> list[ListItem]:
    """Lists the trials that have no result. Damaged ones come first."""
    trials = [trial for trial in report.trials if trial.status == "unfinished"]
    trials.sort(key=lambda trial: not trial.damaged)
    return [ListItem(trial.title, [("folder", trial.path), ("reason", trial.reason)]) for trial in trials]
