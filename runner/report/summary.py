"""What the terminal and SUMMARY.md say about a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from runner.report.blocks import (
    Block,
    Heading,
    Item,
    Table,
    dollars,
    duration,
    percent,
    span,
    the_rest,
    whole,
)
from runner.report.build import shown
from runner.report.causes import KINDS
from runner.report.model import AgentReport, Figures, Report, TaskReport, TrialReport
from runner.store import Run
from runner.text import counted, listed

BESIDE_RATES = ("Errors", "False completions", "Complete but late")
_PAGE = "report.html"
_CONTROLS = "(Airlock's control calls, not in the agent's cost)"


def summary(run: Run, report: Report, most: int) -> Iterator[Block]:
    """No list holds over `most` entries, nor the table of tasks over three times as many."""
    yield Heading(f"Airlock run {report.run}", 1)
    yield f"{extent(report)}. Grading: {', '.join(report.grading)}."
    yield from (f"Note: {notice}" for notice in report.notices)
    counts = {outcome: count for outcome, count in report.counts.items() if count or outcome != "unfinished"}
    yield Table([outcome.upper() for outcome in counts], [[str(count) for count in counts.values()]])
    yield _rates(report.agents)
    yield spending(report.agents)
    if (by_model := models(report.agents)).rows:
        yield Table(by_model.header, by_model.rows[: 3 * most])
        yield from the_rest(len(by_model.rows), 3 * most, _PAGE)
    yield from _tasks(report, 3 * most)
    for heading, items in (
        ("Causes", _causes(report)),
        ("Failures", [_item(run, trial) for trial in _varied_failures(report)]),
        ("Passes to look at", [_item(run, t) for t in report.trials if t.status == "pass" and _unusual(t)]),
        ("Routing", _routing(report)),
        ("Unfinished", _unfinished(report)),
    ):
        if items:
            yield Heading(heading)
            yield from [*items[:most], *the_rest(len(items), most, _PAGE)]


def extent(report: Report) -> str:
    tasks = len({trial.task for trial in report.trials})
    return ", ".join(
        map(counted, (tasks, len(report.agents), len(report.trials)), ("task", "agent", "trial"))
    )


def name(agent: AgentReport) -> str:
    return f"{agent.name} (scripted)" if agent.scripted else agent.name


def beside_rate(figures: Figures) -> list[str]:
    return [str(figures.errors), str(figures.false_completions), str(figures.complete_timeouts)]


def marks(trial: TrialReport) -> list[str]:
    return [
        *([f"stop: {trial.stop}"] if trial.stop not in ("exited", None) else []),
        *trial.flags,
        *([f"not stored, as it held a secret: {listed(trial.not_stored)}"] if trial.not_stored else []),
        *(["scripted"] if trial.scripted else []),
        *([f"attempt {trial.attempt}"] if trial.attempt > 1 else []),
    ]


def spending(agents: list[AgentReport]) -> Table:
    header, rows = ["Agent"], [[name(agent)] for agent in agents]
    for title, key, form in (
        ("Cost", "cost_usd", dollars),
        ("Tokens", "tokens", whole),
        ("Time", "seconds", duration),
    ):
        spends = [getattr(agent, key) for agent in agents]
        if key == "seconds" or any(spend.total is not None for spend in spends):
            header += [f"{title}/trial", f"{title}/pass", *(["Total cost"] if key == "cost_usd" else [])]
            for row, spend in zip(rows, spends, strict=True):
                row += [
                    form(spend.per_trial),
                    form(spend.per_pass),
                    *([form(spend.total)] if key == "cost_usd" else []),
                ]
    return Table(header, rows)


def models(agents: list[AgentReport]) -> Table:
    """Lists each model that answered, and apart from them the calls that the gateway made itself."""
    usages = [(agent.label, model, usage) for agent in agents for model, usage in agent.models.items()]
    usages += [(agent.label, _CONTROLS, agent.control_usage) for agent in agents if agent.control_usage]
    rows = [
        [
            label,
            model,
            *map(whole, (used.calls, used.input_tokens, used.output_tokens)),
            dollars(used.cost_usd),
        ]
        for label, model, used in usages
    ]
    return Table(["Agent", "Answered by", "Calls", "Tokens in", "Tokens out", "Cost"], rows)


def _rates(agents: list[AgentReport]) -> Table:
    k = min((len(agent.pass_at_k) for agent in agents if agent.n), default=0)
    rows = [
        [
            name(agent),
            percent(agent.pass_rate),
            span(agent.interval),
            *([percent(agent.pass_at_k.get(k)), percent(agent.pass_hat_k.get(k))] if k > 1 else []),
            *beside_rate(agent),
        ]
        for agent in agents
    ]
    curves = [f"pass@{k}", f"pass^{k}"] if k > 1 else []
    return Table(["Agent", "Pass rate", "95% interval", *curves, *BESIDE_RATES], rows)


def _tasks(report: Report, most: int) -> Iterator[Block]:
    statuses: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for trial in report.trials:
        statuses[trial.task, trial.label][trial.status] += 1
    cells = [(task, agent) for agent in report.agents for task in agent.tasks]
    cells.sort(key=lambda cell: (cell[0].passes == cell[0].trials + cell[0].unfinished, cell[0].task))
    rows = [
        [
            task.task + (f" ({task.grading})" if len(report.grading) > 1 else ""),
            agent.name_on(task),
            f"{task.passes}/{task.n}",
            _verdict(task),
            ", ".join(
                [f"{n} {s.upper()}" for s in report.counts if (n := statuses[task.task, agent.label][s])]
                + ([counted(task.false_completions, "false completion")] if task.false_completions else [])
                + ([f"{task.complete_timeouts} complete but late"] if task.complete_timeouts else [])
            ),
            duration(task.seconds.per_trial),
        ]
        for task, agent in cells[:most]
    ]
    yield Table(["Task", "Agent", "Passed", "Verdict", "Trials", "Time/trial"], rows)
    yield from the_rest(len(cells), most, _PAGE)


def _verdict(task: TaskReport) -> str:
    if task.verdict == "flaky":
        return f"flaky ({task.flakiness:.2f})"
    return task.verdict if task.trials else "unfinished"


def _causes(report: Report) -> list[Block]:
    """Left out where it would only repeat the list of failures."""
    if all(len(group.trials) == 1 and not group.hint for group in report.groups):
        return []
    return [
        Item(
            f"{counted(len(group.trials), 'trial')} in {counted(len(group.tasks), 'task')}, "
            f"{group.category.replace('_', ' ')}: {KINDS[group.kind]}",
            [
                ("which", group.title.removeprefix(KINDS[group.kind]).removeprefix(": ")),
                *([(f"hint ({hint.name}, {hint.category})", hint.excerpt)] if (hint := group.hint) else []),
            ],
        )
        for group in report.groups
    ]


def _varied_failures(report: Report) -> list[TrialReport]:
    """Errors first, then one from each group in turn, so that a short list shows every kind."""
    by_path = {trial.path: trial for trial in report.trials}
    ordered = sorted(report.groups, key=lambda group: group.kind != "error")
    return [by_path[path] for turn in zip_longest(*(g.trials for g in ordered)) for path in turn if path]


def _unusual(trial: TrialReport) -> bool:
    is_marked = bool(set(trial.flags) - {"no_changes"} or trial.not_stored)
    return is_marked or trial.attempt > 1 or trial.stop not in ("exited", None)


def _item(run: Run, trial: TrialReport) -> Item:
    notes = f" ({', '.join(marks(trial))})" if marks(trial) else ""
    log = shown(run.folder / trial.log) if trial.log else ""
    earlier = [("earlier attempt", f"{a.status}: {a.reason}") for a in trial.earlier_attempts[-3:]]
    details = [("reason", trial.reason), *earlier, ("log", log), ("reproduce", trial.repro or "")]
    return Item(f"{trial.status.upper()} {trial.title}{notes}", details)


def _routing(report: Report) -> list[Block]:
    alike = defaultdict(list)
    for trial in report.trials:
        if trial.routing:
            alike[trial.routing.diagnosis, trial.task, trial.name].append(trial.routing)
    return [
        Item(
            f"{task} / {label}: {diagnosis} ({counted(len(cases), 'trial')})",
            [*(("evidence", line) for line in cases[0].evidence[:3]), ("advice", cases[0].advice)],
        )
        for (diagnosis, task, label), cases in sorted(alike.items(), key=lambda entry: entry[0][0] == "good")
    ]


def _unfinished(report: Report) -> list[Block]:
    trials = sorted((t for t in report.trials if t.status == "unfinished"), key=lambda t: not t.damaged)
    return [Item(trial.title, [("folder", trial.path), ("reason", trial.reason)]) for trial in trials]
