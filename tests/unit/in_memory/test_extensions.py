"""Adds an agent, a check, a grading mode and a command from outside the core.

Every test here also runs on a back end from outside the core. The examples are those of docs/extending.md.
"""

import re
import sys

import pytest

from runner import extensions
from tests.support import ROOT, statuses, write_files

EXAMPLES = dict(
    re.findall(r"```python\n# (\w+\.py)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
)
PLUGIN = """
import click
from runner.agents.config import AgentConfig
from runner.agents.context import AgentOutcome
from runner.agents.protocol import Agent, AgentEntry
from runner.extensions import CommandEntry, Plugin
from runner.grading.modes.sealed import Sealed

class Toucher(Agent):
    def configure(self, kind, selection, tasks):
        yield AgentEntry(kind, AgentConfig(kind=kind, options=dict(selection.options)), tasks)

    def run(self, context):
        context.sandbox.exec(f"touch {context.config.options['touch']}", context.deadline)
        return AgentOutcome(metrics={"touched": 1})

class Marked(Sealed):
    name = "marked"

    def start(self, *arguments, **options):
        sandbox = super().start(*arguments, **options)
        sandbox.env["MARK"] = "set"
        return sandbox

@click.command()
def hello():
    print("hello from a plug-in")

PLUGIN = Plugin(
    agents={"toucher": "mine:Toucher"},
    agent_flags=[click.Option(["--touch"])],
    grading_modes={"marked": "mine:Marked"},
    commands={"hello": CommandEntry("mine:hello", "Say hello.")},
)
"""
BROKEN = """
from runner.agents.protocol import Agent
class Unrelated: pass
class Incomplete(Agent): pass
class Raises(Agent):
    def run(self, context): raise RuntimeError("a bug of the user's")
class Forgets(Agent):
    def run(self, context): context.sandbox.exec("touch done.txt", context.deadline)
"""


@pytest.fixture
def install(airlock, monkeypatch):
    """Returns a function that makes a module importable, and names it in AIRLOCK_PLUGINS if it is one."""
    names = []

    def install(name, source):
        monkeypatch.syspath_prepend(write_files(airlock.folder / "python", {f"{name}.py": source}))
        names.append(name)
        if "PLUGIN =" in source:
            monkeypatch.setenv("AIRLOCK_PLUGINS", name)

    yield install
    extensions._load_plugins.cache_clear()
    for name in names:
        sys.modules.pop(name, None)


def test_an_agent_class_drives_another_agent_by_its_import_path(airlock, install):
    # This agent does the work only when it is started for the second time.
    write_files(
        airlock.folder, {"slow.yaml": "command: cat > prompt; test -e once && touch done.txt; touch once"}
    )
    install("second_try", EXAMPLES["second_try.py"].replace('"claude"', '"slow.yaml"'))
    airlock("run", airlock.task(), "--agent", "second_try:SecondTry", "--agent", "slow.yaml", code=1)
    driven, alone = airlock.trials()
    assert (driven["agent"], driven["status"], alone["status"]) == ("SecondTry", "pass", "fail")
    assert "+sh: make: not found" in driven.text("changes.diff")


def test_a_check_from_a_plugin_grades_and_its_stored_trial_repeats(airlock, install):
    install("lint_check", EXAMPLES["lint_check.py"])
    task = airlock.task(files={"template/w": "1\n2\n3\n"}, checks=[{"warnings": "cat w", "at_most": 1}])
    trials = airlock.each(task, "echo 1 > w", "echo 1 > w; echo 2 >> w", code=1)
    assert statuses(trials) == ["pass", "fail"]
    assert trials[1].reason == "warnings cat w: there are 2 warnings"
    assert "The verdict repeats" in airlock("repro").stdout


def test_a_grading_mode_from_a_plugin_is_one_class(airlock, install):
    install("mine", PLUGIN)
    checks = [{"run": "test x$MARK = xset && test -e done.txt"}]
    trial = airlock.trial(airlock.task(grading="marked", checks=checks), "touch done.txt", code=0)
    assert trial["grading"] == "marked"


def test_a_plugin_adds_a_command(airlock, install):
    install("mine", PLUGIN)
    assert airlock("hello").stdout == "hello from a plug-in\n"
    assert "Say hello." in airlock("--help").stdout


def test_a_plugin_adds_an_agent_with_a_flag_and_metrics(airlock):
    # The flags of `airlock run` are fixed when it is imported, so this needs a new process.
    write_files(airlock.folder, {"mine.py": PLUGIN})
    env = {"AIRLOCK_PLUGINS": "mine", "PYTHONPATH": str(ROOT)}
    process = airlock.start("run", airlock.task(), "--agent=toucher", "--touch=done.txt", env=env)
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert airlock.trials()[0].json("metrics.json")["touched"] == 1


def test_a_plugins_flag_needs_one_of_its_agents(airlock):
    done = airlock("run", airlock.task(), "--agent=nop", "--stall-after=2", code=2)
    assert "--stall-after goes with --agent multimodel" in done.stderr


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("nowhere:Agent", "add its folder to PYTHONPATH"),
        ("broken:Missing", "has no class 'Missing'"),
        ("broken:Unrelated", "must be a subclass of runner.agents.protocol.Agent"),
        ("broken:Incomplete", "Give it these methods: run"),
    ],
)
def test_a_bad_import_path_is_refused_before_the_run(airlock, install, path, words):
    install("broken", BROKEN)
    assert words in airlock("run", airlock.task(), "--agent", path, code=2).stderr


@pytest.mark.parametrize(
    ("name", "words"), [("Raises", "a bug of the user's"), ("Forgets", "must return an AgentOutcome")]
)
def test_a_bug_in_an_agent_class_is_an_error_and_no_verdict(airlock, install, name, words):
    install("broken", BROKEN)
    airlock("run", airlock.task(), "--agent", f"broken:{name}", code=125)
    assert words in airlock.trials()[0].reason


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("AIRLOCK_SANDBOX", "json:JSONDecoder", "must be a subclass of runner.sandbox.protocols.Backend"),
        ("AIRLOCK_PLUGINS", "json", "json is not a plug-in"),
    ],
)
def test_a_variable_that_names_the_wrong_thing_is_refused(airlock, variable, value, words):
    assert words in airlock("run", airlock.task(), "--agent=nop", env={variable: value}, code=2).stderr
