"""Tests that a cost limit holds, or else that the run is refused or stopped."""

import pytest
import yaml

from runner import api
from tests.provider import KEY, Canned, Provider
from tests.support import statuses, wait_for, write_files
from tests.workers import cluster, kill

# With no engine, a run that is not refused ends with 125 before it could call anything.
NO_ENGINE = {"DOCKER_HOST": "unix:///nowhere", "ANTHROPIC_API_KEY": KEY}
LOGINS = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up-login", "KIRO_API_KEY": "made-up-kiro-key"}
LOGIN = "--secret=CLAUDE_CODE_OAUTH_TOKEN"
CALL = """python3 - <<'END'
import os, urllib.request
request = b'{"model": "own-7b", "messages": [{"role": "user", "content": "hi"}]}'
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request).read()
END
"""
TWO_CALLS = f"{CALL}{CALL}touch done.txt"
# One call costs $1 at this price.
PRICE = "--price=own-7b=1,0"
REPLY = Canned(
    {
        "model": "own-7b",
        "choices": [{"message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 1},
    }
)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--agent=claude", "--model=own-7b"], "--price own-7b=INPUT,OUTPUT"),
        (["--agent=claude", "--model=own-7b", "--price=other=1,2"], "--price own-7b=INPUT,OUTPUT"),
        (["--agent=claude", LOGIN], "Use an API key"),
        (["--agent=ralph", LOGIN, "--cluster=local"], "Use an API key"),
        (["--agent=kiro", "--secret=KIRO_API_KEY"], "bypass the gateway"),
        (["--agent-cmd=true", "--network=open"], "Pass --gateway"),
        (["--agent=claude", "--network=open", "--env=ANTHROPIC_BASE_URL=http://own"], "bypass the gateway"),
    ],
)
def test_a_limit_that_cannot_hold_is_refused_beforehand(airlock, flags, words):
    stderr = airlock("run", airlock.task(), *flags, "--max-cost=1", env=NO_ENGINE | LOGINS, code=2).stderr
    assert words in stderr and "--max-cost none" in stderr
    assert not (airlock.folder / ".eval").exists()


@pytest.mark.parametrize(
    "flags",
    [
        ["--agent=claude", "--model=own-7b", PRICE],
        ["--agent=claude", "--model=sonnet"],
        ["--agent=ralph", "--network=open"],
        ["--agent-cmd=true"],
        ["--agent=nop", "--network=open"],
        ["--agent=claude", LOGIN, "--max-cost=none"],
    ],
)
def test_a_limit_that_may_hold_is_not_refused(airlock, flags):
    write_files(airlock.folder, {"airlock.yaml": "max-cost: 1"})
    stderr = airlock("run", airlock.task(), *flags, env=NO_ENGINE | LOGINS, code=125).stderr
    assert "No Docker engine answers" in stderr


def test_a_tasks_limit_that_cannot_hold_is_refused_until_it_is_lifted(airlock):
    arguments = ("run", airlock.task(limits={"cost": 1}), "--agent=claude", LOGIN)
    assert "--cost none" in airlock(*arguments, env=NO_ENGINE | LOGINS, code=2).stderr
    airlock(*arguments, "--cost=none", env=NO_ENGINE | LOGINS, code=125)


def test_a_loops_limit_needs_a_price(airlock):
    flags = ("--repo", airlock.task(), "--model=own-7b", "--cost=1")
    assert "--price" in airlock("loop", "Fix it", *flags, env=NO_ENGINE | LOGINS, code=2).stderr


def test_a_limit_needs_a_price_in_the_python_api(airlock, monkeypatch):
    task = airlock.task(limits={"cost": 1})
    for name, value in NO_ENGINE.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(api.BadInput, match="own-7b has no known price"):
        api.run(api.load_tasks([str(task)]), agents=["claude"], models=["own-7b"], out=airlock.folder)


def test_a_login_says_what_it_gives_up_and_no_limit_can_be_added_later(airlock):
    program = {"command": "touch done.txt", "providers": ["openai"], "logins": {"OWN_LOGIN": []}}
    write_files(airlock.folder, {"own.yaml": yaml.safe_dump(program)})
    airlock.env["OWN_LOGIN"] = "made-up-login"
    stderr = airlock("run", airlock.task(), "--agent=own.yaml", "--secret=OWN_LOGIN").stderr
    for text in (stderr, (airlock.latest / "SUMMARY.md").read_text()):
        assert "bypass the gateway" in text and "web tools" in text
    (airlock.trials()[0].folder / "result.json").unlink()
    assert "cannot be enforced" in airlock("resume", "--max-cost=1", code=2).stderr


@pytest.mark.parametrize("where", ["none", "local"])
def test_an_unknown_cost_stops_the_run_and_a_price_resumes_it(airlock, where):
    agent = (f"--agent-cmd={TWO_CALLS}", "--gateway")
    with Provider(REPLY) as provider:
        airlock.env |= provider.env
        flags = ("-n2", "-j1", "--max-cost=3", f"--cluster={where}")
        stderr = airlock("run", airlock.task(), *agent, *flags, code=2).stderr
        assert "--price own-7b=" in stderr and "airlock resume" in stderr
        assert len(provider.requests) == 1
        # The call that stopped the run counts toward the limit, now that it has a price.
        assert "spent $3.00 and reached --max-cost" in airlock("resume", PRICE, code=1).stderr
        assert "The unfinished trials had spent $1.00" in airlock("resume", "--max-cost=4", code=1).stdout
        assert "The earlier ones cost $1.00" in airlock("resume", "--max-cost=10").stdout
    assert [(t["status"], t["usage"]["cost_usd"]) for t in airlock.trials()] == [("pass", 2)] * 2


def test_an_account_that_cannot_recover_stops_a_clusters_run(airlock):
    error = {"message": "You exceeded your current quota.", "code": "insufficient_quota"}
    flags = (f"--agent-cmd=set -e; {TWO_CALLS}", "--gateway", "-n3", "-j1", "--cluster=local")
    with Provider(Canned({"error": error}, 429)) as provider:
        stderr = airlock("run", airlock.task(), *flags, env=provider.env, code=125).stderr
    assert error["message"] in stderr.partition("The run stopped")[2] and "airlock resume" in stderr
    assert statuses(airlock.trials()) == ["error"]
    with Provider(REPLY) as provider:
        airlock("resume", env=provider.env)
    assert statuses(airlock.trials()) == ["pass"] * 3


def test_a_worker_refuses_an_unpriced_model_and_what_a_lost_one_spent_still_counts(airlock):
    write_files(airlock.folder, {"script.yaml": "model: own-7b\nusage: {input: 1000000}\nsteps: [{say: hi}]"})
    flags = (f"--agent-cmd={CALL}sleep 60", "--model=scripted:script.yaml", "--max-cost=1")
    with cluster(airlock.folder, {}) as (address, workers):
        stderr = airlock("run", airlock.task(), *flags, "--cluster", address, code=2).stderr
        assert "own-7b has no known price" in stderr and "airlock resume" in stderr
        process = airlock.start("resume", PRICE, "--engine-wait=1s")
        wait_for((airlock.latest / ".spent").exists)
        kill(workers[0])
        process.communicate()
    assert "spent $1.00 and reached" in airlock("resume", "--cluster=none", code=125).stderr


def test_work_that_went_around_the_gateway_stops_a_run_with_a_limit(airlock):
    flags = ("--agent-cmd=touch done.txt", "--gateway", "--network=own.invalid", "-n2", "-j1", "--max-cost=1")
    with Provider(REPLY) as provider:
        stderr = airlock("run", airlock.task(), *flags, env=provider.env, code=2).stderr
        assert "no model call through the gateway" in stderr and len(airlock.trials()) == 1
        airlock("resume", "--max-cost=none", env=provider.env)
    assert statuses(airlock.trials()) == ["pass", "pass"]


def test_a_run_reports_the_model_that_answered_and_not_only_the_named_one(airlock):
    flags = (f"--agent-cmd={TWO_CALLS}", "--gateway", "--model=named-4", PRICE)
    with Provider(REPLY) as provider:
        done = airlock("run", airlock.task(), *flags, env=provider.env)
    assert "cmd@named-4 (answered by own-7b)" in done.stdout and "model_changed" in done.stderr
    assert airlock.json("report")["agents"][0]["models"]["own-7b"]["cost_usd"] == 2


def test_a_presets_limit_that_cannot_hold_is_refused_beforehand(airlock):
    write_files(airlock.folder, {"cheap.yml": "event_loop: {max_cost_usd: 1}"})
    flags = ("--agent=ralph", "--preset=cheap.yml", LOGIN)
    stderr = airlock("run", airlock.task(), *flags, env=NO_ENGINE | LOGINS, code=2).stderr
    assert "Use an API key" in stderr and "a preset that has no max_cost_usd" in stderr
