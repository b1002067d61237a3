"""Tests the scripts in .ci with a PATH of fake programs, so that nothing is really installed."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.support import ROOT

PROGRAMS = ("make", "git", "openssl", "chromium", "busybox", "apt-get", "sudo")
INSTALL = "apt-get install -y -qq --no-install-recommends chromium busybox-static"


@pytest.fixture
def run_script(tmp_path):
    """Runs a script of .ci, and returns its stderr and the calls of fake programs that it made."""
    calls = tmp_path / "calls"
    calls.touch()

    def fake(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def run_script(name="tools", missing=("chromium", "busybox"), user_id=1000, env=None, typed=None):
        for program in set(PROGRAMS) - set(missing):
            fake(program, f'echo "{program} $*" >>"{calls}"')
        fake("id", f"echo {user_id}")
        for program in ("env", "dirname"):
            (tmp_path / program).symlink_to(shutil.which(program))
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed or b"")
        done = subprocess.run(
            [ROOT / ".ci" / name],
            env={"PATH": str(tmp_path)} | (env or {}),
            # Text that comes from a pipe is no consent.
            **({"stdin": terminal} if typed else {"input": "y\n"}),
            capture_output=True,
            text=True,
            check=True,
        )
        os.close(keyboard)
        os.close(terminal)
        return done.stderr, calls.read_text().splitlines()

    return run_script


def test_it_is_silent_when_nothing_is_missing(run_script):
    assert run_script(missing=(), env={"CI": "1"}) == ("", [])


@pytest.mark.parametrize("typed", [None, b"\n", b"n\n", b"\x04"], ids=["pipe", "enter", "no", "ctrl-d"])
def test_without_consent_it_only_says_what_to_install(run_script, typed):
    stderr, calls = run_script(typed=typed)
    assert calls == []
    assert "sudo apt-get install chromium busybox-static" in stderr


@pytest.mark.parametrize("consent", [{"typed": b"y\n"}, {"env": {"CI": "true"}}], ids=["yes", "ci"])
def test_with_consent_it_installs_what_is_missing(run_script, consent):
    _, calls = run_script(**consent)
    assert calls == ["sudo apt-get update -qq", f"sudo env DEBIAN_FRONTEND=noninteractive {INSTALL}"]


def test_root_is_asked_too(run_script):
    stderr, calls = run_script(user_id=0, typed=b"n\n")
    assert "Install them with apt-get?" in stderr
    assert calls == []


def test_without_apt_it_only_says_what_is_missing(run_script):
    stderr, calls = run_script(missing=("apt-get", "chromium"), env={"CI": "1"})
    assert "until you install: chromium" in stderr
    assert calls == []


def test_the_ci_script_installs_without_asking_and_root_needs_no_sudo(run_script):
    _, calls = run_script("run", user_id=0)
    assert calls == ["apt-get update -qq", INSTALL, "make lint", "make test"]
