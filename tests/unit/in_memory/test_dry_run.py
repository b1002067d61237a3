"""Tests `run --dry-run`, and the lines that a run prints while its trials work."""

import pytest

from runner.store import AgentVariant
from tests.support import write_files
from tests.unit.stored_runs import stored_run

MODEL = "claude-sonnet-4-5"
CLAUDE = ("--agent=claude", f"--model={MODEL}")


def trial(cost, seconds):
    return {"usage": {"input_tokens": 9, "cost_usd": cost}, "seconds": {"total": seconds + 50, "build": 50}}


@pytest.fixture
def earlier(airlock):
    """Stores an earlier run of claude on the tasks a and b, of a suite that has c too."""
    for name in "abc":
        airlock.task(f"suite/{name}")
    agent = AgentVariant(
        agent="claude", model=MODEL, setup={"kind": "program", "programs": [{"name": "claude"}]}
    )
    results = {"a": [trial(1, 10), trial(3, 30)], "b": [trial(4, 40), "E"]}
    stored_run(airlock.folder / ".eval", {agent.label: results}, agents=[agent])


def test_with_no_earlier_run_it_says_unknown_and_stores_nothing(airlock):
    lines = airlock("run", airlock.task(), *CLAUDE, "--dry-run", "--trials=3").stdout.splitlines()
    assert "Likely cost: unknown" in lines and lines[1].startswith("Plan: 1 task, 1 agent, 3 trials")
    assert lines[-1].startswith("It would not start:") and "ANTHROPIC_API_KEY" in lines[-1]
    assert not (airlock.folder / ".eval").exists()


def test_earlier_trials_give_the_cost_and_the_time_also_for_a_variant(airlock, earlier):
    write_files(airlock.folder, {"fast.yaml": "extends: claude\nargs: [--fast]"})
    found = airlock.json(
        "run", "suite", *CLAUDE, "--agent=fast.yaml", "--dry-run", "--trials=2", "-j2", "--overcommit"
    )
    assert (found["trials"], found["cost_usd"], found["seconds"]) == (12, 12 * 3, 6 * 30)
    assert [agent["basis"] for agent in found["agents"]] == [
        "its own trials on 2 of 3 tasks",
        "the same program's trials on 2 of 3 tasks",
    ]


def test_another_models_trials_say_nothing(airlock, earlier):
    assert airlock.json("run", "suite", "--agent=claude", "--model=other", "--dry-run")["cost_usd"] is None


def test_the_figures_of_a_run_that_may_stop_early_are_upper_limits(airlock):
    done = airlock("run", airlock.task(), "--agent=nop", "--agent=liar", "--until-decided", "--dry-run")
    assert "at most 10 trials" in done.stdout and "Likely cost: at most $0.00" in done.stdout


def test_a_piped_run_says_what_its_trials_are_doing(airlock, monkeypatch):
    monkeypatch.setattr("runner.run.progress._MAX_SILENCE_SECONDS", 0.05)
    monkeypatch.setattr("runner.run.progress._TICK_SECONDS", 0.05)
    done = airlock("run", airlock.task(), "--agent-cmd=echo thinking hard; sleep 2", code=1)
    assert "[0/1] running task cmd #1 (agent: thinking hard)" in done.stderr
    assert not (airlock.latest / ".running.json").exists()
