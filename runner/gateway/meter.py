"""Reads the tokens from a reply's events, and prices them by the model that used them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from runner.gateway.calls import ApiProtocol, Call, JsonObject, objects_in
from runner.gateway.gateway import Prices
from runner.gateway.model_names import is_same_model
from runner.gateway.prices import cost_at, list_cost, users_price
from runner.gateway.routes import route_of
from runner.results import ModelUsage, Usage, total_usage
from runner.text import one_line

# Each of our counts is the sum of these fields of the protocol's usage object.
_COUNT_SOURCES: dict[ApiProtocol, dict[str, tuple[str, ...]]] = {
    "messages": {
        "input_tokens": ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        "output_tokens": ("output_tokens",),
        "cache_read_tokens": ("cache_read_input_tokens",),
        "cache_write_tokens": ("cache_creation_input_tokens",),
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
# Maps a field of a request or a reply to the kind of price tier that it names, as genai-prices calls it.
_TIER_FIELDS = {"speed": "speed", "service_tier": "service_tier", "serviceTier": "service_tier"}


class _Inference(NamedTuple):
    """Holds the numbers that a reply reports for one run of one model. A call may take several."""

    model: str
    reported: dict[str, float]


class Meter:
    """Collects the usage that the reply to one call reports."""

    def __init__(self, call: Call) -> None:
        # The model that answered. Until the reply names one, it is the model that was asked.
        self.model = one_line(call.model)
        self._call = call
        self._count_sources = _COUNT_SOURCES[call.protocol]
        self._reported: dict[str, float] = {}
        self._iterations: list[JsonObject] = []
        self._uses_own_upstream_key = False
        self._tiers: dict[str, str] = {}
        self._read_tiers(call.body)

    @property
    def has_usage(self) -> bool:
        """Whether the reply has reported tokens. Every call uses some, so a report of all zeros is none."""
        return any(self._reported.get(field) for fields in self._count_sources.values() for field in fields)

    def read(self, event: JsonObject) -> None:
        for part in (event, *objects_in(event.get("message") or event.get("response"))):
            self.model = self._model_or_current(part.get("model") or part.get("modelVersion"))
            self._read_tiers(part)
            for usage in objects_in(part.get("usage") or part.get("usageMetadata")):
                self._read_usage(usage)
        for iteration in self._iterations:
            if iteration.get("type") == "fallback_message":
                self.model = self._model_or_current(iteration.get("model"))

    def usage(self, prices: Prices) -> Usage:
        """Returns the call's usage and cost.

        The call is counted for the model that answered, and its tokens for the models that used them.
        """
        stated_cost = self._stated_cost()
        total = _usage_of(self.model, ModelUsage(calls=1, cost_usd=stated_cost or 0.0))
        for model, reported in self._inferences():
            counts = {
                name: int(sum(reported.get(field, 0) for field in fields))
                for name, fields in self._count_sources.items()
            }
            cost = self._cost(model, counts, prices) if stated_cost is None else 0.0
            part = ModelUsage.model_validate(counts | {"cost_usd": cost})
            total = _merge(total, _usage_of(model, part))
        return total

    def _model_or_current(self, name: object) -> str:
        return one_line(str(name or self.model))

    def _read_usage(self, usage: JsonObject) -> None:
        self._read_tiers(usage)
        self._iterations = objects_in(usage.get("iterations")) or self._iterations
        self._uses_own_upstream_key |= usage.get("is_byok") is True
        # Counts are running totals, and a later event may leave one at 0.
        for name, number in _numbers_in(usage):
            self._reported[name] = max(number, self._reported.get(name, 0))

    def _read_tiers(self, part: JsonObject) -> None:
        for field, kind in _TIER_FIELDS.items():
            # Anthropic's priority tier is capacity that was bought beforehand, and has no price of its own.
            if kind == "service_tier" and self._call.protocol == "messages":
                continue
            tier = part.get(field)
            if tier and isinstance(tier, str):
                self._tiers[kind] = tier.lower()

    def _inferences(self) -> list[_Inference]:
        """Splits the call's usage by model.

        Anthropic's totals leave out compaction, advisors and declined attempts, which `iterations` lists.
        """
        inferences = [
            _Inference(self._model_or_current(iteration.get("model")), dict(_numbers_in(iteration)))
            for iteration in self._iterations
        ]
        rest = self._reported
        if any(iteration.get("type") in ("message", "fallback_message") for iteration in self._iterations):
            # The iterations already hold the tokens of the totals, but not their use of server tools.
            rest = {name: count for name, count in rest.items() if name.startswith("server_tool_use.")}
        return [*inferences, _Inference(self.model, rest)]

    def _stated_cost(self) -> float | None:
        """Returns the cost that the reply itself states, if it does."""
        cost = self._reported.get("cost")
        if cost is not None and self._uses_own_upstream_key:
            # With the user's own key for the upstream provider, OpenRouter's `cost` is only its fee.
            cost += self._reported.get("cost_details.upstream_inference_cost", 0)
        return cost

    def _cost(self, model: str, counts: dict[str, int], prices: Prices) -> float | None:
        """Prices tokens by the user's price, or else by the price list. Returns None if neither has one."""
        price = self._users_price(model, counts, prices)
        if not self.has_usage:
            return 0.0 if price == (0, 0) else None
        if price:
            return cost_at(price, counts["input_tokens"], counts["output_tokens"])
        names = [model]
        if is_same_model(self._call.model, model):
            # The list may not know a new snapshot yet. A cloud's price goes by the name that was asked.
            names.insert(0 if self._call.route else 1, self._call.model)
        costs = (self._list_cost(name, counts) for name in names)
        return next((cost for cost in costs if cost is not None), None)

    def _users_price(self, model: str, counts: dict[str, int], prices: Prices) -> tuple[float, float] | None:
        price = users_price(prices, model)
        if price is not None or model != self.model:
            return price
        # A server may answer under another name. It is another model only if the price list has both, as two.
        asked = self._call.model
        is_another_model = (
            not is_same_model(asked, model)
            and self._list_cost(model, counts) is not None
            and self._list_cost(asked, counts) is not None
        )
        return None if is_another_model else users_price(prices, asked)

    def _list_cost(self, model: str, counts: dict[str, int]) -> float | None:
        return list_cost(route_of(self._call), self._call.provider, model, counts, self._tiers)


def add_usage(total: Usage, more: Usage) -> Usage:
    """Returns the sum of two usages. One call of unknown cost makes the sum's cost unknown."""
    if not total.calls:
        return more
    if not more.calls:
        return total
    return _merge(total, more)


def _merge(first: Usage, second: Usage) -> Usage:
    models = first.models | second.models
    for name in first.models.keys() & second.models.keys():
        models[name] = total_usage([first.models[name], second.models[name]])
    return Usage(**dict(total_usage([first, second])), models=models)


def _usage_of(model: str, usage: ModelUsage) -> Usage:
    return Usage(**dict(usage), models={model: usage})


def _numbers_in(usage: JsonObject, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yields each valid count of a usage object, with its name. A nested count is named `parent.child`."""
    for key, value in usage.items():
        if isinstance(value, dict):
            yield from _numbers_in(value, f"{key}.")
        elif isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
            yield prefix + key, value
