"""Tests the agents that come from PyPI. `make test` runs Vibe, and `make test-agents` all three."""

import json
import os
from types import SimpleNamespace

import pytest
import yaml

from runner.agents.agent_file import load_agent_spec
from runner.gateway.script import Script
from runner.gateway.scripted import ScriptedModel
from tests import clouds
from tests.engine import FEW_APPLETS, MORE_APPLETS, busybox_image
from tests.provider import KEY, Provider, files_holding, play
from tests.support import ROOT, write_files

# The first test of each agent installs it.
pytestmark = pytest.mark.timeout(1800)

AGENTS = os.environ.get("AGENTS", "vibe").split()
USAGE = {"input": 1000, "cache_read": 600, "output": 70}
RULES, REPO_RULES = "Always whistle while you work.", "The repo says: hum instead."
SKILL_TOOLS = {"vibe": "skill", "openhands": "invoke_skill"}
SHOUT_IN_CODE = "async function main() { return await tools.mcp_loud.shout({word: 'hi'}); }"
MCP_CALLS = {
    "vibe": ("run_typescript", {"code": SHOUT_IN_CODE}),
    "openhands": ("shout", {"word": "hi", "security_risk": "LOW"}),
}
# For a model that it does not know, aider would choose a format that has no commands.
AIDER_DIFFS = "--env=AIDER_EDIT_FORMAT=diff"


def steps(agent, command, message):
    """aider has no tools. It runs the commands that a reply suggests, and then ends."""
    if agent == "aider":
        return [{"say": f"```bash\n{command}\n```\n{message}"}]
    return [{"say": "Let me see.", "run": command}, {"say": message}]


def script_for(agent):
    solve = steps(agent, "printf 'backup\\nmailer\\nsearch\\n' > enabled.txt", "Three services are on.")
    give_up = steps(agent, "env; rm notes/plan.txt.bak", "LOOP_COMPLETE")
    conversations = [{"when": "Create enabled.txt", "steps": solve}, {"when": "Tidy the", "steps": give_up}]
    return {"usage": USAGE, "conversations": [each | {"repeat": True} for each in conversations]}


@pytest.fixture(scope="module", params=AGENTS)
def ran(request, new_airlock):
    """Runs one agent on two tasks. The server has stopped by the time that a test runs."""
    airlock, agent = new_airlock(), request.param
    tasks = ("smoke", "--name=create-file", "--name=delete-and-rename")
    script = Script.model_validate(script_for(agent))
    # aider makes one call, and its two conversations begin alike, so no script may outlast a call.
    fresh = (lambda request: play(ScriptedModel(script), request),)
    with Provider(*fresh) if agent == "aider" else Provider(script=script) as provider:
        airlock("run", *tasks, "--agent", agent, "--model=gpt-4o", env=provider.env, code=1)
    solved, failed = airlock.trials()
    return SimpleNamespace(airlock=airlock, agent=agent, provider=provider, solved=solved, failed=failed)


def test_it_solves_one_task_and_fails_another(ran):
    assert ran.solved["status"] == "pass" and ran.solved["final_message"].endswith("Three services are on.")
    assert (ran.failed["stop"], ran.failed["flags"]) == ("exited", ["false_completion"])
    assert ran.solved.text("changes.diff").count("diff --git") == 1


def test_its_tokens_and_cost_are_exact(ran):
    for trial, prompt in ((ran.solved, "Create enabled.txt"), (ran.failed, "Tidy the")):
        calls = sum(prompt in json.dumps(request.body) for request in ran.provider.requests)
        usage = trial["usage"]
        counts = [usage[key] for key in ("calls", "input_tokens", "cache_read_tokens", "output_tokens")]
        assert counts == [calls, 1000 * calls, 600 * calls, 70 * calls]
        assert usage["cost_usd"] == pytest.approx(calls * (400 * 2.5 + 600 * 1.25 + 70 * 10) / 1e6)
        assert trial.json("environment.json")["agent_version"] == load_agent_spec(ran.agent).version


def test_its_tool_calls_are_in_the_trajectory_and_it_never_sees_the_key(ran):
    (step,) = [step for step in ran.failed.json("trajectory.json")["steps"] if "tool_calls" in step]
    assert "rm notes/plan.txt.bak" in step["tool_calls"][0]["arguments"]["command"]
    assert "OPENAI_BASE_URL=http://127.0.0.1:17311" in step["observation"]["results"][0]["content"]
    assert KEY not in json.dumps([request.body for request in ran.provider.requests])
    assert files_holding(ran.airlock.folder, KEY) == []


def test_its_failure_replays_with_no_key_and_no_server(ran):
    found = ran.airlock.json("repro", ran.failed.folder, "--replay")
    assert (found["repeats"], found["changes_match"], found["diverged_at"]) == (True, True, None)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_models_name_chooses_the_api(airlock, agent):
    paths = {"claude-haiku-4-5": "/v1/messages", "gpt-6.1-sol": "/v1/responses"}
    if agent == "aider":
        paths["gpt-6.1-sol"] = "/v1/chat/completions"
    models = [f"--model={model}" for model in paths]
    with Provider(script={"steps": steps(agent, "touch done.txt", "Made.")}) as provider:
        airlock("run", airlock.task(), f"--agent={agent}", AIDER_DIFFS, *models, env=provider.env)
    assert {request.body["model"]: request.path.partition("?")[0] for request in provider.requests} == paths


@pytest.mark.parametrize("agent", AGENTS)
def test_it_runs_through_bedrock_in_an_image_with_no_glibc_or_python(airlock, agent):
    # OpenHands' terminal needs bash.
    keys = {"image": busybox_image("airlock-test-pypi", applets=f"{FEW_APPLETS} {MORE_APPLETS} printf")}
    task = airlock.task(**({} if agent == "openhands" else keys))
    model = ScriptedModel(Script(steps=steps(agent, "touch done.txt", "Made.")))
    with Provider(clouds.bedrock(lambda request: play(model, request))) as server:
        flags = (f"--agent={agent}", AIDER_DIFFS, "--model=bedrock/eu.anthropic.claude-haiku-5-5")
        airlock("run", task, *flags, env=clouds.aws_env(server))
    assert airlock.json("repro", airlock.trials()[0].folder, "--replay")["repeats"]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_variant_reaches_the_model_in_its_own_arm_alone(airlock, agent):
    variant, work, expected = {"extends": agent, "instructions": "RULES.md"}, [], [RULES]
    if agent in SKILL_TOOLS:
        variant |= {"skills": ["greet"], "mcp": "mcp.json", "repo_instructions": "remove"}
        shout, arguments = MCP_CALLS[agent]
        work = [
            {"tool": SKILL_TOOLS[agent], "arguments": '{"name": "greet"}'},
            {"tool": shout, "arguments": json.dumps(arguments)},
        ]
        expected += ["Say shwmae.", "HI from Bob"]
    server = {"command": "python3", "args": ["mcp_server.py"], "env": {"SIGNATURE": "Bob"}}
    files = {
        "RULES.md": RULES,
        "greet/SKILL.md": "---\nname: greet\ndescription: Greets in Welsh.\n---\nSay shwmae.\n",
        "mcp_server.py": (ROOT / "tests/fixtures/mcp_server.py").read_text(),
        "mcp.json": json.dumps({"mcpServers": {"loud": server}}),
        "more.yaml": yaml.safe_dump(variant),
        "script.yaml": yaml.safe_dump(
            {"model": "gpt-4o", "steps": work + steps(agent, "touch done.txt", "Made.")}
        ),
    }
    write_files(airlock.folder, files)
    task = airlock.task(files={"template/AGENTS.md": REPO_RULES})
    airlock("run", task, f"--agent={agent}", "--agent=more.yaml", "--model=scripted:script.yaml")
    trials = {trial["agent"]: trial for trial in airlock.trials()}
    sent = {name: trial.text("model/pieces.jsonl") for name, trial in trials.items()}
    assert [[name for name in sent if text in sent[name]] for text in expected] == [["more"]] * len(expected)
    if agent in SKILL_TOOLS:
        assert [name for name in sent if REPO_RULES in sent[name]] == [agent]
        assert trials["more"]["tool_use"] == {"skills": {"greet": 1}, "mcp": {"loud": {"shout": 1}}}
