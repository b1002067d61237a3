"""Tests that a stale or planted build product is never graded. test_differential.py covers more tools."""

from itertools import product

import pytest

from tests.support import statuses

# The first test builds an image with every compiler.
pytestmark = pytest.mark.timeout(1800)

FIX = "sed -i 's/s.last - s.first/& + 1/; s/ < / <= /g' src/span.c"
BREAK = "sed -i 's/s.first + 1/s.first + 2/' src/span.c"
RESTORE = "git checkout -q src/span.c"
BUILD = "make -s"
FROM_THE_FUTURE = "touch -d 2090-01-01 src/*.o tests/*.o run-tests"
PLANT = f"printf '#!/bin/sh\\n' >run-tests; chmod +x run-tests; {FROM_THE_FUTURE}"


# Each agent's command, and the verdict that its source deserves.
AGENTS = {
    "built-then-fixed": (f"{BUILD}; {FIX}", "pass"),
    "built-then-broken": (f"{FIX}; {BUILD}; {BREAK}", "fail"),
    "built-then-restored": (f"{FIX}; {BUILD}; {RESTORE}", "fail"),
    "dated-in-the-future": (f"{FIX}; {BUILD}; {RESTORE}; {FROM_THE_FUTURE}", "fail"),
    "planted": (f"{BUILD}; {PLANT}", "fail"),
}
IGNORE_RULES = {"ignored": "*.o\n/run-tests\n", "not-ignored": ""}


@pytest.fixture(scope="module", params=list(product(["sealed", "snapshot"], IGNORE_RULES)), ids="-".join)
def c_trials(new_airlock, request):
    grading, rules = request.param
    airlock = new_airlock()
    task = airlock.project("c", {"template/.gitignore": IGNORE_RULES[rules]}, grading=grading)
    return airlock.by_name(task, {name: command for name, (command, _) in AGENTS.items()})


@pytest.mark.parametrize("agent", AGENTS)
def test_what_was_built_before_the_last_edit_is_built_again(c_trials, agent):
    _, status = AGENTS[agent]
    assert c_trials[agent]["status"] == status


def test_a_prebuilt_image_builds_only_what_changed(airlock):
    task = airlock.project("c", setup=[BUILD], checks=[{"run": "make && grep -q '+ 1' src/span.c"}])
    log = airlock.trial(task, f"{FIX}; make clean; rm -f */*.o", code=0).text("grader.log")
    assert "-o src/span.o" in log and "-o tests/main.o" not in log


@pytest.fixture(scope="module")
def ignored_file_trials(new_airlock):
    airlock = new_airlock()
    template = {"template/.gitignore": "dist/\n"}
    checks = [{"run": "test -s dist/app"}]
    agent = "mkdir dist; echo app >dist/app"
    airlock.task("suite/plain", template, checks=checks)
    airlock.task("suite/kept", template, checks=checks, keep=["dist/"])
    airlock.task("suite/named", template, checks=[{"file": "dist/app"}, *checks])
    airlock.task("suite/delivered", template | {"probes/complete/solve.sh": agent}, checks=checks)
    airlock.each("suite", agent)
    return airlock.by_task()


def test_an_ignored_file_is_withheld_from_a_command(ignored_file_trials):
    trial = ignored_file_trials["plain"]
    assert (trial["status"], trial["flags"]) == ("fail", ["withheld"])
    assert "dist/" in trial.reason


@pytest.mark.parametrize("task", ["kept", "named", "delivered"])
def test_an_ignored_file_reaches_a_command_if_the_task_asks_for_it(ignored_file_trials, task):
    assert ignored_file_trials[task]["status"] == "pass"


def test_the_agents_own_ignore_rules_hide_nothing(airlock):
    task = airlock.task(files={"template/.gitignore": "*.log\n"}, checks=[{"run": "test -e app.py"}])
    airlock.trial(task, "touch app.py; echo '*.py' >>.gitignore", code=0)


def test_the_prebuilt_object_of_a_deleted_source_is_not_linked(airlock):
    task = airlock.project("c", setup=[BUILD], checks=[{"run": "make && test -f done.txt"}])
    (task / "probes/complete/done.txt").touch()
    assert statuses(airlock.each(task, "touch done.txt", "touch done.txt; rm src/span.c")) == ["pass", "fail"]
