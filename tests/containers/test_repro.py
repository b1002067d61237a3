"""A stored trial comes back: its verdict, its files and a shell."""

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

from tests.engine import client
from tests.support import FIX_ADD, ROOT, wait_for, write_files

LISTING = (
    r"find . -path ./.agent -prune -o -type d -printf '%p %m\n' -o -printf '%p %m %s %l\n'"
    " | LC_ALL=C sort | cat -v"
)


def test_the_stored_changes_give_back_the_same_tree(airlock):
    files = {"template/old.txt": "old", "template/run.py": "", "template/.gitignore": "*.log\n"}
    files |= {"template/folder/inner.txt": "inner", "template/file": "file"}
    work = rf"""
        {FIX_ADD}; head -c 9999 /bin/ls > binary; echo odd > "$(printf 'na\377me')"; rm old.txt
        chmod 755 run.py; echo ignored > a.log; ln calc.py twin.py
        rm -rf .git folder file; echo x > folder; mkdir -p file/empty
        ln -s /etc/passwd outside; ln -s calc.py inside; {LISTING}
    """
    trial = airlock.trial(airlock.add_task(files=files), work, code=0)
    assert airlock("repro", trial.folder, "--shell", "--", LISTING).stdout == trial.text()
    airlock("repro", trial.folder, "--export", "out")
    exported = subprocess.check_output(LISTING, shell=True, cwd=airlock.folder / "out")
    assert exported.decode() == trial.text()
    assert "+    return a + b" in trial.text("changes.diff")
    assert "already exists" in airlock("repro", trial.folder, "--export", "out", code=2).stderr


def test_a_copied_run_reproduces_without_its_image_or_its_task(airlock):
    task = airlock.add_task(files={"template/unique": secrets.token_hex()})
    trial = airlock.trial(task, "echo half > note; echo why > .agent/plan; echo LOOP_COMPLETE", code=1)
    client().images.remove(trial.json("environment.json")["image"], force=True)
    assert airlock("repro", "--shell", "--", "cat", "note").stdout == "half\n"
    airlock("repro", "--export", "with-notes")
    assert (airlock.folder / "with-notes/.agent/plan").read_text() == "why\n"
    copy = shutil.copytree(airlock.latest, airlock.folder / "elsewhere")
    shutil.rmtree(airlock.folder / ".eval")
    write_files(task, {"task.yaml": "broken: ["})
    found = airlock.json("repro", copy)
    assert (found["repeats"], found["now"]["flags"]) == (True, ["false_completion"])
    assert airlock("repro", copy, "--shell", "--", "cat", "note", ".agent/plan").stdout == "half\nwhy\n"
    airlock("repro", copy, "--shell", "--", "exit 7", code=7)

    stored = next(copy.glob("trials/*/*/1/result.json"))
    stored.write_text(stored.read_text().replace('"status": "fail"', '"status": "partial"'))
    assert "was partial, is fail" in airlock("repro", copy, code=1).stdout
    stored.with_name("changes.tar.gz").write_bytes(b"cut")
    assert "damaged" in airlock("repro", copy, code=2).stderr


def test_regrade_uses_todays_grader_and_rerun_the_stored_agent(airlock):
    task = airlock.task()
    airlock("run", task, "--agent-cmd", "echo $AIRLOCK_TRIAL > done.txt", "-n2")
    first, second = airlock.latest, airlock.trials()[1]
    airlock.task(checks=[{"file": "done.txt", "equals": "2"}])
    assert "#1: PASS -> FAIL" in airlock("regrade", first, code=1).stderr
    assert [trial["status"] for trial in airlock.trials()] == ["fail", "pass"]
    assert [trial["status"] for trial in airlock.trials(first)] == ["pass", "pass"]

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
