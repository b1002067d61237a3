"""Times the loading of 1,000 tasks of each format, in a new process, imports included."""

import os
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
LOAD = (
    "import sys; from runner.task.discovery import load_tasks; "
    f"assert len(load_tasks(sys.argv[1:])) == {COUNT}"
)


def seconds(suite):
    """Measures wall time and CPU time. On a busy machine only CPU time means much."""
    start, cpu = time.monotonic(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-c", LOAD, suite], check=True)
    return time.monotonic() - start, sum(os.times()[2:4]) - cpu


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
        clock, cpu = map(
            statistics.median, zip(*(seconds(Path(scratch, name)) for _ in range(3)), strict=True)
        )
        print(f"{name:20} {clock:.2f} s, {cpu:.2f} s of CPU", flush=True)
