"""Pulls images, waits for a busy registry, and explains why an image cannot be had."""

import re
from collections.abc import Callable

from tenacity import RetryCallState, Retrying, retry_if_result, stop_after_attempt, wait_exponential

from runner.sandbox.docker import platforms
from runner.sandbox.docker.engine import ENGINE_ERRORS, Engine, cause_of

_ATTEMPTS = 6
_BACKOFF = wait_exponential(multiplier=2)
_BUSY = re.compile(r"(?i)toomanyrequests|too many requests|bad gateway|service unavailable|gateway time-?out")
_NO_SUCH_PLATFORM = re.compile(
    r"no matching manifest|no match for platform|does not (match|provide) the specified platform"
)


def pull(engine: Engine, name: str) -> str | None:
    """Pulls an image. Returns None if that worked, and otherwise the reason why not."""

    def attempt() -> str | None:
        engine.check_open()
        try:
            for event in engine.api.pull(name, stream=True, decode=True):
                if "error" in event:
                    return str(event["error"])
        except ENGINE_ERRORS as error:
            return cause_of(error)
        return None

    return with_retries(engine, attempt)


def with_retries(engine: Engine, attempt: Callable[[], str | None]) -> str | None:
    """Repeats a pull or a build for about a minute while a registry is busy. Returns its last failure."""

    def announce(state: RetryCallState) -> None:
        engine.notify(f"The registry is busy. Trying again in {state.upcoming_sleep:.0f} s.")

    def sleep(seconds: float) -> None:
        engine.closing.wait(seconds)

    retrying = Retrying(
        retry=retry_if_result(is_busy),
        wait=_BACKOFF,
        stop=stop_after_attempt(_ATTEMPTS),
        before_sleep=announce,
        sleep=sleep,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(attempt)


def is_busy(failure: str | None) -> bool:
    """In a build's log, only the last line is the builder's own."""
    return bool(failure and _BUSY.search(failure.strip().rpartition("\n")[2]))


def advice(engine: Engine, failure: str) -> str | None:
    """Says how to fix a failed pull or build, if the registry or the image's CPU is the cause."""
    if is_busy(failure):
        return "The registry is refusing requests for now. Try later, or raise its limit with `docker login`."
    if _NO_SUCH_PLATFORM.search(failure):
        return (
            f"The image is not published for that CPU (this engine is {platforms.native(engine)}). "
            "Set the task's `platform` to one that it has."
        )
    if "exec format error" in failure:
        return f"The image is for another CPU than {platforms.native(engine)}. {platforms.EMULATION_ADVICE}"
    if "docker-credential-" in failure:
        return "Install that credential helper, or remove it from Docker's config.json."
    return None
