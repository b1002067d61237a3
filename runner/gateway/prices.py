"""Works out what tokens cost, by the user's own prices or by the price list in genai-prices."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from runner.gateway.gateway import Prices
from runner.gateway.model_names import is_family, is_open_choice, is_same_model, without_variant
from runner.gateway.providers import ProviderName
from runner.gateway.routes.base import Route
from runner.gateway.routes.keyed import DIRECT
from runner.results import Usage

# These cost no more than the standard tier, so its price is a safe one where they have none of their own.
_ORDINARY_TIERS = ("auto", "default", "standard", "unspecified", "on_demand", "scale", "flex", "batch")


def lacks_price(model: str | None, providers: Iterable[ProviderName], prices: Prices) -> bool:
    """Whether it is certain, before any call, that this model's cost will be unknown.

    It is not certain if the agent chooses the model. Nor is it on another server than the provider's own,
    which may state the cost itself. The gateway then finds out at the first call.
    """
    if model is None or is_open_choice(model) or is_family(model) or users_price(prices, model):
        return False
    name = without_variant(model).rpartition("/")[2]
    return all(
        DIRECT[provider].has_default_url and not is_listed(DIRECT[provider], provider, name)
        for provider in providers
    )


def is_listed(route: Route, provider: ProviderName, model: str) -> bool:
    return list_cost(route, provider, model, {"input_tokens": 1}, {}) is not None


def users_price(prices: Prices, model: str) -> tuple[float, float] | None:
    """Returns the price that the user gave for this model, under its exact name or another spelling."""
    if model in prices:
        return prices[model]
    return next((price for name, price in prices.items() if is_same_model(name, model)), None)


def cost_at(price: tuple[float, float], input_tokens: int, output_tokens: int) -> float:
    """Returns the cost in USD, given the prices of a million input and a million output tokens."""
    input_price, output_price = price
    return (input_tokens * input_price + output_tokens * output_price) / 1_000_000


def known_cost(usage: Usage, prices: Prices) -> float:
    """Returns the part of a usage's cost that is known, which is what counts toward a limit.

    `prices` is used for models that had no price when they were called.
    """
    if usage.cost_usd is not None:
        return usage.cost_usd
    total = 0.0
    for model, part in usage.models.items():
        if part.cost_usd is not None:
            total += part.cost_usd
        elif price := users_price(prices, model):
            total += cost_at(price, part.input_tokens, part.output_tokens)
    return total


def list_cost(
    route: Route, provider: ProviderName, model: str, counts: Mapping[str, int], tiers: Mapping[str, str]
) -> float | None:
    """Returns the cost in USD, or None if the list has no price for this model in these tiers.

    It uses the prices of the route's service if that is a known one, and otherwise the provider's own.
    """
    # Imported here because genai_prices is slow to load.
    import genai_prices

    seller = route.seller or _seller_at(route.url) or ("google" if provider == "gemini" else provider)
    try:
        usage = genai_prices.Usage(**{name: count for name, count in counts.items() if count})
        found = genai_prices.calc_price(usage, model, provider_id=seller, price_context=dict(tiers))
    except (LookupError, ValueError):
        return None
    listed_tiers = {pair for variant in found.model.price_variants or () for pair in variant.when.items()}
    for kind, tier in tiers.items():
        if tier not in _ORDINARY_TIERS and (kind, tier) not in listed_tiers:
            return None
    return float(found.total_price)


@lru_cache(16)
def _seller_at(url: str) -> str | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider(None, None, url).id
    except LookupError:
        return None
