"""Tests agent files that extend another agent."""

import json
import os
import shutil

import pytest
import yaml

from runner.agents.agent_file import load_agent_spec
from runner.agents.config import AgentConfig
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.agents.tool_use import count_tool_use
from runner.results import Event
from runner.task.discovery import load_task
from tests.provider import files_holding
from tests.support import write_files

PATHS = {
    "instructions_path": "~/.mine/RULES.md",
    "repo_instructions_paths": ["MINE.md"],
    "skills_path": "~/.mine/skills",
    "mcp_path": "~/.mine/mcp.json",
}
SKILL = "---\nname: greet\ndescription: Greets.\n---\nSay shwmae.\n"
REMOTE = {"type": "http", "url": "http://localhost:1/mcp"}
FILES = {
    "RULES.md": "Whistle.\n",
    "skills/greet/SKILL.md": SKILL,
    "helpers/tip.txt": "Look left.\n",
    "mcp.json": json.dumps({"mcpServers": {"far": REMOTE}}),
}


def write(airlock, files=None, **agents):
    write_files(airlock.folder, FILES | (files or {}))
    write_files(airlock.folder, {f"{name}.yaml": yaml.safe_dump(keys) for name, keys in agents.items()})


def outputs(airlock, command, task=None, saved=None, **variant):
    """Runs a base and a variant of it, and returns what each printed."""
    write(airlock, saved, base={"command": command} | PATHS, new={"extends": "base.yaml"} | variant)
    airlock("run", task or airlock.task(), "--agent=base.yaml", "--agent=new.yaml", code=None)
    return [trial.text() for trial in airlock.trials()]


@pytest.mark.parametrize(
    ("keys", "command", "text"),
    [
        ({"instructions": "RULES.md"}, "cat $HOME/.mine/RULES.md", "Whistle."),
        ({"skills": ["skills/greet"]}, "cat $HOME/.mine/skills/greet/SKILL.md", "shwmae"),
        ({"skills": "skills"}, "cat $HOME/.mine/skills/greet/SKILL.md", "shwmae"),
        ({"skills": ["skills/greet/SKILL.md"]}, "cat $HOME/.mine/skills/greet/SKILL.md", "shwmae"),
        ({"mcp": "mcp.json"}, "cat $HOME/.mine/mcp.json", REMOTE["url"]),
        ({"files": "helpers/"}, "cat /opt/agent/tip.txt", "Look left."),
        ({"env": {"MOOD": "merry"}}, "echo $MOOD", "merry"),
        ({"args": ["two words;", "x"]}, "echo", "two words; x"),
    ],
)
def test_an_addition_reaches_its_own_arm_alone(airlock, keys, command, text):
    assert [text in output for output in outputs(airlock, command, **keys)] == [False, True]


def test_a_chain_adds_up_with_paths_relative_to_each_file(airlock):
    first = {
        "extends": "../base.yaml",
        "args": ["one"],
        "env": {"A": "a", "B": "b"},
        "instructions": "OLD.md",
    }
    files = {"sub/first.yaml": yaml.safe_dump(first), "sub/OLD.md": "Hum."}
    keys = {"extends": "sub/first.yaml", "args": ["two"], "env": {"B": "c"}}
    assert outputs(airlock, "echo $A $B", saved=files, **keys)[1] == "a c one two\n"


@pytest.mark.parametrize("saved", ["utf-16", "utf-8-sig"])
def test_files_saved_on_windows_arrive_clean(airlock, saved):
    text = f"{SKILL}Café.\n"
    saved = text.replace("\n", "\r\n").encode(saved)
    files = {"RULES.md": saved, "skills/greet/SKILL.md": saved}
    command = "cat $HOME/.mine/RULES.md $HOME/.mine/skills/greet/SKILL.md"
    assert outputs(airlock, command, saved=files, instructions="RULES.md", skills="skills")[1] == text * 2


@pytest.mark.parametrize("grading", ["sealed", "snapshot"])
@pytest.mark.parametrize(("how", "seen"), [("remove", "no rules\n"), ("replace", "Whistle.\n")])
def test_the_repos_instructions_are_changed_for_the_agent_and_not_for_the_checks(airlock, grading, how, seen):
    files = {"template/MINE.md": "Hum.\n", "template/docs/MINE.md": "Hum.\n"}
    checks = [
        {"file": "done.txt"},
        *({"file": path, "equals": "Hum."} for path in ("MINE.md", "docs/MINE.md")),
    ]
    task = airlock.task(files=files, checks=checks, grading=grading)
    command = (
        "touch done.txt; test -e docs/MINE.md && echo nested; test -e MINE.md && cat MINE.md || echo no rules"
    )
    rules = {"instructions": "RULES.md"} if how == "replace" else {}
    assert outputs(airlock, command, task, repo_instructions=how, **rules) == ["nested\nHum.\n", seen]
    for trial in airlock.trials():
        assert (trial["status"], "MINE" in trial.text("changes.diff")) == ("pass", False)


def test_instructions_in_a_repo_that_had_none_are_gone_from_a_snapshot(airlock):
    task = airlock.task(
        checks=[{"file": "done.txt"}, {"run": "test -e MINE.md && exit 1 || true"}], grading="snapshot"
    )
    outputs(airlock, "cat MINE.md > done.txt", task, repo_instructions="replace", instructions="RULES.md")
    assert airlock.trials()[1]["status"] == "pass"


def test_the_files_that_instructions_import_go_along(airlock):
    files = {
        "RULES.md": "See @docs/a.md. Ask @bob or a@RULES.md, not `@helpers/tip.txt`.\n```\n@mcp.json\n```\n",
        "docs/a.md": "@b.md\n",
        "docs/b.md": "Hum, and see @../RULES.md\n",
    }
    assert outputs(airlock, "cat $HOME/.mine/RULES.md", saved=files, instructions="RULES.md")[1] == (
        "See docs/a.md. Ask @bob or a@RULES.md, not `@helpers/tip.txt`.\n```\n@mcp.json\n```\n\n"
        "Contents of docs/a.md:\n\ndocs/b.md\n\nContents of docs/b.md:\n\nHum, and see RULES.md\n"
    )


def test_instructions_that_the_repo_has_already_are_pointed_out(airlock):
    write(airlock, base={"command": "true"} | PATHS, new={"extends": "base.yaml", "instructions": "RULES.md"})
    for rules, is_noted in (("Whistle.\n", True), ("Hum.\n", False)):
        task = airlock.task(files={"template/MINE.md": rules})
        done = airlock("run", task, "--agent=base.yaml", "--agent=new.yaml", code=1)
        assert ("has these instructions already" in done.stderr) == is_noted


def test_a_skill_goes_by_its_own_name(airlock):
    files = {"other/folder/SKILL.md": "---\nname: 'debug'\ndescription: Use when: stuck\n---\nThink.\n"}
    assert (
        "Think." in outputs(airlock, "cat $HOME/.mine/skills/debug/SKILL.md", saved=files, skills="other")[1]
    )


def test_a_skills_link_to_a_file_elsewhere_is_followed(airlock):
    write(airlock)
    (airlock.folder / "skills/greet/more").symlink_to("../../helpers")
    assert outputs(airlock, "cat $HOME/.mine/skills/greet/more/tip.txt", skills="skills")[1] == "Look left.\n"


def test_what_an_agent_writes_in_the_place_of_removed_instructions_is_its_work(airlock):
    outputs(
        airlock,
        "echo Sing. > MINE.md",
        airlock.task(files={"template/MINE.md": "Hum.\n"}),
        repo_instructions="remove",
    )
    assert "-Hum.\n+Sing." in airlock.trials()[1].text("changes.diff")


def test_additions_to_a_home_that_is_the_workspace_are_no_part_of_the_changes(airlock):
    task = airlock.task(env={"HOME": "/workspace"})
    command = "cat .mine/RULES.md .mine/skills/greet/SKILL.md .mine/mcp.json"
    output = outputs(airlock, command, task, instructions="RULES.md", skills="skills", mcp="mcp.json")[1]
    assert output.startswith(f"Whistle.\n{SKILL}{{") and airlock.trials()[1].text("changes.diff") == ""


def test_a_run_is_resumed_from_its_own_copy(airlock):
    outputs(airlock, "cat $HOME/.mine/RULES.md /opt/agent/tip.txt", instructions="RULES.md", files="helpers")
    for name in [*FILES, "new.yaml", "base.yaml"]:
        (airlock.folder / name).unlink()
    shutil.rmtree(airlock.trials()[1].folder)
    airlock("resume", code=1)
    assert airlock.trials()[1].text() == "Whistle.\nLook left.\n"


def test_the_report_says_how_the_arms_differ(airlock):
    outputs(airlock, "echo", instructions="RULES.md", args=["--fast"], env={"MOOD": "merry"})
    (comparison,) = airlock.json("report")["comparisons"]
    differences = {each["setting"]: (each["base"], each["new"][:16]) for each in comparison["differences"]}
    assert differences == {
        "instructions": (None, "RULES.md (1 line"),
        "args": (None, "--fast"),
        "env MOOD": (None, "merry"),
    }


@pytest.mark.parametrize(
    "keys",
    [
        {"headers": {"Authorization": "Bearer plain-words-only"}},
        {"headers": {"X-Api-Key": "plain-words-only"}},
        {"headers": {"X-Other": "${FROM_HOST}"}},
    ],
)
def test_a_servers_secret_reaches_the_agent_and_no_stored_file(airlock, monkeypatch, keys):
    # A written-out secret is registered in the environment, where later tests must not find it.
    monkeypatch.setattr(os, "environ", os.environ | {"FROM_HOST": "plain-words-only"})
    files = {"mcp.json": json.dumps({"mcpServers": {"far": REMOTE | keys}})}
    assert "[masked]" in outputs(airlock, "echo $AIRLOCK_MCP_HEADER_1_1", saved=files, mcp="mcp.json")[1]
    assert files_holding(airlock.folder / ".eval", "plain-words-only") == []


def servers(**server):
    return {"mcp.json": json.dumps({"mcpServers": {"mine": server}})}


@pytest.mark.parametrize(
    ("keys", "files", "message"),
    [
        ({"extends": "claud"}, {}, "new.yaml:1: extends: There is no agent 'claud'. Did you mean 'claude'?"),
        ({"extends": "gone.yaml"}, {}, "gone.yaml: there is no such agent file"),
        ({"extends": "b.yaml"}, {"b.yaml": "extends: ./new.yaml"}, "circle (new.yaml -> b.yaml -> new.yaml)"),
        ({"extends": "nop", "args": ["x"]}, {}, "new: nop runs no program"),
        ({"extends": None}, {}, "'command' is missing. Add it, or name an agent in `extends`"),
        ({"instructions": "GONE.md"}, {}, "instructions: GONE.md does not exist"),
        ({"instructions": "Be brief.\nBe kind."}, {}, "Put the text in a file"),
        ({"instructions": "skills"}, {}, "cannot be read"),
        ({"instruction": "RULES.md"}, {}, "Did you mean 'instructions'?"),
        ({"skills": ["helpers"]}, {}, "has no SKILL.md"),
        ({"skills": ["skills"]}, {"skills/greet/SKILL.md": "Say hi.\n"}, "has no description"),
        (
            {"instructions": "sub/A.md"},
            {"sub/A.md": "@../RULES.md"},
            "imports @../RULES.md, which is outside",
        ),
        ({"model": "opus"}, {}, "Pass --model"),
        ({"mcp": {"mcpServers": {}}}, {}, "mcp: should be a path"),
        ({"extends": "RULES.md"}, {}, "Name it under `instructions`"),
        ({"extends": "new"}, {}, "Did you mean 'new.yaml'?"),
        ({"files": "gone/"}, {}, "files: gone does not exist"),
        ({"repo_instructions": "replace"}, {}, "`replace` needs `instructions`"),
        ({"mcp": "mcp.json"}, {"mcp.json": '{\n"mcpServers": {,}}'}, "mcp.json:2: is not valid JSON"),
        ({"mcp": "mcp.json"}, {"mcp.json": '{"mine": {}}'}, "'mcpServers' is missing"),
        ({"mcp": "mcp.json"}, servers(args=["x"]), "needs either a `command` or a `url`"),
        ({"mcp": "mcp.json"}, servers(url="localhost:port"), "Write it like https://"),
        (
            {"mcp": "mcp.json"},
            servers(command="x", env={"A": "${UNSET_ONE}"}),
            "needs the variable UNSET_ONE",
        ),
        (
            {"extends": "codex", "mcp": "mcp.json"},
            servers(**REMOTE | {"type": "sse"}),
            "lacks the transport sse",
        ),
        ({"extends": "mini-swe-agent", "skills": "skills"}, {}, "mini-swe-agent cannot take `skills`"),
        (
            {"extends": "b.yaml", "instructions": "RULES.md"},
            {"b.yaml": "command: x"},
            "b cannot take `instructions`",
        ),
        ({"extends": "b.yaml", "args": ["x"]}, {"b.yaml": "command: x | y"}, "b cannot take `args`"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_built(airlock, keys, files, message):
    write(airlock, files | {"script.yaml": "steps: [{say: hi}]"}, new={"extends": "claude"} | keys)
    done = airlock("run", airlock.task(), "--agent=new.yaml", "--model=scripted:script.yaml", code=2)
    assert message in done.stderr and not (airlock.folder / ".eval").exists()


@pytest.mark.parametrize("base", ["claude", "cline", "codex", "gemini", "kiro", "openhands"])
def test_one_file_serves_for_each_base_and_shares_its_install(airlock, base):
    keys = {"instructions": "RULES.md", "skills": "skills", "mcp": "mcp.json", "args": ["-x"]}
    write(airlock, new={"extends": "claude", "repo_instructions": "remove"} | keys)
    plain, variant = load_agent_spec(base), load_agent_spec(f"{base}+new.yaml")
    assert (variant.prefix, variant.install, variant.title) == (plain.prefix, plain.install, f"{base}+new")


def test_a_script_that_a_server_names_goes_along(airlock):
    files = servers(command="python3", args=["helpers/a.py", "b.py", "RULES.md"]) | {
        "helpers/a.py": "",
        "b.py": "",
    }
    write(airlock, files, new={"extends": "claude", "mcp": "mcp.json", "files": "helpers"})
    variant = load_agent_spec("new.yaml").variant
    assert variant.servers[0].args == ["/opt/agent/a.py", "/opt/agent/mcp/mine/b.py", "RULES.md"]
    assert {"files/a.py", "files/mcp/mine/b.py"} < variant.read_files().keys()


def config_of(airlock, agent, **options):
    (selected,) = select_agents(AgentSelection([agent], options=options), [load_task(airlock.task())])
    return AgentConfig.of(selected)


def test_the_agent_may_reach_a_remote_server(airlock):
    write(airlock, servers(url="https://tools.test/mcp"), new={"extends": "claude", "mcp": "mcp.json"})
    assert config_of(airlock, "new.yaml").hosts == ["tools.test:443"]


@pytest.mark.parametrize(("agent", "options"), [("ralph", {"backend": "new.yaml"}), ("ralph+new.yaml", {})])
def test_ralphs_backend_takes_a_variant(airlock, agent, options):
    write(airlock, new={"extends": "claude", "instructions": "RULES.md", "args": ["--effort", "high"]})
    config = config_of(airlock, agent, **options)
    assert [(program.name, bool(program.variant)) for program in config.programs] == [
        ("ralph", False),
        ("claude", True),
    ]
    cli = yaml.safe_load(config.options["configs"]["task"]["text"])["cli"]
    assert cli == {"backend": "claude", "args": ["--effort", "high"]}


@pytest.mark.parametrize(
    ("name", "arguments", "is_error", "skill_uses", "tools"),
    [
        ("Skill", {"skill": "greet"}, False, 1, {}),
        ("Skill", {"skill": "greet"}, True, 0, {}),
        ("Skill", {"skill": "greeter"}, False, 0, {}),
        ("Bash", {"command": "greet"}, False, 0, {}),
        ("Read", {"file_path": "/etc/skills/greet/SKILL.md"}, False, 1, {}),
        ("mcp__my_tools__look_up", {}, False, 0, {"look_up": 1}),
        ("mcp_tool_call", {"server": "my_tools", "tool": "look_up"}, False, 0, {"look_up": 1}),
        ("mcp__my_tools__look_up", {}, True, 0, {}),
        ("mcp_my_tools.look_up", {}, False, 0, {"look_up": 1}),
        ("my_tools_list", {}, False, 0, {}),
    ],
)
def test_only_a_call_that_worked_is_a_use(name, arguments, is_error, skill_uses, tools):
    events = [
        Event(ts=0, event="tool_call", data={"id": "1", "name": name, "arguments": arguments}),
        Event(ts=0, event="tool_result", data={"id": "1", "is_error": is_error}),
    ]
    use = count_tool_use(events, ["greet"], ["my", "my tools"])
    assert (use.skills, use.mcp) == ({"greet": skill_uses}, {"my": {}, "my tools": tools})
