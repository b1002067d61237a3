"""Measures what hardened grading adds to a trial: python -m tests.benchmarks.hardening TASK...

Each Harbor task's reference solution runs under `live` and `hardened` grading in turn. A first round,
which is not counted, fills the caches. ROUNDS sets the number of the others.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MODES = ("live", "hardened")


def trial_seconds(task, mode):
    """Returns the time of one passing trial, without that of building and of the controls."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "runner", "run", task, "--grading", mode, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        seconds = json.loads(next(Path(out).rglob("result.json")).read_text())["seconds"]
        return seconds["total"] - seconds["build"]


def main():
    for task in sys.argv[1:]:
        rounds = [
            [trial_seconds(task, mode) for mode in MODES] for _ in range(1 + int(os.getenv("ROUNDS", "3")))
        ]
        live, hardened = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
        print(f"{Path(task).name}: live {live:.2f} s, hardened {hardened:.2f} s, {hardened / live - 1:+.0%}")


if __name__ == "__main__":
    main()
