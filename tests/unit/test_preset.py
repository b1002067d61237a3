"""Tests the linter for Ralph's presets, and the config that Ralph is given."""

import random

import pytest
import yaml

from runner.agents.protocol import AgentSelection
from runner.agents.selection import select_agents
from runner.errors import BadInput
from runner.plugins.ralph.lint import lint_preset
from runner.plugins.ralph.preset import topic_matches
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
    """Returns the stored config files by agent and then by task, as these flags of Ralph's give them."""
    variants = select_agents(AgentSelection(agents=["ralph"], options=options), tasks)
    return {variant.agent: variant.setup["options"]["configs"] for variant in variants}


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
def test_the_linter_names_each_mistake(tmp_path, old, new, expected):
    assert expected in "\n".join(lint(tmp_path, GOOD.replace(old, new)))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(GOOD.replace("LOOP_COMPLETE", "task.complete"), id="ends on an unhandled topic"),
        pytest.param(GOOD.replace("event_loop:", "event_loop:\n  checkpoint_interval: 5"), id="unknown key"),
        pytest.param("cli: {backend: kiro}", id="no hats"),
    ],
)
def test_the_linter_accepts_what_ralphs_own_presets_do(tmp_path, text):
    assert lint(tmp_path, text) == []


def test_any_value_in_any_place_is_explained_or_accepted(tmp_path):
    junk = [None, "", "*", 0, [], [[]], {}, {"type": 1}, ["a", None], True]
    for seed in range(200):
        rng = random.Random(seed)
        preset = yaml.safe_load(GOOD)
        section = rng.choice([preset, preset["event_loop"], preset["hats"], preset["hats"]["maker"]])
        key = rng.choice([*section, "backend", "cancellation_promise"])
        section[key] = rng.choice(junk)
        assert all("p.yml:" in line for line in lint(tmp_path, yaml.safe_dump(preset)))


@pytest.mark.parametrize(
    ("pattern", "topic", "matches"),
    [("a.*", "a.b", True), ("a.*", "a", False), ("a.*", "a.b.c", False), ("*", "a.b.c", True)],
)
def test_a_star_is_one_segment_unless_it_stands_alone(pattern, topic, matches):
    assert topic_matches(pattern, topic) == matches


def test_each_task_brings_its_own_preset():
    config_by_task = configs(load_tasks(["presets"], [], []))["ralph"]
    preset_by_task = {task: config["preset"] for task, config in config_by_task.items()}
    assert preset_by_task == {file.parent.name: file.parent.name for file in BUNDLED}


def test_each_named_preset_is_an_agent_of_its_own(airlock):
    file = write_files(airlock.folder, {"mine.yml": GOOD}) / "mine.yml"
    task = load_task(str(airlock.task()))
    assert list(configs([task], preset=["api-design", str(file)])) == ["ralph-api-design", "ralph-mine"]


def merged_config(airlock, preset_text, **options):
    task = load_task(str(airlock.task(files={"own.yml": preset_text}, preset="own.yml")))
    return configs([task], **options)["ralph"]["task"]["text"]


def test_the_merged_config_keeps_the_hats_as_they_were_spelt(airlock):
    preset_text = GOOD.replace("name: Maker", "name: no")
    merged = merged_config(airlock, preset_text)
    assert "name: no\n" in merged
    assert yaml.safe_load(merged)["hats"] == yaml.safe_load(preset_text)["hats"]


def test_the_backend_flag_replaces_the_presets_backend(airlock):
    merged = merged_config(airlock, GOOD + "cli: {backend: custom, command: x}\n", backend="codex")
    assert yaml.safe_load(merged)["cli"] == {"backend": "codex"}


def test_the_max_iterations_flag_replaces_the_limit_of_an_older_preset(airlock):
    config = yaml.safe_load(merged_config(airlock, GOOD + "max_iterations: 9\n", max_iterations=2))
    assert config["event_loop"]["max_iterations"] == 2
    assert "max_iterations" not in config


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": ["tdd-red-gren"]}, "Did you mean 'tdd-red-green'"),
        ({"preset": ["gone.yml"]}, "no such preset file"),
        ({"backend": "cluade"}, "Did you mean 'claude'"),
        ({"backend": "kiro"}, "--secret KIRO_API_KEY"),
    ],
)
def test_a_bad_flag_is_explained(airlock, options, message):
    with pytest.raises(BadInput, match=message):
        configs([load_task(str(airlock.task()))], **options)
