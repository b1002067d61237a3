"""Makes a call again for as long as its failure may clear and none of its output has begun."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential, wait_random

from runner.gateway.calls import Call, Model
from runner.gateway.gateway import PATIENCE_SECONDS, Access, ProviderState
from runner.gateway.routes import route_of
from runner.gateway.server.failures import UNREACHABLE, ProviderFailure
from runner.gateway.server.replies import MonitoredReply

ATTEMPTS = 8
ATTEMPTS_TO_CONNECT = 4
BACKOFF = wait_exponential(multiplier=0.5, max=30) + wait_random(0, 0.25)
# The user is not told about a shorter pause.
_NOTICEABLE_PAUSE_SECONDS = 1


class Stopwatch:
    """Measures the time during which any `running` block is open, so that overlapping blocks count once."""

    def __init__(self) -> None:
        self._open_blocks = 0
        # The seconds so far, and when the watch last started. They are one value, so any thread may read it.
        self._state: tuple[float, float | None] = (0.0, None)

    @property
    def seconds(self) -> float:
        total, running_since = self._state
        if running_since is None:
            return total
        return total + time.monotonic() - running_since

    @contextmanager
    def running(self) -> Iterator[None]:
        self._open_blocks += 1
        self._state = (self.seconds, time.monotonic())
        try:
            yield
        finally:
            self._open_blocks -= 1
            running_since = time.monotonic() if self._open_blocks else None
            self._state = (self.seconds, running_since)


class Retrier:
    """Retries one trial's calls. While one call backs off, no trial of the run calls that provider."""

    def __init__(self, model: Model, access: Access) -> None:
        self._model = model
        self._access = access
        # Runs while the trial is backing off. This time does not count against the agent's limit.
        self.waiting = Stopwatch()
        self.retries = 0

    async def request(
        self,
        call: Call,
        provider: ProviderState,
        before_attempt: Callable[[], None],
        before_retry: Callable[[ProviderFailure], None],
    ) -> MonitoredReply:
        """Returns the last attempt's reply. `before_attempt` should raise if the call is no longer wanted."""

        async def attempt() -> MonitoredReply:
            while (pause := min(provider.resume_at - time.monotonic(), self._seconds_left)) > 0:
                await self._wait(pause)
            before_attempt()
            return await MonitoredReply.request(call, self._model)

        async def back_off(state: RetryCallState) -> None:
            self.retries += 1
            failure = _last_failure(state)
            before_retry(failure)
            now = time.monotonic()
            pause = state.upcoming_sleep
            # When several trials meet the same outage, only the first reports it.
            if pause >= _NOTICEABLE_PAUSE_SECONDS and provider.resume_at <= now:
                notice = f"{route_of(call).name} answered {failure.status}. Trying again in {pause:.0f} s."
                self._access.notify(notice)
            provider.resume_at = max(provider.resume_at, now + pause)
            await _last_reply(state).close()

        retrying = AsyncRetrying(
            retry=retry_if_result(_can_retry),
            wait=_pause_seconds,
            stop=self._should_give_up,
            before_sleep=back_off,
            sleep=self._wait,
            retry_error_callback=_last_reply,
        )
        return await retrying(attempt)

    @property
    def _seconds_left(self) -> float:
        return PATIENCE_SECONDS - self.waiting.seconds

    def _should_give_up(self, state: RetryCallState) -> bool:
        attempts = ATTEMPTS_TO_CONNECT if UNREACHABLE in _last_failure(state).message else ATTEMPTS
        return state.attempt_number >= attempts or state.upcoming_sleep > self._seconds_left

    async def _wait(self, seconds: float) -> None:
        with self.waiting.running(), self._access.pause_clock():
            await asyncio.sleep(seconds)


def _can_retry(reply: MonitoredReply) -> bool:
    return reply.failure is not None and reply.failure.is_transient and not reply.has_output


def _last_reply(state: RetryCallState) -> MonitoredReply:
    assert state.outcome
    reply: MonitoredReply = state.outcome.result()
    return reply


def _last_failure(state: RetryCallState) -> ProviderFailure:
    failure = _last_reply(state).failure
    assert failure
    return failure


def _pause_seconds(state: RetryCallState) -> float:
    retry_after = _last_failure(state).retry_after
    return BACKOFF(state) if retry_after is None else retry_after
