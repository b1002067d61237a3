"""Finds the models that answered an agent's calls, so that no result is credited to one that never ran."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from runner.results import ModelUsage, Result, total_usage
from runner.text import listed


def label_with_models(label: str, models: Sequence[str], changed: int, trials: int) -> str:
    """Returns the label, with the models that answered if `changed` of the trials ran on another model."""
    if not changed:
        return label
    share = "" if changed == trials else f" in {changed} of {trials} trials"
    return f"{label} (answered by {listed(models) or 'another model'}{share})"


def usage_by_model(results: Iterable[Result]) -> dict[str, ModelUsage]:
    """Adds up the usage of each model that answered in these results. The busiest model comes first."""
    usages = defaultdict(list)
    for result in results:
        for model, usage in result.usage.models.items():
            usages[model].append(usage)
    totals = {model: total_usage(model_usages) for model, model_usages in usages.items()}
    return {model: totals[model] for model in busiest_first(totals)}


def busiest_first(usages: Mapping[str, ModelUsage]) -> list[str]:
    """Returns the names of the models, starting with the one that wrote the most tokens."""
    return sorted(usages, key=lambda model: (-usages[model].output_tokens, model))
