"""Defines the three APIs that a container can call, and the variables that point its programs at them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

ProviderName = Literal["anthropic", "openai", "gemini"]
# The relay listens on these ports of a container's loopback.
MODEL_PORT = 17311
PROXY_PORT = 17312
# A container gets this instead of a real key.
PLACEHOLDER = "airlock-placeholder"


@dataclass(frozen=True)
class Provider:
    """Names the variables in which a provider's clients look for its key and its address."""

    key_variable: str
    url_variable: str
    # What its clients expect a base URL to end with.
    url_suffix: str = ""


PROVIDERS: dict[ProviderName, Provider] = {
    "anthropic": Provider("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openai": Provider("OPENAI_API_KEY", "OPENAI_BASE_URL", url_suffix="/v1"),
    "gemini": Provider("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
}


def container_env(names: Iterable[ProviderName]) -> dict[str, str]:
    """Returns the providers' variables for a container: a placeholder key, and the relay's address."""
    env = {}
    for name in names:
        provider = PROVIDERS[name]
        env[provider.key_variable] = PLACEHOLDER
        env[provider.url_variable] = f"http://127.0.0.1:{MODEL_PORT}{provider.url_suffix}"
    return env
