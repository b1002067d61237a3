"""Compares each agent of a run with the first: in its settings, its results, its spending and its tools."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from runner.report import stats
from runner.report.figures import LoadedTrial, agent_seconds, total_tokens
from runner.report.model import (
    AgentChange,
    Change,
    Difference,
    FlippedTask,
    Stopping,
    ToolUses,
    Uses,
)
from runner.report.sequential import INTERVAL_LEVEL, SequentialTest
from runner.report.stats import ComparisonVerdict, Count
from runner.report.stopping import StoppingRule, shared_tasks
from runner.results import Result, ToolUse
from runner.store import AgentVariant, Run

# This has one agent's scored results by task.
_Results = dict[str, list[Result]]


def compare_agents(run: Run, trials: Sequence[LoadedTrial]) -> list[AgentChange]:
    """Returns one entry for each agent after the first."""
    manifest = run.manifest
    if len(manifest.agents) < 2:
        return []
    scored: dict[str, _Results] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if trial.result and trial.result.status != "error":
            scored[trial.planned.variant.label][trial.planned.task].append(trial.result)
    tests = {}
    if manifest.margin is not None:
        rule = StoppingRule(manifest)
        rule.advance({trial.planned.key: trial.result.status for trial in trials if trial.result})
        tests = rule.tests
    unfinished = Counter(trial.planned.variant.label for trial in trials if trial.result is None)
    base, *others = manifest.agents
    return [
        _Arms(run, base, new, scored[base.label], scored[new.label]).compare(
            tests.get(new.label), unfinished[base.label] + unfinished[new.label]
        )
        for new in others
    ]


class _Arms:
    """Holds the results of two agents on the tasks that both have scored."""

    def __init__(
        self, run: Run, base: AgentVariant, new: AgentVariant, before: _Results, after: _Results
    ) -> None:
        self._run = run
        self._agents = (base, new)
        self._tasks = [task for task in shared_tasks(run.manifest, base, new) if before[task] and after[task]]
        self._results = [(before[task], after[task]) for task in self._tasks]
        self._counts = [(_count(first), _count(second)) for first, second in self._results]

    def compare(self, test: SequentialTest | None, unfinished: int) -> AgentChange:
        base, new = self._agents
        alpha = stats.ALPHA / (len(self._run.manifest.agents) - 1)
        found = stats.judge(self._counts, alpha) if self._counts and not test else None
        verdict: ComparisonVerdict = found.verdict if found else "cannot tell"
        if test and (test.decision == "better" or test.decision == "worse"):
            verdict = test.decision
        stopping = self._stopping(test) if test else None
        return AgentChange(
            base=base.label,
            new=new.label,
            verdict=verdict,
            tasks=len(self._tasks),
            unfinished=unfinished,
            crashes=(self._crashes(0), self._crashes(1)),
            alpha=alpha,
            p_value=found.p_value if found else None,
            trials_needed=found.trials_needed if found else None,
            detectable=found.detectable if found else None,
            stopping=stopping,
            differences=list(_differences(base, new)),
            pass_rate=self._pass_rate(verdict, stopping),
            cost_usd=self._change(_cost),
            tokens=self._change(total_tokens),
            turns=self._change(lambda result: result.usage.calls),
            seconds=self._change(agent_seconds),
            tools=list(self._tools()),
            flipped=sorted(self._flipped(), key=lambda task: -abs(task.change)),
        )

    def _crashes(self, side: int) -> int:
        return sum(result.stop == "crashed" for pair in self._results for result in pair[side])

    def _stopping(self, test: SequentialTest) -> Stopping:
        manifest = self._run.manifest
        return Stopping(
            decision=test.decision,
            margin=manifest.margin or 0,
            trials=sum(base.n + new.n for base, new in self._counts),
            max_trials=2 * manifest.trials * len(shared_tasks(manifest, *self._agents)),
        )

    def _pass_rate(self, verdict: ComparisonVerdict, stopping: Stopping | None) -> Change | None:
        if not self._counts:
            return None
        level = INTERVAL_LEVEL if stopping else 1 - stats.ALPHA
        low, high = stats.change_interval(self._counts, level)
        change = stats.change(self._counts)
        # The interval is rougher than the tests, and so yields where it would contradict one.
        if stopping and stopping.decision == "too small to matter":
            low, high = max(low, -stopping.margin / 100), min(high, stopping.margin / 100)
        low = max(low, 0) if verdict == "better" else min(low, 0)
        high = min(high, 0) if verdict == "worse" else max(high, 0)
        base, new = (fmean(count.rate for count in side) for side in zip(*self._counts, strict=True))
        interval = (min(low, change), max(high, change))
        return Change(base=base, new=new, change=change, interval=interval, level=level)

    def _change(self, measure: Callable[[Result], float | None]) -> Change | None:
        """Returns None if a trial lacks the figure, or if it is always 0. Each task weighs the same."""
        samples = []
        for pair in self._results:
            before, after = ([value for value in map(measure, side) if value is not None] for side in pair)
            if len(before) + len(after) < sum(map(len, pair)):
                return None
            samples.append((before, after))
        if not any(any(side) for pair in samples for side in pair):
            return None
        base, new = (fmean(map(fmean, side)) for side in zip(*samples, strict=True))
        return Change(base=base, new=new, change=new - base, interval=stats.mean_change_interval(samples))

    def _tools(self) -> Iterator[ToolUses]:
        base, new = (_uses([result for pair in self._results for result in pair[side]]) for side in range(2))
        for kind, name in sorted(base.keys() | new.keys(), key=lambda key: (key[0] != "skill", key[1])):
            yield ToolUses(kind=kind, name=name, base=base.get((kind, name)), new=new.get((kind, name)))

    def _flipped(self) -> Iterator[FlippedTask]:
        for task, results, (base, new) in zip(self._tasks, self._results, self._counts, strict=True):
            if base.rate == new.rate:
                continue
            # The two trials are a pass of the agent that did better, and a failure of the other.
            paths = []
            for agent, side, is_pass in zip(
                self._agents, results, (base.rate > new.rate, new.rate > base.rate), strict=True
            ):
                number = next(result.trial for result in side if (result.status == "pass") == is_pass)
                paths.append(self._run.trial_path(task, agent, number))
            yield FlippedTask(
                task=task,
                base=base,
                new=new,
                change=new.rate - base.rate,
                base_trial=paths[0],
                new_trial=paths[1],
            )


def _count(results: Sequence[Result]) -> Count:
    return Count(sum(result.status == "pass" for result in results), len(results))


def _cost(result: Result) -> float | None:
    """A trial that called no model cost nothing, but one whose model has no price has an unknown cost."""
    return result.usage.cost_usd if total_tokens(result) else 0.0


def _differences(base: AgentVariant, new: AgentVariant) -> Iterator[Difference]:
    before, after = (
        ({"model": agent.model} if agent.model else {}) | agent.settings for agent in (base, new)
    )
    names = [name for name in before | after if before.get(name) != after.get(name)]
    for name in names:
        # A command holds its variant's arguments, and would only repeat them.
        if name != "command" or "args" not in names:
            yield Difference(setting=name, base=before.get(name), new=after.get(name))


def _uses(results: Sequence[Result]) -> dict[tuple[str, str], Uses]:
    """Returns the uses of each skill, server and tool by its kind and name, over the trials that had it."""
    records = [result.tool_use for result in results if result.tool_use]
    called = {(server, tool) for record in records for server, tools in record.mcp.items() for tool in tools}
    uses: dict[tuple[str, str], Uses] = defaultdict(Uses)
    for record in records:
        for key, count in _counts_of(record, called):
            uses[key].offered += 1
            uses[key].trials += count > 0
            uses[key].calls += count
    return uses


def _counts_of(record: ToolUse, called: set[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], int]]:
    for skill, count in record.skills.items():
        yield ("skill", skill), count
    for server, tools in record.mcp.items():
        yield ("mcp_server", server), sum(tools.values())
    for server, tool in called:
        if server in record.mcp:
            yield ("mcp_tool", f"{server}/{tool}"), record.mcp[server].get(tool, 0)
