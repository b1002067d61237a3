"""Defines the routes that need only an address and a key, and that speak a provider's API as it is."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from runner.errors import BadInput
from runner.gateway.calls import Call
from runner.gateway.providers import ProviderName
from runner.gateway.routes.base import (
    HttpRequest,
    Route,
    custom_headers,
    joined_url,
    json_request,
    path_segment,
    variable,
)

_FORWARDED_PARAMETERS = ("beta", "alt")
_BEARER = "authorization"
# People write a base URL with and without the API's version.
_VERSION_AT_END = re.compile(r"/v1(beta|alpha)?/?(?=\?|$)")
_OPENAI_IDS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}


@dataclass
class KeyedRoute(Route):
    """Sends each call as it is to an address, with a key in a header."""

    name: str
    providers: Sequence[ProviderName]
    url_variable: str
    default_url: str
    # This gives the header for each variable that may hold the key. The first that is set is used.
    key_headers: Mapping[str, str]
    # This gives the header for each variable that names an organisation or a project.
    id_headers: Mapping[str, str] = field(default_factory=dict)
    seller: str | None = None
    example_model: str = "MODEL"
    has_aliases: bool = False

    def __post_init__(self) -> None:
        self.key_variables = list(self.key_headers)

    @property
    def url(self) -> str:
        return variable(self.url_variable).rstrip("/") or self.default_url

    @property
    def has_default_url(self) -> bool:
        return _VERSION_AT_END.sub("", self.url) == _VERSION_AT_END.sub("", self.default_url)

    @property
    def is_ready(self) -> bool:
        """A user's own server may take a custom header as its login. An OpenAI-style one may need none."""
        if variable(self.credential_name):
            return True
        return not self.has_default_url and (self.name == "openai" or bool(custom_headers(self.providers[0])))

    def is_alias(self, model: str) -> bool:
        return self.has_aliases

    def check(self) -> None:
        if not self.url:
            raise BadInput(f"{self.name}/ needs its address. Run: export {self.url_variable}=https://...")
        if not self.is_ready:
            raise BadInput(f"{self.name}/ needs its key. Run: export {self.key_variables[0]}=...")
        self.check_settings()
        for name in self.id_headers:
            if not re.fullmatch(r"[ -~]*", variable(name)):
                raise BadInput(f"{name} holds a line break or a non-ASCII character. Copy it again.")

    async def request(self, call: Call) -> HttpRequest:
        headers = {header: variable(name) for name, header in self.id_headers.items() if variable(name)}
        if key := variable(self.credential_name):
            header = self.key_headers[self.credential_name]
            # Anthropic's newer clients send an API key as a bearer token, and each is served as it expects.
            if header == "x-api-key" and header not in call.headers and _BEARER in call.headers:
                header = _BEARER
            headers[header] = f"Bearer {key}" if header == _BEARER else key
        request = json_request(call, self._url_for(call), call.body, headers)
        request.secrets.append(key)
        return request

    def _url_for(self, call: Call) -> str:
        query = {name: value for name, value in call.query.items() if name in _FORWARDED_PARAMETERS}
        if self.name == "openai":
            # Here the base URL includes the version, and other servers spell that as they like.
            return joined_url(self.url, call.path.removeprefix("/v1"), query)
        return joined_url(_VERSION_AT_END.sub("", self.url), quote(call.path, safe="/:"), query)


class AzureOpenAI(KeyedRoute):
    """Calls a deployment of Azure OpenAI, through its v1 API unless OPENAI_API_VERSION names a dated one."""

    def __init__(self) -> None:
        keys = {"AZURE_OPENAI_AD_TOKEN": _BEARER, "AZURE_OPENAI_API_KEY": "api-key"}
        super().__init__(
            "azure", ["openai"], "AZURE_OPENAI_ENDPOINT", "", keys, _OPENAI_IDS, "azure", "DEPLOYMENT", True
        )

    def check(self) -> None:
        if self.url and not self.is_ready:
            raise BadInput("azure/ needs its key. Run: export AZURE_OPENAI_API_KEY=...")
        super().check()

    def _url_for(self, call: Call) -> str:
        # Azure's portal shows the address with the path of a call.
        resource = re.sub(r"(?<!/)/openai(/.*|\?.*)?$", "", self.url)
        version = variable("OPENAI_API_VERSION")
        if version in ("", "v1"):
            return joined_url(resource, f"/openai{call.path}")
        path = call.path.removeprefix("/v1")
        if call.protocol == "chat":
            path = f"/deployments/{path_segment(call.model)}{path}"
        return joined_url(resource, f"/openai{path}", {"api-version": version})


DIRECT: dict[ProviderName, KeyedRoute] = {
    "anthropic": KeyedRoute(
        name="anthropic",
        providers=["anthropic"],
        url_variable="ANTHROPIC_BASE_URL",
        default_url="https://api.anthropic.com",
        key_headers={"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": _BEARER},
    ),
    "openai": KeyedRoute(
        name="openai",
        providers=["openai"],
        url_variable="OPENAI_BASE_URL",
        default_url="https://api.openai.com/v1",
        key_headers={"OPENAI_API_KEY": _BEARER},
        id_headers=_OPENAI_IDS,
    ),
    "gemini": KeyedRoute(
        name="gemini",
        providers=["gemini"],
        url_variable="GOOGLE_GEMINI_BASE_URL",
        default_url="https://generativelanguage.googleapis.com",
        key_headers={"GEMINI_API_KEY": "x-goog-api-key", "GEMINI_AUTH_TOKEN": _BEARER},
    ),
}
OPENROUTER = KeyedRoute(
    name="openrouter",
    providers=["openai", "anthropic"],
    url_variable="OPENROUTER_BASE_URL",
    default_url="https://openrouter.ai/api/v1",
    key_headers={"OPENROUTER_API_KEY": _BEARER},
    seller="openrouter",
    example_model="MAKER/MODEL",
)
LITELLM = KeyedRoute(
    name="litellm",
    providers=["openai", "anthropic", "gemini"],
    url_variable="LITELLM_PROXY_API_BASE",
    default_url="",
    key_headers={"LITELLM_PROXY_API_KEY": _BEARER},
    has_aliases=True,
)
