"""Tests the real mini-swe-agent on a real model that llama.cpp serves. Only `make test-local` runs these.

The model is too small to solve anything, so they test the wiring of each protocol.
"""

import json
from types import SimpleNamespace

import pytest
import yaml

from tests.local_model.server import MODEL, Log, serve
from tests.provider import CHAT, KEY, MESSAGES, RESPONSES
from tests.support import write_files

# The first test installs llama.cpp, the model and the agent.
pytestmark = pytest.mark.timeout(1800)

STEPS = 3
# The path, the provider, mini-swe-agent's class of model, and the name of the limit on output.
PROTOCOLS = {
    "chat": (CHAT, "openai", "litellm", "max_tokens"),
    "responses": (RESPONSES, "openai", "litellm_response", "max_output_tokens"),
    "messages": (MESSAGES, "anthropic", "litellm", "max_tokens"),
}


def variables(provider, address):
    if provider == "anthropic":
        return {"ANTHROPIC_BASE_URL": address, "ANTHROPIC_API_KEY": KEY}
    return {"OPENAI_BASE_URL": f"{address}/v1", "OPENAI_API_KEY": KEY}


def variant(model_class, limit):
    settings = [
        f"agent.step_limit={STEPS}",
        # A request's own limit overrides the server's, and Messages always has one.
        f"model.model_kwargs.{limit}=64",
        # After the agent's usual page of instructions, this model writes prose and calls no tool.
        "agent.instance_template={{task}} Reply with a <tool_call>.",
    ]
    args = [f"--model-class={model_class}", *(f"--config={setting}" for setting in settings)]
    return yaml.safe_dump({"extends": "mini-swe-agent", "args": args})


@pytest.fixture(scope="module", params=PROTOCOLS)
def ran(request, new_airlock):
    """Runs one trial over one protocol. The server has stopped by the time that a test runs."""
    path, provider, model_class, limit = PROTOCOLS[request.param]
    airlock = new_airlock()
    write_files(airlock.folder, {"local.yaml": variant(model_class, limit)})
    task = airlock.task(limits={"timeout": "3m"})
    flags = ("--agent=local.yaml", f"--model={provider}/{MODEL}", f"--price={MODEL}=2,10")
    log = Log(airlock.folder / "llama-server.log")
    with serve(log) as address:
        airlock("run", task, *flags, env=variables(provider, address), code=1)
    (trial,) = airlock.trials()
    return SimpleNamespace(airlock=airlock, trial=trial, log=log, path=path)


def test_every_call_takes_the_protocols_path(ran):
    assert ran.log.requests() == [(ran.path, 200)] * STEPS


def test_the_models_command_runs_until_the_step_limit(ran):
    assert "hello.txt" in ran.trial.text("changes.diff")
    assert (ran.trial["status"], ran.trial["stop"], ran.trial["flags"]) == ("fail", "iterations", [])


def test_its_session_holds_each_tool_call(ran):
    events = [json.loads(line)["event"] for line in ran.trial.text("session.jsonl").splitlines()]
    assert [event for event in events if event.startswith("tool_")] == ["tool_call", "tool_result"] * STEPS


def test_its_tokens_and_cost_follow_the_servers_own_counts(ran):
    tokens = ran.log.tokens()
    assert min(tokens.values()) > 0
    cost = (2 * tokens["input_tokens"] + 10 * tokens["output_tokens"]) / 1e6
    usage = tokens | {"calls": STEPS, "cache_write_tokens": 0, "cost_usd": pytest.approx(cost)}
    assert ran.trial["usage"] == usage | {"models": {MODEL: usage}}


def test_it_replays_with_no_key_and_no_server(ran):
    found = ran.airlock.json("repro", ran.trial.folder, "--replay")
    assert (found["repeats"], found["changes_match"], found["diverged_at"]) == (True, True, None)
    assert (found["now"]["status"], found["now"]["usage"]["calls"]) == ("fail", STEPS)
