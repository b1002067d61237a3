"""Reads the tokens off a reply's events, and prices them by the model that used them."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from runner.gateway.calls import Call, mappings
from runner.gateway.events import Event
from runner.gateway.gateway import Prices
from runner.gateway.model_names import is_same_model
from runner.gateway.prices import cost_at, list_cost, users_price
from runner.results import ModelUsage, Usage
from runner.text import one_line

_ANTHROPIC_CACHE = ("cache_read_input_tokens", "cache_creation_input_tokens")
# Each count is the sum of these fields.
_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "messages": {
        "input_tokens": ("input_tokens", *_ANTHROPIC_CACHE),
        "output_tokens": ("output_tokens",),
        "cache_read_tokens": _ANTHROPIC_CACHE[:1],
        "cache_write_tokens": _ANTHROPIC_CACHE[1:],
        "cache_write_1h_tokens": ("cache_creation.ephemeral_1h_input_tokens",),
        "web_searches": ("server_tool_use.web_search_requests",),
    },
    "responses": {
        "input_tokens": ("input_tokens",),
        "output_tokens": ("output_tokens",),
        "cache_read_tokens": ("input_tokens_details.cached_tokens",),
        "cache_write_tokens": ("input_tokens_details.cache_write_tokens",),
    },
    "chat": {
        "input_tokens": ("prompt_tokens",),
        "output_tokens": ("completion_tokens",),
        "cache_read_tokens": ("prompt_tokens_details.cached_tokens",),
        "cache_write_tokens": ("prompt_tokens_details.cache_write_tokens",),
    },
    "gemini": {
        "input_tokens": ("promptTokenCount", "toolUsePromptTokenCount"),
        "output_tokens": ("candidatesTokenCount", "thoughtsTokenCount"),
        "cache_read_tokens": ("cachedContentTokenCount",),
    },
}
# From a field of a request or a reply to the kind of tier that it names, as genai-prices calls it.
_TIER_FIELDS = {"speed": "speed", "service_tier": "service_tier", "serviceTier": "service_tier"}
_COUNTS = [name for name in ModelUsage.model_fields if name != "cost_usd"]


class Meter:
    """Meters one reply."""

    def __init__(self, call: Call) -> None:
        self.call = call
        # The model that answered. Until the reply names one, it is the one that was asked.
        self.model = one_line(call.model)
        self._reported: dict[str, float] = {}
        self._iterations: list[dict[str, Any]] = []
        self._is_own_key = False
        self._tiers: dict[str, str] = {}
        self._read_tiers(call.body)

    @property
    def has_usage(self) -> bool:
        """No call uses no tokens, so a server that reports only zeros has reported nothing."""
        return any(self._reported.get(source) for sources in self._fields.values() for source in sources)

    def read(self, event: Event) -> None:
        for part in (event, *mappings(event.get("message") or event.get("response"))):
            self.model = one_line(str(part.get("model") or part.get("modelVersion") or self.model))
            self._read_tiers(part)
            for usage in mappings(part.get("usage") or part.get("usageMetadata")):
                self._read_tiers(usage)
                self._iterations = mappings(usage.get("iterations")) or self._iterations
                self._is_own_key |= usage.get("is_byok") is True
                # Counts are running totals, and a later event may leave one at 0.
                for name, number in _numbers(usage):
                    self._reported[name] = max(number, self._reported.get(name, 0))
        for iteration in self._iterations:
            if iteration.get("type") == "fallback_message":
                self.model = one_line(str(iteration.get("model") or self.model))

    def usage(self, prices: Prices) -> Usage:
        """The call counts for the model that answered. Tokens count for the model that used them."""
        stated = self._stated_cost()
        parts = [_of_model(self.model, ModelUsage(calls=1, cost_usd=stated or 0.0))]
        for model, reported in self._steps():
            counts = {
                name: int(sum(reported.get(source, 0) for source in sources))
                for name, sources in self._fields.items()
            }
            cost = self._cost(model, counts, prices) if stated is None else 0.0
            parts.append(_of_model(model, ModelUsage.model_validate(counts | {"cost_usd": cost})))
        return reduce(_add, parts)

    @property
    def _fields(self) -> dict[str, tuple[str, ...]]:
        return _FIELDS[self.call.protocol]

    def _read_tiers(self, part: dict[str, Any]) -> None:
        for field, kind in _TIER_FIELDS.items():
            # Anthropic's priority tier is capacity that was bought beforehand, and has no price of its own.
            is_priced = field == "speed" or self.call.protocol != "messages"
            if is_priced and (tier := part.get(field)) and isinstance(tier, str):
                self._tiers[kind] = tier.lower()

    def _steps(self) -> list[tuple[str, dict[str, float]]]:
        """Anthropic's totals leave out compaction, advisors and declined attempts. `iterations` has all."""
        steps = [
            (one_line(str(each.get("model") or self.model)), dict(_numbers(each)))
            for each in self._iterations
        ]
        if not any(each.get("type") in ("message", "fallback_message") for each in self._iterations):
            return [*steps, (self.model, self._reported)]
        tools = {name: count for name, count in self._reported.items() if name.startswith("server_tool_use.")}
        return [*steps, (self.model, tools)]

    def _stated_cost(self) -> float | None:
        """With the user's own key for the upstream provider, OpenRouter's `cost` is only its fee."""
        if "cost" not in self._reported:
            return None
        upstream = self._reported.get("cost_details.upstream_inference_cost", 0) if self._is_own_key else 0
        return self._reported["cost"] + upstream

    def _cost(self, model: str, counts: dict[str, int], prices: Prices) -> float | None:
        asked, own = self.call.model, users_price(prices, model)
        cost_of = partial(list_cost, self.call.provider, counts=counts, tiers=self._tiers)
        # A server may answer under another name. That is a swap only if the list has both, as two models.
        if own is None and model == self.model:
            is_swap = not is_same_model(asked, model) and None not in (cost_of(model), cost_of(asked))
            own = None if is_swap else users_price(prices, asked)
        if not self.has_usage:
            return 0.0 if own == (0, 0) else None
        if own:
            return cost_at(own, counts["input_tokens"], counts["output_tokens"])
        listed = cost_of(model)
        # The list may not know a new snapshot yet.
        return cost_of(asked) if listed is None and is_same_model(asked, model) else listed


def add_usage(total: Usage, more: Usage) -> Usage:
    """One call of unknown cost makes the sum unknown."""
    if not (total.calls and more.calls):
        return total if total.calls else more
    return _add(total, more)


def _add(total: Usage, more: Usage) -> Usage:
    models = total.models | more.models
    for name in total.models.keys() & more.models.keys():
        models[name] = _sum(total.models[name], more.models[name])
    return Usage(**dict(_sum(total, more)), models=models)


def _sum(first: ModelUsage, second: ModelUsage) -> ModelUsage:
    counts = {name: getattr(first, name) + getattr(second, name) for name in _COUNTS}
    if first.cost_usd is None or second.cost_usd is None:
        return ModelUsage(**counts)
    return ModelUsage(**counts, cost_usd=round(first.cost_usd + second.cost_usd, 10))


def _of_model(model: str, usage: ModelUsage) -> Usage:
    return Usage(**dict(usage), models={model: usage})


def _numbers(usage: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in usage.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{key}.")
        elif isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
            yield prefix + key, value
