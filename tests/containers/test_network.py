"""Tests which of two servers on the host's loopback the agent and the checks can reach."""

import json
from types import SimpleNamespace

import pytest

from tests.provider import Canned, Provider, write_script

# Prints what each address answers, by plain HTTP and by CONNECT, and then the container's interfaces.
PROBE = """\
import http.client, json, os, sys, urllib.request
def plain(address):
    return urllib.request.urlopen(f"http://{address}/", timeout=60)
def tunnel(address):
    connection = http.client.HTTPConnection(os.environ["https_proxy"].removeprefix("http://"))
    connection.set_tunnel(address)
    connection.request("GET", "/")
    return connection.getresponse()
def direct(address):
    connection = http.client.HTTPConnection(address)
    connection.request("GET", "/")
    return connection.getresponse()
reached = []
for address in sys.argv[1:]:
    for way in (plain, tunnel, direct):
        try:
            reached.append(f"{way(address).read().decode()} by {way.__name__}")
        except Exception:
            pass
print(json.dumps({"reached": reached, "online": "eth" in open("/proc/net/dev").read()}))
"""


@pytest.fixture
def servers():
    with Provider(Canned(b"one")) as one, Provider(Canned(b"two")) as two:
        yield one, two


def sees(name=None, online=False):
    return json.dumps(
        {"reached": [f"{name} by plain", f"{name} by tunnel"] if name else [], "online": online}
    )


# Each task's grading, its `network` and its `grader_network`. "one" and "two" allow only that server.
POLICIES = {
    "lists": ("sealed", "one", "two"),
    "none": ("sealed", "none", "none"),
    "open": ("sealed", "open", "none"),
    "live-lists": ("live", "one", "two"),
    "live-closes": ("live", "open", "none"),
}
SEES = {"one": sees("one"), "two": sees("two"), "none": sees(), "open": sees(online=True)}


@pytest.fixture(scope="module")
def probed(new_airlock):
    """Runs the probe as the agent and as a check, under each policy."""
    airlock = new_airlock()
    with Provider(Canned(b"one")) as one, Provider(Canned(b"two")) as two, Provider() as provider:
        probe = f"python3 probe.py {one.address} {two.address}"
        settings = {"one": [one.address], "two": [two.address], "none": "none", "open": "open"}
        for name, (grading, agents, graders) in POLICIES.items():
            checks = [{"file": "done.txt"}, {"run": probe, "stdout": SEES[graders]}]
            policy = {"grading": grading, "network": settings[agents], "grader_network": settings[graders]}
            airlock.task(f"suite/{name}", {"template/probe.py": PROBE}, checks=checks, **policy)
        command = f"--agent-cmd={probe}; touch done.txt"
        airlock("run", "suite", command, "--gateway", env=provider.env, code=None)
        return SimpleNamespace(trials=airlock.by_task(), second_address=two.address, provider=provider)


@pytest.mark.parametrize("name", POLICIES)
def test_the_agent_and_the_checks_each_reach_only_their_own_network(probed, name):
    _, agents, _ = POLICIES[name]
    assert (probed.trials[name]["final_message"], probed.trials[name]["status"]) == (SEES[agents], "pass")


def test_a_refused_host_is_recorded(probed):
    assert probed.trials["lists"]["traffic"]["refused_hosts"] == [probed.second_address]


def test_no_other_request_reaches_the_provider(probed):
    assert not probed.provider.requests


def test_live_checks_get_their_open_network_after_an_offline_agent_that_used_the_gateway(airlock):
    count = "echo interfaces: $(grep -c eth /proc/net/dev)"
    call = """python3 -c 'import os, urllib.request as web
web.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"{\\"model\\": \\"m\\"}").read()'"""
    checks = [{"file": "done.txt"}, {"run": count, "stdout": "interfaces: 1"}]
    task = airlock.task(checks=checks, grading="live", network="none", grader_network="open")
    script = write_script(airlock, {"steps": [{"say": "Hello."}]})
    trial = airlock.trial(task, f"{call} && {count} && touch done.txt", script)
    assert (trial["usage"]["calls"], trial.text()) == (1, "interfaces: 0\n")
    assert trial["status"] == "pass", trial.reason


def test_a_login_takes_an_agent_past_the_gateway_to_its_own_hosts(airlock, servers):
    one, two = (server.address for server in servers)
    program = {
        "command": f"python3 probe.py {one} {two}",
        "providers": ["openai"],
        "logins": {"LOGIN": [two]},
    }
    (airlock.folder / "own.yaml").write_text(json.dumps(program))
    task = airlock.task(files={"template/probe.py": PROBE})
    assert "OPENAI_API_KEY" in airlock("run", task, "--agent=own.yaml", code=2).stderr
    airlock("run", task, "--agent=own.yaml", "--secret=LOGIN", env={"LOGIN": "made-up-login"}, code=1)
    assert airlock.trials()[0]["final_message"] == sees("two")
    assert not servers[0].requests
