"""Tests that a stored trial gives back its verdict, its files and a shell."""

import fcntl
import os
import pty
import secrets
import select
import shutil
import signal
import struct
import subprocess
import termios

import pytest

from tests.engine import client
from tests.support import FIX_ADD, ROOT, wait_for, write_files

LISTING = (
    r"find . -path ./.agent -prune -o -type d -printf '%p %m\n' -o -printf '%p %m %s %l\n'"
    " | LC_ALL=C sort | cat -v"
)


@pytest.fixture(scope="module")
def odd_trial(new_airlock):
    """Runs an agent that makes every odd kind of change, and then lists its workspace."""
    airlock = new_airlock()
    files = {"template/old.txt": "old", "template/run.py": "", "template/.gitignore": "*.log\n"}
    files |= {"template/folder/inner.txt": "inner", "template/file": "file"}
    work = rf"""
        {FIX_ADD}; head -c 9999 /bin/ls > binary; echo odd > "$(printf 'na\377me')"; rm old.txt
        chmod 755 run.py; echo ignored > a.log; ln calc.py twin.py
        rm -rf .git folder file; echo x > folder; mkdir -p file/empty
        ln -s /etc/passwd outside; ln -s calc.py inside; {LISTING}
    """
    return airlock.trial(airlock.add_task(files=files), work, code=0)


def test_a_shell_has_the_tree_that_the_agent_left(airlock, odd_trial):
    assert airlock("repro", odd_trial.folder, "--shell", "--", LISTING).stdout == odd_trial.text()


def test_an_export_has_the_tree_that_the_agent_left(airlock, odd_trial):
    airlock("repro", odd_trial.folder, "--export", "out")
    assert (
        subprocess.check_output(LISTING, shell=True, cwd=airlock.folder / "out").decode() == odd_trial.text()
    )


def test_an_export_overwrites_nothing(airlock, odd_trial):
    write_files(airlock.folder, {"out/mine": ""})
    assert "already exists" in airlock("repro", odd_trial.folder, "--export", "out", code=2).stderr


def test_the_diff_shows_the_edit_among_odd_changes(odd_trial):
    assert "+    return a + b" in odd_trial.text("changes.diff")


@pytest.fixture(scope="module")
def failed_run(new_airlock):
    """Returns an Airlock whose latest run has a failed trial, and has lost its image and its task."""
    airlock = new_airlock()
    task = airlock.add_task(files={"template/unique": secrets.token_hex()})
    trial = airlock.trial(task, "echo half > note; echo why > .agent/plan; echo LOOP_COMPLETE", code=1)
    client().images.remove(trial.json("environment.json")["image"], force=True)
    write_files(task, {"task.yaml": "broken: ["})
    return airlock


@pytest.fixture
def copy(airlock, failed_run):
    """Copies that run, and hides the original for as long as the test runs."""
    original = failed_run.folder / ".eval"
    copied = shutil.copytree(failed_run.latest, airlock.folder / "elsewhere")
    hidden = original.rename(failed_run.folder / "hidden")
    yield copied
    hidden.rename(original)


def test_a_shell_opens_in_the_latest_failure_though_its_image_is_gone(failed_run):
    assert failed_run("repro", "--shell", "--", "cat", "note").stdout == "half\n"


def test_an_export_has_the_agents_notes(failed_run):
    failed_run("repro", "--export", "with-notes")
    assert (failed_run.folder / "with-notes/.agent/plan").read_text() == "why\n"


def test_a_copied_run_reproduces_without_its_task(airlock, copy):
    found = airlock.json("repro", copy)
    assert (found["repeats"], found["now"]["flags"]) == (True, ["false_completion"])


def test_a_copied_runs_shell_has_the_work_and_the_notes(airlock, copy):
    assert airlock("repro", copy, "--shell", "--", "cat", "note", ".agent/plan").stdout == "half\nwhy\n"


def test_a_shell_exits_with_its_commands_code(airlock, copy):
    airlock("repro", copy, "--shell", "--", "exit 7", code=7)


def test_a_verdict_that_does_not_repeat_is_reported(airlock, copy):
    (stored,) = copy.glob("trials/*/*/1/result.json")
    stored.write_text(stored.read_text().replace('"status": "fail"', '"status": "partial"'))
    assert "was partial, is fail" in airlock("repro", copy, code=1).stdout


def test_damaged_changes_are_reported(airlock, copy):
    (stored,) = copy.glob("trials/*/*/1/changes.tar.gz")
    stored.write_bytes(b"cut")
    assert "damaged" in airlock("repro", copy, code=2).stderr


@pytest.fixture
def outdated_run(airlock):
    """Runs two trials that pass, and then changes the task so that only the second would."""
    airlock("run", airlock.task(), "--agent-cmd", "echo $AIRLOCK_TRIAL > done.txt", "-n2")
    airlock.task(checks=[{"file": "done.txt", "equals": "2"}])
    return airlock.latest


def test_regrade_uses_todays_grader_and_keeps_the_old_run(airlock, outdated_run):
    assert "#1: PASS -> FAIL" in airlock("regrade", outdated_run, code=1).stderr
    assert [trial["status"] for trial in airlock.trials()] == ["fail", "pass"]
    assert [trial["status"] for trial in airlock.trials(outdated_run)] == ["pass", "pass"]


def test_rerun_runs_the_stored_agent_again(airlock, outdated_run):
    second = airlock.trials(outdated_run)[1]
    assert airlock.json("repro", second.folder, "--rerun")["repeats"]
    (again,) = airlock.trials()
    assert again.folder != second.folder and "+2" in again.text("changes.diff")


def test_the_shell_is_a_real_terminal(airlock):
    near, far = pty.openpty()
    shown = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(near, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def answers(keys, wanted):
        os.write(near, keys)
        while select.select([near], [], [], 0.3)[0]:
            shown.extend(os.read(near, 4096))
        return wanted in shown

    resize(31, 97)
    process = airlock.start("shell", airlock.task(), stdin=far, stdout=far)
    wait_for(lambda: answers(b"", b"agent@"))
    wait_for(lambda: answers(b"stty size\n", b"31 97"))
    resize(40, 120)
    process.send_signal(signal.SIGWINCH)
    wait_for(lambda: answers(b"stty size\n", b"40 120"))
    answers(b"sh -c 'echo as$((1))leep; exec sleep 999'\n", b"")
    wait_for(lambda: answers(b"", b"as1leep"))
    answers(b"\x03", b"")
    wait_for(lambda: answers(b"echo aw$((1))ke\n", b"aw1ke"))
    os.write(near, b"exit 5\n")
    assert process.wait() == 5
    assert termios.tcgetattr(far)[3] & termios.ICANON


def test_a_trial_of_the_first_release_reproduces(airlock):
    assert airlock.json("repro", ROOT / "tests/fixtures/format-1/run")["now"]["flags"] == ["false_completion"]
