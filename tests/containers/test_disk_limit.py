"""The disk limit holds wherever the agent writes, and counts nothing else."""

import pytest

from tests.engine import busybox_image

FLAGS = ("--disk=20M", "--timeout=1m", "-j2", "--overcommit")
# As for a user in the docker group, or a remote engine: the engine's folders and disk cannot be seen.
UNSEEN = """
from runner.sandbox.docker import measure, space
measure._du_on_host = space.free_bytes = lambda _: None
"""
# The engine cannot measure a path of this length, and some storage drivers cannot make one.
DEEP = """head -c %dM /dev/zero >/tmp/file; cd /tmp; python3 -c 'import os
for _ in range(30): os.mkdir("d" * 200); os.chdir("d" * 200)'; true"""
VOLUME = """FROM airlock-base
USER root
RUN mkdir -m 777 /data && head -c 50M /dev/zero >/data/seed
VOLUME /data
"""


@pytest.fixture(params=["seen", "unseen"])
def stops(airlock, request):
    """Runs agents that first do the task, and returns how each ended."""

    def stops(task, *agents):
        commands = (f"--agent-cmd=touch done.txt; {agent}" for agent in agents)
        airlock.after(UNSEEN if request.param == "unseen" else "", "run", task, *commands, *FLAGS)
        return [(trial["status"], trial["stop"]) for trial in airlock.trials()]

    return stops


OVER, WITHIN = ("fail", "disk"), ("pass", "exited")


def test_the_limit_holds_outside_the_workspace(airlock, stops):
    agents = {
        "head -c 30M /dev/zero >/tmp/burst": OVER,
        "for n in $(seq 30); do head -c 1M /dev/zero >>/tmp/slow; sleep 0.1; done; sleep 999": OVER,
        DEEP % 30: OVER,
        DEEP % 1: WITHIN,
        "head -c 15M /dev/zero >/tmp/a; ln /tmp/a /tmp/b; truncate -s 1G /tmp/holes; sleep 2": WITHIN,
    }
    assert stops(airlock.task(), *agents) == list(agents.values())


def test_a_volume_counts_without_what_the_image_put_in_it(airlock, stops):
    agents = {
        "head -c 30M /dev/zero >/data/burst": OVER,
        "head -c 12M /dev/zero | tee /data/half >/tmp/half; sleep 999": OVER,
        "head -c 15M /dev/zero >/data/some; sleep 2": WITHIN,
    }
    assert stops(airlock.task(files={"Dockerfile": VOLUME}), *agents) == list(agents.values())


def test_the_copy_of_a_volume_in_a_snapshot_is_not_held_against_live_checks(airlock):
    checks = [{"run": "test -f done.txt && head -c 10M /dev/zero >/tmp/more && sleep 3"}]
    task = airlock.task(files={"Dockerfile": VOLUME}, checks=checks, grading="live")
    airlock.trial(task, "touch done.txt; head -c 15M /dev/zero >/data/some", *FLAGS, code=0)


def test_root_cannot_write_past_the_limit_in_the_engines_own_files(airlock, stops):
    task = airlock.task(user="root", network="open")
    assert stops(task, "head -c 30M /dev/zero >>/etc/hostname") == [OVER]


def test_an_image_without_du_is_measured(airlock, stops):
    task = airlock.task(image=busybox_image("airlock-test-volume", "VOLUME /data"), user="root")
    assert stops(task, "head -c 30000000 /dev/zero >/data/burst", "true") == [OVER, WITHIN]


def test_a_deleted_file_counts_while_it_is_open(airlock):
    grow = "for n in $(seq 30); do head -c 10M /dev/zero >&3; sleep 1; done"
    agent = f"touch done.txt; exec 3>/tmp/gone; rm /tmp/gone; {grow}"
    assert airlock.trial(airlock.task(), agent, *FLAGS, code=1)["stop"] == "disk"
