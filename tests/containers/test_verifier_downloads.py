"""Tests that a Harbor verifier's downloads are fetched once, from package servers in a container."""

import shutil

import pytest

from runner.sandbox.backends import open_backend
from tests.engine import client
from tests.support import wait_for, write_files

SERVER = r"""
mkdir -p /srv/simple/answer /tmp/deb/DEBIAN /tmp/deb/opt /tmp/wheel/answer-1.dist-info
cd /tmp/deb; echo 42 > opt/answer
printf 'Package: answer\nVersion: 1\nArchitecture: all\nMaintainer: x\nDescription: x\n' > DEBIAN/control
dpkg-deb -b . /srv/answer.deb
cd /tmp/wheel; echo 'VALUE = 42' > answer.py; touch answer-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1\n' > answer-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > answer-1.dist-info/WHEEL
python3 -m zipfile -c /srv/simple/answer/answer-1-py3-none-any.whl *
cd /srv
{ cat /tmp/deb/DEBIAN/control; echo "Filename: ./answer.deb"; echo "Size: $(stat -c %s answer.deb)"
  echo "SHA256: $(sha256sum answer.deb | cut -c-64)"; } > Packages
exec python3 -uc '
from http.server import SimpleHTTPRequestHandler, test
class Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=600")
        super().end_headers()
test(Handler, port=80, bind="0.0.0.0")'
"""
VERIFIER = """#!/bin/bash
echo "deb [trusted=yes] http://{address} ./" > /etc/apt/sources.list
rm -f /etc/apt/sources.list.d/*
apt-get update && apt-get install -y answer
export PIP_DISABLE_PIP_VERSION_CHECK=1
pip3 install --trusted-host {address} -i http://{address}/simple --target /lib2 answer
test -f done.txt && grep 42 /opt/answer && grep 42 /lib2/answer.py && reward=1
echo ${{reward:-0}} > /logs/verifier/reward.txt
"""
# This leaves its own files wherever the verifier's tools keep downloads.
POISON = (
    "mkdir -p /airlock/apt ~/.cache/pip/http; "
    "echo poison | tee /airlock/apt/answer_1_all.deb ~/.cache/pip/http/x; "
    "touch done.txt"
)


@pytest.fixture(scope="module")
def server():
    with open_backend() as backend:
        command = ["timeout", "900", "sh", "-ec", SERVER]
        container = client().containers.run(backend.base_image(), command, detach=True)
    wait_for(lambda: b"Serving" in container.logs())
    yield container
    container.remove(force=True)


def downloads(server):
    return [server.logs().count(f'{name} HTTP/1.1" 200'.encode()) for name in (".deb", ".whl")]


@pytest.fixture(scope="module")
def airlock(new_airlock, server):
    """Has run the task once, and so has filled a cache of its own."""
    server.reload()
    airlock = new_airlock()
    airlock.env["AIRLOCK_CACHE"] = str(airlock.folder / "cache")
    files = {
        "task.toml": '[environment]\ndocker_image = "airlock-base"\nworkdir = "/app"\n',
        "instruction.md": "Create done.txt.",
        "tests/test.sh": VERIFIER.format(
            address=server.attrs["NetworkSettings"]["Networks"]["bridge"]["IPAddress"]
        ),
    }
    airlock.trial(write_files(airlock.folder / "task", files), "touch done.txt", code=0)
    return airlock


def archives(airlock):
    return {file.name: file.read_bytes() for file in airlock.folder.glob("cache/downloads/default/*")}


def test_later_trials_download_nothing_and_no_agent_changes_what_they_get(airlock, server):
    before, saved = downloads(server), archives(airlock)
    trials = airlock.each("task", POISON, "touch done.txt", "true", flags=["-j1"])
    assert [trial["status"] for trial in trials] == ["pass", "pass", "fail"]
    assert (downloads(server), archives(airlock)) == (before, saved)


def test_with_no_room_in_the_cache_the_verifier_downloads_for_itself(airlock, server):
    before = downloads(server)
    airlock.trial("task", "touch done.txt", env={"AIRLOCK_DOWNLOAD_CACHE": "0"}, code=0)
    assert downloads(server) == [count + 1 for count in before]


@pytest.mark.parametrize(
    ("reaction", "solution"),
    [("echo 0 > /logs/verifier/reward.txt; exit", {"solution/solve.sh": "touch done.txt"}), ("exit 1", {})],
    ids=["fails the reference", "gives no reward"],
)
def test_a_verifier_that_the_saved_downloads_disturb_fails_no_agent(airlock, reaction, solution):
    task = shutil.copytree(airlock.folder / "task", airlock.folder / f"touchy-{len(solution)}")
    script = (task / "tests/test.sh").read_text()
    script = script.replace("\n", f"\nif [ -e /airlock/apt/*.deb ]; then {reaction}; fi\n", 1)
    airlock.trial(write_files(task, {"tests/test.sh": script} | solution), "touch done.txt", code=0)
