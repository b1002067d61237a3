"""Tests `protocol: acp` in real containers, with a small program that behaves and misbehaves on demand."""

import json
import tarfile

import pytest
import yaml

from tests.support import ROOT, write_files

PROMPT = 'Create done.txt. $HOME `id` "\N{SNOWMAN}"\n' + "long " * 40_000
MODES = ("works", "noisy", "lingers", "dies", "fails", "limit", "login")


def write_agent(airlock, name, **keys):
    agent = {"protocol": "acp", "command": f"python3 /opt/agent/acp_agent.py {name}", "files": "acp_agent.py"}
    files = {name: (ROOT / "tests/fixtures" / name).read_text() for name in ("acp_agent.py", "mcp_server.py")}
    write_files(airlock.folder, files | {f"{name}.yaml": yaml.safe_dump(agent | keys)})
    return f"--agent={name}.yaml"


def what_it_was_told(trial):
    with tarfile.open(trial.folder / "changes.tar.gz") as archive:
        (member,) = [member for member in archive if member.name.endswith("done.txt")]
        return json.load(archive.extractfile(member))


@pytest.fixture(scope="module")
def trials(new_airlock):
    airlock = new_airlock()
    server = {"command": "python3", "args": ["mcp_server.py"], "env": {"SIGNATURE": "Bob"}}
    servers = {"mcp.json": {"loud": server}, "remote.json": {"far": {"url": "http://127.0.0.1:9/mcp"}}}
    write_files(airlock.folder, {name: json.dumps({"mcpServers": each}) for name, each in servers.items()})
    agents = [write_agent(airlock, mode) for mode in MODES]
    agents += [
        write_agent(airlock, "missing", command="no-such-program"),
        write_agent(airlock, "served", mcp="mcp.json"),
        write_agent(airlock, "remote", mcp="remote.json"),
    ]
    airlock("run", airlock.task(prompt=PROMPT), *agents, "--model=large", code=125)
    return {trial["agent"]: trial for trial in airlock.trials()}


@pytest.mark.parametrize("mode", ["works", "noisy", "lingers"])
def test_a_turn_that_ends_is_a_clean_exit_with_the_last_message(trials, mode):
    trial = trials[mode]
    assert (trial["status"], trial["stop"], trial["exit_code"]) == ("pass", "exited", 0)
    assert trial["final_message"] == "All done."


def test_it_gets_the_prompt_as_text_its_folder_and_the_runs_model(trials):
    told = what_it_was_told(trials["works"])
    assert (told["prompt"], told["cwd"], told["model"]) == (PROMPT, "/workspace", "large")


def test_a_prompt_that_starts_with_a_path_is_not_sent_as_a_command(airlock):
    airlock("run", airlock.task(prompt="/workspace needs done.txt."), write_agent(airlock, "works"))
    assert what_it_was_told(airlock.trials()[0])["prompt"] == "Task: /workspace needs done.txt."


def test_a_permission_is_granted_once_and_the_hosts_files_are_out_of_reach(trials):
    told = what_it_was_told(trials["works"])
    assert (told["chosen"], told["read"]["error"]["code"]) == ("allow_once", -32601)


def test_its_updates_become_a_session_and_a_trajectory(trials):
    events = [json.loads(line) for line in trials["works"].text("session.jsonl").splitlines()]
    assert [(event["event"], event["data"].get("text")) for event in events] == [
        ("reasoning", "Let me think."),
        ("tool_call", None),
        ("tool_result", "Written."),
        ("message", "All done."),
    ]
    (call,) = trials["works"].json("trajectory.json")["steps"][1]["tool_calls"]
    assert (call["function_name"], call["arguments"]) == ("Write", {"path": "done.txt"})


@pytest.mark.parametrize(
    ("mode", "stop", "reason"),
    [
        ("dies", "crashed", "before its turn"),
        ("fails", "crashed", "Out of ideas"),
        ("limit", "iterations", ""),
    ],
)
def test_a_turn_that_breaks_off_is_the_agents_failure(trials, mode, stop, reason):
    assert (trials[mode]["status"], trials[mode]["stop"]) == ("fail", stop)
    assert reason in trials[mode].reason


@pytest.mark.parametrize(
    ("name", "cause"),
    [("login", "Authentication required"), ("missing", "not found"), ("remote", "lacks the transport")],
)
def test_a_program_that_opens_no_session_is_an_error_with_the_cause(trials, name, cause):
    error = trials[name]["error"]
    assert error["category"] == "agent_start" and cause in error["message"]


def test_a_variants_server_is_handed_over_with_its_variables(trials):
    (server,) = what_it_was_told(trials["served"])["mcpServers"]
    assert server["name"] == "loud" and "Bob" in [variable["value"] for variable in server["env"]]
    assert what_it_was_told(trials["works"])["mcpServers"] == []


def test_the_time_limit_stops_it_and_keeps_what_it_said(airlock):
    airlock("run", airlock.task(), write_agent(airlock, "hangs"), "--timeout=8s", code=124)
    assert "Working." in airlock.trials()[0].text("session.jsonl")


def test_what_it_left_running_is_still_there_for_live_checks(airlock):
    task = airlock.task(checks=[{"run": "pgrep -xf 'sleep 998'"}], grading="live")
    airlock("run", task, write_agent(airlock, "lingers"))
