"""Tests that what a variant adds reaches the model through the real agents, and in its arm alone."""

import json
from types import SimpleNamespace

import pytest
import yaml

from tests.provider import files_holding
from tests.support import ROOT, write_files

MODELS = {"claude": "claude-sonnet-4-5", "codex": "gpt-5"}
ARGS = {
    "claude": ["--append-system-prompt", "Mind the 'gap'."],
    "codex": ["-c", "developer_instructions=Mind the 'gap'."],
}
READ_SKILL = {
    "claude": {"tool": "Skill", "arguments": '{"skill": "greet"}'},
    "codex": {"run": "cat /etc/codex/skills/greet/SKILL.md"},
}
# Claude Code lists only a tool's name until the model asks for more.
OFFERED_TOOL = {"claude": r"\nmcp__loud-one__shout\n", "codex": "Repeats a word loudly."}
TOKEN = "made-up-token-91c4"
RULES = "Always whistle while you work."
REPO_RULES = "The repo says: hum instead."
SERVER = {"command": "python3", "args": ["mcp_server.py"], "env": {"SIGNATURE": "${SHOUT_TOKEN}"}}
FILES = {
    "RULES.md": RULES,
    "skills/greet/SKILL.md": "---\nname: greet\ndescription: Greets in Welsh.\n---\nSay shwmae.\n",
    "mcp_server.py": (ROOT / "tests/fixtures/mcp_server.py").read_text(),
    "mcp.json": json.dumps({"mcpServers": {"loud-one": SERVER}}),
}


@pytest.fixture(scope="module", params=MODELS)
def ran(request, new_airlock):
    """Runs a control and three variants in one command. The one file `all.yaml` serves for both bases."""
    base, airlock = request.param, new_airlock()
    variants = {
        "all": {
            "extends": "claude",
            "instructions": "RULES.md",
            "skills": ["skills/greet"],
            "mcp": "mcp.json",
        },
        "without": {"extends": base, "repo_instructions": "remove", "args": ARGS[base]},
        "instead": {"extends": base, "repo_instructions": "replace", "instructions": "RULES.md"},
    }
    shout = {"tool": "mcp__loud-one__shout", "arguments": '{"word": "hello"}'}
    if base == "codex":
        shout["tool"] = "mcp__loud_one__shout"
    work = [{"run": "git status --short; touch done.txt"}, {"say": "Done."}]
    script = {"model": MODELS[base], "steps": [READ_SKILL[base], shout, *work]}
    files = {f"{name}.yaml": yaml.safe_dump(keys) for name, keys in (variants | {"script": script}).items()}
    write_files(airlock.folder, FILES | files)
    task = airlock.task(files={"template/CLAUDE.md": REPO_RULES, "template/AGENTS.md": REPO_RULES})
    agents = [f"--agent={name}" for name in (base, f"{base}+all.yaml", "without.yaml", "instead.yaml")]
    report = airlock.json("run", task, *agents, "--model=scripted:script.yaml", env={"SHOUT_TOKEN": TOKEN})
    trials = {
        trial["agent"].removeprefix(f"{base}+").replace(base, "control"): trial for trial in airlock.trials()
    }
    return SimpleNamespace(base=base, airlock=airlock, report=report, trials=trials)


def arms_whose_requests_hold(ran, text):
    """A recording's pieces are the messages and the settings of all its requests."""
    return {arm for arm, trial in ran.trials.items() if text in trial.text("model/pieces.jsonl")}


def test_the_rules_reach_only_the_arms_that_have_them(ran):
    assert arms_whose_requests_hold(ran, RULES) == {"all", "instead"}


@pytest.mark.parametrize("text", ["Greets in Welsh.", "Say shwmae.", "HELLO from [masked]"])
def test_the_skill_and_the_servers_tool_reach_only_their_arm(ran, text):
    assert arms_whose_requests_hold(ran, text) == {"all"}


def test_the_servers_tool_is_offered_only_in_its_arm(ran):
    assert arms_whose_requests_hold(ran, OFFERED_TOOL[ran.base]) == {"all"}


def test_the_arguments_reach_only_their_arm(ran):
    assert arms_whose_requests_hold(ran, "Mind the 'gap'.") == {"without"}


def test_the_repos_own_instructions_can_be_removed_or_replaced(ran):
    assert arms_whose_requests_hold(ran, REPO_RULES) == {"control", "all"}


def test_no_arm_has_more_than_its_own_work_in_its_diff_or_in_git(ran):
    for trial in ran.trials.values():
        assert trial.text("changes.diff").count("diff --git") == 1
        assert " CLAUDE.md" not in trial.text("session.jsonl") and " AGENTS.md" not in trial.text(
            "session.jsonl"
        )


def test_the_report_counts_the_uses(ran):
    used = {tool["name"]: (tool["base"], tool["new"]) for tool in ran.report["comparisons"][0]["tools"]}
    once = (None, {"offered": 1, "trials": 1, "calls": 1})
    assert used == {"greet": once, "loud-one": once, "loud-one/shout": once}


def test_the_servers_secret_is_not_stored(ran):
    assert files_holding(ran.airlock.folder, TOKEN) == []


def test_a_variant_replays_from_the_runs_own_copy(ran):
    for name in FILES:
        (ran.airlock.folder / name).unlink()
    found = ran.airlock.json("repro", ran.trials["all"].folder, "--replay", env={"SHOUT_TOKEN": TOKEN})
    assert (found["repeats"], found["diverged_at"]) == (True, None)


@pytest.mark.parametrize("base", MODELS)
def test_a_misspelt_argument_is_an_error_and_no_failure(airlock, base):
    files = {"typo.yaml": f"extends: {base}\nargs: [--efort, high]\n", "script.yaml": "steps: [{say: Hi.}]\n"}
    write_files(airlock.folder, files)
    airlock("run", airlock.task(), "--agent=typo.yaml", "--model=scripted:script.yaml", code=125)
    error = airlock.trials()[0]["error"]
    assert error["category"] == "agent_start" and "'--efort'" in error["message"]
