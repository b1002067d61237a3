"""Runs the real command in the test's own process, on the in-memory back end."""

import subprocess

import pytest
from click.testing import CliRunner

from runner import cli
from tests.memory_backend import IMPORT_PATH
from tests.support import Airlock


class InProcessAirlock(Airlock):
    def __call__(self, *arguments, code=0, env=None):
        done = CliRunner().invoke(
            cli.main, list(map(str, arguments)), env=env, prog_name="airlock", catch_exceptions=False
        )
        assert code in (None, done.exit_code), f"exit {done.exit_code}\n{done.output}"
        return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


@pytest.fixture
def airlock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRLOCK_SANDBOX", IMPORT_PATH)
    monkeypatch.setenv("AIRLOCK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cli, "treat_signals_as_interrupts", lambda: None)
    monkeypatch.setattr("runner.run.scheduler._FIRST_WAIT_SECONDS", 0)
    return InProcessAirlock(tmp_path)
