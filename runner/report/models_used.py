"""Which models answered an agent's calls, so that no result bears only the name of one that never ran."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from runner.results import ModelUsage, Result
from runner.text import listed


def true_name(label: str, models: Sequence[str], changed: int, trials: int) -> str:
    """Returns the label, with the models that answered if `changed` of the trials ran on another model."""
    if not changed:
        return label
    share = "" if changed == trials else f" in {changed} of {trials} trials"
    return f"{label} (answered by {listed(models) or 'another model'}{share})"


def usage_by_model(results: Iterable[Result]) -> dict[str, ModelUsage]:
    usages = defaultdict(list)
    for result in results:
        for model, usage in result.usage.models.items():
            usages[model].append(usage)
    totals = {model: total(own) for model, own in usages.items()}
    return {model: totals[model] for model in busiest_first(totals)}


def busiest_first(usages: Mapping[str, ModelUsage]) -> list[str]:
    return sorted(usages, key=lambda model: (-usages[model].output_tokens, model))


def total(usages: Sequence[ModelUsage]) -> ModelUsage:
    """One unknown cost makes the sum unknown."""
    counts = ModelUsage.model_fields.keys() - {"cost_usd"}
    costs = [usage.cost_usd for usage in usages]
    return ModelUsage(
        **{name: sum(getattr(usage, name) for usage in usages) for name in counts},
        cost_usd=None if None in costs else round(sum(filter(None, costs)), 10),
    )
