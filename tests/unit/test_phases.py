import random
import re

import pytest

from runner.documents import load_yaml
from runner.errors import BadInput
from runner.plugins.loop import steps
from runner.plugins.loop.phases import BUILT_IN, Table

TABLE = load_yaml(BUILT_IN, Table)


@pytest.mark.parametrize(
    ("step", "phase", "backend"),
    [
        ("Research the best\npractices for retries", "research", "gemini"),
        ("Search the entire codebase for callers", "megacontext", "gemini"),
        ("Draw a DIAGRAM.", "media", "gemini"),
        ("Fix the failing tests", "autonomous", "codex"),
        ("Decide: SQLite or files?", "decision", "council"),
        ("Write up the findings", "reasoning", "claude"),
        ("Add a prefix to the latest_id of a contest", "reasoning", "claude"),
        ("Rename image.py and src/search, then call `find`", "reasoning", "claude"),
        ("Test it, then fix it", "reasoning", "claude"),
        ("Fix add()\nand test it", "reasoning", "claude"),
    ],
)
def test_a_phase_comes_from_whole_words(step, phase, backend):
    found = TABLE.phase_of(step)
    assert (found.name, found.backend) == (phase, backend)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("phases: [{name: a, backend: codex, word: [x]}]", "Did you mean 'words'"),
        ("phases: [{name: a, backend: codex}]", "Give it `words`"),
        ("phases: [{name: a, backend: codex, words: [fix ...]}]", "lacks a word"),
        ("default: {name: a, backend: council}", "only an entry of `phases`"),
        ("council: {threshold: 67}", "less than or equal to 1"),
        ("models: {cluade: opus}", "no backend here"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_yaml(tmp_path / "t.yaml", Table)


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ("Do this:\n1. Research\n   well\n2) Build\n\nThen say DONE.", ["Research\n   well", "Build"]),
        (
            "1. Research caches 2. Debug it 3. Ship v1.2. Soon",
            ["Research caches", "Debug it", "Ship v1.2. Soon"],
        ),
        ("Step 1: Plan\nStep 2: Build", ["Plan", "Build"]),
        ("1. Plan\n   1. a\n   2. b\n2. Build", ["Plan\n   1. a\n   2. b", "Build"]),
        ("Make it print\n```\n1. a\n2. b\n```", []),
        ("Upgrade to 3. Then to 5. Done.", []),
        ("1. Only this", []),
    ],
)
def test_numbered_steps(goal, expected):
    assert steps.numbered_steps(goal) == expected


def promised(message, prompt):
    return bool(re.search(steps.promise_pattern("DONE"), steps.own_words(message, prompt, "DONE")))


@pytest.mark.parametrize(
    ("message", "counts"),
    [
        ("All fixed.\nDONE", True),
        ("<promise> DONE </promise> and goodbye", True),
        ("DONE\nNo, wait.", False),
        ("I am not DONE", False),
        ("UNDONE", False),
    ],
)
def test_the_promise_is_the_last_line_or_in_a_tag(message, counts):
    assert promised(message, "Fix it. Say DONE when you are.") == counts


def test_no_echo_of_a_goal_is_a_promise_and_one_made_after_it_is():
    lines = [
        "Fix it.",
        "Say <promise>DONE</promise> at the end.",
        "DONE",
        "<promise>DONE</promise>",
        "",
        "NEXT: x",
    ]
    for seed in range(300):
        chance = random.Random(seed)
        goal = ["Be careful.", *chance.choices(lines, k=chance.randint(1, 6))]
        prompt = "\n".join(["# Goal", "", *goal, "", "# Rules"])
        prefix = chance.choice(["", "> ", "user: "])
        echo = "\n".join(prefix + line for line in chance.choice([goal, prompt.splitlines()]))
        assert not promised(echo, prompt), (prompt, echo)
        assert steps.left_to_do(steps.own_words(echo, prompt, "DONE")) is None
        assert promised(f"{echo}\nI did it.\nDONE", prompt), (prompt, echo)


def test_what_is_left_to_do_and_the_goals_own_promise():
    assert steps.left_to_do("NEXT: a\nok\n**NEXT:** debug the parser") == "debug the parser"
    assert steps.left_to_do("NEXT: none.") is None
    assert steps.promise_in("Say <promise>ALL GREEN</promise>.") == "ALL GREEN"
    assert steps.promise_in("<promise> </promise>") is None
