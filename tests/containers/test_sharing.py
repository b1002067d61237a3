"""Tests that a sandbox which yields the CPUs gets its time back, and that its use is measured exactly."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from runner.sandbox.backends import open_backend
from runner.sandbox.clock import Deadline
from runner.sandbox.model import SandboxSpec
from runner.task.limits import Limits
from tests.engine import client

# This needs two seconds of CPU time, however fast the CPU is.
WORK = "python3 -c 'import time\nwhile time.process_time() < 2: pass'"


@pytest.fixture(scope="module")
def backend():
    with open_backend() as opened:
        assert opened.available_memory(), (
            "These tests need a local engine, and cgroup v2's pressure counters."
        )
        yield opened


@pytest.fixture
def spec(backend):
    return SandboxSpec(backend.base_image(), lifetime=300, limits=Limits(), may_wait=600)


@contextmanager
def busy_neighbours(backend):
    """Keeps every CPU busy, from containers with the same weight as one that yields."""
    with ExitStack() as stack:
        for _ in range(3 * os.cpu_count()):
            loop = ["timeout", "300", "sh", "-c", "while :; do :; done"]
            neighbour = client().containers.run(
                backend.base_image(), loop, detach=True, network_mode="none", cpu_shares=80
            )
            stack.callback(neighbour.remove, force=True)
        yield


def test_work_that_fits_its_limit_alone_also_does_among_busy_neighbours(backend, spec):
    with backend.start_one(spec) as sandbox, busy_neighbours(backend):
        assert sandbox.exec(WORK, Deadline(4)).code == 0
        assert sandbox.seconds_given_back > 2


@pytest.mark.parametrize("command", ["sleep 60", WORK], ids=["waiting", "working"])
def test_work_that_needs_more_than_its_limit_still_runs_out_of_time(backend, spec, command):
    with backend.start_one(spec) as sandbox, busy_neighbours(backend):
        sandbox.exec(command, Deadline(1))
        assert (sandbox.halted, sandbox.disturbance) == ("timeout", None)


def test_a_timeout_after_more_waiting_than_was_allowed_for_is_the_engines_fault(backend, spec):
    with backend.start_one(replace(spec, may_wait=0.2)) as sandbox, busy_neighbours(backend):
        sandbox.exec(WORK, Deadline(2.5))
        assert "too busy" in str(sandbox.disturbance)


def test_a_sandbox_gets_its_full_weight_back_for_live_checks(backend, spec):
    with backend.start_one(spec) as sandbox:

        def shares():
            return client().api.inspect_container(sandbox.container_name)["HostConfig"]["CpuShares"]

        while_yielding = shares()
        sandbox.stop_yielding()
        assert (while_yielding, shares()) == (80, 2560)


def test_the_peak_memory_of_a_killed_sandbox_is_exact(backend, spec):
    with backend.start_one(spec) as sandbox:
        sandbox.exec("python3 -c 'b\"x\" * (200 << 20)'", Deadline(60))
        sandbox.kill("timeout")
        assert sandbox.resources().peak_memory_bytes > 200 << 20


def test_more_waiting_agents_run_at_once_than_there_are_cpus(airlock):
    trials = os.cpu_count() + 2
    agent = "date +%s; sleep 25; date +%s; touch done.txt"
    airlock("run", airlock.task(), "--agent-cmd", agent, f"-n{trials}")
    starts, ends = zip(*(map(int, trial["final_message"].split()) for trial in airlock.trials()), strict=True)
    assert sum(start < min(ends) for start in starts) > os.cpu_count()
