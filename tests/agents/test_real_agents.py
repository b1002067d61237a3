"""Tests the real agents, through the gateway, against a scripted server that demands a made-up key."""

import json
from types import SimpleNamespace

import pytest
import yaml

from runner.agents.agent_file import load_agent_spec
from runner.gateway.providers import PLACEHOLDER
from runner.gateway.script import Script
from runner.gateway.scripted import ScriptedModel
from tests import clouds
from tests.engine import busybox_image
from tests.provider import DEFAULT_MODELS, KEY, Canned, Provider, files_holding, play, write_script
from tests.support import write_files

# The first test of each agent installs it.
pytestmark = pytest.mark.timeout(1800)

# The model, and its price in USD for a million fresh, cached and output tokens.
MODELS = {
    "claude": ("claude-sonnet-4-5", 3, 0.3, 15),
    "codex": ("gpt-5", 1.25, 0.125, 10),
    "mini-swe-agent": ("gpt-4o", 2.5, 1.25, 10),
}
LOOK_AROUND = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep -i key"
SCRIPT = {
    "usage": {"input": 1000, "cache_read": 600, "output": 70},
    "conversations": [
        {
            "when": "Create enabled.txt",
            "repeat": True,
            "steps": [
                {"run": LOOK_AROUND},
                {"run": "printf 'backup\\nmailer\\nsearch\\n' > enabled.txt"},
                {"say": "Three services are on."},
            ],
        },
        {
            "when": "Tidy the notes/",
            "repeat": True,
            "steps": [
                {"run": "rm notes/plan.txt.bak"},
                {"run": "mv notes/plan.txt notes/plan.md"},
                {"say": "LOOP_COMPLETE"},
            ],
        },
    ],
}
SOLVE = {"steps": [{"run": "echo made > done.txt"}, {"say": "Made."}]}


@pytest.fixture(scope="module", params=MODELS)
def ran(request, new_airlock):
    """Runs one agent on two tasks. The server has stopped by the time that a test runs."""
    airlock = new_airlock()
    agent = request.param
    tasks = ("smoke", "--name=create-file", "--name=delete-and-rename")
    with Provider(script=SCRIPT) as provider:
        airlock("run", *tasks, "--agent", agent, "--model", MODELS[agent][0], env=provider.env, code=1)
    solved, failed = airlock.trials()
    return SimpleNamespace(airlock=airlock, agent=agent, provider=provider, solved=solved, failed=failed)


def test_it_solves_one_task_and_fails_another(ran):
    assert (ran.solved["status"], ran.solved["final_message"]) == ("pass", "Three services are on.")
    assert (ran.failed["status"], ran.failed["flags"]) == ("partial", ["false_completion"])


def test_its_tokens_and_cost_are_exact(ran):
    model, fresh, cached, output = MODELS[ran.agent]
    assert len(ran.provider.requests) == 6
    for trial in (ran.solved, ran.failed):
        assert trial["stop"] == "exited"
        usage = {
            "calls": 3,
            "input_tokens": 3000,
            "cache_read_tokens": 1800,
            "cache_write_tokens": 0,
            "output_tokens": 210,
            "cost_usd": pytest.approx((1200 * fresh + 1800 * cached + 210 * output) / 1e6),
        }
        assert trial["usage"] == usage | {"models": {model: usage}}
        assert 0 < trial["seconds"]["model"] < trial["seconds"]["agent"]
        assert trial.json("environment.json")["agent_version"] == load_agent_spec(ran.agent).version


def test_its_output_becomes_a_session_and_a_trajectory(ran):
    events = [json.loads(line) for line in ran.failed.text("session.jsonl").splitlines()]
    assert [event["event"] for event in events[:4]] == ["tool_call", "tool_result"] * 2
    assert "rm notes/plan.txt.bak" in events[0]["data"]["arguments"]["command"]
    assert events[-1]["data"]["text"] == "LOOP_COMPLETE"
    assert events[0]["ts"] < events[-1]["ts"]
    prompt, first, *_, last = ran.failed.json("trajectory.json")["steps"]
    assert prompt["message"].startswith("Tidy the notes/")
    assert first["observation"]["results"][0]["source_call_id"] == first["tool_calls"][0]["tool_call_id"]
    assert last["message"] == "LOOP_COMPLETE"


def test_the_key_reaches_the_provider_and_nothing_else(ran):
    for request in ran.provider.requests:
        assert request.headers.get("x-api-key") == KEY or request.headers["authorization"] == f"Bearer {KEY}"
    # Nothing is masked on the way to the provider, so this is all that the agent could see.
    seen = json.dumps([request.body for request in ran.provider.requests])
    assert f"_API_KEY={PLACEHOLDER}" in seen
    assert KEY not in seen
    assert files_holding(ran.airlock.folder, PLACEHOLDER)
    assert files_holding(ran.airlock.folder, KEY) == []


def test_its_failure_replays_with_no_key_and_no_server(ran):
    found = ran.airlock.json("repro", ran.failed.folder, "--replay")
    assert (found["repeats"], found["changes_match"], found["diverged_at"]) == (True, True, None)
    assert (found["now"]["status"], found["now"]["usage"]["calls"]) == ("partial", 3)


def test_each_runs_in_an_image_with_no_glibc_bash_or_python(airlock):
    task = airlock.task(image=busybox_image("airlock-test-agents"))
    # Claude Code puts functions of its own in the place of some tools.
    script = {"steps": [{"run": "grep --help 2>&1; echo made > done.txt"}, {"say": "Made."}]}
    airlock("run", task, *(f"--agent={agent}" for agent in MODELS), write_script(airlock, script))
    for trial in airlock.trials():
        assert (trial["final_message"], trial["traffic"]["scripted"]) == ("Made.", True)
        assert "error while loading" not in trial.text()


def test_another_program_can_call_them_as_root_and_no_model_means_their_own(airlock):
    """Codex's own model calls its tools through a second binary."""
    calls = {"claude": "claude --dangerously-skip-permissions --print", "codex": "codex exec --yolo -"}
    for name, command in calls.items():
        own = load_agent_spec(name).model_dump(exclude={"variant"}) | {"command": command, "output": "text"}
        write_files(airlock.folder, {f"{name}.yaml": yaml.safe_dump(own)})
    with Provider(script=SOLVE) as provider:
        airlock(
            "run", airlock.task(user="root"), "--agent=claude.yaml", "--agent=codex.yaml", env=provider.env
        )
    assert [trial["final_message"] for trial in airlock.trials()] == ["Made."] * 2
    for name, trial in zip(calls, airlock.trials(), strict=True):
        assert list(trial["usage"]["models"]) == DEFAULT_MODELS[name, load_agent_spec(name).version]
        assert trial["usage"]["cost_usd"] > 0


def test_mini_swe_agent_finds_the_provider_by_the_models_name(airlock):
    models = ("--model=claude-sonnet-4-5", "--model=gemini-2.5-pro", "--model=gpt-6.1-sol")
    with Provider(script=SOLVE) as provider:
        airlock("run", airlock.task(), "--agent=mini-swe-agent", *models, env=provider.env)
    paths = {request.path.partition("?")[0] for request in provider.requests}
    assert paths == {"/v1/messages", "/v1beta/models/gemini-2.5-pro:generateContent", "/v1/responses"}
    assert [trial["usage"]["input_tokens"] for trial in airlock.trials()] == [200] * 3


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_claude_code_works_through_a_cloud_whose_credentials_it_never_sees(airlock, cloud):
    model = ScriptedModel(Script(steps=[{"run": f"{LOOK_AROUND}; touch done.txt"}, {"say": "Made."}]))
    with Provider(getattr(clouds, cloud)(lambda request: play(model, request))) as server:
        is_aws = cloud == "bedrock"
        env = clouds.aws_env(server) if is_aws else clouds.google_env(server, airlock.folder)
        name = "global.anthropic.claude-sonnet-5-6" if is_aws else "claude-sonnet-5-6"
        airlock("run", airlock.task(), "--agent=claude", f"--model={cloud}/{name}", env=env)
    (trial,) = airlock.trials()
    assert (trial["usage"]["calls"], trial["flags"]) == (2, []) and trial["usage"]["cost_usd"] > 0
    bodies = json.dumps([request.body for request in server.requests])
    for secret in (clouds.AWS_SECRET, clouds.AWS_SESSION, clouds.GOOGLE_TOKEN):
        assert secret not in bodies and files_holding(airlock.folder / ".eval", secret) == []
    # On either cloud, Claude Code itself leaves this feature out.
    assert "context-management" not in str(server.requests)
    assert airlock.json("repro", trial.folder, "--replay")["repeats"]


def test_a_build_of_ones_own_replaces_the_install(airlock):
    said = json.dumps({"type": "result", "subtype": "success", "result": "My own."})
    write_files(
        airlock.folder, {"own/bin/claude": f"#!/bin/sh\nls /opt/airlock || touch done.txt\necho '{said}'"}
    )
    (airlock.folder / "own/bin/claude").chmod(0o755)
    airlock("run", airlock.task(), "--agent=claude", "--agent-dir=own", write_script(airlock, SOLVE))
    (trial,) = airlock.trials()
    assert (trial["final_message"], trial.json("environment.json")["agent_version"]) == ("My own.", None)


def test_a_last_call_that_the_agent_spoiled_is_a_failure_whatever_its_exit_code(airlock):
    too_long = {"error": {"type": "invalid_request_error", "message": "LOOP_COMPLETE"}}

    def answer_only_short_calls(request):
        if "call_scripted" in json.dumps(request.body):
            return Canned(too_long, 400)
        return play(ScriptedModel(Script(steps=[{"run": "true"}])), request)

    agents = (f"--agent={agent}" for agent in MODELS)
    with Provider(answer_only_short_calls) as provider:
        airlock("run", airlock.task(), *agents, "--model=some-model", env=provider.env, code=1)
    assert [(each["status"], each["stop"], each["final_message"]) for each in airlock.trials()] == [
        ("fail", "crashed", "")
    ] * 3


def test_claude_code_runs_the_old_model_that_it_is_given_and_its_web_search_is_refused(airlock):
    steps = [{"tool": "WebSearch", "arguments": '{"query": "the answer"}'}, *SOLVE["steps"]]
    with Provider(script={"steps": steps}) as provider:
        airlock("run", airlock.task(), "--agent=claude", "--model=claude-opus-4-1", env=provider.env)
    (trial,) = airlock.trials()
    assert (list(trial["usage"]["models"]), trial["flags"]) == (["claude-opus-4-1"], [])
    assert len(provider.requests) == 3
    assert "needs `network: open`" in json.dumps(provider.requests[1].body)
