"""The model providers: where each is, which variables name it, and what a container is told instead."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from runner.errors import BadInput

ProviderName = Literal["anthropic", "openai", "gemini"]
MODEL_PORT = 17311
PROXY_PORT = 17312
PLACEHOLDER = "airlock-placeholder"


@dataclass(frozen=True)
class Provider:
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
        """OpenAI-compatible servers of one's own often take no key."""
        return bool(self.key) or (self.name == "openai" and self.url != self.default_url)

    @property
    def credentials(self) -> dict[str, str]:
        scheme = "Bearer " if self.key_header == "authorization" else ""
        return {self.key_header: scheme + self.key} if self.key else {}

    def check(self) -> None:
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
    provider.name: provider
    for provider in (
        Provider(
            "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "x-api-key"
        ),
        Provider(
            "openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1", "authorization", "/v1"
        ),
        Provider(
            "gemini",
            "GEMINI_API_KEY",
            "GOOGLE_GEMINI_BASE_URL",
            "https://generativelanguage.googleapis.com",
            "x-goog-api-key",
        ),
    )
}


def ready_providers(names: Iterable[ProviderName], who: str) -> list[ProviderName]:
    """Those of `names` that this host can call. There must be one."""
    wanted = [PROVIDERS[name] for name in names]
    ready = [provider for provider in wanted if provider.ready]
    if not ready:
        keys = " or ".join(provider.key_variable for provider in wanted)
        raise BadInput(f"{who} needs a model key. Set {keys}, or try it for free with --model scripted:FILE.")
    for provider in ready:
        provider.check()
    return [provider.name for provider in ready]


def stand_ins(names: Iterable[ProviderName]) -> dict[str, str]:
    """The providers' variables as a container finds them."""
    env = {}
    for provider in (PROVIDERS[name] for name in names):
        env[provider.key_variable] = PLACEHOLDER
        env[provider.url_variable] = f"http://127.0.0.1:{MODEL_PORT}{provider.url_suffix}"
    return env
