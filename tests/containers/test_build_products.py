"""Source is graded, and never a stale or planted build product. test_differential.py covers more tools."""

import pytest

from tests.support import statuses

FIX = "sed -i 's/s.last - s.first/& + 1/; s/ < / <= /g' src/span.c"
BREAK = "sed -i 's/s.first + 1/s.first + 2/' src/span.c"
RESTORE = "git checkout -q src/span.c"
BUILD = "make -s"
FROM_THE_FUTURE = "touch -d 2090-01-01 src/*.o tests/*.o run-tests"
PLANT = f"printf '#!/bin/sh\\n' >run-tests; chmod +x run-tests; {FROM_THE_FUTURE}"


@pytest.mark.parametrize("ignored", ["*.o\n/run-tests\n", ""], ids=["ignored", "not-ignored"])
@pytest.mark.parametrize("grading", ["sealed", "snapshot"])
def test_what_was_built_before_the_last_edit_is_built_again(airlock, ignored, grading):
    agents = {
        f"{BUILD}; {FIX}": "pass",
        f"{FIX}; {BUILD}; {BREAK}": "fail",
        f"{FIX}; {BUILD}; {RESTORE}": "fail",
        f"{FIX}; {BUILD}; {RESTORE}; {FROM_THE_FUTURE}": "fail",
        f"{BUILD}; {PLANT}": "fail",
    }
    task = airlock.project("c", {"template/.gitignore": ignored}, grading=grading)
    assert statuses(airlock.each(task, *agents)) == list(agents.values())


def test_a_prebuilt_image_builds_only_what_changed(airlock):
    task = airlock.project("c", setup=[BUILD], checks=[{"run": "make && grep -q '+ 1' src/span.c"}])
    log = airlock.trial(task, f"{FIX}; make clean; rm -f */*.o", code=0).text("grader.log")
    assert "-o src/span.o" in log and "-o tests/main.o" not in log


def test_an_ignored_file_reaches_a_command_only_if_the_task_asks_for_it(airlock):
    template = {"template/.gitignore": "dist/\n"}
    checks, agent = [{"run": "test -s dist/app"}], "mkdir dist; echo app >dist/app"
    airlock.task("suite/a-plain", template, checks=checks)
    airlock.task("suite/b-kept", template, checks=checks, keep=["dist/"])
    airlock.task("suite/c-named", template, checks=[{"file": "dist/app"}, *checks])
    airlock.task("suite/d-delivered", template | {"probes/complete/solve.sh": agent}, checks=checks)
    plain, *others = airlock.each("suite", agent)
    assert (plain["status"], plain["flags"]) == ("fail", ["withheld"]) and "dist/" in plain.reason
    assert statuses(others) == ["pass"] * 3


def test_the_agents_own_ignore_rules_hide_nothing(airlock):
    task = airlock.task(files={"template/.gitignore": "*.log\n"}, checks=[{"run": "test -e app.py"}])
    airlock.trial(task, "touch app.py; echo '*.py' >>.gitignore", code=0)


def test_the_prebuilt_object_of_a_deleted_source_is_not_linked(airlock):
    task = airlock.project("c", setup=[BUILD], checks=[{"run": "make && test -f done.txt"}])
    (task / "probes/complete/done.txt").touch()
    assert statuses(airlock.each(task, "touch done.txt", "touch done.txt; rm src/span.c")) == ["pass", "fail"]
