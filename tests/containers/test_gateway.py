"""Tests cost limits, providers' faults and replays, with a small agent that is defined here."""

import json
import time

import pytest
import yaml

from tests.engine import client, containers_of
from tests.provider import KEY, Canned, Provider, files_holding, working, write_script
from tests.support import statuses, wait_for, write_files

AGENT = """\
import json, os, subprocess, sys, urllib.request
messages = [{"role": "user", "content": sys.stdin.read()}]
tools = [{"type": "function", "function": {"name": "bash"}}]
model = os.environ["AIRLOCK_MODEL"] + os.environ.get("SUFFIX", "")
while True:
    body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    messages.append(reply["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit(print(messages[-1]["content"])):
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""
SOLVE = [{"run": "touch done.txt"}, {"say": "Done."}]
# One call costs $1.
EXPENSIVE = {"model": "gpt-4o", "usage": {"input": 0, "output": 100_000}}


@pytest.fixture
def run(airlock):
    program = {"command": 'python3 -c "$SOURCE"', "env": {"SOURCE": AGENT}, "providers": ["openai"]}
    write_files(airlock.folder, {"small.yaml": yaml.safe_dump(program)})
    airlock.task()

    def run(*flags, script=None, model="gpt-4o", **options):
        choice = write_script(airlock, script) if script else f"--model={model}"
        return airlock("run", "task", "--agent=small.yaml", choice, *flags, **options)

    return run


def test_a_missing_key_is_reported_before_anything_is_built(airlock):
    done = airlock("run", "--agent=claude", code=2, env={"DOCKER_HOST": "unix:///nowhere"})
    assert "Set ANTHROPIC_API_KEY" in done.stderr
    assert not (airlock.folder / ".eval").exists()


@pytest.mark.usefixtures("own_scope")
def test_no_container_holds_the_key_and_a_killed_run_takes_its_relay_along(airlock):
    with Provider() as provider:
        command = "--agent-cmd=echo up; sleep 999"
        process = airlock.start("run", airlock.task(), command, "--gateway", env=provider.env)
        wait_for(
            lambda: any(log.read_text() for log in airlock.folder.glob(".eval/results/2*/**/output.log"))
        )
        running = [client().containers.get(each["Id"]) for each in containers_of(process)]
        relay, agent = sorted(running, key=lambda each: each.attrs["HostConfig"]["NetworkMode"] != "none")
        try:
            assert agent.attrs["HostConfig"]["NetworkMode"].startswith("container:")
            for container in (relay, agent):
                user = "65534" if container is relay else "agent"
                seen = container.exec_run(["sh", "-c", "cat /proc/[0-9]*/environ"], user=user).output
                assert (b"airlock-placeholder" in seen) == (container is agent)
                assert KEY not in json.dumps(container.attrs) + seen.decode()
            process.kill()
            process.communicate()
            wait_for(lambda: relay.id not in [each["Id"] for each in client().api.containers()], 60)
        finally:
            process.kill()
            for container in running:
                container.remove(force=True)


def test_a_trials_cost_limit_stops_it_and_its_work_is_graded_and_replays(airlock, run):
    steps = [{"run": "touch one"}, {"run": "touch two"}, *SOLVE]
    run("--cost=1.5", script=EXPENSIVE | {"steps": steps}, code=1)
    (trial,) = airlock.trials()
    assert (trial["status"], trial["stop"], trial["usage"]["cost_usd"]) == ("fail", "budget", 2)
    assert "b/two" in trial.text("changes.diff")
    found = airlock.json("repro", trial.folder, "--replay")
    assert (found["changes_match"], found["now"]["stop"]) == (True, "budget")


def test_the_runs_cost_limit_leaves_the_rest_to_be_resumed(airlock, run):
    done = run("-n3", "-j1", "--max-cost=3", script=EXPENSIVE | {"steps": SOLVE}, code=1)
    assert "spent $3.00 and reached --max-cost, with 2 trials left" in done.stderr
    (first,) = airlock.trials()
    before = first.text("result.json")
    assert "spent $3.00" in airlock("resume", airlock.latest, code=1).stderr
    airlock("resume", airlock.latest, "--max-cost=10")
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 3
    assert first.text("result.json") == before


def test_a_cost_limit_stops_the_run_after_a_call_of_unknown_cost_and_a_price_resumes_it(airlock, run):
    with Provider(script={"steps": SOLVE}) as provider:
        done = run("-n2", "-j1", "--max-cost=5", model="my-own", env=provider.env, code=2)
        assert "--price my-own=INPUT,OUTPUT" in done.stderr
        assert (len(provider.requests), airlock.trials()) == (1, [])
        airlock("resume", airlock.latest, "--price=my-own=1000,0", env=provider.env)
    for trial in airlock.trials():
        assert trial["usage"]["cost_usd"] == trial["usage"]["models"]["my-own"]["cost_usd"] == 0.2
    assert statuses(airlock.trials()) == ["pass"] * 2


def test_a_spend_limit_is_an_error_in_the_providers_words_and_the_run_can_be_resumed(airlock, run):
    refusal = Canned({"error": {"message": "You have reached your specified API usage limits."}}, 400)
    call = {"id": "call_1", "function": {"arguments": '{"command": "true"}'}}
    with Provider(Canned({"choices": [{"message": {"tool_calls": [call]}}]}), refusal) as provider:
        done = run("-n3", "-j1", env=provider.env, code=125)
    assert "The run stopped: openai answered 400 for gpt-4o: You have reached your" in done.stderr
    (trial,) = airlock.trials()
    assert (trial["status"], trial["usage"]["calls"], len(provider.requests)) == ("error", 1, 3)
    assert trial["traffic"]["control_usage"]["calls"] == 1
    with Provider(script={"steps": SOLVE}) as provider:
        airlock("resume", airlock.latest, env=provider.env)
    assert statuses(airlock.trials()) == ["pass"] * 3


def test_an_agent_that_asks_for_a_model_that_does_not_exist_has_failed(airlock, run):
    missing = Canned({"error": {"message": "No such model.", "code": "model_not_found"}}, 404)
    with Provider(missing, working) as provider:
        run("--env=SUFFIX=-nope", model="m", env=provider.env, code=1)
    assert [request.body["model"] for request in provider.requests] == ["m-nope", "m"]
    assert [(trial["status"], trial["error"]) for trial in airlock.trials()] == [("fail", None)]


def test_a_refused_key_ends_the_run_and_a_good_one_resumes_it(airlock, run):
    with Provider(Canned({"error": {"message": f"Incorrect API key: {KEY}"}}, 401)) as provider:
        done = run("-n3", "-j1", env=provider.env, code=125)
    assert len(provider.requests) == 1
    assert "refused OPENAI_API_KEY" in done.stderr
    assert {(trial["status"], trial["stop"]) for trial in airlock.trials()} == {("error", "crashed")}
    assert [(trial["status"], trial["error"]["category"]) for trial in airlock.trials()] == [
        ("error", "auth")
    ]
    assert KEY not in done.stdout + done.stderr
    assert files_holding(airlock.folder, KEY) == []
    with Provider(script={"steps": SOLVE}) as provider:
        airlock("resume", airlock.latest, env=provider.env)
    assert [trial["status"] for trial in airlock.trials()] == ["pass"] * 3


def test_waiting_for_a_provider_is_off_the_agents_clock(airlock, run):
    began = time.monotonic()
    faults = [{"fault": 429, "retry_after": 8}, {"fault": 529, "retry_after": 0}]
    done = run("--timeout=7s", "--json", script={"steps": faults + SOLVE})
    assert json.loads(done.stdout)["agents"]
    assert "openai answered 429. Trying again in 8 s." in done.stderr
    (trial,) = airlock.trials()
    assert (trial["status"], trial["traffic"]["retries"], trial["usage"]["calls"]) == ("pass", 2, 2)
    assert 8 <= trial["seconds"]["retry"] < time.monotonic() - began


def test_only_the_gateway_can_blame_the_provider(airlock, run):
    forger = "--agent-cmd=echo 'FAILED test_rate_limit.py: 429 Too Many Requests' | tee /dev/stderr; exit 1"
    script = {"steps": [{"fault": 503, "times": 99, "retry_after": 0}]}
    run(forger, "--retries=0", script=script, code=125)
    forged, real = airlock.trials()
    assert (forged["status"], forged["error"]) == ("fail", None)
    assert (real["status"], real["error"]["category"]) == ("error", "provider")
    rates = {
        each["agent"]: each["pass_at_k"].get("1") for each in airlock.json("report", code=None)["agents"]
    }
    assert rates == {"cmd": 0, "small": None}


def test_a_replay_stops_before_a_call_and_names_where_it_diverged(airlock, run):
    steps = [{"run": "echo first > one"}, {"run": "echo $MOOD | tee two"}, {"say": "Done."}]
    run("--env=MOOD", script={"steps": steps}, env={"MOOD": "calm"}, code=1)
    (trial,) = airlock.trials()
    assert airlock("repro", trial.folder, "--stop-at=2", "--shell", "--", "ls").stdout.split() == ["one"]
    assert "has 3 model calls" in airlock("repro", trial.folder, "--stop-at=4", "--shell", code=2).stderr
    stderr = airlock("repro", trial.folder, "--replay", env={"MOOD": "cross"}, code=1).stdout
    assert "The Changes differ in: two" in stderr
    assert "diverged at model call 3: the agent sent 'cross' where the recording has 'calm'" in stderr
