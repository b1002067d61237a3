"""Task images: built once, from any parent, with nothing hidden or borrowed left in them."""

import secrets

from runner.sandbox.docker.host_settings import debian_mirror
from tests.engine import busybox_image, client


def test_an_image_is_built_once_for_two_runs_that_ask_together(airlock):
    task = airlock.task(files={"template/unique": secrets.token_hex()})
    runs = [airlock.start("run", task, "--agent-cmd", "touch done.txt", "-n2") for _ in range(2)]
    told = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert told.count("Building the image") == 1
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


def test_a_failed_or_hung_build_is_an_error_and_is_tried_once(airlock):
    airlock.task("suite/failed", setup=["echo no such package >&2; exit 9"])
    airlock.task("suite/hung", setup=["sleep 999"], limits={"build_timeout": "5s"})
    airlock.task("suite/missing", image="127.0.0.1:9/nothing:here")
    airlock.task("suite/sound")
    done = airlock("run", "suite", "--agent-cmd", "touch done.txt", "-n2", code=125)
    failed, hung, missing, sound = airlock.trials()[::2]
    assert "no such package" in failed["error"]["message"] and "build_timeout" in hung["error"]["message"]
    assert (missing["error"]["category"], sound["status"]) == ("build", "pass")
    assert done.stderr.count("Building the image of failed") == 1


def test_a_build_with_no_time_left_is_told_apart_from_an_image_without_a_shell(airlock):
    airlock.task("suite/hurried", setup=["sleep 998"], limits={"build_timeout": 0.001})
    airlock.task(
        "suite/shell-less", {"Dockerfile": f"FROM {busybox_image('airlock-test-bare')}\nRUN rm /bin/sh"}
    )
    airlock("run", "suite", "--agent=nop", code=125)
    hurried, shell_less = (trial["error"]["message"] for trial in airlock.trials())
    assert "raise limits.build_timeout" in hurried
    assert "cannot run `sh`" in shell_less


def test_a_container_that_ends_before_its_agent_starts_is_an_error(airlock):
    # Only the build's container has the capability to run this shell.
    task = airlock.task(image=busybox_image("airlock-test-locked"), git=False, setup=["chmod 000 /bin"])
    trial = airlock.trial(task, "touch done.txt", "--retries=0", code=125)
    assert "could not start a command" in trial["error"]["message"]
