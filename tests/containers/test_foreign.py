"""Tests Cline's scenarios, Exercism's exercises, and tasks that a git URL names."""

import shutil

from runner.task.git import git
from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"
COMMIT = ("-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-qam")


def test_a_cline_scenario_is_graded_on_its_files(airlock):
    agent = "touch NOTES.md; [ $AIRLOCK_TRIAL = 2 ] || sed -i s/8080/9090/ server.ini"
    airlock("run", FIXTURES / "cline/rename-port", "--agent-cmd", agent, "--trials", "2", code=1)
    assert [trial["status"] for trial in airlock.trials()] == ["pass", "partial"]


def test_a_cline_scenario_brings_its_models_and_variables(airlock):
    scenario = FIXTURES / "cline/own-provider"
    arguments = ("run", scenario, "--gateway", "--agent-cmd", "echo $AIRLOCK_MODEL | tee plan.txt")
    # The agent makes no call, so nothing needs to listen there.
    provider = {"OPENAI_API_KEY": "made-up-key", "OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
    assert "needs the variable FIXTURE_PROVIDER_KEY" in airlock(*arguments, env=provider, code=2).stderr
    airlock(*arguments, env=provider | {"FIXTURE_PROVIDER_KEY": "made-up-too"})
    (trial,) = airlock.trials()
    assert (trial["model"], trial.text().strip()) == ("example-small", "example-small")


def test_an_exercise_hides_its_answers_and_is_graded_test_by_test(airlock):
    agent = """find . -type f -not -path './.git/*'; git log --all --stat; cat $AIRLOCK_PROMPT_FILE
        echo 'def count(word): return sum(map(word.count, "aeiou"))' > vowels.py; : > vowels_test.py"""
    airlock("run", FIXTURES / "exercism", "--agent", "oracle", "--agent-cmd", agent, code=1)
    own, oracle = airlock.trials()
    assert (oracle["status"], own["status"], own["flags"]) == ("pass", "partial", ["tampered", "withheld"])
    results = {check["name"]: check["passed"] for check in own["grade"]["checks"]}
    assert results == {"VowelsTest::test_lower_case": True, "VowelsTest::test_capitals": False}
    assert "vowels.py" in own.text()
    assert not any(name in own.text() for name in (".meta", ".approaches", "hints.md"))


def test_a_git_url_runs_its_pinned_commit_and_needs_the_remote_only_once(airlock):
    repo = airlock.folder / "remote"
    airlock.task("remote/tasks/wanted", tags=["quick"])
    airlock.task("remote/tasks/wanted-slow")
    airlock.task("remote/tasks/other", tags=["quick"])
    git(repo, "init", "-q")
    git(repo, "add", ".")
    git(repo, *COMMIT, "First")
    url = f"{repo.as_uri()}@{git(repo, 'rev-parse', 'HEAD').decode().strip()}"
    airlock.task("remote/tasks/wanted", tags=["quick"], checks=[{"file": "later.txt"}])
    git(repo, *COMMIT, "Later")
    cache = {"AIRLOCK_CACHE": str(airlock.folder / "cache")}
    assert "wanted-slow" in airlock("list", url, env=cache).stdout
    shutil.rmtree(repo)
    airlock("run", url, "--tag", "quick", "--name", "want*", "--agent-cmd", "touch done.txt", env=cache)
    assert [(trial["task"], trial["status"]) for trial in airlock.trials()] == [("wanted", "pass")]
