"""The process in which `runner.regexes` matches patterns. It ends when its standard input does."""

import pickle
import resource
import signal
import sys
from contextlib import suppress

# A repeat that matches nothing, as in (a|){999999999}, takes 500 MB a second.
_MAX_BYTES = 2 << 30


def main() -> None:
    # Unhandled, the timer's signal ends the process. A handler could not interrupt every search.
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    # The limit may be lower already, and macOS refuses one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_BYTES, _MAX_BYTES))
    while True:
        pattern, text, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        found = pattern.search(text)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        pickle.dump(found and found.span(), sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        main()
