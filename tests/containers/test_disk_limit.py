"""Tests that the disk limit holds wherever the agent writes, and counts nothing else."""

import pytest

from tests.engine import busybox_image, tiny_image

FLAGS = ("--disk=20M", "--timeout=1m", "-j2", "--overcommit")
# As for a user in the docker group, or a remote engine: the engine's folders and disk cannot be seen.
UNSEEN = """
from runner.sandbox.docker import measure, space
measure._du_on_host = space.free_bytes = lambda _: None
"""
# The engine cannot measure a path of this length, and some storage drivers cannot make one.
DEEP = """head -c %dM /dev/zero >/tmp/file; cd /tmp; python3 -c 'import os
for _ in range(30): os.mkdir("d" * 200); os.chdir("d" * 200)'; true"""
OVER = ("fail", "disk")
WITHIN = ("pass", "exited")
# Each is what an agent does after its task, and the status and stop reason that it must get.
OUTSIDE_THE_WORKSPACE = {
    "burst": ("head -c 30M /dev/zero >/tmp/burst", OVER),
    "slow": ("for n in $(seq 30); do head -c 1M /dev/zero >>/tmp/slow; sleep 0.1; done; sleep 999", OVER),
    "large-with-a-deep-path": (DEEP % 30, OVER),
    "small-with-a-deep-path": (DEEP % 1, WITHIN),
    "links-and-holes": (
        "head -c 15M /dev/zero >/tmp/a; ln /tmp/a /tmp/b; truncate -s 1G /tmp/holes; sleep 2",
        WITHIN,
    ),
}
# BusyBox's `head` does not know M.
IN_A_VOLUME = {
    "burst": ("head -c $((30 << 20)) /dev/zero >/data/burst", OVER),
    "half-outside": ("head -c $((12 << 20)) /dev/zero | tee /data/half >/tmp/half; sleep 999", OVER),
    "within": ("head -c $((15 << 20)) /dev/zero >/data/some; sleep 2", WITHIN),
}


def task_with_a_volume(airlock, **spec):
    seed = "mkdir -m 777 /data && head -c $((25 << 20)) /dev/zero >/data/seed"
    return airlock.task(files={"Dockerfile": f"FROM {tiny_image()}\nRUN {seed}\nVOLUME /data\n"}, **spec)


@pytest.fixture(scope="module", params=["seen", "unseen"])
def stops(request):
    """Runs agents that first do the task, and returns how each ended."""

    def stops(airlock, task, *agents):
        arguments = ("run", task, *(f"--agent-cmd=touch done.txt; {agent}" for agent in agents), *FLAGS)
        if request.param == "unseen":
            airlock.after(UNSEEN, *arguments)
        else:
            airlock(*arguments, code=None)
        return [(trial["status"], trial["stop"]) for trial in airlock.trials()]

    return stops


@pytest.fixture(scope="module")
def outside_stops(new_airlock, stops):
    airlock = new_airlock()
    agents = (command for command, _ in OUTSIDE_THE_WORKSPACE.values())
    return dict(zip(OUTSIDE_THE_WORKSPACE, stops(airlock, airlock.task(), *agents), strict=True))


@pytest.fixture(scope="module")
def volume_stops(new_airlock, stops):
    airlock = new_airlock()
    agents = (command for command, _ in IN_A_VOLUME.values())
    return dict(zip(IN_A_VOLUME, stops(airlock, task_with_a_volume(airlock), *agents), strict=True))


@pytest.mark.parametrize("name", OUTSIDE_THE_WORKSPACE)
def test_the_limit_holds_outside_the_workspace(outside_stops, name):
    _, expected = OUTSIDE_THE_WORKSPACE[name]
    assert outside_stops[name] == expected


@pytest.mark.parametrize("name", IN_A_VOLUME)
def test_a_volume_counts_without_what_the_image_put_in_it(volume_stops, name):
    _, expected = IN_A_VOLUME[name]
    assert volume_stops[name] == expected


def test_the_copy_of_a_volume_in_a_snapshot_is_not_held_against_live_checks(airlock):
    checks = [{"run": "test -f done.txt && head -c $((10 << 20)) /dev/zero >/tmp/more && sleep 3"}]
    task = task_with_a_volume(airlock, checks=checks, grading="live")
    airlock.trial(task, "touch done.txt; head -c $((15 << 20)) /dev/zero >/data/some", *FLAGS, code=0)


def test_root_cannot_write_past_the_limit_in_the_engines_own_files(airlock, stops):
    task = airlock.task(user="root", network="open")
    assert stops(airlock, task, "head -c 30M /dev/zero >>/etc/hostname") == [OVER]


def test_an_image_without_du_is_measured(airlock, stops):
    task = airlock.task(image=busybox_image("airlock-test-volume", "VOLUME /data"), user="root")
    assert stops(airlock, task, "head -c 30000000 /dev/zero >/data/burst", "true") == [OVER, WITHIN]


def test_a_deleted_file_counts_while_it_is_open(airlock):
    grow = "for n in $(seq 30); do head -c 10M /dev/zero >&3; sleep 1; done"
    agent = f"touch done.txt; exec 3>/tmp/gone; rm /tmp/gone; {grow}"
    assert airlock.trial(airlock.task(), agent, *FLAGS, code=1)["stop"] == "disk"
