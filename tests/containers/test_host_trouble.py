"""Tests that trouble on the host is reported by its real cause, and changes no result or exit code."""

import fcntl
import json
import os
import subprocess
import sys

import pytest

from tests.support import statuses, wait_for
from tests.unit.stored_runs import stored_run, suite

WORK = "--agent-cmd=seq 20000; touch done.txt"


def without_reader(airlock, *arguments, env=None):
    """Returns the exit code of a command whose stdout and stderr go to a pipe that is closed."""
    read, write = os.pipe()
    os.close(read)
    process = airlock.start(*arguments, stdout=write, stderr=write, env=env)
    os.close(write)
    return process.wait()


@pytest.mark.parametrize("flag", ["--verbose", "--json"])
def test_a_run_whose_reader_has_gone_finishes_with_its_own_code(airlock, flag):
    assert without_reader(airlock, "run", airlock.task(), WORK, "-n2", flag) == 0
    assert statuses(airlock.trials()) == ["pass", "pass"]
    assert airlock.trials()[1].text().endswith("20000\n")
    assert (airlock.latest / "report.html").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "latin-1"])
def test_other_commands_keep_their_code_and_their_files_too(airlock, encoding):
    base, new = (stored_run(airlock.folder, {"агент": suite(trials)}).folder for trials in ("FFF", "PPP"))
    env = {"PYTHONIOENCODING": encoding}
    assert without_reader(airlock, "compare", base, new, env=env) == 0
    assert (new / "comparison.html").exists()
    assert without_reader(airlock, "report", "nowhere", env=env) == 2
    assert without_reader(airlock, "--help", env=env) == 0


@pytest.mark.parametrize(("redirect", "code"), [(">&- 2>&-", 0), ("2>/dev/full", 0), (">/dev/full", 125)])
def test_only_results_that_cannot_be_written_are_an_error(airlock, redirect, code):
    run = stored_run(airlock.folder, {"a": suite("P")}).folder
    command = ["sh", "-c", f'"$0" -m runner compare "$1" "$1" {redirect}', sys.executable, run]
    assert subprocess.run(command, capture_output=True).returncode == code


@pytest.mark.parametrize(
    ("method", "error", "words"),
    [
        ("run", "ZeroDivisionError('oops')", "ZeroDivisionError: oops"),
        ("run", "SystemExit(3)", "SystemExit: 3"),
        ("run", "OSError(24, 'Too many open files')", "Too many open files"),
        ("run", "OSError(13, 'Permission denied', '/some/file')", "/some/file: Permission denied"),
        ("prepare", "ZeroDivisionError('oops')", "ZeroDivisionError: oops"),
    ],
)
def test_an_exception_in_the_scheduler_gives_its_real_cause(airlock, method, error, words):
    patch = f"from runner.run.executor import LocalExecutor\ndef broken(*_): raise {error}\n"
    patch += f"LocalExecutor.{method} = broken"
    done = airlock.after(patch, "run", airlock.task(), WORK)
    assert (done.returncode, words in done.stderr, "airlock resume" in done.stderr) == (125, True, True)
    assert "cannot be written" not in done.stderr and "--max-cost" not in done.stderr
    events = map(json.loads, (airlock.latest / "run.log").read_text().splitlines())
    assert any("in broken" in event.get("traceback", "") for event in events)


def test_a_bug_in_any_command_does_not_exit_as_a_failed_trial_does(airlock):
    run = stored_run(airlock.folder, {"a": suite("P")}).folder
    done = airlock.after("import runner.report as r\nr.build_report = lambda *_: 1 / 0", "report", run)
    assert (done.returncode, "ZeroDivisionError" in done.stderr) == (125, True)


@pytest.mark.parametrize("read_only", ["home", "home/.cache/airlock", "home/.cache/airlock/surveys"])
def test_a_cache_that_cannot_be_written_is_reported_before_any_trial(airlock, read_only):
    airlock.task()
    (airlock.folder / read_only).mkdir(parents=True)
    # A mode would not stop root.
    script = f"""
        mount -t tmpfs -o ro none {read_only} || exit
        export HOME=$PWD/home; unset AIRLOCK_CACHE XDG_CACHE_HOME
        "$0" -m runner run task '{WORK}'; echo $?; "$0" -m runner doctor >&2; echo $?
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable]
    done = subprocess.run(command, cwd=airlock.folder, capture_output=True, text=True)
    assert done.stdout.split() == ["2", "125"], done.stderr
    assert done.stderr.count("Set AIRLOCK_CACHE") == 2
    assert not (airlock.folder / ".eval").exists()


def test_a_blocked_terminal_holds_up_no_trial(airlock):
    read, write = os.pipe()
    os.write(write, b"\n" * fcntl.fcntl(write, fcntl.F_GETPIPE_SZ))
    process = airlock.start("run", airlock.task(), WORK, "-n3", "-j1", stderr=write)
    os.close(write)
    with open(read) as terminal:
        try:
            wait_for(lambda: len(airlock.trials()) == 3, 120)
        finally:
            stderr = terminal.read()
            process.communicate()
    assert (process.returncode, stderr.count("PASS")) == (0, 3)


def test_an_exception_in_the_scheduler_shows_no_secret(airlock):
    patch = (
        "from runner.run.executor import LocalExecutor\nos.environ['OWN_URL'] = 'made-up-' + 'value'\n"
        "LocalExecutor.run = lambda *_: int(os.environ['OWN_URL'])"
    )
    done = airlock.after(patch, "run", airlock.task(), WORK, "--env=OWN_URL")
    stderr = done.stderr + (airlock.latest / "run.log").read_text()
    assert "[masked]" in done.stderr and "made-up-value" not in stderr
