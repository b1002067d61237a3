"""Reads tokens off a reply as it passes, and prices them."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from runner.gateway.calls import Call, mappings
from runner.gateway.providers import PROVIDERS, ProviderName
from runner.results import Usage

# Of a longer event only the end is kept, which is where every provider puts the usage.
KEPT_BYTES = 1 << 20
_USAGE_KEY = re.compile(r'"usage(?:Metadata)?"\s*:\s*(?=\{)')
# A stream that began with 200 may still end on the provider's fault.
_STREAM_FAULTS = {
    "overloaded": 529,
    "rate_limit": 429,
    "api_error": 500,
    "server_error": 500,
    "unavailable": 503,
}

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


class Meter:
    """One reply's."""

    def __init__(self, call: Call, content_type: str) -> None:
        self.call = call
        self.model = call.model
        self.is_stream = "event-stream" in content_type
        self.pending = bytearray()
        self.reported: dict[str, int] = {}
        self.fault: tuple[int, str] | None = None

    def feed(self, chunk: bytes) -> None:
        *ends, rest = chunk.split(b"\n") if self.is_stream else [chunk]
        for end in ends:
            self.pending += end
            self._read_pending()
        self.pending += rest
        del self.pending[:-KEPT_BYTES]

    def finish(self) -> Usage:
        self._read_pending()
        counts = {
            name: sum(self.reported.get(source, 0) for source in sources)
            for name, sources in _FIELDS[self.call.protocol].items()
        }
        cost = price(self.call.provider, self.model, counts) if self.reported else None
        return Usage.model_validate(counts | {"calls": 1, "cost_usd": cost})

    def _read_pending(self) -> None:
        data, self.pending = self.pending, bytearray()
        if b'"usage' not in data and b'"error"' not in data:
            return
        text = data.decode(errors="replace").removeprefix("data:")
        try:
            events = mappings(json.loads(text))
        except (ValueError, RecursionError):
            events = []
            for found in list(_USAGE_KEY.finditer(text))[-1:]:
                with suppress(ValueError):
                    self._count(json.JSONDecoder().raw_decode(text, found.end())[0])
        for event in events:
            for part in (event, *mappings(event.get("message") or event.get("response"))):
                self.model = str(part.get("model") or part.get("modelVersion") or self.model)
                self._count(part.get("usage") or part.get("usageMetadata"))
                for error in mappings(part.get("error")):
                    kind = " ".join(str(error.get(key)) for key in ("type", "code", "status")).lower()
                    for status in (status for word, status in _STREAM_FAULTS.items() if word in kind):
                        self.fault = status, str(error.get("message"))

    def _count(self, usage: Any, prefix: str = "") -> None:
        for key, value in usage.items() if isinstance(usage, dict) else ():
            self._count(value, f"{key}.")
            # Counts are running totals, and a later event may leave one at 0.
            if isinstance(value, int):
                self.reported[prefix + key] = max(value, self.reported.get(prefix + key, 0))


def price(provider: ProviderName, model: str, counts: dict[str, int]) -> float | None:
    """At the configured server's prices if it is a known one, else at the provider's own."""
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    try:
        seller = get_snapshot().find_provider(None, None, PROVIDERS[provider].url).id
    except LookupError:
        seller = "google" if provider == "gemini" else provider
    try:
        usage = genai_prices.Usage(**{name: count for name, count in counts.items() if count})
        return float(genai_prices.calc_price(usage, model, provider_id=seller).total_price)
    except (LookupError, ValueError):
        return None


def add_usage(total: Usage, more: Usage) -> Usage:
    """One call of unknown cost makes the sum unknown."""
    costs = [usage.cost_usd for usage in (total, more) if usage.calls]
    sums = {name: count + getattr(more, name) for name, count in total if name != "cost_usd"}
    known = [cost for cost in costs if cost is not None]
    return Usage(**sums, cost_usd=round(sum(known), 10) if costs and known == costs else None)


class Stopwatch:
    """Runs while anyone is inside `running`, so overlapping calls count once. Any thread may read it."""

    def __init__(self) -> None:
        self.inside = 0
        self.state: tuple[float, float | None] = 0.0, None

    @property
    def seconds(self) -> float:
        total, since = self.state
        return total if since is None else total + time.monotonic() - since

    @contextmanager
    def running(self) -> Iterator[None]:
        self.inside += 1
        self.state = self.seconds, time.monotonic()
        try:
            yield
        finally:
            self.inside -= 1
            self.state = self.seconds, time.monotonic() if self.inside else None
