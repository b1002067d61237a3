"""Tests `airlock doctor --agent --model` with a small agent that makes one call."""

import pytest
import yaml

from tests.provider import Canned, Provider, working
from tests.support import write_files

CALL = (
    "import json, os, urllib.request as web; body = json.dumps({'model': os.environ['AIRLOCK_MODEL']}); "
    "web.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', body.encode())"
)
WORKS = f'python3 -c "{CALL}" && echo hello > hello.txt'


def doctor(airlock, command, reply=working, model="claude-haiku-4-5", code=0, has_key=True):
    write_files(
        airlock.folder, {"mine.yaml": yaml.safe_dump({"command": command, "providers": ["anthropic"]})}
    )
    with Provider(reply) as provider:
        env = provider.env if has_key else {}
        lines = airlock.json("doctor", "--agent=mine.yaml", f"--model={model}", env=env, code=code)
    return {line["name"].split()[0]: line for line in lines}, provider.requests


def test_it_makes_one_small_call_and_one_trial_and_says_what_they_cost(airlock):
    lines, requests = doctor(airlock, WORKS)
    assert [lines[name]["status"] for name in ("model", "agent", "cost")] == ["ok"] * 3
    assert (len(requests), requests[0].body["max_tokens"], lines["cost"]["detail"]) == (
        2,
        16,
        "$0.0003 in all",
    )
    assert not (airlock.folder / ".eval/results").exists()


def test_a_missing_key_is_named(airlock):
    lines, _ = doctor(airlock, WORKS, code=125, has_key=False)
    assert "Set ANTHROPIC_API_KEY" in lines["agent"]["mend"]


def test_a_refused_key_stops_it_before_the_trial(airlock):
    lines, requests = doctor(airlock, WORKS, Canned({"error": {"message": "Bad key"}}, 401), code=125)
    assert "refused ANTHROPIC_API_KEY (401: Bad key)" in lines["model"]["mend"]
    assert "agent" not in lines and len(requests) == 1


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("no-such-program", "problem", "not found"),
        ("echo hello > hello.txt", "problem", "no model call"),
        (f'python3 -c "{CALL}"', "warning", "it ran, but failed"),
    ],
)
def test_it_says_what_is_wrong_with_the_agent(airlock, command, status, cause):
    lines, _ = doctor(airlock, command, code=125 if status == "problem" else 0)
    assert lines["agent"]["status"] == status and cause in lines["agent"]["detail"]


def test_a_model_alone_is_called_and_an_unknown_price_is_a_warning(airlock):
    with Provider(working) as provider:
        *_, model, cost = airlock.json("doctor", "--model=my-own", env=provider.env)
    assert (model["status"], cost["status"], len(provider.requests)) == ("ok", "warning", 1)
