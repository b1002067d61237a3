"""Tests that a task's skills and MCP servers reach the model through the real agents."""

import json
from types import SimpleNamespace

import pytest

from tests.provider import Provider, files_holding
from tests.support import ROOT, write_files

TOKEN = "made-up-token-5e1c"
SKILL = "---\nname: greet\ndescription: Greets in Welsh.\n---\nSay shwmae.\n"
TASK = {
    "task.toml": """
        [environment]
        allow_internet = false
        skills_dir = "/skills"
        env = {SIGNATURE = "the task"}
        healthcheck = {command = "python3 /srv/mcp_server.py 8123 > /dev/null 2>&1"}
        [[environment.mcp_servers]]
        name = "near"
        transport = "stdio"
        command = "sh"
        args = ["-c", "sleep 4; exec python3 /srv/mcp_server.py"]
        [[environment.mcp_servers]]
        name = "far"
        transport = "streamable-http"
        url = "http://127.0.0.1:8123/mcp"
        headers = {Authorization = "Bearer ${SHOUT_TOKEN}"}
    """,
    "instruction.md": "Create done.txt.",
    "environment/Dockerfile": "FROM airlock-base\nCOPY root /\nWORKDIR /app\n",
    "environment/root/srv/mcp_server.py": (ROOT / "tests/fixtures/mcp_server.py").read_text(),
    "environment/root/skills/greet/SKILL.md": SKILL,
    "tests/test.sh": "if test -f done.txt; then echo 1; else echo 0; fi > /logs/verifier/reward.txt",
}
MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5"}


def shout(server):
    return {"tool": f"mcp__{server}__shout", "arguments": json.dumps({"word": server})}


@pytest.fixture(scope="module", params=MODELS)
def ran(request, new_airlock):
    airlock = new_airlock()
    task = write_files(airlock.folder / "task", TASK)
    steps = [shout("near"), shout("far"), {"run": "touch done.txt"}, {"say": "Done."}]
    with Provider(script={"steps": steps}) as provider:
        flags = ("--agent", request.param, "--model", MODELS[request.param])
        airlock("run", task, *flags, env=provider.env | {"SHOUT_TOKEN": TOKEN})
    first, *_, last = (json.dumps(call.body) for call in provider.requests)
    return SimpleNamespace(airlock=airlock, first_call=first, last_call=last)


def test_the_agent_itself_offers_the_skill_to_the_model(ran):
    assert "Greets in Welsh." in ran.first_call
    assert "You have these skills" not in ran.first_call


def test_the_first_call_offers_the_tools_of_a_server_that_is_slow_to_start(ran):
    assert "mcp__near" in ran.first_call


def test_a_server_on_stdio_is_called_and_has_the_tasks_variables(ran):
    assert "NEAR from the task" in ran.last_call


def test_a_server_on_http_is_called_with_its_header(ran):
    assert f"FAR from Bearer {TOKEN}" in ran.last_call


def test_the_headers_secret_is_not_stored(ran):
    assert files_holding(ran.airlock.folder, TOKEN) == []


def test_the_diff_has_only_the_agents_own_work(ran):
    (trial,) = ran.airlock.trials()
    assert trial.text("changes.diff").count("diff --git") == 1
