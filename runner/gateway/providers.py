"""Defines the model providers, and the variables that hold their keys and addresses."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from runner.errors import BadInput

ProviderName = Literal["anthropic", "openai", "gemini"]
# The relay listens on these ports of a container's loopback.
MODEL_PORT = 17311
PROXY_PORT = 17312
# A container gets this instead of a real key.
PLACEHOLDER = "airlock-placeholder"


@dataclass(frozen=True)
class Provider:
    """Describes a model provider. Its key and address are read from the host's environment on each use."""

    name: ProviderName
    key_variable: str
    url_variable: str
    default_url: str
    key_header: str
    # What its clients expect a base URL to end with.
    url_suffix: str = ""

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    @property
    def url(self) -> str:
        return os.environ.get(self.url_variable, "").strip().rstrip("/") or self.default_url

    @property
    def ready(self) -> bool:
        """Whether this host can call the provider. A self-hosted OpenAI-style server often needs no key."""
        return bool(self.key) or (self.name == "openai" and self.url != self.default_url)

    @property
    def credentials(self) -> dict[str, str]:
        """Returns the HTTP header that carries the key, if there is a key."""
        if not self.key:
            return {}
        scheme = "Bearer " if self.key_header == "authorization" else ""
        return {self.key_header: scheme + self.key}

    def check(self) -> None:
        """Raises BadInput if the key or the address is malformed."""
        if not (self.key.isascii() and self.key.isprintable()):
            raise BadInput(f"{self.key_variable} holds a line break or a non-ASCII character. Copy it again.")
        try:
            url = urlsplit(self.url)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BadInput(
                f"{self.url_variable} is not a plain HTTP address. Write it like {self.default_url}."
            )


PROVIDERS: dict[ProviderName, Provider] = {
    "anthropic": Provider(
        name="anthropic",
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        default_url="https://api.anthropic.com",
        key_header="x-api-key",
    ),
    "openai": Provider(
        name="openai",
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        default_url="https://api.openai.com/v1",
        key_header="authorization",
        url_suffix="/v1",
    ),
    "gemini": Provider(
        name="gemini",
        key_variable="GEMINI_API_KEY",
        url_variable="GOOGLE_GEMINI_BASE_URL",
        default_url="https://generativelanguage.googleapis.com",
        key_header="x-goog-api-key",
    ),
}


def ready_providers(names: Iterable[ProviderName], who: str) -> list[ProviderName]:
    """Returns those of the providers that this host can call. If none, raises BadInput that names `who`."""
    wanted = [PROVIDERS[name] for name in names]
    ready = [provider for provider in wanted if provider.ready]
    if not ready:
        keys = " or ".join(provider.key_variable for provider in wanted)
        raise BadInput(f"{who} needs a model key. Set {keys}, or try it for free with --model scripted:FILE.")
    for provider in ready:
        provider.check()
    return [provider.name for provider in ready]


def container_env(names: Iterable[ProviderName]) -> dict[str, str]:
    """Returns the providers' variables for a container: a placeholder key, and the relay's address."""
    env = {}
    for name in names:
        provider = PROVIDERS[name]
        env[provider.key_variable] = PLACEHOLDER
        env[provider.url_variable] = f"http://127.0.0.1:{MODEL_PORT}{provider.url_suffix}"
    return env
