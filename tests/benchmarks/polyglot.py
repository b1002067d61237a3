"""Runs `oracle` and `nop` on Aider's polyglot benchmark, and lists each exercise that is an exception.

usage: python tests/benchmarks/polyglot.py CHECKOUT LANGUAGE...
"""

import subprocess
import sys
import time
from pathlib import Path

from runner.store import Run
from runner.text import one_line

EXPECTED = {"oracle": ("pass",), "nop": ("fail",)}


def measure(checkout, language):
    out, start = Path(".eval", f"polyglot-{language}"), time.monotonic()
    command = [sys.executable, "-m", "runner", "run", Path(checkout, language), "--out", out, "--jobs", "1"]
    done = subprocess.run([*command, "--agent", "oracle", "--agent", "nop"], stdout=subprocess.DEVNULL)
    if done.returncode not in (0, 1, 125):
        sys.exit(done.returncode)
    results = [planned.result() for planned in Run.open(out / "results/latest").planned_trials()]
    oracle, nop = ([result for result in results if result.agent == agent] for agent in EXPECTED)
    passed = [result for result in oracle if result.status == "pass"]
    print(
        f"{language}: {len(oracle)} exercises; oracle passes {len(passed)}, "
        f"with {sum(len(result.grade.checks) for result in passed)} tests; "
        f"nop fails {sum(result.status == 'fail' for result in nop)}; {time.monotonic() - start:.0f} s"
    )
    for result in results:
        if result.status not in EXPECTED[result.agent]:
            print(f"  {result.task}, {result.agent}: {result.status}: {one_line(result.reason, 300)}")


for name in sys.argv[2:]:
    measure(sys.argv[1], name)
    sys.stdout.flush()
