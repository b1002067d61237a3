"""Defines the routes: the services through which the host can reach a provider's models.

A container always sees a provider's plain API. A route turns each of its calls into the request that one
service expects, and adds the credentials. A prefix of the model's name chooses the route, as in
bedrock/MODEL. Without one, a call goes to the provider itself.

    base             what every route does, and the headers that the host's variables add
    keyed            the providers themselves, OpenRouter, LiteLLM and Azure OpenAI
    bedrock, vertex  Claude on those two clouds
    claude_clouds    what those two have in common
"""

from collections.abc import Iterable

from runner import secrets
from runner.errors import BadInput
from runner.gateway.calls import Call
from runner.gateway.providers import ProviderName
from runner.gateway.routes.base import Route, header_secrets, variable
from runner.gateway.routes.bedrock import Bedrock
from runner.gateway.routes.keyed import DIRECT, LITELLM, OPENROUTER, AzureOpenAI
from runner.gateway.routes.vertex import Vertex
from runner.masking import Masker

NAMED: dict[str, Route] = {
    route.name: route for route in (OPENROUTER, LITELLM, AzureOpenAI(), Bedrock(), Vertex())
}
# LiteLLM and the tools that are built on it spell two of the prefixes in this way.
_OTHER_SPELLINGS = {"litellm_proxy": "litellm", "vertex_ai": "vertex"}


def route_for(provider: ProviderName, name: str | None = None) -> Route:
    """Returns the route of this name if it serves the provider, and otherwise the provider's own."""
    return NAMED[name] if name and provider in NAMED[name].providers else DIRECT[provider]


def route_of(call: Call) -> Route:
    return route_for(call.provider, call.route)


def split_route(model: str) -> tuple[str | None, str]:
    """Splits a model's name into the route that it starts with, if any, and the rest."""
    route = _route_in(model)
    if route is None or overriding_variable(model):
        return None, model
    rest = model.partition("/")[2]
    if not rest:
        raise BadInput(f"{model} names no model. Write it like {model}{route.example_model}.")
    return route.name, rest


def overriding_variable(model: str) -> str | None:
    """Returns the variable that keeps a prefix from choosing its route, if one does.

    A user's own server gets the whole name, since such servers often have models named like bedrock/MODEL.
    """
    route = _route_in(model)
    own = (DIRECT[provider] for provider in (route.providers if route else ()))
    return next((direct.url_variable for direct in own if not direct.has_default_url), None)


def ready_providers(names: Iterable[ProviderName], who: str, route: str | None = None) -> list[ProviderName]:
    """Returns those of the providers that this host can call. If none, raises BadInput that names `who`."""
    wanted = list(names)
    if route:
        served = [name for name in wanted if name in NAMED[route].providers]
        if not served:
            raise BadInput(
                f"{who} speaks the API of {' or '.join(wanted)}, which {route}/ does not serve. "
                "Choose another agent or model."
            )
        NAMED[route].check()
        return served
    ready = [name for name in wanted if DIRECT[name].is_ready]
    if not ready:
        keys = " or ".join(DIRECT[name].key_variables[0] for name in wanted)
        prefixes = [f"{name}/" for name, other in NAMED.items() if set(other.providers) & set(wanted)]
        raise BadInput(
            f"{who} needs a model key. Set {keys}, start the model's name with a route "
            f"({', '.join(prefixes)}), or try it for free with the model scripted:FILE."
        )
    for name in ready:
        DIRECT[name].check()
    return ready


def key_variables() -> list[str]:
    """Returns every variable from which a route takes a credential."""
    return [name for route in (*DIRECT.values(), *NAMED.values()) for name in route.key_variables]


def credentials_masker() -> Masker:
    """Returns a masker for the host's own credentials, which no stored file may hold."""
    values = {name: variable(name) for name in key_variables()}
    long_enough = {name: value for name, value in values.items() if len(value) >= secrets.SHORTEST}
    return Masker(long_enough) | Masker(header_secrets())


def _route_in(model: str) -> Route | None:
    prefix, slash, _ = model.partition("/")
    return NAMED.get(_OTHER_SPELLINGS.get(prefix, prefix)) if slash else None
