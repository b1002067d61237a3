"""Defines what every route does, and the parts of a request that all of them share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from runner import secrets
from runner.errors import BadInput
from runner.gateway.calls import Call, JsonObject, ModelReply, Refusal, to_json
from runner.gateway.providers import ProviderName

# Other headers could choose another account, or make the provider refuse the key.
_FORWARDED_HEADER_PREFIXES = (
    "accept",
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "originator",
    "session",
    "x-app",
    "x-stainless-",
    "x-claude-code-",
    "x-codex-",
    "x-openai-internal-",
    "x-goog-api-client",
)
# Each of these holds further headers for one API, as lines of `Name: value`.
_HEADER_VARIABLES: dict[ProviderName, str] = {
    "anthropic": "ANTHROPIC_CUSTOM_HEADERS",
    "openai": "OPENAI_CUSTOM_HEADERS",
    "gemini": "GEMINI_CUSTOM_HEADERS",
}
_HEADER_LINE = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*)", re.ASCII)


class CredentialError(Exception):
    """Says that a route could not get its credentials for a call."""

    def __init__(self, message: str, *, is_transient: bool) -> None:
        super().__init__(message)
        self.is_transient = is_transient


@dataclass
class HttpRequest:
    """Holds a POST request as it goes to a service."""

    # This is percent-encoded already, since a signature may cover it.
    url: str
    headers: dict[str, str]
    body: bytes
    # A reply that quotes one of these is masked.
    secrets: list[str] = field(default_factory=list)


class Route(ABC):
    """Reaches models through one service. Its settings are read from the host's environment on each use."""

    name: str
    # It serves the APIs of these providers.
    providers: Sequence[ProviderName]
    url_variable: str
    key_variables: Sequence[str]
    example_model = "MODEL"
    # This is the service's id in the price list, if that has one.
    seller: str | None = None

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    def credential_name(self) -> str:
        """A message about a refused credential calls it this."""
        return next(filter(variable, self.key_variables), self.key_variables[0])

    @property
    def lacks_key(self) -> bool:
        """This is true if calls go without a credential, as they may to a user's own server."""
        return self.credential_name in self.key_variables and not variable(self.credential_name)

    @abstractmethod
    def check(self) -> None:
        """Raises BadInput that says what to set or install, unless this host can use the route."""

    @abstractmethod
    async def request(self, call: Call) -> HttpRequest:
        """Returns the request for a call. Raises Refusal or CredentialError if there can be none."""

    def plain_reply(self, call: Call, reply: ModelReply) -> ModelReply:
        """Returns the service's reply as the provider's own API would have given it."""
        return reply

    def container_env(self, model: str) -> dict[str, str]:
        """Returns the variables that keep an agent from asking for what this service lacks."""
        return {}

    def is_alias(self, model: str) -> bool:
        """Tells whether the user may have chosen this name, so that it says nothing of the model."""
        return False

    def check_settings(self) -> None:
        """Raises BadInput if the address, a key or a header is malformed."""
        for name in self.key_variables:
            if not (variable(name).isascii() and variable(name).isprintable()):
                raise BadInput(f"{name} holds a line break or a non-ASCII character. Copy it again.")
        for provider in self.providers:
            custom_headers(provider)
        try:
            url = urlsplit(self.url)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BadInput(
                f"{self.url_variable} is not a plain HTTP address. Write it like https://HOST/PATH."
            )


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def custom_headers(provider: ProviderName) -> dict[str, str]:
    """Returns the headers that the host adds to one API's calls. Raises BadInput if they are malformed."""
    name = _HEADER_VARIABLES[provider]
    headers = {}
    # A shell leaves \n as it is inside ordinary quotes.
    for number, line in enumerate(re.split(r"\n|\\n(?=[\w-]+:)", variable(name)), 1):
        if found := _HEADER_LINE.fullmatch(line.strip()):
            headers[found[1].lower()] = found[2]
        elif line.strip():
            raise BadInput(f"Line {number} of {name} is no header. Write each as `Name: value`, in ASCII.")
    return headers


def header_secrets() -> list[str]:
    """Returns the values of those custom headers that look like credentials."""
    lines = "\n".join(variable(name).replace("\\n", "\n") for name in _HEADER_VARIABLES.values())
    found = []
    for name, _, value in (line.partition(":") for line in lines.splitlines()):
        token = value.strip().rpartition(" ")[2]
        is_login = re.search("(?i)auth|cookie", name) and len(token) >= secrets.SHORTEST
        if is_login or secrets.looks_secret(name.strip(), token):
            found.append(token)
    return found


def json_request(call: Call, url: str, body: JsonObject, own_headers: Mapping[str, str]) -> HttpRequest:
    """Returns a request with the agent's harmless headers, the route's own, and those of the host."""
    headers = {
        name: value for name, value in call.headers.items() if name.startswith(_FORWARDED_HEADER_PREFIXES)
    }
    headers |= {"content-type": "application/json", "accept-encoding": "identity", **own_headers}
    custom = custom_headers(call.provider)
    if "anthropic-beta" in headers.keys() & custom.keys():
        custom["anthropic-beta"] = f"{headers['anthropic-beta']},{custom['anthropic-beta']}"
    return HttpRequest(url, headers | custom, to_json(body), header_secrets())


def joined_url(base: str, path: str, query: Mapping[str, str] | None = None) -> str:
    """Appends an encoded path to a base URL, whose own query is kept."""
    parts = urlsplit(base)
    whole_query = urlencode({**(query or {}), **dict(parse_qsl(parts.query))})
    base_path = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
    return parts._replace(path=base_path + path, query=whole_query, fragment="").geturl()


def path_segment(model: str, safe: str = "") -> str:
    """Encodes a model's name, which comes from the agent, so that it cannot lead to another endpoint."""
    if not model.strip("."):
        raise Refusal(400, "the request names no model.")
    return quote(model, safe=safe, errors="replace")
