"""Tests choosing an agent's version, and telling a user's own build from a released one."""

import pytest

from runner.agents.agent_file import load_agent_spec
from runner.agents.config import AgentConfig
from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.task.discovery import load_task
from tests.support import write_files


def selected(airlock, source):
    (variant,) = select_agents(AgentSelection([source], models=["m"]), [load_task(airlock.task())])
    return variant.agent, AgentConfig.of(variant).programs


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("codex@0.150.0", "codex-0.150.0"),
        ("old.yaml", "old"),
        ("pinned.yaml", "pinned"),
        ("codex@0.150.0+plain.yaml", "codex-0.150.0+plain"),
    ],
)
def test_a_version_is_chosen_by_a_flag_or_a_key(airlock, source, name):
    files = {
        "old.yaml": "extends: codex\nversion: 0.150.0\n",
        "pinned.yaml": "extends: codex@0.150.0\nargs: [-x]\n",
        "plain.yaml": "extends: claude@2.1.1\nargs: [-x]\n",
    }
    write_files(airlock.folder, files)
    title, (program,) = selected(airlock, source)
    assert (title, program.name, program.version) == (name, "codex", "0.150.0")
    assert program.install_script.startswith("VERSION=0.150.0\n")


def test_ralphs_version_is_not_its_backends(airlock):
    _, (ralph, backend) = selected(airlock, "ralph@2.9.2")
    assert (ralph.version, backend.version) == ("2.9.2", load_agent_spec("claude").version)


def test_another_version_is_not_held_to_the_day_of_the_files_own():
    scripts = [load_agent_spec(source).install_script for source in ("aider", "aider@0.90.0")]
    assert "as_of=2026" in scripts[0] and "as_of=''" in scripts[1]
    assert "set -- aider-chat==0.90.0" in scripts[1]


@pytest.mark.parametrize(
    ("source", "advice"), [("mine.yaml@2", r"Write \$VERSION"), ("nop@2", "runs no program")]
)
def test_a_version_that_cannot_be_installed_is_refused(airlock, source, advice):
    write_files(airlock.folder, {"mine.yaml": "command: mine\nversion: '1'\ninstall: get mine 1\n"})
    with pytest.raises(BadInput, match=advice):
        selected(airlock, source)


@pytest.mark.parametrize(
    ("file", "is_own"),
    [("notes.txt", False), ("bin/mine", True), ("src/lib/a.py", True), ("src/library", False)],
)
def test_only_files_that_replace_the_program_make_a_build_the_users_own(airlock, file, is_own):
    agent = "command: touch done.txt\nversion: '7'\nreplaced_by: [src/lib]\n"
    write_files(airlock.folder, {"mine.yaml": agent, f"own/{file}": "x"})
    airlock("run", airlock.task(), "--agent=mine.yaml", "--agent-dir=own")
    facts = airlock.trials()[0].json("environment.json")
    assert (facts["own_build"], facts["agent_version"]) == (is_own, None if is_own else "7")
