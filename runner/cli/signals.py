"""Turns the signals that ask a program to stop into a KeyboardInterrupt in the main thread."""

import os
import signal
import threading
import time
from functools import cache

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPEAT_SECONDS = 0.05


def treat_signals_as_interrupts() -> None:
    """Makes SIGTERM and a lost terminal clean up as Ctrl-C does. Under nohup, SIGHUP stays ignored."""
    for number in _STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    _start_forwarding()


def _interrupt(*_: object) -> None:
    # A second signal must not cut short the removal of containers.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


@cache
def _start_forwarding() -> None:
    """Makes sure that a signal wakes the main thread, which alone runs Python's handlers.

    The kernel may give a signal to any thread. A main thread that waits for a lock would then wait on.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=_forward, args=(reader, threading.get_ident()), daemon=True).start()


def _forward(reader: int, main_thread: int) -> None:
    while numbers := os.read(reader, 1):
        if numbers[0] in _STOP_SIGNALS:
            time.sleep(_REPEAT_SECONDS)
            # `_interrupt` removes itself when it runs.
            if signal.getsignal(numbers[0]) is _interrupt:
                signal.pthread_kill(main_thread, numbers[0])
