"""Tests that a signal interrupts the main thread, whichever thread the kernel gives it to."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, threading, time
from runner.cli.signals import treat_signals_as_interrupts

def receive():
    time.sleep(0.3)
    signal.pthread_kill(threading.get_ident(), signal.Signals[sys.argv[1]])
    time.sleep(20)
    print("waited on")

treat_signals_as_interrupts()
worker = threading.Thread(target=receive, daemon=True)
try:
    worker.start()
    worker.join()
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_another_thread_receives_ends_the_main_threads_wait(name):
    done = subprocess.run([sys.executable, "-c", PROGRAM, name], capture_output=True, text=True)
    assert done.stdout == "interrupted\n", done.stderr
