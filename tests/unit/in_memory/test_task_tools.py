"""Tests what an agent is given of its task's skills and MCP servers, and what its prompt says of them."""

import json
import random
import tomllib

import pytest
import yaml

from runner.agents.context import AgentOutcome
from runner.agents.mcp_config import McpConfig
from runner.agents.protocol import Agent
from runner.task.model import McpServer

SKILL = "---\nname: greet\ndescription: >\n  Greets\n  in Welsh.\n---\n# Greet: say *shwmae*\n"
LISTED_SKILL = "- /workspace/skills/greet/SKILL.md: Greets in Welsh."
NEAR = {"name": "near", "transport": "stdio", "command": "serve", "args": ["two words"]}
OLD = {"name": "old", "transport": "sse", "url": "http://tools.test/sse"}
LOCKED = OLD | {"headers": {"Authorization": "Bearer ${TOOL_TOKEN}"}}
PATHS = {"skills_path": "~/.mine/skills", "mcp_path": "~/.mine/mcp.json"}


def task_with(airlock, skill=SKILL, **settings):
    settings = {"skills_dir": "skills", "mcp_servers": [NEAR, OLD]} | settings
    return airlock.task(files={"template/skills/greet/SKILL.md": skill}, **settings)


def output_of(airlock, task, command, **agent):
    """Runs an agent file with this command and these keys, and returns what it printed."""
    (airlock.folder / "mine.yaml").write_text(yaml.safe_dump({"command": command} | agent))
    airlock("run", task, "--agent=mine.yaml", code=1)
    return airlock.trials()[0].text()


def test_a_command_is_told_of_them_in_its_prompt(airlock):
    lines = airlock.trial(task_with(airlock), "cat").text().splitlines()
    assert lines[0] == "Create done.txt."
    assert LISTED_SKILL in lines
    assert "- near: stdio transport, started with serve 'two words'" in lines
    assert "- old: sse transport, at http://tools.test/sse" in lines


def test_a_command_finds_the_skills_through_a_variable(airlock):
    assert airlock.trial(task_with(airlock), "cat $AIRLOCK_SKILLS_DIR/greet/SKILL.md").text() == SKILL


def test_a_command_finds_the_servers_through_a_variable(airlock):
    servers = json.loads(airlock.trial(task_with(airlock), "cat $AIRLOCK_MCP_CONFIG").text())["mcpServers"]
    assert servers == {
        "near": {"command": "serve", "args": ["two words"]},
        "old": {"type": "sse", "url": "http://tools.test/sse"},
    }


class ReportsItsVariable(Agent):
    def run(self, context):
        return AgentOutcome(final_message=context.sandbox.env["AIRLOCK_SKILLS_DIR"])


def test_a_python_agent_gets_the_variables_too(airlock):
    airlock("run", task_with(airlock), f"--agent={__name__}:ReportsItsVariable", code=1)
    assert airlock.trials()[0]["final_message"] == "/workspace/skills"


def test_an_agent_with_paths_of_its_own_gets_the_files_there(airlock):
    command = "cat $HOME/.mine/skills/greet/SKILL.md $HOME/.mine/mcp.json"
    assert output_of(airlock, task_with(airlock), command, **PATHS).startswith(SKILL + '{\n  "mcpServers"')


def test_an_agent_with_paths_of_its_own_gets_the_plain_prompt(airlock):
    assert output_of(airlock, task_with(airlock), "cat", **PATHS) == "Create done.txt."


def test_an_agent_that_has_never_been_run_is_told_as_well(airlock):
    assert LISTED_SKILL in output_of(airlock, task_with(airlock), "cat", tried=False, **PATHS)


def test_a_home_that_is_the_workspace_gets_no_file(airlock):
    prompt = output_of(airlock, task_with(airlock, env={"HOME": "/workspace"}), "cat", **PATHS)
    assert LISTED_SKILL in prompt and "- near:" in prompt
    assert "no_changes" in airlock.trials()[0]["flags"]


def test_only_the_server_that_a_format_cannot_describe_is_in_the_prompt(airlock):
    prompt = output_of(airlock, task_with(airlock), "cat", mcp_format="codex", **PATHS)
    assert "- old:" in prompt and "- near:" not in prompt


def test_a_folder_with_no_skill_gets_a_warning(airlock):
    stderr = airlock("run", task_with(airlock, skills_dir="/skils"), "--agent-cmd=true", code=1).stderr
    assert "task: the agent gets no skill, since its image has no /skils/NAME/SKILL.md" in stderr


@pytest.mark.parametrize("saved", [SKILL.encode("utf-16"), SKILL.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_skill_saved_on_windows_has_the_same_description(airlock, saved):
    assert LISTED_SKILL in airlock.trial(task_with(airlock, saved), "cat").text()


@pytest.mark.parametrize("skill", ["", "Just text.", "---\ndescription: [\n---", "[" * 5000])
def test_a_skill_with_no_readable_description_is_listed_by_its_path(airlock, skill):
    lines = airlock.trial(task_with(airlock, skill), "cat").text().splitlines()
    assert "- /workspace/skills/greet/SKILL.md" in lines


def test_a_header_whose_variable_is_not_set_stops_the_run_before_it_starts(airlock):
    done = airlock("run", task_with(airlock, mcp_servers=[LOCKED]), "--agent-cmd=true", code=2)
    assert "task needs the variable TOOL_TOKEN" in done.stderr


def test_an_agent_that_uses_no_tools_needs_no_header(airlock):
    airlock("run", task_with(airlock, mcp_servers=[LOCKED]), "--agent=nop", code=1)


def test_a_relative_path_in_an_agent_file_is_refused(airlock):
    (airlock.folder / "mine.yaml").write_text("command: cat\nskills_path: .mine/skills\n")
    assert "inside the workspace" in airlock("run", airlock.task(), "--agent=mine.yaml", code=2).stderr


def test_any_argument_survives_the_toml_that_codex_reads():
    rng = random.Random(15)
    arguments = ["".join(rng.choices("a \"'\\\n\t\0\x7f\x85é😀#=${}", k=8)) for _ in range(200)]
    config = McpConfig([McpServer(**NEAR | {"name": "my tools", "args": arguments})])
    assert tomllib.loads(config.text("codex"))["mcp_servers"]["my_tools"]["args"] == arguments
