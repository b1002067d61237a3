"""Runs 24 trials, 4 at a time, through the Docker SDK alone, with only the calls that each kind needs.

Usage: bare.py IMAGE floor|file|code|live
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import docker

IMAGE, KIND = sys.argv[1:]
EMPTY_ARCHIVE = bytes(1024)
api = docker.from_env().api


@contextmanager
def started(command, network="none"):
    host = api.create_host_config(network_mode=network, log_config={"type": "none"}, init=KIND != "floor")
    made = api.create_container(IMAGE, command, host_config=host, network_disabled=network == "none")
    try:
        api.start(made)
        yield made
    finally:
        api.remove_container(made, force=True)


def execute(container):
    api.exec_start(api.exec_create(container, ["touch", "/tmp/done.txt"]))


def floor():
    with started(["touch", "/done.txt"]) as container:
        assert api.wait(container)["StatusCode"] == 0


def file():
    with started(["sleep", "60"]) as agent:
        execute(agent)
        api.kill(agent)
        list(api.get_archive(agent, "/tmp")[0])


def code():
    file()
    with started(["sleep", "60"]) as grader:
        api.put_archive(grader, "/tmp", EMPTY_ARCHIVE)
        execute(grader)


def live():
    """Runs the solution, then the tests, in one container with a network. No snapshot is taken."""
    with started(["sleep", "60"], "default") as container:
        for _ in ("solution", "tests"):
            api.put_archive(container, "/tmp", EMPTY_ARCHIVE)
            execute(container)
            list(api.get_archive(container, "/tmp")[0])


trial = {each.__name__: each for each in (floor, file, code, live)}[KIND]
list(ThreadPoolExecutor(4).map(lambda _: trial(), range(24)))
