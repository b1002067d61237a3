"""Reads a provider's failure in the same way, whether it came as an HTTP status or inside a reply."""

import html
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http.client import responses as status_phrases
from typing import Any, Self

from runner.errors import Fault
from runner.gateway.calls import JsonObject, objects_in
from runner.gateway.gateway import PATIENCE_SECONDS
from runner.gateway.routes.base import Route
from runner.text import one_line

# The gateway starts its own reply with this when it gets none.
UNREACHABLE = "airlock: the provider cannot be reached"
# The status of a call that the provider never finished answering.
NO_STATUS = 0
_MAX_MESSAGE_LENGTH = 300
_CODE_KEYS = ("code", "type", "status", "reason", "error_code", "error_type", "quotaId")
# Codes are looked for in these nested fields only. Others may hold a copy of the agent's request.
_DETAIL_KEYS = ("details", "violations", "metadata")
# The status that an error inside a reply would have had over HTTP, by a part of its code.
_STATUS_BY_CODE = {
    "rate_limit|quota|resource_exhausted|too_many|slow_down|(spend|usage)_limit": 429,
    "overloaded": 529,
    "authenticat|api_key": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "timeout|deadline": 504,
    "api_error|server_error|internal|unavailable": 500,
}
# These patterns need not be complete. They only save waiting for a control call, which finds all the rest.
_ACCOUNT_CODE = re.compile(r"api_key_invalid|insufficient_quota|(spend|usage)_limit|budget_exceeded|perday")
_LONG_LIMIT = re.compile(
    r"per.?(day|week|month)|daily|weekly|monthly|(spend|spending|usage).(limit|cap)", re.IGNORECASE
)
_SHORT_LIMIT = re.compile(r"per.?(min|sec)", re.IGNORECASE)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|$)|<[^<>]*>", re.IGNORECASE | re.DOTALL)
_RETRY_DELAY = re.compile(r'(?:"retryDelay":\s*"|try again in )(\d+(?:\.\d+)?)s\b')


@dataclass(frozen=True)
class ProviderFailure:
    """Describes how a provider failed one call, without saying whose fault that is."""

    status: int
    # The provider's own words. They may quote the agent's request.
    message: str
    # The error codes, in lower case. Only the provider fills these in, so an agent cannot forge them.
    codes: str = ""
    retry_after: float | None = None
    # Whether the provider said that another attempt is of no use.
    is_final: bool = False

    @classmethod
    def from_response(cls, status: int, body: str, headers: Mapping[str, str]) -> Self:
        """Reads an HTTP error, whose body may be JSON, HTML or plain text."""
        error = _error_in(body)
        message = _message_in(error) or _plain_text(body) or status_phrases.get(status, "no reason given")
        if location := headers.get("location"):
            message += f" (redirected to {location.partition('?')[0]})"
        return cls(
            status,
            one_line(message, _MAX_MESSAGE_LENGTH),
            codes=" ".join(_codes_in(error)),
            retry_after=_retry_after(headers, body),
            is_final=headers.get("x-should-retry") == "false",
        )

    @classmethod
    def from_event(cls, error: JsonObject, headers: Mapping[str, str]) -> Self:
        """Reads an error that came inside a reply with status 200."""
        return cls.from_response(_equivalent_status(error), json.dumps({"error": error}), headers)

    @property
    def refuses_account(self) -> bool:
        """Whether the key, the credit or a spending cap stands in the way, so that waiting will not help."""
        is_long_wait = (self.retry_after or 0) > PATIENCE_SECONDS
        if self.status == 402:
            return self.retry_after is None or is_long_wait
        if self.status == 401 or _ACCOUNT_CODE.search(self.codes):
            return True
        if self.status == 429:
            names_a_cap = bool(_LONG_LIMIT.search(self.message)) and not _SHORT_LIMIT.search(self.message)
            return is_long_wait or names_a_cap or (self.is_final and self.retry_after is None)
        return self.message.startswith("Your credit balance is too low")

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later."""
        return (self.status in (402, 408, 429) or self.status >= 500) and not self.refuses_account

    def as_fault(self, route: Route, model: str) -> Fault:
        """Returns the error that the trial ends with if this failure is the provider's fault."""
        words = self.message.rstrip(".")
        if self.status in (401, 403) or "api_key" in self.codes:
            if route.lacks_key:
                keys = " or ".join(route.key_variables)
                return Fault(
                    "auth", f"{route.name} refused a call with no key ({self.status}: {words}). Set {keys}."
                )
            refusal = f"{route.name} refused {route.credential_name} ({self.status}: {words})"
            return Fault("auth", f"{refusal}. Check the key and the address.")
        message = f"{route.name} answered {self.status} for {one_line(model, 80)}: {words}."
        if words.startswith(UNREACHABLE):
            message = f"{route.name} cannot be reached{words.removeprefix(UNREACHABLE)}."
        return Fault("auth" if self.refuses_account else "provider", message, transient=self.is_transient)


def _equivalent_status(error: JsonObject) -> int:
    codes = [code for code in _codes_in(error) if code != "error"]
    if not codes:
        # The stream simply broke.
        return 502
    for code in codes:
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
    for pattern, status in _STATUS_BY_CODE.items():
        if re.search(pattern, " ".join(codes)):
            return status
    # The code is unknown, and this status leaves the decision to a control call.
    return 400


def _error_in(body: str) -> JsonObject:
    """Returns the `error` object of a JSON body, or the whole body if it has none."""
    try:
        whole = objects_in(json.loads(body))[0]
    except (ValueError, RecursionError, IndexError):
        return {}
    errors = objects_in(whole.get("error"))
    return errors[0] if errors else whole


def _message_in(error: JsonObject) -> str:
    for key in ("message", "error", "detail"):
        text = error.get(key)
        if text and isinstance(text, str):
            return text
    return ""


def _plain_text(body: str) -> str:
    if body.lstrip().startswith("<"):
        body = _MARKUP.sub(" ", body)
    return html.unescape(body).strip()


def _codes_in(value: Any) -> Iterator[str]:
    for part in objects_in(value):
        for key, inner in part.items():
            if key in _CODE_KEYS and inner and isinstance(inner, str | int):
                yield str(inner).lower()
            elif key in _DETAIL_KEYS:
                yield from _codes_in(inner)


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    """Returns the seconds that the provider asks to wait, from either of two headers or from the body."""
    header = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    found = _RETRY_DELAY.search(body)
    return float(found[1]) if found else None
