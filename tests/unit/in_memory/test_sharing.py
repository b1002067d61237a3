"""Tests how trials share an engine of four CPUs and 64 GiB, whose agents' use is made up."""

import random
import threading
import time
from contextlib import ExitStack
from unittest.mock import Mock

import pytest

from runner.agents.built_in import CommandLineAgent
from runner.errors import Fault, Interrupted
from runner.grading.grader import Grader
from runner.sandbox.capacity import Capacity
from runner.sandbox.docker.cgroup import CpuTimes
from runner.sandbox.docker.cpu_wait import lost_seconds
from runner.sandbox.model import Demand
from runner.task.limits import Limits
from tests.memory_backend import MemoryBackend, MemorySandbox

GIB = 1 << 30


class Machine:
    """Says what each agent uses, and counts how many are in each phase."""

    def __init__(self):
        self.cpus, self.memory, self.free = 0.0, 1 << 20, 60 * GIB
        self.now = {"agent": 0, "checks": 0}
        self.most = dict(self.now)
        self._lock = threading.Lock()

    def count(self, phase, change):
        with self._lock:
            self.now[phase] += change
            self.most[phase] = max(self.most[phase], self.now[phase])


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr("runner.sandbox.capacity._MEASURING_SECONDS", 0.01)
    monkeypatch.setattr("runner.sandbox.capacity._POLL_SECONDS", 0.005)
    monkeypatch.setattr(MemoryBackend, "available_memory", lambda _: machine.free)
    monkeypatch.setattr(
        MemorySandbox, "demand", lambda _: Demand(time.monotonic() * machine.cpus, machine.memory)
    )
    return machine


def run_together(airlock, monkeypatch, machine, width, *flags, trials=12):
    """No agent ends before `width` of them have run together, and further ones have had time to start."""
    reached = threading.Event()
    run, grade = CommandLineAgent.run, Grader.grade

    def counted_run(agent, context):
        machine.count("agent", 1)
        if machine.now["agent"] >= width and not reached.is_set():
            time.sleep(0.3)
            reached.set()
        assert reached.wait(60)
        machine.count("agent", -1)
        return run(agent, context)

    def counted_grade(*arguments):
        machine.count("checks", 1)
        time.sleep(0.05)
        machine.count("checks", -1)
        return grade(*arguments)

    monkeypatch.setattr(CommandLineAgent, "run", counted_run)
    monkeypatch.setattr(Grader, "grade", counted_grade)
    airlock("run", airlock.task(), "--agent-cmd=touch done.txt", f"-n{trials}", *flags)


def test_agents_that_wait_all_run_at_once_and_their_checks_take_turns(airlock, monkeypatch, machine):
    run_together(airlock, monkeypatch, machine, 12)
    assert machine.most["agent"] == 12 and machine.most["checks"] <= 4


def test_waiting_agents_also_share_if_each_may_use_the_whole_engine(airlock, monkeypatch, machine):
    machine.cpus = 0.2
    run_together(airlock, monkeypatch, machine, 12, "--cpus=4", "--memory=60G")
    assert machine.most == {"agent": 12, "checks": 1}


def test_busy_agents_run_only_as_many_as_there_are_cpus(airlock, monkeypatch, machine):
    machine.cpus = 1
    run_together(airlock, monkeypatch, machine, 4)
    assert machine.most["agent"] == 4


def test_agents_that_may_outgrow_the_free_memory_are_held_back(airlock, monkeypatch, machine):
    machine.memory, machine.free = GIB, 8 * GIB
    run_together(airlock, monkeypatch, machine, 4)
    assert machine.most["agent"] == 4


def test_an_engine_with_no_memory_to_spare_runs_one_at_a_time(airlock, monkeypatch, machine):
    machine.free = GIB
    run_together(airlock, monkeypatch, machine, 1, trials=3)
    assert machine.most["agent"] == 1


@pytest.mark.parametrize(("flag", "width"), [("--jobs=6", 6), ("--max-cost=5", 4)])
def test_jobs_is_a_cap_and_a_cost_limit_keeps_to_the_trials_limits(
    airlock, monkeypatch, machine, flag, width
):
    run_together(airlock, monkeypatch, machine, width, flag)
    assert machine.most["agent"] == width


def test_a_trial_that_the_engine_harmed_gets_its_full_limits_the_next_time(airlock, monkeypatch, machine):
    run, shared = CommandLineAgent.run, {}

    def harmed_once(agent, context):
        shared.setdefault(context.trial_number, []).append(context.sandbox._spec.may_wait > 0)
        if shared[context.trial_number] == [True] and context.trial_number == 1:
            raise Fault("engine", "the engine ran short of memory", transient=True)
        return run(agent, context)

    monkeypatch.setattr(CommandLineAgent, "run", harmed_once)
    airlock("run", airlock.task(), "--agent-cmd=touch done.txt", "-n8")
    assert (shared[1], shared[2]) == ([True, False], [True])


def has_room(capacity):
    """Tells whether one more trial could start now."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capacity._changed, "wait", Mock(side_effect=Interrupted))
        try:
            with capacity.holding(Limits(cpus=0.1)):
                return True
        except Interrupted:
            return False


def test_a_providers_back_off_halves_the_trials_and_time_brings_them_back(monkeypatch):
    clock = {"now": 1000.0, "throttled until": 0.0}
    monkeypatch.setattr("runner.sandbox.capacity.time", type("Time", (), {"monotonic": lambda: clock["now"]}))
    capacity = Capacity(MemoryBackend(print, None), lambda: clock["throttled until"])
    with ExitStack() as running:
        for _ in range(8):
            running.enter_context(capacity.holding(Limits(cpus=0.1)))
        assert has_room(capacity)
        clock["throttled until"] = 1005
        assert not has_room(capacity)
        clock["now"] = 1045
        assert not has_room(capacity)
        clock["now"] = 1055
        assert has_room(capacity)


@pytest.mark.parametrize("is_seen_busy", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_the_time_given_back_is_what_a_busy_program_would_have_saved_alone(seed, is_seen_busy):
    chance = random.Random(seed)
    threads, limit = chance.randint(1, 4), chance.choice([0.5, 1, 2, 4])
    speed_alone = min(threads, limit)
    speed = speed_alone * chance.choice([1, chance.random()])
    stalled = 1 - speed / threads
    # The quota holds a program back only when it gets all that the quota allows.
    throttled = stalled * threads if speed == limit else 0
    # The kernel counts too little if threads move between CPUs.
    counted = stalled * (chance.random() if is_seen_busy else 1)
    lost = lost_seconds(
        CpuTimes(0, 0, 0), CpuTimes(speed, counted, throttled), 1, limit, threads * is_seen_busy
    )
    assert lost == pytest.approx(1 - speed / speed_alone)


def test_a_burst_that_only_its_own_quota_slows_gets_nothing_back():
    assert lost_seconds(CpuTimes(0, 0, 0), CpuTimes(0.1, 0.1, 0.1), 1, 0.5, 0) == 0
