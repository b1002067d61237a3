"""Matches the regular expressions that users write, within limits on CPU time and memory.

Python's `re` holds the interpreter's lock and can take exponential time. Each search therefore runs in a
worker process, where it cannot stall other trials.
"""

import atexit
import pickle
import re
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MAX_SECONDS = 10.0
# A repeat that matches nothing, as in (a|){999999999}, takes 500 MB a second.
_MAX_WORKER_BYTES = 2 << 30
_POLL_MILLISECONDS = 100

Span = tuple[int, int]
_idle_workers: list[subprocess.Popen[bytes]] = []


class TooSlow(Exception):
    """The search ran out of time or memory. The message names the pattern and the fix."""


def compiled(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiles a user's pattern. Raises a ValueError that names the fix if it is not usable."""
    try:
        return re.compile(pattern, flags)
    except re.error as error:
        raise ValueError(
            f"is not a regular expression ({error}). Put \\ before a literal ( [ * + or ?"
        ) from None
    except (OverflowError, ValueError):
        raise ValueError("has a repeat count that is too large. Use * or + instead") from None
    except RecursionError:
        raise ValueError("nests too many groups. Simplify it") from None


def search(
    pattern: str | re.Pattern[str],
    text: str,
    seconds: float = MAX_SECONDS,
    while_waiting: Callable[[], None] = lambda: None,
) -> Span | None:
    """Returns where the first match starts and ends, or None. Raises TooSlow after `seconds` of CPU time.

    `while_waiting` is called ten times a second, and may raise to abandon the search.
    """
    regex = re.compile(pattern)
    worker = _take_worker()
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((regex, text, seconds), worker.stdin)
        worker.stdin.flush()
        answers = select.poll()
        answers.register(worker.stdout, select.POLLIN)
        while not answers.poll(_POLL_MILLISECONDS):
            while_waiting()
        span: Span | None = pickle.load(worker.stdout)
    except BaseException as error:
        _stop(worker)
        if isinstance(error, EOFError):
            cost = f"over {seconds:g} s" if worker.returncode == -signal.SIGVTALRM else "too much memory"
            raise TooSlow(
                f"the pattern {regex.pattern[:100]} took {cost} to match. "
                "Avoid a repeat inside a repeat, and several .* in a row"
            ) from None
        raise
    _idle_workers.append(worker)
    return span


def _take_worker() -> subprocess.Popen[bytes]:
    """Returns an idle worker that is still alive, or starts a new one."""
    # Another thread may take the last worker between a test for emptiness and the pop.
    with suppress(IndexError):
        while True:
            worker = _idle_workers.pop()
            if worker.poll() is None:
                return worker
            _stop(worker)
    script = Path(__file__).with_name("regex_worker.py")
    command = [sys.executable, "-I", "-S", str(script), str(_MAX_WORKER_BYTES)]
    # A session of its own keeps Ctrl-C from reaching the worker.
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _stop(worker: subprocess.Popen[bytes]) -> None:
    # Leaving the `with` block closes the worker's pipes and waits for it to end.
    with suppress(OSError), worker:
        worker.kill()


@atexit.register
def _stop_idle_workers() -> None:
    while _idle_workers:
        _stop(_idle_workers.pop())
