"""Tests a current Docker with buildx and the containerd image store, which these tests start themselves."""

import io
import json
import os
import tarfile
import time

import pytest

from tests.engine import FEW_APPLETS, MORE_APPLETS, busybox_image
from tests.engines.own_engine import current_docker
from tests.engines.suites import run_contract, run_smoke

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="Starting an engine needs root."
)
APPLETS = f"{FEW_APPLETS} {MORE_APPLETS} dd mv"


@pytest.fixture(scope="module")
def engine():
    with current_docker() as started:
        started.load_base_image()
        yield started


@pytest.fixture(scope="module")
def tiny(engine):
    return busybox_image("tiny", engine=engine.client, applets=APPLETS)


@pytest.fixture
def airlock(airlock, engine):
    airlock.env |= engine.env
    return airlock


def test_the_sandbox_contract_holds(engine, tmp_path):
    run_contract(engine, tmp_path, "tests/contract")


def test_the_smoke_suite_gets_its_verdicts(airlock):
    run_smoke(airlock)


def test_a_dockerfile_may_use_all_that_buildkit_reads(airlock, tiny):
    dockerfile = f"""FROM --platform=$BUILDPLATFORM {tiny}
ARG TARGETARCH
COPY --chmod=700 given /given
RUN --mount=type=tmpfs,target=/t <<END
echo $TARGETARCH $(stat -c %a /given) > /built
END
"""
    task = airlock.task(files={"environment/Dockerfile": dockerfile, "environment/given": ""})
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    assert airlock("shell", task, "--", "cat /built").stdout == f"{architecture} 700\n"


def test_a_task_runs_on_the_platform_that_it_names(airlock, engine, tiny):
    # The image is only labelled for another CPU, so that it runs with no emulator.
    files = b"".join(engine.client.containers.create(tiny, "sh").export())
    api = engine.client.api
    api.post(f"{api.base_url}/images/create?fromSrc=-&repo=other&platform=linux/s390x", data=files)
    task = airlock.task(image="other", platform="linux/s390x", grading="snapshot")
    trial = airlock.trial(task, "touch done.txt", "--keep-snapshots", code=0)
    assert api.inspect_image(trial["snapshot"])["Architecture"] == "s390x"


SETUP = (
    "mkdir -p /opt/a/deep /opt/b; for name in a/one a/two a/deep/three b/four; do echo old > /opt/$name; done"
)
LOOK = "cd /opt; find . | sort | xargs stat -c '%n %a %u %F'; find . -type f | sort | xargs cat"
EDITS = {
    "edits": "echo new > a/one; mkdir c; echo 5 > c/5; ln c/5 c/6; ln -s one a/link; chmod 600 a/two",
    "deletes": "rm a/one a/two; rm -r b",
    "replaces-kinds": "rm -r a/deep; echo file > a/deep; rm b/four; mkdir b/four",
    "remakes-a-folder": "rm -r a; mkdir -p a/deep; echo new > a/one",
    "remakes-a-deep-folder": "rm -r a/deep; mkdir a/deep",
    "renames": "mv a c",
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_snapshot_has_exactly_the_agents_files_and_needs_a_commit_only_for_a_folder_made_again(
    airlock, engine, tiny, edit
):
    task = airlock.task(image=tiny, user="root", grading="snapshot", setup=[SETUP])
    airlock("build", task)
    began = time.time()
    trial = airlock.trial(task, f"cd /opt; {EDITS[edit]}; {LOOK}", code=1)
    commits = list(engine.client.api.events(began, time.time(), {"event": "commit"}))
    in_snapshot = engine.client.containers.run(trial["snapshot"], ["sh", "-c", LOOK], network_mode="none")
    assert in_snapshot.decode().strip() == trial["final_message"]
    assert len(commits) == edit.startswith("remakes")


def test_a_snapshot_that_was_not_committed_can_be_taken_to_another_engine(airlock, engine, tiny):
    trial = airlock.trial(airlock.task(image=tiny, grading="snapshot"), "echo kept > /tmp/file", code=1)
    with tarfile.open(fileobj=io.BytesIO(b"".join(engine.client.api.get_image(trial["snapshot"])))) as saved:
        (manifest,) = json.load(saved.extractfile("manifest.json"))
        config = json.load(saved.extractfile(manifest["Config"]))
        assert set(manifest["Layers"]) <= set(saved.getnames())
    assert len(set(manifest["Layers"])) == len(config["rootfs"]["diff_ids"])


def test_a_trial_that_the_engine_had_no_memory_for_is_not_scored(airlock, engine, tiny):
    task = airlock.task(image=tiny)
    airlock.trial(task, "touch done.txt", code=0)
    hungry = "dd if=/dev/zero of=/dev/null bs=300M count=1 && touch done.txt"
    with engine.memory_limited_to(150 << 20):
        trial = airlock.trial(task, hungry, "--retries=0", code=125)
    assert "the engine ran short of memory" in trial.reason
    airlock("resume")
    assert airlock.trial(task, hungry, "--memory=100M", code=1)["stop"] == "oom"


def test_the_disk_limit_holds_where_containerd_has_a_disk_of_its_own(new_airlock):
    other_disk = 'mkdir -p "$FOLDER/data/containerd"; mount -t tmpfs none "$FOLDER/data/containerd"'
    with current_docker(before=other_disk) as engine:
        airlock = new_airlock()
        airlock.env |= engine.env
        task = airlock.task(image=busybox_image("tiny", engine=engine.client, applets=APPLETS))
        trial = airlock.trial(task, "head -c 300000000 /dev/zero > /tmp/big; touch done.txt", "--disk=20M")
    assert (trial["status"], trial["stop"]) == ("fail", "disk")


def test_doctor_finds_buildkit(airlock):
    assert "BuildKit" in airlock("doctor").stdout
