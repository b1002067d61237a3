"""Two servers on the host's loopback, and who may reach which."""

import json

import pytest

from tests.provider import Canned, Provider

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


def test_the_agent_and_the_grader_each_reach_only_their_own_network(airlock, servers):
    one, two = (server.address for server in servers)
    probe = f"python3 probe.py {one} {two}"
    cases = {
        "lists": ("sealed", [one], [two], sees("one"), sees("two")),
        "none": ("sealed", "none", "none", sees(), sees()),
        "open": ("sealed", "open", "none", sees(online=True), sees()),
        "live-lists": ("live", [one], [two], sees("one"), sees("two")),
        "live-closes": ("live", "open", "none", sees(online=True), sees()),
    }
    for name, (grading, network, grader_network, _, grader_sees) in cases.items():
        checks = [{"file": "done.txt"}, {"run": probe, "stdout": grader_sees}]
        policy = {"grading": grading, "network": network, "grader_network": grader_network}
        airlock.task(f"suite/{name}", {"template/probe.py": PROBE}, checks=checks, **policy)
    with Provider() as provider:
        command = f"--agent-cmd={probe}; touch done.txt"
        airlock("run", "suite", command, "--gateway", env=provider.env, code=None)
    found = {trial["task"]: trial for trial in airlock.trials()}
    assert {name: (trial["final_message"], trial["status"]) for name, trial in found.items()} == {
        name: (case[3], "pass") for name, case in cases.items()
    }
    assert found["lists"]["traffic"]["refused_hosts"] == [two]
    assert not provider.requests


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
