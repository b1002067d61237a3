"""Gets Airlock's verdicts, through its public command alone."""

import json
import shlex
import subprocess
import sys

from runner.api import read_results
from tests.differential.task import commands
from tests.differential.verdict import Broken, Verdict

# The scripts build and test the project, which a task's own limit may not allow for.
TIMEOUT = "30m"


def airlock(*arguments):
    """Returns the command's JSON. Its exit code is no guide, as it is 1 whenever a trial fails."""
    command = [sys.executable, "-m", "runner", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    try:
        return json.loads(done.stdout)
    except ValueError:
        raise Broken(f"`airlock {arguments[0]}` exited with {done.returncode}: {done.stderr}") from None


def build(task):
    """Returns the id of the task's image."""
    (built,) = airlock("build", task.folder)
    if built["error"]:
        raise Broken(built["error"])
    return built["image"]


def verdicts(task, scripts, names, jobs, out):
    """Plays each workspace as an agent of one run, and returns the verdicts by name."""
    agents = [f"--agent-cmd={shlex.join(scripts.command(name))}" for name in names]
    options = ["--agent-dir", scripts.folder, "--timeout", TIMEOUT, "--jobs", jobs, "--out", out]
    airlock("run", task.folder, *agents, *options)
    results = read_results(out)
    found = {result.final_message.strip(): verdict_of(task, result) for result in results}
    # A trial that never started its script has no name.
    nameless = found.get("", Verdict("error", "the run has no result for it"))
    return {name: found.get(name, Verdict("error", nameless.reason)) for name in names}


def verdict_of(task, result):
    if result.status == "error" or result.stop != "exited":
        return Verdict("error", result.reason)
    if result.status == "pass" or fails_only_other_checks(task, result):
        return Verdict("pass")
    return Verdict("fail", result.reason)


def fails_only_other_checks(task, result):
    """A `file` or `answer` check is no command of the project, so it counts on neither side."""
    compared = commands(task).keys()
    others = set(range(len(task.spec.checks))) - compared
    checks = result.grade.checks if result.grade else []
    failed = {check.check for check in checks if not check.passed}
    return bool(failed) and failed <= others and compared <= {check.check for check in checks}
