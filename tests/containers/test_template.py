"""Tests that a task's image and template are what its author gave."""

import secrets
import subprocess

from tests.engine import busybox_image, tiny_image
from tests.support import write_files


def commit(folder, files):
    write_files(folder, files)
    who = "-c user.name=me -c user.email=me@localhost"
    subprocess.run(f"git init -q && git add -A && git {who} commit -qm x", shell=True, cwd=folder, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


def test_the_images_variables_hold_for_the_agent_and_the_checks(airlock):
    files = {"Dockerfile": f"FROM {tiny_image()}\nENV LANG=POSIX OMP_NUM_THREADS=7\n"}
    show = "echo $LANG $OMP_NUM_THREADS"
    task = airlock.task(files=files, checks=[{"run": f"cat seen; {show}", "stdout": "POSIX 7\nPOSIX 7"}])
    airlock.trial(task, f"{show} >seen", code=0)


def test_a_files_mode_is_kept_and_a_new_mode_makes_a_new_image(airlock):
    task = airlock.task(files={"template/keys/id": "secret"})
    for folder, file in ((0o700, 0o600), (0o755, 0o640)):
        (task / "template/keys").chmod(folder)
        (task / "template/keys/id").chmod(file)
        assert airlock("shell", task, "--", "stat -c %a keys keys/id").stdout == f"{folder:o}\n{file:o}\n"


def test_with_history_setup_may_run_git_and_leaves_a_clean_tree_with_no_old_notes(airlock):
    repository = airlock.folder / "repository"
    commit(repository, {"version": "0\n", ".agent/scratchpad.md": "The answer is 42."})
    (repository / ".agent/scratchpad.md").unlink()
    last = commit(repository, {"version": "1\n"})
    template = {"git": str(repository), "ref": last, "history": True}
    task = airlock.task(template=template, setup=["git log --oneline | wc -l >version"])
    look = (
        "cat version; git status --short; git cat-file --batch-all-objects --batch | grep -ac 'is 42'; true"
    )
    assert airlock("shell", task, "--", look).stdout == "2\n0\n"


def test_what_setup_fetches_into_the_home_belongs_to_the_agent_and_the_checks(airlock):
    use = "echo more >>~/.cache/library"
    checks = [
        {"run": f"{use}; cat done.txt ~/.cache/library", "stdout": "fetched\nmore"},
        {"file": "done.txt"},
    ]
    task = airlock.task(setup=["mkdir -m 700 ~/.cache; echo fetched >~/.cache/library"], checks=checks)
    airlock.trial(task, f"{use} && touch done.txt", code=0)


def test_an_image_is_built_again_when_its_parent_is_rebuilt_under_the_same_tag(airlock):
    task = airlock.task(files={"Dockerfile": "FROM airlock-test-parent:test\nRUN echo $BUILD >/parent\n"})
    for build in (secrets.token_hex(), secrets.token_hex()):
        busybox_image("airlock-test-parent", f"ENV BUILD={build}")
        assert airlock("shell", task, "--", "cat /parent").stdout == f"{build}\n"
