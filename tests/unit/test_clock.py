"""Tests what a Deadline counts. A stop of the whole process is tested with real containers."""

import re
import time

from runner.sandbox.clock import LATE_SECONDS, Deadline, stalls


def test_a_deadline_counts_down_while_a_command_runs():
    deadline = Deadline(10)
    with deadline.running():
        time.sleep(0.01)
    assert deadline.remaining < 10


def test_a_deadline_stands_still_between_commands():
    deadline = Deadline(10)
    with deadline.running():
        pass
    remaining = deadline.remaining
    time.sleep(0.01)
    assert deadline.remaining == remaining


def test_a_deadline_stays_paused_until_the_last_of_overlapping_pauses_ends():
    deadline = Deadline(10)
    with deadline.paused(), deadline.running():
        with deadline.paused():
            time.sleep(0.01)
        time.sleep(0.01)
    assert deadline.remaining == 10


def hold_the_interpreter(seconds):
    """Keeps all other threads from running for at least `seconds`, and returns for how long it did."""
    held = 0
    length = 20
    while held < seconds:
        length += 1
        began = time.monotonic()
        # A search holds the interpreter's lock, as parsing an agent's huge request does.
        re.match("(a+)+b", "a" * length)
        held = time.monotonic() - began
    return held


def test_time_in_which_airlock_was_too_busy_to_read_the_clock_is_counted():
    deadline = Deadline(0)
    with deadline.running():
        held = hold_the_interpreter(2 * LATE_SECONDS)
    assert deadline.remaining <= -held


def test_a_sleep_of_the_host_is_noticed_though_the_monotonic_clock_leaves_it_out(monkeypatch):
    before = stalls()
    time_of_day = time.time
    monkeypatch.setattr(time, "time", lambda: time_of_day() + 3600)
    after = stalls()
    assert after.long == before.long + 1
    assert after.seconds - before.seconds < 60
