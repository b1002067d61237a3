"""Tests that a task's image is built once, from any parent, with nothing hidden or borrowed left in it."""

import json
import os
import secrets
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from runner.sandbox.docker.host_settings import debian_mirror
from tests.engine import busybox_image, client, tiny_image
from tests.support import write_files


def test_an_image_is_built_once_for_two_runs_that_ask_together(airlock):
    task = airlock.task(files={"template/unique": secrets.token_hex()})
    runs = [airlock.start("run", task, "--agent-cmd", "touch done.txt", "-n2") for _ in range(2)]
    stderr = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert stderr.count("Building the image") == 1
    assert len(list(airlock.folder.glob(".eval/results/2*/trials/*/*/*/result.json"))) == 4


def test_an_image_with_an_entrypoint_and_without_glibc_or_git(airlock):
    image = busybox_image("airlock-test-small", 'ENTRYPOINT ["/bin/no-such-program"]')
    checks = [{"run": "cat made done.txt; test ! -e old", "stdout": "set up\nagent"}]
    task = airlock.task(files={"template/old": ""}, image=image, setup=["echo set up > made"], checks=checks)
    assert airlock.trial(task, "rm old; id -un > done.txt; ls .git/HEAD", code=0).text() == ".git/HEAD\n"


def test_a_dockerfile_cannot_copy_what_is_hidden(airlock):
    recipe = f"FROM {busybox_image('airlock-test-copy')}\nCOPY . /context\n"
    files = {"Dockerfile": recipe, "tool": "", "grader/secret": "", "probes/complete/done.txt": ""}
    assert airlock("shell", airlock.task(files=files), "--", "ls /context").stdout.split() == [
        "Dockerfile",
        "tool",
    ]


def test_a_build_borrows_the_hosts_settings_and_keeps_none(airlock):
    borrowed = {"PIP_EXTRA_INDEX_URL": "http://127.0.0.1:9/borrowed", "NO_PROXY": "borrowed.invalid"}
    setup = ['test "$NO_PROXY" && test -s "$PIP_CERT" && pip download -q --retries 0 --no-deps -d wheels six']
    task = airlock.task(setup=setup)
    (built,) = airlock.json("build", task, env=borrowed)
    seen = airlock("shell", task, "--", "env; ls -a / wheels; cat /etc/apt/sources.list").stdout
    seen += str(client().api.inspect_image(built["image"])) + str(client().api.history(built["image"]))
    assert "six-" in seen
    assert not any(trace in seen for trace in ("borrowed", "airlock-site", debian_mirror() or "PIP_CERT"))


def test_a_dockerfile_that_needs_the_hosts_settings_is_built_again_with_them_and_keeps_none(airlock):
    step = f'test "$PIP_EXTRA_INDEX_URL" || {{ echo Could not resolve {secrets.token_hex()}; exit 1; }}'
    task = airlock.task(files={"Dockerfile": f"FROM {tiny_image()}\nENV OWN=kept\nRUN {step}\n"})
    done = airlock("build", task, "--json", env={"PIP_EXTRA_INDEX_URL": "http://127.0.0.1:9/borrowed"})
    assert "Building again with this machine's" in done.stderr
    image = json.loads(done.stdout)[0]["image"]
    seen = airlock("shell", task, "--", "env; ls -a /").stdout + str(client().api.history(image))
    assert "OWN=kept" in seen
    assert "borrowed" not in seen and "airlock-site" not in seen


@pytest.fixture(scope="module")
def bad_builds(new_airlock):
    """Runs two trials of each of several tasks whose images cannot be built, beside a sound task."""
    airlock = new_airlock()
    tiny = tiny_image()
    airlock.task("suite/failed", image=tiny, setup=["echo no such package >&2; exit 9"])
    airlock.task("suite/hung", image=tiny, setup=["sleep 999"], limits={"build_timeout": "5s"})
    airlock.task("suite/hurried", image=tiny, setup=["sleep 998"], limits={"build_timeout": 0.001})
    airlock.task("suite/missing", image="127.0.0.1:9/nothing:here")
    airlock.task("suite/shell-less", {"Dockerfile": f"FROM {tiny}\nRUN rm /bin/sh"})
    airlock.task("suite/sound")
    done = airlock("run", "suite", "--agent-cmd", "touch done.txt", "-n2", code=125)
    return SimpleNamespace(stderr=done.stderr, trials=airlock.by_task())


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("failed", "no such package"),
        ("hung", "raise limits.build_timeout"),
        ("hurried", "raise limits.build_timeout"),
        ("missing", "could not pull"),
        ("shell-less", "cannot run `sh`"),
    ],
)
def test_a_build_that_fails_is_an_error_with_its_cause(bad_builds, task, cause):
    error = bad_builds.trials[task]["error"]
    assert error["category"] == "build"
    assert cause in error["message"]


def test_a_build_that_fails_is_tried_once(bad_builds):
    assert bad_builds.stderr.count("Building the image of failed") == 1


def test_a_build_that_fails_stops_no_other_task(bad_builds):
    assert bad_builds.trials["sound"]["status"] == "pass"


BUILDKIT_STEPS = ["RUN <<END\ntouch /built\nEND", "RUN --mount=type=tmpfs,target=/t touch /built"]


@pytest.mark.parametrize("step", BUILDKIT_STEPS, ids=["heredoc", "mount"])
def test_buildkit_syntax_builds_if_docker_can_build_it_and_otherwise_gives_dockers_reason(airlock, step):
    dockerfile = f"FROM {tiny_image()}\n{step}\n"
    by_hand = subprocess.run(
        ["docker", "build", "--progress=plain", "-"],
        input=dockerfile,
        env=os.environ | {"DOCKER_BUILDKIT": "1"},
        capture_output=True,
        text=True,
    )
    look = ("shell", airlock.task(files={"Dockerfile": dockerfile}), "--", "ls /built")
    if by_hand.returncode == 0:
        assert airlock(*look).stdout == "/built\n"
    else:
        message = airlock(*look, code=125).stderr
        assert by_hand.stderr.strip().splitlines()[-1].strip() in message
        assert "with its buildx plugin" in message or "need Docker 23" in message


@pytest.mark.parametrize("step", BUILDKIT_STEPS, ids=["heredoc", "mount"])
def test_buildkit_syntax_goes_to_the_docker_command_whose_image_is_then_used(airlock, step):
    """A fake `docker build` shows this on an engine without BuildKit too."""
    fake = f"""#!/bin/sh
        [ "$1 $DOCKER_BUILDKIT" = "build 1" ] && tar -xzO Dockerfile >received || exit 1
        for word; do case $word in --tag=*) echo "${{word#--tag=}}" >tag ;; esac; done
        {shutil.which("docker")} tag {tiny_image()} "$(cat tag)"
    """
    (write_files(airlock.folder, {"bin/docker": fake}) / "bin/docker").chmod(0o755)
    dockerfile = f"FROM {tiny_image()}\n{step}\n# {secrets.token_hex()}\n"
    path = {"PATH": f"{airlock.folder}/bin:{os.environ['PATH']}"}
    airlock.trial(airlock.task(files={"Dockerfile": dockerfile}), "touch done.txt", env=path, code=0)
    client().images.remove((airlock.folder / "tag").read_text().strip())
    assert (airlock.folder / "received").read_text() == dockerfile


def test_a_container_that_ends_before_its_agent_starts_is_an_error(airlock):
    # Only the build's container has the capability to run this shell.
    task = airlock.task(image=busybox_image("airlock-test-locked"), git=False, setup=["chmod 000 /bin"])
    trial = airlock.trial(task, "touch done.txt", "--retries=0", code=125)
    assert "could not start a command" in trial["error"]["message"]
