"""What the clock counts. A stop of the whole process is tested with real containers."""

import re
import time

from runner.sandbox.clock import LATE_SECONDS, Deadline, stalls


def test_only_the_time_of_a_running_command_is_counted():
    clock = Deadline(10)
    time.sleep(0.01)
    with clock.paused(), clock.running(), clock.paused():
        time.sleep(0.01)
    assert clock.remaining == 10
    with clock.running():
        time.sleep(0.01)
    assert clock.remaining < 10


def test_time_in_which_airlock_was_too_busy_to_look_is_counted():
    clock, longest, length = Deadline(0), 0, 20
    with clock.running():
        while longest < 2 * LATE_SECONDS:
            began, length = time.monotonic(), length + 1
            # A search holds the interpreter's lock, as parsing an agent's huge request does.
            re.match("(a+)+b", "a" * length)
            longest = time.monotonic() - began
    assert clock.remaining <= -longest


def test_a_sleep_of_the_host_is_noticed_though_the_monotonic_clock_leaves_it_out(monkeypatch):
    before, time_of_day = stalls(), time.time
    monkeypatch.setattr(time, "time", lambda: time_of_day() + 3600)
    after = stalls()
    assert after.long == before.long + 1 and after.seconds - before.seconds < 60
