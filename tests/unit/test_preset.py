import copy
import random

import pytest
import yaml

from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.plugins.ralph.preset import lint_preset, matches
from runner.task.discovery import load_task, load_tasks
from tests.support import ROOT, write_files

BUNDLED = sorted(ROOT.glob("tasks/presets/*/preset.yml"))
GOOD = """\
event_loop:
  starting_event: work.start
hats:
  maker:
    name: Maker
    description: Makes.
    triggers: [work.start]
    publishes: [work.made]
    instructions: Run `ralph emit work.made` and stop.
  judge:
    name: Judge
    description: Judges.
    triggers: [work.made]
    publishes: [LOOP_COMPLETE]
"""


def lint(tmp_path, text):
    return lint_preset(write_files(tmp_path, {"p.yml": text}) / "p.yml")


def configs(tasks, **options):
    variants = select_agents(AgentSelection(agents=["ralph"], options=options), tasks)
    return {each.agent: each.setup["options"]["configs"] for each in variants}


def test_the_twelve_bundled_presets_are_clean():
    assert [lint_preset(file) for file in BUNDLED] == [[]] * 12


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    description: Makes.\n", "", "p.yml:4: hat 'maker' has no description"),
        (
            "[work.made]\n    publishes",
            "[work.start]\n    publishes",
            "p.yml:13: 'work.start' already triggers",
        ),
        ("[work.start]", "[task.start]", "p.yml:7: 'task.start' is Ralph's own"),
        ("event_loop:", "event_loop:\n  completion_promise: ''", "the promise is empty"),
        ("event_loop:", "cli: {backend: custom}\nevent_loop:", "needs a command"),
        ("Makes.", "Makes.\n    concurrency: 0", "concurrency: should be greater"),
        ("Makes.", "Makes.\n    concurrency: 2\n    aggregate: {mode: wait_for_all}", "runs alone"),
        ("Makes.", "Makes.\n    default_publishes: [work.made]", "default_publishes: should be text"),
        ("  judge:", "hats:\n  judge:", "'hats' is also on line 3"),
        ("event: work.start", "event: work.stat", "starting event 'work.stat'. Did you mean 'work.start'?"),
        ("triggers: [work.made]", "triggers: [work.mode]", "wakes 'judge'. Did you mean 'work.made'?"),
        ("publishes: [work.made]", "publishes: [work.made, lost]", "no hat wakes on 'lost'"),
        ("[LOOP_COMPLETE]", "[work.start]", "no hat can end the loop"),
        (
            "event_loop:",
            "event_loop:\n  completion_promise: OVER",
            "says LOOP_COMPLETE, but the promise is OVER",
        ),
        ("event_loop:", "event_loop:\n  required_events: [signed]", "no hat publishes the required 'signed'"),
        ("emit work.made", "emit work.done", "emits 'work.done', not in `publishes`"),
        ("triggers: [work.made]", "triggers: [work.*]", "overlaps"),
        ("    instructions:", "    instruction:", "Did you mean 'instructions'?"),
        (GOOD, "", "is empty"),
    ],
)
def test_each_fault_is_named(tmp_path, old, new, expected):
    assert expected in "\n".join(lint(tmp_path, GOOD.replace(old, new)))


def test_what_ralphs_own_presets_do_is_no_fault(tmp_path):
    assert lint(tmp_path, GOOD.replace("LOOP_COMPLETE", "task.complete")) == []
    assert lint(tmp_path, GOOD.replace("event_loop:", "event_loop:\n  checkpoint_interval: 5")) == []
    assert lint(tmp_path, "cli: {backend: kiro}") == []


def test_any_value_in_any_place_is_explained_or_accepted(tmp_path):
    junk = [None, "", "*", 0, [], [[]], {}, {"type": 1}, ["a", None], True]
    for seed in range(200):
        chance, preset = random.Random(seed), copy.deepcopy(yaml.safe_load(GOOD))
        section = chance.choice([preset, preset["event_loop"], preset["hats"], preset["hats"]["maker"]])
        section[chance.choice([*section, "backend", "cancellation_promise"])] = chance.choice(junk)
        assert all("p.yml:" in line for line in lint(tmp_path, yaml.safe_dump(preset)))


def test_a_star_is_one_segment_unless_it_stands_alone():
    assert [matches("a.*", topic) for topic in ("a.b", "a", "a.b.c")] == [True, False, False]
    assert matches("*", "a.b.c")


def test_each_task_brings_its_own_preset_unless_some_are_named(tmp_path):
    tasks = load_tasks(["presets"], [], [])
    assert {task: config["preset"] for task, config in configs(tasks)["ralph"].items()} == {
        file.parent.name: file.parent.name for file in BUNDLED
    }
    own = write_files(tmp_path, {"mine.yml": GOOD}) / "mine.yml"
    assert list(configs(tasks, preset=["api-design", str(own)])) == ["ralph-api-design", "ralph-mine"]


def test_the_merged_config_keeps_the_preset_as_spelt_and_replaces_its_backend(airlock):
    text = GOOD.replace("name: Maker", "name: no") + "cli: {backend: custom, command: x}\nmax_iterations: 9\n"
    task = load_task(str(airlock.task(files={"own.yml": text}, preset="own.yml")))
    merged = configs([task], backend="codex", max_iterations=2)["ralph"]["task"]["text"]
    assert "name: no\n" in merged
    config = yaml.safe_load(merged)
    assert (config["cli"], config["event_loop"]["max_iterations"]) == ({"backend": "codex"}, 2)
    assert (config["hats"], "max_iterations" in config) == (yaml.safe_load(text)["hats"], False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": ["tdd-red-gren"]}, "Did you mean 'tdd-red-green'"),
        ({"preset": ["gone.yml"]}, "no such preset file"),
        ({"backend": "cluade"}, "Did you mean 'claude'"),
        ({"backend": "kiro"}, "--secret KIRO_API_KEY"),
    ],
)
def test_bad_flags(airlock, options, message):
    with pytest.raises(BadInput, match=message):
        configs([load_task(str(airlock.task()))], **options)
