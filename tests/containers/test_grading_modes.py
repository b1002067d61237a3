"""Tests `grading: snapshot` and `grading: live`, with their `repro` and `regrade`."""

import shutil
from types import SimpleNamespace

import pytest
import yaml

from tests.engine import tiny_image
from tests.support import statuses

AS_ROOT = {"user": "root", "workdir": "/srv/app"}
CONNECT = "busybox nc 127.0.0.1 8123 </dev/null"
SERVE = f"busybox httpd -p 127.0.0.1:8123; until {CONNECT}; do sleep 0.1; done"


def edit(task, **changes):
    file = task / "task.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))


@pytest.fixture(scope="module")
def greet(new_airlock):
    """Runs a task whose work is outside the workspace, with one right trial and one wrong one."""
    airlock = new_airlock()
    checks = [{"run": "pwd; greet", "stdout": "/srv/app\nhello"}, {"file": "/etc/greet.conf"}]
    task = airlock.task(checks=checks, grading="snapshot", **AS_ROOT)
    agent = """[ $AIRLOCK_TRIAL = 1 ] && word=hello || word=hi
        echo "echo $word" > /usr/local/bin/greet; chmod +x /usr/local/bin/greet
        touch /etc/greet.conf && chown nobody /etc/greet.conf"""
    airlock("run", task, "--agent-cmd", agent, "--trials", "2", code=1)
    right, wrong = airlock.trials()
    return SimpleNamespace(task=task, run=airlock.latest, right=right, wrong=wrong)


def test_snapshot_grades_work_outside_the_workspace(greet):
    assert (greet.right["status"], greet.right["grading"]) == ("pass", "snapshot")
    assert (greet.wrong["status"], greet.wrong["grading"]) == ("partial", "snapshot")
    assert "snapshot" in (greet.run / "SUMMARY.md").read_text()


def test_a_failure_is_reproduced_from_its_snapshot(airlock, greet):
    assert airlock.json("repro", greet.wrong.folder)["repeats"]


def test_a_failures_shell_has_the_files_outside_the_workspace(airlock, greet):
    look = "greet; stat -c %U /etc/greet.conf"
    done = airlock("repro", greet.wrong.folder, "--shell", "--", "sh", "-c", look)
    assert done.stdout.split() == ["hi", "nobody"]


def test_a_pass_keeps_no_snapshot_for_repro(airlock, greet):
    assert "none is kept of a trial that passed" in airlock("repro", greet.right.folder, code=2).stderr


def test_a_failure_is_regraded_from_its_snapshot(airlock, greet):
    run = shutil.copytree(greet.run, airlock.folder / ".eval/results" / greet.run.name)
    edit(greet.task, checks=[{"run": "greet", "stdout": "hi"}])
    airlock("regrade", run, code=None)
    verdicts = [(trial["status"], trial["flags"]) for trial in airlock.trials()]
    assert verdicts == [("pass", ["not_regraded"]), ("pass", [])]


@pytest.mark.parametrize("grading", ["snapshot", "live"])
def test_kept_snapshots_let_a_pass_be_reproduced_and_regraded(airlock, grading):
    task = airlock.task(checks=[{"file": "/etc/greet.conf"}], grading=grading, **AS_ROOT)
    airlock("run", task, "--agent-cmd", "echo hi > /etc/greet.conf", "--keep-snapshots")
    assert airlock.json("repro", airlock.trials()[0].folder)["repeats"]
    edit(task, checks=[{"file": "/etc/greet.conf", "equals": "hello"}])
    done = airlock("regrade", airlock.latest, code=1)
    assert "PASS -> FAIL" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "code", "grading"), [([], 0, "live"), (["--grading=snapshot"], 1, "snapshot")]
)
def test_a_server_that_the_agent_left_running_is_reached_only_under_live(airlock, flags, code, grading):
    task = airlock.task(checks=[{"run": CONNECT}], grading="live", image=tiny_image())
    trial = airlock.trial(task, SERVE, *flags, code=code)
    assert (trial["status"], trial["grading"]) == ("fail" if code else "pass", grading)


def test_a_live_failure_is_reproduced_and_regraded_from_its_snapshot(airlock):
    task = airlock.task(checks=[{"run": "cat ~/answer", "stdout": "42"}], grading="live")
    trial = airlock.trial(task, "echo 41 > ~/answer", code=1)
    found = airlock.json("repro", trial.folder)
    assert found["repeats"] and "was not started again" in " ".join(found["notes"])
    edit(task, checks=[{"run": "cat ~/answer", "stdout": "41"}])
    airlock("regrade", airlock.latest)
    assert [(t["status"], t["grading"]) for t in airlock.trials()] == [("pass", "live")]


def test_the_grader_has_a_network_only_if_grader_network_says_so(airlock):
    checks = [{"file": "done.txt"}, {"run": "ls /sys/class/net | grep eth"}]
    airlock.task("suite/closed", checks=checks)
    airlock.task("suite/open", checks=checks, grader_network="open")
    airlock("run", "suite", "--agent-cmd", "ls /sys/class/net | grep eth || touch done.txt", code=1)
    assert {t["task"]: t["status"] for t in airlock.trials()} == {"closed": "partial", "open": "pass"}


MESS = r"""rm /etc/issue; rm -r /usr/share/perl5 /etc/apt; mkdir /etc/apt; echo new > /etc/apt/only
mv /etc/skel /etc/moved; rm -r /srv; echo file > /srv; rm /etc/motd; mkdir /etc/motd; chmod 700 /mnt
cd /opt; echo twin > a; ln a b; ln -s a link; mkfifo pipe; chown nobody a; chmod 4711 a
long=$(printf '%0120d' 0); mkdir $long; echo deep > "$long/é $long"; cp /bin/true ping
python3 -c "import os; os.setxattr('ping', 'security.capability', bytes([0, 0, 0, 2, 0, 32] + [0] * 14))"
"""
HOLD_OPEN = """setsid sh -c 'echo unflushed; exec sleep 600' >/tmp/open 2>&1 </dev/null &
until [ -s /tmp/open ]; do sleep 0.1; done"""
SURVEY = r"""find /etc/apt /etc/mo* /etc/skel /etc/issue /usr/share/perl5 /srv /mnt /opt \
    \( -type f -printf '%p %n %m %u ' -exec cksum {} \; \) -o -printf '%p %y %m %l\n' 2>&1 | sort
python3 -c "import os; print(os.getxattr('/opt/ping', 'security.capability').hex())" """


@pytest.mark.parametrize("grading", ["snapshot", "live"])
def test_a_snapshot_is_the_file_system_as_the_agent_left_it(airlock, grading):
    task = airlock.task(checks=[{"run": "rm -r /opt/*; false"}], grading=grading, user="root")
    trial = airlock.trial(task, f"set -e; {MESS}{SURVEY}", code=1)
    assert trial["stop"] == "exited" and "/opt/b 2 4711 nobody" in trial.text()
    assert airlock("repro", trial.folder, "--shell", "--", "sh", "-c", SURVEY).stdout == trial.text()


def test_a_live_snapshot_has_what_a_service_wrote_to_a_file_that_is_still_open(airlock):
    trial = airlock.trial(airlock.task(grading="live", user="root", image=tiny_image()), HOLD_OPEN, code=1)
    assert airlock("repro", trial.folder, "--shell", "--", "cat", "/tmp/open").stdout == "unflushed\n"


@pytest.mark.parametrize("grading", ["sealed", "snapshot", "live"])
def test_a_folder_is_unchanged_only_if_all_inside_it_is(airlock, grading):
    checks = [{"file": "done.txt"}, {"file": "data", "unchanged": True}]
    task = airlock.task(files={"template/data/deep/rows.csv": "1\n"}, checks=checks, grading=grading)
    edits = ("cat data/*/*", "echo 2 >data/deep/rows.csv", "touch data/new", "rm data/deep/rows.csv")
    trials = airlock.each(task, *(f"touch done.txt; {edit}" for edit in edits))
    assert statuses(trials) == ["pass", "fail", "fail", "fail"]


def test_a_large_snapshot_does_not_bring_back_the_files_of_a_folder_that_was_made_again(airlock):
    checks = [{"run": "test -d build && ! ls build/old"}]
    task = airlock.task(files={"template/build/old": ""}, checks=checks, grading="snapshot")
    airlock.trial(task, "rm -rf build; mkdir build; yes | head -c 270M >/tmp/large", code=0)
