"""Tries a model with one small call and an agent with one trivial trial, for `airlock doctor`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.agents.config import AgentConfig
from runner.agents.files import AgentFiles
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.files import display_path
from runner.gateway.gateway import Gateway
from runner.gateway.model_names import is_family, is_open_choice, without_variant
from runner.gateway.providers import PROVIDERS, ProviderName
from runner.report.formatting import dollars, duration
from runner.results import ModelUsage, Result, total_usage
from runner.run.execute import execute, open_executor
from runner.run.plan import Plan
from runner.run.progress import Progress
from runner.run.settings import RunSettings
from runner.sandbox.model import Diagnosis
from runner.task.model import Task, TaskSpec
from runner.text import counted, listed

_TASK = {
    "prompt": "Create a file called hello.txt that contains the word hello. Do nothing else.",
    "checks": [{"file": "hello.txt", "matches": "(?i)hello"}],
    "limits": {"timeout": "3m"},
}
# A trial whose model has a known price is stopped once it has cost this much.
_MOST_USD = 1


def try_agents(
    selection: AgentSelection, settings: RunSettings, out: Path, *, can_run: bool
) -> Iterator[Diagnosis]:
    """Yields a line for each call and each trial, and one for their cost. `can_run` allows the trials."""
    task = Task("hello", Path("hello"), TaskSpec.model_validate(_TASK))
    variants = select_agents(selection, [task]) if selection.agents else []
    with Gateway(prices=settings.prices) as gateway:
        attempts = _Attempts(gateway)
        for model in () if variants else selection.models:
            yield attempts.call(model, list(PROVIDERS))
        for variant in variants:
            plan = Plan([task], [variant], settings, agent_files=AgentFiles.read(selection.folder, [variant]))
            yield from attempts.try_agent(plan, out / "doctor" if can_run else None)
    if attempts.usages:
        yield _cost_line(attempts.usages)


class _Attempts:
    """Makes the calls and runs the trials, and collects what they use."""

    def __init__(self, gateway: Gateway) -> None:
        self.usages: list[ModelUsage] = []
        self._gateway = gateway

    def call(self, model: str, providers: Sequence[ProviderName]) -> Diagnosis:
        # This imports aiohttp, which is slow to load.
        from runner.gateway.question import Questioner

        name = f"model {model}"
        try:
            fault, usage = Questioner(self._gateway, without_variant(model), providers=providers).control()
        except BadInput as error:
            return _problem(name, "it cannot be called from this machine", str(error))
        if fault:
            return _problem(name, "a call of a few tokens failed", str(fault))
        self.usages.append(usage)
        return Diagnosis(name=name, detail=f"{listed(list(usage.models))} answered, {_spending(usage)}")

    def try_agent(self, plan: Plan, out: Path | None) -> Iterator[Diagnosis]:
        """Without `out`, this stops short of the trial."""
        (variant,) = plan.variants
        config, name = AgentConfig.of(variant), f"agent {variant.agent}"
        try:
            plan.check_host()
        except BadInput as error:
            yield _problem(name, "it cannot run on this machine", str(error))
            return
        # Only the agent knows which model a name such as `sonnet` stands for.
        model = config.model or ""
        if variant.model and config.providers and not (is_open_choice(model) or is_family(model)):
            yield (call := self.call(variant.model, config.providers))
            if call.status == "problem":
                return
            if self.usages[-1].cost_usd is not None:
                plan = replace(plan, settings=plan.settings.model_copy(update={"max_cost": _MOST_USD}))
        if out is None:
            yield Diagnosis(
                name=name, status="warning", detail="not tried", advice="Mend the problems above."
            )
            return
        progress = Progress()
        with open_executor(plan.settings, progress) as executor:
            outcome = execute(plan.store(out), plan.settings, executor, progress)
        planned = next(outcome.run.planned_trials())
        result = planned.result()
        if result is None:
            self.usages.append(ModelUsage(cost_usd=executor.gateway.spent))
            yield _problem(name, "its trial did not finish", outcome.stopped or "")
            return
        if result.usage.calls:
            self.usages.append(result.usage)
        yield _diagnosis_of_trial(name, result, config, display_path(planned.paths.output_log))


def _diagnosis_of_trial(name: str, result: Result, config: AgentConfig, log: str) -> Diagnosis:
    if result.status == "error" or (result.status != "pass" and result.stop != "exited"):
        return _problem(name, result.reason, f"The trial's folder has more, beside {log}.")
    if config.providers and not result.usage.calls:
        return _problem(name, "it made no model call through the gateway", f"Its output is in {log}.")
    if "model_changed" in result.flags:
        detail = f"{listed(list(result.usage.models))} did the work, and not {config.model}"
        return Diagnosis(name=name, status="warning", detail=detail, advice="Check the model's name.")
    if result.status != "pass":
        advice = f"The model may be too weak for this agent. Its output is in {log}."
        return Diagnosis(
            name=name, status="warning", detail=f"it ran, but failed ({result.reason})", advice=advice
        )
    detail = f"it passed a trivial task in {duration(result.seconds['agent'])}"
    return Diagnosis(
        name=name, detail=f"{detail}, {_spending(result.usage)}" if result.usage.calls else detail
    )


def _cost_line(usages: Sequence[ModelUsage]) -> Diagnosis:
    cost = total_usage(usages).cost_usd
    if cost is not None:
        return Diagnosis(name="cost", detail=f"{dollars(cost)} in all")
    advice = "Cost limits need a price. Pass --price MODEL=INPUT,OUTPUT, in USD for a million tokens."
    return Diagnosis(name="cost", status="warning", detail="unknown", advice=advice)


def _spending(usage: ModelUsage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
    cost = "" if usage.cost_usd is None else f", for {dollars(usage.cost_usd)}"
    return f"with {counted(usage.calls, 'call')} of {tokens}{cost}"


def _problem(name: str, detail: str, advice: str) -> Diagnosis:
    return Diagnosis(name=name, status="problem", detail=detail, advice=advice)
