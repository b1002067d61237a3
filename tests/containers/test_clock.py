"""Tests that an agent loses no time to a stall of Airlock, and can win none by what it does."""

import signal
import subprocess
import time
from contextlib import contextmanager, nullcontext

import pytest

from runner.errors import Fault
from runner.sandbox.clock import Deadline, Stalls
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.container import Container
from runner.sandbox.docker.engine import Engine
from runner.sandbox.docker.process import Shell
from tests.engine import EngineProxy, client, containers_of
from tests.provider import Provider
from tests.support import wait_for

CALL = """python3 -c 'import os, urllib.request as web
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
web.urlopen(url, b"{\\"model\\": \\"gpt-4o\\"}", %d).read()'"""
# A stop of this length outlasts the limit, and the time by which the engine may note an end late.
STOP = 9
LIMIT = "5s"


def start(airlock, *agents, flags=(), task=None, log="output.log", **options):
    """Returns once every trial has printed `begun`."""
    commands = (f"--agent-cmd={agent}" for agent in agents)
    together = (f"-j{len(agents)}", "--overcommit")
    limits = (f"--timeout={LIMIT}", f"--grader-timeout={LIMIT}")
    process = airlock.start("run", task or airlock.task(), *commands, *together, *limits, *flags, **options)

    def begun():
        logs = airlock.latest.glob(f"trials/*/*/1/{log}")
        return sum("begun" in path.read_text().splitlines()[:3] for path in logs)

    wait_for(lambda: begun() == len(agents))
    return process


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def outcomes(airlock, process):
    process.communicate()
    return [(trial["status"], trial["attempt"]) for trial in airlock.trials()]


def test_a_stop_of_airlock_changes_no_verdict(airlock):
    agents = {
        "echo begun; sleep 3; touch done.txt": ("pass", 1),
        "echo begun; sleep 3; head -c 20M /dev/zero; touch done.txt": ("pass", 1),
        "echo begun; sleep 3": ("fail", 1),
        "echo begun; sleep 999": ("timeout", 1),
        "echo begun; sleep 10; touch done.txt": ("timeout", 2),
    }
    process = start(airlock, *agents)
    with stopped(process):
        time.sleep(STOP + 2)
    assert outcomes(airlock, process) == list(agents.values())
    assert airlock.trials()[0]["seconds"]["agent"] < STOP


@pytest.mark.parametrize("seconds_to_oldest_event", [0.5, 5])
def test_once_the_engine_has_dropped_a_commands_events_the_oldest_one_bounds_its_end(
    monkeypatch, seconds_to_oldest_event
):
    deadline = Deadline(1)
    with Engine() as engine, Container(engine, ensure_base(engine)) as container:
        container.start()
        began = engine.time()
        assert engine.oldest_event_time(began) < began
        # All of the time counts as a stall.
        monkeypatch.setattr("runner.sandbox.docker.watch.stalls", lambda: Stalls(time.monotonic()))
        monkeypatch.setattr(Container, "events", lambda *_, **__: [])
        monkeypatch.setattr(Engine, "oldest_event_time", lambda *_: began + seconds_to_oldest_event)
        outcome = pytest.raises(Fault, match="stood still") if seconds_to_oldest_event == 5 else nullcontext()
        with deadline.paused(), outcome:
            assert Shell(container).run("sleep 5", deadline).code == 0


def test_a_model_call_waits_out_a_stop_and_an_agent_that_gave_up_on_it_is_tried_again(airlock):
    agents = (f"echo begun; sleep 2; {CALL % patience} && touch done.txt; true" for patience in (99, 2))
    with Provider() as provider:
        process = start(airlock, *agents, flags=["--gateway"], env=provider.env)
        with stopped(process):
            time.sleep(STOP)
        assert outcomes(airlock, process) == [("pass", 1), ("pass", 2)]


def test_a_check_loses_no_time_to_a_stop(airlock):
    check = "test -f done.txt && echo begun && sleep 2 && head -c 20M /dev/zero"
    process = start(airlock, "touch done.txt", task=airlock.task(checks=[{"run": check}]), log="grader.log")
    with stopped(process):
        time.sleep(STOP)
    assert outcomes(airlock, process) == [("pass", 1)]


def test_a_check_whose_download_gave_up_during_a_stop_is_run_again(airlock):
    with Provider() as server:
        fetch = f'import urllib.request as web; web.urlopen("http://{server.address}/", timeout=2)'
        check = f"test -f done.txt && echo begun && sleep 2 && no_proxy= NO_PROXY= python3 -c '{fetch}'"
        task = airlock.task(checks=[{"run": check}], grader_network=[server.address])
        process = start(airlock, "touch done.txt", task=task, log="grader.log")
        with stopped(process):
            time.sleep(STOP)
        assert outcomes(airlock, process) == [("pass", 2)]


def test_a_host_that_is_frozen_with_its_containers_makes_no_timeout(airlock):
    process = start(airlock, "echo begun; for n in 1 2 3 4; do sleep 0.5; done; touch done.txt")
    (container,) = containers_of(process)
    with stopped(process):
        client().api.pause(container["Id"])
        time.sleep(STOP)
        client().api.unpause(container["Id"])
    assert outcomes(airlock, process)[0][0] == "pass"


def test_a_stop_that_outlasts_the_containers_keeps_finished_work_and_tries_the_rest_again(airlock):
    finished = "echo begun; sleep 3; touch done.txt"
    blocked = "echo begun; sleep 3; head -c 20M /dev/zero; touch done.txt"
    # The second attempt must get through its output on a busy machine too.
    process = start(airlock, finished, blocked, flags=["--timeout=12s"])
    with Engine() as engine:
        began = engine.time()
        with stopped(process):
            wait_for(lambda: any(each["State"] == "exited" for each in containers_of(process)))
            time.sleep(5)
        first, second = outcomes(airlock, process)
        # A busy engine drops the event that shows when the first agent ended, which is then tried again.
        may_have_dropped_it = engine.oldest_event_time(engine.time()) > began
    assert first == ("pass", 1) or (may_have_dropped_it and first == ("pass", 2))
    assert second == ("pass", 2)


def test_a_waiting_pager_holds_up_no_agent_and_is_shown_everything_in_order(airlock):
    agent = "echo begun; seq 1000000; touch done.txt"
    process = start(airlock, agent, flags=["--verbose"], stderr=subprocess.STDOUT)
    (trial,) = wait_for(airlock.trials, 60)
    shown = process.communicate()[0]
    assert trial["status"] == "pass"
    assert shown.index("\n1000000\n") < shown.index("Report:")


def test_an_engine_that_hangs_for_a_while_makes_no_timeout(airlock):
    with EngineProxy() as proxy:
        agents = ("echo begun; sleep 3; touch done.txt", "echo begun; sleep 3; seq 3000000; touch done.txt")
        process = start(airlock, *agents, env=proxy.env)
        proxy.set("hung")
        time.sleep(STOP)
        proxy.set("up")
        assert [status for status, _ in outcomes(airlock, process)] == ["pass", "pass"]


def test_an_agent_wins_no_time_by_keeping_airlock_busy_or_by_leaving_its_shell(airlock):
    late = "(sleep 4.5; touch done.txt) &"
    agents = (f"{late} timeout 4.5 yes; wait", f"{late} sleep 2.7; kill -9 $PPID", f"{late} kill -STOP $PPID")
    trials = airlock.each(airlock.task(), *agents, flags=["--timeout=3s", "--overcommit"])
    assert [(trial.checks, trial["attempt"]) for trial in trials] == [({"file done.txt": False}, 1)] * 3


@pytest.mark.parametrize(
    ("agent", "status", "before"), [("sleep 999", "timeout", []), ("touch done.txt", "pass", [b"/pause"])]
)
def test_a_kill_that_fails_is_tried_again(airlock, agent, status, before):
    with EngineProxy() as proxy:
        proxy.refusals = [*before, b"/kill", b"/kill"]
        trial = airlock.trial(airlock.task(), agent, "--timeout=2s", env=proxy.env)
    assert (trial["status"], trial["attempt"], proxy.refusals) == (status, 1, [])


def test_a_command_that_ended_in_time_is_no_timeout_though_airlock_is_behind_with_its_output():
    with Engine() as engine, Container(engine, ensure_base(engine)) as container:
        container.start()
        shell, pieces = Shell(container), []

        def read_slowly(channel, data):
            time.sleep(0 if pieces else 6)
            pieces.append(data)

        done = shell.run(
            "echo first; sleep 0.5; for n in $(seq 999); do echo $n; done", Deadline(4), sink=read_slowly
        )
        assert (done.code, container.halted, container.state["Paused"]) == (0, None, False)
    # A busy neighbour makes each piece cost milliseconds, so what waited must come in few.
    assert pieces[-1].endswith(b"999\n") and len(pieces) < 20


def test_a_command_may_be_silent_for_longer_than_a_request_to_the_engine_may_take():
    with Engine() as engine, Container(engine, ensure_base(engine)) as container:
        container.start()
        engine.api.timeout = 4
        done = Shell(container).run("sleep 6; echo heard", Deadline(60))
    assert (done.code, done.output) == (0, b"heard\n")


def test_a_command_with_no_time_left_is_killed_and_never_paused_while_it_starts(monkeypatch):
    pauses, clock = [], Deadline(0.5)
    monkeypatch.setattr(Container, "set_paused", lambda _, paused: pauses.append(paused))
    with Engine() as engine, Container(engine, ensure_base(engine)) as container:
        container.start()
        with clock.running():
            time.sleep(0.6)
        done = Shell(container).run("sleep 99", clock)
        assert (done.code, container.halted, pauses) == (None, "timeout", [])


def test_a_leftover_that_cannot_be_removed_does_not_stop_a_run(airlock, own_scope):
    dead = start(airlock, "echo begun; sleep 99")
    dead.kill()
    dead.communicate()
    with EngineProxy() as proxy:
        proxy.refusals = [b"DELETE "]
        airlock.trial(airlock.task(), "touch done.txt", env=proxy.env, code=0)
    assert proxy.refusals == [] and containers_of(dead)
    airlock("clean", "--containers")
