"""Runs the sandbox contract and the smoke suite on an engine of a test's own."""

import os
import subprocess
import sys

from tests.support import ROOT, statuses


def run_contract(engine, folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not memory-", f"--basetemp={folder}/contract"]
    env = os.environ | engine.env
    done = subprocess.run([*command, *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def run_smoke(airlock):
    airlock("run", "smoke", "--agent=oracle", "--agent=nop", code=1)
    by_agent = {
        name: [each for each in airlock.trials() if each["agent"] == name] for name in ("oracle", "nop")
    }
    assert (statuses(by_agent["oracle"]), statuses(by_agent["nop"])) == (["pass"] * 8, ["fail"] * 8)
