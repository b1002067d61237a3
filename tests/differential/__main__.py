"""Compares Airlock's verdicts with those of each project's own command under plain Docker.

It exits 1 if a verdict differs, if a task breaks, or if no task could be compared. A probe that cheats, or
that edits a protected file, can differ by design: the project's own command has no guard against it.
"""

import argparse
import os
import sys
from pathlib import Path

from runner.api import BadInput, load_tasks
from tests.differential.compare import compare
from tests.differential.table import summary, table

PROJECTS = Path(__file__).parent.parent / "fixtures/projects"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[PROJECTS], help="Tasks, or folders of tasks.")
    parser.add_argument(
        "--name", action="append", default=[], metavar="PATTERN", help="Compare only these tasks."
    )
    parser.add_argument(
        "--workspace", action="append", default=[], metavar="PATTERN", help="Play only these workspaces."
    )
    parser.add_argument(
        "--jobs", type=int, default=min(os.cpu_count() or 1, 4), help="How many workspaces to play at once."
    )
    parser.add_argument("--out", type=Path, help="Keep the scripts, logs and Airlock's runs in this folder.")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more.")
    try:
        tasks = load_tasks(options.tasks, names=options.name)
    except BadInput as error:
        parser.exit(2, f"{error}\n")

    comparisons = []
    for task in tasks:
        comparisons.append(compare(task, options.workspace or ["*"], options.jobs, options.out))
        print(table(comparisons[-1]), end="\n\n", flush=True)
    print(summary(comparisons), flush=True)
    all_skipped = all(comparison.skipped for comparison in comparisons)
    return 1 if all_skipped or any(comparison.failed for comparison in comparisons) else 0


if __name__ == "__main__":
    sys.exit(main())
