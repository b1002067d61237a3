"""Tests the copy of a task's skills in the home of an agent that is not root."""

import pytest

from tests.support import write_files

AGENT = "command: cat ~/.mine/skills/greet/SKILL.md; touch ~/.mine/state && echo writable\n"
SETUP = (
    "mkdir -p ~/all/greet ~/chosen && echo shwmae > ~/all/greet/SKILL.md"
    " && ln -s ../all/greet ~/chosen/greet && ln -s chosen ~/skills"
)


@pytest.fixture(scope="module")
def output(new_airlock):
    airlock = new_airlock()
    write_files(airlock.folder, {"mine.yaml": AGENT + "skills_path: ~/.mine/skills\n"})
    airlock("run", airlock.task(setup=[SETUP], skills_dir="~/skills"), "--agent=mine.yaml", code=1)
    return airlock.trials()[0].text()


def test_a_skill_behind_relative_links_can_be_read_from_the_copy(output):
    assert "shwmae" in output


def test_the_agent_can_still_write_to_its_own_folder(output):
    assert "writable" in output
