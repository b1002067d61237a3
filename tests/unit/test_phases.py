"""Tests how the loop reads a goal, gives each step a phase, and reads a backend's reply."""

import random

import pytest

from runner.documents import load_yaml
from runner.errors import BadInput
from runner.plugins.loop.goal import numbered_steps, promise_in_goal
from runner.plugins.loop.phases import BUILT_IN_PHASES, PhaseRules
from runner.plugins.loop.replies import makes_promise, next_step, without_echo

BUILT_IN_RULES = load_yaml(BUILT_IN_PHASES, PhaseRules)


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
    found = BUILT_IN_RULES.phase_of(step)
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
def test_a_mistake_in_a_phases_file_is_explained(tmp_path, text, message):
    (tmp_path / "phases.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_yaml(tmp_path / "phases.yaml", PhaseRules)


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
def test_a_goal_has_steps_only_if_a_list_in_it_counts_up_from_one(goal, expected):
    assert numbered_steps(goal) == expected


def promised(message, prompt):
    return makes_promise(without_echo(message, prompt, "DONE"), "DONE")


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


def random_echoes():
    """Yields prompts that hold control lines, each with a whole, partial or prefixed echo."""
    lines = [
        "Fix it.",
        "Say <promise>DONE</promise> at the end.",
        "DONE",
        "<promise>DONE</promise>",
        "",
        "NEXT: x",
    ]
    for seed in range(300):
        rng = random.Random(seed)
        goal = ["Be careful.", *rng.choices(lines, k=rng.randint(1, 6))]
        prompt = "\n".join(["# Goal", "", *goal, "", "# Rules"])
        prefix = rng.choice(["", "> ", "user: "])
        echoed_lines = rng.choice([goal, prompt.splitlines()])
        yield prompt, "\n".join(prefix + line for line in echoed_lines)


def test_an_echo_of_the_prompt_is_never_a_promise():
    for prompt, echo in random_echoes():
        assert not promised(echo, prompt), (prompt, echo)


def test_an_echo_of_the_prompt_never_names_the_next_step():
    for prompt, echo in random_echoes():
        assert next_step(without_echo(echo, prompt, "DONE")) is None, (prompt, echo)


def test_a_promise_after_an_echo_counts():
    for prompt, echo in random_echoes():
        assert promised(f"{echo}\nI did it.\nDONE", prompt), (prompt, echo)


@pytest.mark.parametrize(
    ("reply", "step"),
    [("NEXT: a\nok\n**NEXT:** debug the parser", "debug the parser"), ("NEXT: none.", None), ("Done.", None)],
)
def test_the_last_next_line_names_the_next_step(reply, step):
    assert next_step(reply) == step


@pytest.mark.parametrize(
    ("goal", "promise"), [("Say <promise>ALL GREEN</promise>.", "ALL GREEN"), ("<promise> </promise>", None)]
)
def test_a_goal_names_its_promise_in_a_tag(goal, promise):
    assert promise_in_goal(goal) == promise
