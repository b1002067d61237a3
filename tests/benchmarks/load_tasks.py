"""Times the loading of 1,000 tasks of each format, in a new process, imports included."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner.authoring.scaffold import scaffold

FIXTURES = Path(__file__).parent.parent / "fixtures"
COUNT = 1000
LOAD = f"import sys; from runner.task.find import load_tasks; assert len(load_tasks(sys.argv[1:])) == {COUNT}"


def seconds(suite):
    start = time.monotonic()
    subprocess.run([sys.executable, "-c", LOAD, suite], check=True)
    return time.monotonic() - start


with tempfile.TemporaryDirectory() as scratch:
    scaffold(Path(scratch, "own"))
    samples = {
        "Airlock": Path(scratch, "own"),
        "Harbor": FIXTURES / "harbor/old-spelling",
        "Harbor with Compose": FIXTURES / "harbor/compose",
        "Cline": FIXTURES / "cline/rename-port",
        "Exercism": FIXTURES / "exercism/python/exercises/practice/vowels",
    }
    for name, sample in samples.items():
        for number in range(COUNT):
            shutil.copytree(sample, Path(scratch, name, f"task-{number}"))
        print(f"{name:20} {statistics.median(seconds(Path(scratch, name)) for _ in range(3)):.2f} s")
