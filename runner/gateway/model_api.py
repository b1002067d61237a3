"""Chooses the API through which to call a model, for programs that can speak several."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from runner.gateway.calls import ApiProtocol, provider_of
from runner.gateway.providers import PROVIDERS, ProviderName
from runner.gateway.routes import ready_providers, split_route
from runner.gateway.routes.keyed import DIRECT
from runner.gateway.script import load_script

# Chat Completions refuses tools for OpenAI's current models, or does not serve them at all.
_NEEDS_RESPONSES = re.compile(r"gpt-([5-9]|\d\d+(?!\d|-turbo))|o\d|codex-")
_USUAL_PROTOCOLS: dict[ProviderName, ApiProtocol] = {
    "anthropic": "messages",
    "openai": "chat",
    "gemini": "gemini",
}


class ModelApi(NamedTuple):
    """Names a model as its API knows it."""

    protocol: ApiProtocol
    model: str

    @property
    def provider(self) -> ProviderName:
        return provider_of(self.protocol)


def choose_api(model: str, available: Sequence[ProviderName]) -> ModelApi:
    """A prefix such as openai/ decides, and is removed. Otherwise the name does, among what is available."""
    prefix, slash, rest = model.partition("/")
    provider = next((name for name in PROVIDERS if slash and name == prefix), None)
    if provider:
        model = rest
    else:
        provider = next((name for name in (_maker_of(model), "openai") if name in available), available[0])
    needs_responses = provider == "openai" and _NEEDS_RESPONSES.match(model)
    return ModelApi("responses" if needs_responses else _USUAL_PROTOCOLS[provider], model)


def api_on_this_host(
    model: str, flag: str, providers: Sequence[ProviderName] = ()
) -> tuple[ModelApi, str | None]:
    """Returns the API and the route for a call of Airlock's own. Raises BadInput if it lacks credentials.

    `providers` restricts the choice to the APIs that some agent speaks.
    """
    allowed = list(providers or PROVIDERS)
    if script := load_script(model):
        return choose_api(script.model, allowed), None
    route, name = split_route(model)
    who = f"{flag} {model}"
    if route:
        # A route gets the name as it is, although a part of it may look like a provider's prefix.
        api = choose_api(name.rpartition("/")[2], ready_providers(allowed, who, route))
        return api._replace(model=name), route
    api = choose_api(name, allowed)
    # A server of the user's own may offer any maker's model, unless a prefix names the provider.
    own_servers = [each for each in allowed if api.model == name and not DIRECT[each].has_default_url]
    return choose_api(name, ready_providers(dict.fromkeys([api.provider, *own_servers]), who)), None


def _maker_of(model: str) -> ProviderName:
    if model.startswith("claude"):
        return "anthropic"
    return "gemini" if model.startswith("gemini") else "openai"
