"""Injects real faults, none of which may lose a finished trial or count against the agent."""

import json
import secrets
import shutil
import signal
import subprocess
import sys

import pytest

from tests.engine import EngineProxy, busybox_image, client, containers_of, tiny_image
from tests.support import wait_for

# The first trial passes at once. The second waits until the test lets it go on.
WAITING = """echo at work
until [ "$AIRLOCK_TRIAL" != 2 ] || [ "$WAIT" = no ] || [ -e /tmp/go ]; do sleep 0.2; done; touch done.txt"""


def start_waiting(airlock, *flags, task=None):
    """Returns once the first of three trials is finished and the second one's agent runs."""
    arguments = ("run", task or airlock.task(), "--agent-cmd", WAITING, "--env=WAIT", "-n3", "-j1", *flags)
    airlock.env["WAIT"] = "no"
    process = airlock.start(*arguments, env={"WAIT": "yes"})
    wait_for(lambda: has_printed(airlock, "2/output.log", "at work"))
    return process


def let_the_retry_go_on(airlock, process):
    for log in ("2/attempts/1/output.log", "2/output.log"):
        wait_for(lambda log=log: has_printed(airlock, log, "at work"))
    newest = containers_of(process)[0]["Id"]
    client().api.exec_start(client().api.exec_create(newest, "touch /tmp/go"), detach=True)


def has_printed(airlock, file, text):
    return any(text in path.read_text() for path in airlock.latest.glob(f"trials/*/*/{file}"))


def outcomes(airlock):
    return [(trial["status"], trial["attempt"]) for trial in airlock.trials()]


def finish(process, code):
    stderr = process.communicate()[1]
    assert process.returncode == code and "Traceback" not in stderr, stderr
    return stderr


def test_resume_runs_only_what_is_missing_or_errored_and_keeps_the_attempt(airlock):
    task = airlock.task()
    airlock("run", task, "--agent-cmd", '[ "$AIRLOCK_TRIAL" = 2 ] || touch done.txt', "-n4", code=1)
    passed, failed, errored, unstarted = (trial.folder for trial in airlock.trials())
    error = {
        "status": "error",
        "grade": None,
        "stop": None,
        "error": {"category": "engine", "message": "lost"},
    }
    (errored / "result.json").write_text(
        json.dumps(json.loads((errored / "result.json").read_text()) | error)
    )
    shutil.rmtree(unstarted)
    shutil.rmtree(task)
    before = [(folder / "result.json").stat().st_mtime_ns for folder in (passed, failed)]
    airlock("resume", airlock.latest, code=1)
    assert outcomes(airlock) == [("pass", 1), ("fail", 1), ("pass", 2), ("pass", 1)]
    assert [(folder / "result.json").stat().st_mtime_ns for folder in (passed, failed)] == before
    assert "lost" in (errored / "attempts/1/result.json").read_text()


@pytest.mark.usefixtures("own_scope")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_finished_trials_and_leaves_no_container(airlock, number):
    process = start_waiting(airlock)
    assert "Another process is running" in airlock("resume", code=2).stderr
    process.send_signal(number)
    assert "airlock resume" in finish(process, 130)
    assert (outcomes(airlock), containers_of(process)) == ([("pass", 1)], [])
    airlock("resume")
    assert outcomes(airlock) == [("pass", 1), ("pass", 2), ("pass", 1)]


def test_an_interrupt_ends_a_hung_dockerfile_and_a_hung_setup(airlock):
    mark = secrets.token_hex(8)
    recipe = f"FROM {busybox_image('airlock-test-hung')}\nRUN sleep 999; echo {mark}\n"
    airlock.task("suite/dockerfile", {"Dockerfile": recipe})
    airlock.task("suite/setup", image=tiny_image(), setup=[f"sleep 999; echo {mark}"])
    process = airlock.start("run", "suite", "--agent", "nop")

    def builders():
        listed = client().api.containers()
        return [c for c in listed if mark in c["Command"] or f"-{process.pid}-" in "".join(c["Names"] or [])]

    wait_for(lambda: len(builders()) == 2)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    wait_for(lambda: not builders(), 60)
    assert airlock.trials() == []


@pytest.mark.usefixtures("own_scope")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_agent_is_not_paid_again_when_only_grading_was_lost(airlock, number):
    check = {"run": "test -f done.txt && echo grading && sleep $PAUSE"}
    task = airlock.task(checks=[check], grader_env={"PAUSE": "${PAUSE}"})
    process = airlock.start("run", task, "--agent-cmd", "touch done.txt; date +%N", env={"PAUSE": "999"})
    wait_for(lambda: has_printed(airlock, "1/grader.log", "\ngrading"))
    process.send_signal(number)
    process.communicate()
    said = next(airlock.latest.glob("trials/*/*/1/output.log")).read_text()
    airlock("resume", env={"PAUSE": "0"})
    (trial,) = airlock.trials()
    assert (trial["final_message"], trial.text(), containers_of(process)) == (said.strip(), said, [])


def test_after_sigkill_containers_end_by_themselves_and_clean_takes_only_what_is_dead(airlock):
    airlock.env["AIRLOCK_SCOPE"] = secrets.token_hex(4)
    parent = busybox_image("airlock-test-clean")
    task = airlock.task(image=parent)
    killed = start_waiting(airlock, "--timeout=10s", task=task)
    # Stopped, it still owns its container, but cannot end the trial at the timeout.
    killed.send_signal(signal.SIGSTOP)
    image = airlock.trials()[0].json("environment.json")["image"]
    live = airlock.start("run", task, "--agent-cmd", "sleep 999", "--out", "live")
    wait_for(lambda: list(airlock.folder.glob("live/results/2*/trials/*/*/1/output.log")))
    killed.kill()
    killed.communicate()
    users = client().containers.create(image)
    wait_for(lambda: containers_of(killed)[0]["State"] == "exited")

    assert [item["kind"] for item in airlock.json("clean", "--dry-run")] == ["container"]
    assert airlock.json("clean", "--older-than", "1d") == [] and containers_of(killed)
    airlock("clean")
    assert (containers_of(killed), len(containers_of(live))) == ([], 1)
    live.terminate()
    finish(live, 130)
    assert airlock.json("clean") == []
    users.remove()
    assert [item["kind"] for item in airlock.json("clean")] == ["image"]
    assert client().images.get(parent)


def test_a_container_and_its_image_removed_from_outside_are_an_error_and_a_retry(airlock):
    process = start_waiting(airlock, task=airlock.task(files={"template/own": secrets.token_hex()}))
    # Otherwise the retry could put the image to use before it is removed.
    process.send_signal(signal.SIGSTOP)
    client().api.remove_container(containers_of(process)[0]["Id"], force=True)
    client().images.remove(airlock.trials()[0].json("environment.json")["image"], force=True)
    process.send_signal(signal.SIGCONT)
    let_the_retry_go_on(airlock, process)
    assert "Trying task cmd #2 again" in finish(process, 0)
    trials = airlock.trials()
    assert [trial["status"] for trial in trials] == ["pass"] * 3
    assert trials[1].json("attempts/1/result.json")["error"]["category"] == "engine"


def test_a_container_that_never_becomes_ready_is_tried_a_bounded_number_of_times(airlock):
    task = airlock.task(healthcheck={"command": "false", "retries": 1})
    trial = airlock.trial(task, "touch done.txt", "--retries=1", code=125)
    assert (trial["attempt"], "never became ready" in trial["error"]["message"]) == (2, True)


@pytest.mark.parametrize("state", ["cut", "hung"])
def test_a_run_outlasts_a_lost_engine(airlock, state):
    with EngineProxy() as proxy:
        airlock.env |= proxy.env
        process = start_waiting(airlock)
        proxy.set(state)
        wait_for(lambda: "does not answer" in (airlock.latest / "run.log").read_text())
        proxy.set("up")
        let_the_retry_go_on(airlock, process)
        finish(process, 0)
    assert outcomes(airlock) == [("pass", 1), ("pass", 2), ("pass", 1)]
    assert containers_of(process) == []


@pytest.mark.usefixtures("own_scope")
def test_a_run_stops_resumably_when_the_engine_stays_away(airlock):
    with EngineProxy() as proxy:
        airlock.env |= proxy.env
        process = start_waiting(airlock, "--engine-wait=1s")
        proxy.set("cut")
        assert "airlock resume" in finish(process, 125)
        assert outcomes(airlock) == [("pass", 1), ("error", 1)]
        proxy.set("up")
        airlock("resume")
    assert (outcomes(airlock), containers_of(process)) == ([("pass", 1), ("pass", 2), ("pass", 1)], [])


def in_own_mounts(airlock, script, env=()):
    """Runs a script with a small disk at ./disk, which no other process sees, and an `airlock` function."""
    prelude = (
        f'mkdir disk; mount -t tmpfs -o size=3m none disk; airlock() {{ {sys.executable} -m runner "$@"; }}'
    )
    command = ["env", *env, "unshare", "--mount", "--map-root-user", "sh", "-c", f"{prelude}\n{script}"]
    return subprocess.run(command, cwd=airlock.folder, capture_output=True, text=True)


def test_a_full_output_disk_stops_the_run_and_loses_nothing(airlock):
    airlock.task()
    script = """
        agent='touch done.txt; [ $AIRLOCK_TRIAL = 1 ] || head -c 4M /dev/urandom > big'
        airlock run task --agent-cmd "$agent" -n3 -j1 --out disk >/dev/null; echo $?
        find disk -name result.json | wc -l
        mount -o remount,size=99m disk; airlock resume disk >/dev/null; echo $?; cp -a disk .eval
    """
    done = in_own_mounts(airlock, script)
    assert done.stdout.split() == ["125", "1", "0"], done.stderr
    assert "the disk is full" in done.stderr and "Traceback" not in done.stderr
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 3


def test_a_remote_engine_needs_none_of_the_clients_files(airlock):
    airlock.add_task()
    script = """
        mv fix-add disk; cd disk; mkdir agent; echo "sed -i 's/a - b/a + b/' calc.py" > agent/fix
        export TMPDIR=$PWD AIRLOCK_CACHE=$PWD/cache
        airlock run fix-add --agent-dir agent --agent-cmd 'sh /opt/agent/fix' && cp -a .eval ..
    """
    with EngineProxy() as proxy:
        done = in_own_mounts(airlock, script, [f"DOCKER_HOST={proxy.env['DOCKER_HOST']}"])
    assert (outcomes(airlock), list((airlock.folder / "disk").iterdir())) == ([("pass", 1)], []), done.stderr


def test_on_a_remote_engine_trials_whose_limits_do_not_fit_together_take_turns(airlock):
    memory = f"{int(client().info()['MemTotal'] * 0.6)}B"
    airlock.task("suite/large", limits={"memory": memory, "cpus": 0.5})
    airlock.task("suite/small", limits={"cpus": 0.5})
    agent = "date +%s.%N; sleep 2; date +%s.%N; touch done.txt"
    with EngineProxy() as proxy:
        airlock("run", "suite", "--agent-cmd", agent, "-n2", "-j4", env=proxy.env)
    first, second = sorted([float(t) for t in trial.text().split()] for trial in airlock.trials()[:2])
    assert first[1] < second[0]


def test_a_run_warns_of_a_low_disk(airlock):
    done = airlock("run", airlock.task(), "--agent-cmd=touch done.txt", env={"AIRLOCK_MIN_FREE": "999T"})
    assert "`airlock clean` removes" in done.stderr


def test_32_trials_at_once_leak_nothing(airlock):
    counting = (
        "import logging; logging.basicConfig()\n"
        "atexit.register(lambda: print('open', len(os.listdir('/proc/self/fd'))))"
    )
    agent = ("--agent-cmd", "seq 20000; sleep 3; touch done.txt")
    done = airlock.after(counting, "run", airlock.task(), *agent, "-n32", "-j32", "--overcommit")
    assert outcomes(airlock) == [("pass", 1)] * 32
    assert "warning" not in done.stderr.lower()
    assert int(done.stdout.rpartition("open ")[2]) < 10
