"""A provider's failure, read the same way whether it came as an HTTP status or inside a reply."""

import html
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any, Self

from runner.errors import Fault
from runner.gateway.calls import mappings
from runner.gateway.gateway import PATIENCE_SECONDS
from runner.gateway.providers import PROVIDERS, ProviderName
from runner.text import one_line

# The status of a call that the provider never finished answering.
NO_STATUS = 0
_CODE_KEYS = ("code", "type", "status", "reason", "error_code", "error_type", "quotaId")
# Other nested fields may hold a copy of the agent's request.
_DETAIL_KEYS = ("details", "violations", "metadata")
# The status that an error inside a reply would have had over HTTP, by a part of its code.
_STATUSES = {
    "rate_limit|quota|resource_exhausted|too_many|slow_down|(spend|usage)_limit": 429,
    "overloaded": 529,
    "authenticat|api_key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "timeout|deadline": 504,
    "api_error|server_error|internal|unavailable": 500,
}
# These only spare the wait for a control, which finds every other refusal of an account.
_ACCOUNT_CODE = re.compile(r"api_key_invalid|insufficient_quota|(spend|usage)_limit|budget_exceeded|perday")
_CAP = re.compile(r"per.?(day|week|month)|daily|weekly|monthly|(spend|spending|usage).(limit|cap)", re.I)
_SHORT_WINDOW = re.compile(r"per.?(min|sec)", re.I)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|$)|<[^<>]*>", re.I | re.S)


@dataclass(frozen=True)
class Failure:
    status: int
    # In the provider's own words.
    message: str
    # The fields that a provider fills itself, in lower case. A message may quote the agent's request.
    codes: str = ""
    retry_after: float | None = None
    # Whether the provider said that another attempt is of no use.
    is_final: bool = False

    @classmethod
    def of_response(cls, status: int, body: str, headers: Mapping[str, str]) -> Self:
        error = _error_in(body)
        message = _message(error) or _plain_text(body) or responses.get(status, "no reason given")
        if location := headers.get("location"):
            message += f" (redirected to {location.partition('?')[0]})"
        is_final = headers.get("x-should-retry") == "false"
        return cls(
            status, one_line(message, 300), " ".join(_codes(error)), _retry_after(headers, body), is_final
        )

    @classmethod
    def of_event(cls, error: dict[str, Any], headers: Mapping[str, str]) -> Self:
        """An error with an unknown code gets 400, so a control decides. With no code, the stream broke."""
        codes = [code for code in _codes(error) if code != "error"]
        numbers = (int(code) for code in codes if re.fullmatch(r"[45]\d\d", code))
        known = (status for pattern, status in _STATUSES.items() if re.search(pattern, " ".join(codes)))
        status = next(numbers, None) or next(known, None) or (400 if codes else 502)
        return cls.of_response(status, json.dumps({"error": error}), headers)

    @property
    def refuses_account(self) -> bool:
        """Whether the key, the credit or a cap stands in the way, so that waiting will not help."""
        is_long_wait = (self.retry_after or 0) > PATIENCE_SECONDS
        if self.status == 402:
            return self.retry_after is None or is_long_wait
        if self.status == 401 or _ACCOUNT_CODE.search(self.codes):
            return True
        if self.status == 429:
            names_a_cap = bool(_CAP.search(self.message)) and not _SHORT_WINDOW.search(self.message)
            return is_long_wait or names_a_cap or (self.is_final and self.retry_after is None)
        return self.message.startswith("Your credit balance is too low")

    @property
    def is_transient(self) -> bool:
        return (self.status in (402, 408, 429) or self.status >= 500) and not self.refuses_account

    def as_fault(self, provider: ProviderName, model: str) -> Fault:
        words = self.message.rstrip(".")
        if self.status in (401, 403) or "api_key" in self.codes:
            key = PROVIDERS[provider].key_variable
            return Fault(
                "auth", f"{provider} refused {key} ({self.status}: {words}). Check the key and the address."
            )
        message = f"{provider} answered {self.status} for {one_line(model, 80)}: {words}."
        return Fault("auth" if self.refuses_account else "provider", message, transient=self.is_transient)


def _error_in(body: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError, IndexError):
        whole = mappings(json.loads(body))[0]
        return next(iter(mappings(whole.get("error"))), whole)
    return {}


def _message(error: dict[str, Any]) -> str:
    texts = (error.get(key) for key in ("message", "error", "detail"))
    return next((text for text in texts if text and isinstance(text, str)), "")


def _plain_text(body: str) -> str:
    return html.unescape(_MARKUP.sub(" ", body) if body.lstrip().startswith("<") else body).strip()


def _codes(value: Any) -> Iterator[str]:
    for part in mappings(value):
        for key, inner in part.items():
            if key in _CODE_KEYS and inner and isinstance(inner, str | int):
                yield str(inner).lower()
            elif key in _DETAIL_KEYS:
                yield from _codes(inner)


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """Returns the seconds to wait, from either header or from the body."""
    header = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    found = re.search(r'(?:"retryDelay":\s*"|try again in )(\d+(?:\.\d+)?)s\b', body)
    return float(found[1]) if found else None
