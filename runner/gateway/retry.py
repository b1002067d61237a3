"""Makes a call again while its failure may clear and none of its output has begun."""

import asyncio
import time
from collections.abc import Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential, wait_random

from runner.gateway.answer import Answer
from runner.gateway.calls import Call, Model
from runner.gateway.failures import Failure
from runner.gateway.gateway import PATIENCE_SECONDS, Access, Standing
from runner.gateway.stopwatch import Stopwatch
from runner.gateway.upstream import UNREACHABLE

ATTEMPTS = 8
ATTEMPTS_TO_CONNECT = 4
_BACKOFF = wait_exponential(multiplier=0.5, max=30) + wait_random(0, 0.25)


class Retrier:
    """One trial's retries. `waiting` runs while the trial is held up, and is taken off the agent's clock."""

    def __init__(self, model: Model, access: Access) -> None:
        self.model = model
        self.access = access
        self.waiting = Stopwatch()
        self.retries = 0

    async def ask(
        self,
        call: Call,
        standing: Standing,
        before_attempt: Callable[[], None],
        on_failure: Callable[[Failure], None],
    ) -> Answer:
        """Returns the last attempt's answer. `before_attempt` raises if the call is no longer wanted."""

        async def attempt() -> Answer:
            while (pause := min(standing.resume_at - time.monotonic(), self._patience_left)) > 0:
                await self._wait(pause)
            before_attempt()
            return await Answer.to(call, self.model)

        def is_hopeless(state: RetryCallState) -> bool:
            attempts = ATTEMPTS_TO_CONNECT if UNREACHABLE in _failure(state).message else ATTEMPTS
            return state.attempt_number >= attempts or state.upcoming_sleep > self._patience_left

        async def hold_the_run(state: RetryCallState) -> None:
            self.retries += 1
            on_failure(failure := _failure(state))
            now, pause = time.monotonic(), state.upcoming_sleep
            # Trials that meet the same outage tell of it once.
            if pause >= 1 and standing.resume_at <= now:
                self.access.tell(f"{call.provider} answered {failure.status}. Trying again in {pause:.0f} s.")
            standing.resume_at = max(standing.resume_at, now + pause)
            await _answer(state).close()

        retrying = AsyncRetrying(
            retry=retry_if_result(_may_clear),
            wait=_pause,
            stop=is_hopeless,
            before_sleep=hold_the_run,
            sleep=self._wait,
            retry_error_callback=_answer,
        )
        return await retrying(attempt)

    @property
    def _patience_left(self) -> float:
        return PATIENCE_SECONDS - self.waiting.seconds

    async def _wait(self, seconds: float) -> None:
        with self.waiting.running(), self.access.pause_clock():
            await asyncio.sleep(seconds)


def _may_clear(answer: Answer) -> bool:
    return answer.failure is not None and answer.failure.is_transient and not answer.has_output


def _answer(state: RetryCallState) -> Answer:
    assert state.outcome
    answer: Answer = state.outcome.result()
    return answer


def _failure(state: RetryCallState) -> Failure:
    failure = _answer(state).failure
    assert failure
    return failure


def _pause(state: RetryCallState) -> float:
    asked = _failure(state).retry_after
    return _BACKOFF(state) if asked is None else asked
