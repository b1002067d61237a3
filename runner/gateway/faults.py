"""What a provider's failure means: try again, end the trial as an error, or end the run."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential, wait_random

from runner.gateway.calls import Call, Model, Reply, mappings
from runner.gateway.hub import PATIENCE_SECONDS, Access, Standing
from runner.gateway.meter import Stopwatch
from runner.gateway.upstream import UNREACHABLE
from runner.text import one_line

ATTEMPTS = 8
ATTEMPTS_TO_CONNECT = 4
_BACKOFF = wait_exponential(multiplier=0.5, max=30) + wait_random(0, 0.25)
# Refusals that come under another status than 401.
_DEAD_KEY = ("API_KEY_INVALID", "insufficient_quota")
_UNKNOWN_MODEL = re.compile(r"model_not_found|invalid model|not a valid model|unknown model", re.IGNORECASE)


class Retrier:
    """One trial's retries. `waiting` runs while the trial is held up, and is taken off the agent's clock."""

    def __init__(self, model: Model, access: Access, on_failure: Callable[[Call, Reply], None]) -> None:
        self.model = model
        self.access = access
        self.on_failure = on_failure
        self.waiting = Stopwatch()
        self.retries = 0

    async def ask(self, call: Call, standing: Standing, is_wanted: Callable[[], bool]) -> Reply:
        async def attempt() -> Reply:
            while (pause := min(standing.resume_at - time.monotonic(), self._patience_left)) > 0:
                await self._wait(pause)
            if not is_wanted():
                raise ConnectionResetError
            return await self.model(call)

        def is_hopeless(state: RetryCallState) -> bool:
            attempts = ATTEMPTS_TO_CONNECT if UNREACHABLE in _reply(state).error else ATTEMPTS
            return state.attempt_number >= attempts or state.upcoming_sleep > self._patience_left

        def hold_the_run(state: RetryCallState) -> None:
            self.retries += 1
            self.on_failure(call, _reply(state))
            now, pause = time.monotonic(), state.upcoming_sleep
            # Trials that meet the same outage tell of it once.
            if pause >= 1 and standing.resume_at <= now:
                self.access.tell(
                    f"{call.provider} answered {_reply(state).status}. Trying again in {pause:.0f} s."
                )
            standing.resume_at = max(standing.resume_at, now + pause)

        retrying = AsyncRetrying(
            retry=retry_if_result(is_transient),
            wait=_pause,
            stop=is_hopeless,
            before_sleep=hold_the_run,
            sleep=self._wait,
            retry_error_callback=_reply,
        )
        return await retrying(attempt)

    @property
    def _patience_left(self) -> float:
        return PATIENCE_SECONDS - self.waiting.seconds

    async def _wait(self, seconds: float) -> None:
        with self.waiting.running(), self.access.pause_clock():
            await asyncio.sleep(seconds)


def _reply(state: RetryCallState) -> Reply:
    assert state.outcome
    reply: Reply = state.outcome.result()
    return reply


def _pause(state: RetryCallState) -> float:
    asked = retry_after(_reply(state))
    return _BACKOFF(state) if asked is None else asked


def retry_after(reply: Reply) -> float | None:
    """Seconds, from either header or from Gemini's body."""
    header = reply.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(reply.headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    found = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', reply.error)
    return float(found[1]) if found else None


def is_transient(reply: Reply) -> bool:
    return (reply.status == 429 or reply.status >= 500) and not refuses_key(reply)


def refuses_key(reply: Reply) -> bool:
    # Only in the fields that a provider fills: a message may quote the agent's request.
    error = _error(reply)
    codes = [
        error.get("code"),
        error.get("type"),
        *(part.get("reason") for part in mappings(error.get("details"))),
    ]
    is_broke = str(error.get("message")).startswith("Your credit balance is too low")
    return reply.status in (401, 402) or is_broke or any(code in _DEAD_KEY for code in codes)


def lacks_model(reply: Reply) -> bool:
    return reply.status == 404 or bool(_UNKNOWN_MODEL.search(reply.error))


def explain(reply: Reply) -> str:
    return one_line(str(_error(reply).get("message") or reply.error), 300)


def _error(reply: Reply) -> dict[str, object]:
    with suppress(ValueError, LookupError):
        return mappings(mappings(json.loads(reply.error))[0]["error"])[0]
    return {}
