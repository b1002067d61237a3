"""Tests Podman through its Docker-compatible socket. `make test-podman` runs this, as root."""

import pytest

from runner.sandbox.docker.engine import Engine
from tests.engines.own_engine import podman
from tests.engines.suites import run_contract, run_smoke
from tests.support import statuses, write_files


@pytest.fixture(scope="module")
def engine():
    with podman() as started:
        started.load_base_image()
        yield started


@pytest.fixture
def airlock(airlock, engine):
    airlock.env |= engine.env
    return airlock


def test_the_sandbox_contract_holds(engine, tmp_path):
    # Podman gives every file that is copied out of a container to root.
    owners = "--deselect=tests/contract/test_sandbox.py::test_an_upload_keeps_owners"
    run_contract(
        engine, tmp_path, "tests/contract/test_sandbox.py", "tests/contract/test_processes.py", owners
    )


def test_the_smoke_suite_gets_its_verdicts(airlock):
    run_smoke(airlock)


def test_a_hardened_task_gets_its_verdicts(airlock):
    files = {
        "task.toml": '[environment]\ndocker_image = "airlock-base"\nallow_internet = false\n',
        "instruction.md": "Create done.txt.",
        "tests/test.sh": "#!/bin/bash\nls done.txt && r=1; echo ${r:-0} > /logs/verifier/reward.txt\n",
    }
    task = write_files(airlock.folder / "task", files)
    trials = airlock.each(task, "touch done.txt", "true", "cp /bin/true /bin/ls")
    assert statuses(trials) == ["pass", "fail", "fail"]


def test_two_processes_take_the_same_lock(airlock, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.env["DOCKER_HOST"])
    with Engine() as first, Engine() as second:
        assert first.lock("image").lock_file == second.lock("image").lock_file


def test_clean_finds_the_images_of_a_task(airlock):
    airlock.env["AIRLOCK_SCOPE"] = "cleaned"
    airlock("build", airlock.task(files={"Dockerfile": "FROM airlock-base\nRUN <<END\ntouch /built\nEND\n"}))
    removed = [each["name"].rpartition("/")[2].partition(":")[0] for each in airlock.json("clean")]
    assert {"airlock-task", "airlock-env"} <= set(removed)
