"""Matches patterns for `runner.regexes`, as a separate process that ends when its standard input does."""

import pickle
import resource
import signal
import sys
from contextlib import suppress


def main(max_bytes: int) -> None:
    """Answers each pickled request, (pattern, text, CPU seconds), with the match's span or None."""
    # Unhandled, the timer's signal ends the process. A handler could not interrupt every search.
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    # The limit may be lower already, and macOS refuses one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))
    while True:
        pattern, text, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        found = pattern.search(text)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        pickle.dump(found.span() if found else None, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        main(max_bytes=int(sys.argv[1]))
