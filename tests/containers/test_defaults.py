"""Tests that by default a baseline gate lets no changed task through, and `clean` loses nothing."""

import secrets

from tests.engine import busybox_image, client


def test_a_reworded_task_that_now_fails_does_not_pass_the_gate(airlock):
    airlock.task("tasks/same")
    airlock.task("tasks/reworded")
    run = ("run", "tasks", "--agent-cmd=grep -q done.txt && touch done.txt")
    airlock(*run)
    airlock("baseline", "promote")
    airlock.task("tasks/reworded", prompt="Create the file.")
    stderr = airlock(*run, "--baseline=baseline.json", code=1).stderr
    assert "reworded: the task changed" in stderr and "--allow-changed" in stderr
    airlock("resume", "--allow-changed")
    airlock(*run, "--baseline=baseline.json", "--allow-changed")


def test_a_bare_clean_keeps_what_a_failure_needs_for_repro(airlock):
    airlock.env["AIRLOCK_SCOPE"] = secrets.token_hex(4)
    parent = busybox_image("airlock-test-snapshots")
    for name, grading in (("sealed", "sealed"), ("whole", "snapshot")):
        own = {"template/own": secrets.token_hex()}
        airlock.task(f"tasks/{name}", own, image=parent, grading=grading)
    try:
        airlock("run", "tasks", "--agent-cmd=echo kept > /tmp/outside", code=1)
        sealed, whole = airlock.trials()
        images = [client().images.get(t.json("environment.json")["image"]).tags[0] for t in (sealed, whole)]
        assert airlock.json("clean", "--snapshots", "--older-than=1d") == []
        done = airlock("clean")
        assert done.stdout == f"Removed the image {images[0]}\n"
        assert "Keeping 1 snapshot" in done.stderr
        assert airlock.json("repro", whole.folder)["repeats"]
        assert airlock("repro", whole.folder, "--shell", "--", "cat /tmp/outside").stdout == "kept\n"
    finally:
        removed = airlock.json("clean", "--snapshots")
    assert {item["name"] for item in removed} == {whole["snapshot"], images[1]}
    assert "snapshot" in airlock("repro", whole.folder, code=2).stderr
