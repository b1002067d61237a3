"""Tests how a run schedules, stores and resumes tasks that have services."""

import shutil

from tests.support import statuses

IDLE = {"image": "db", "command": "sleep 600"}


def test_the_limits_of_services_decide_how_many_trials_run_at_once(airlock):
    task = airlock.task(services={"db": IDLE})
    done = airlock("run", task, "--agent-cmd=touch done.txt", "--trials=4", "--jobs=4")
    assert "leave room for 2 at a time, not 4" in done.stderr


def test_a_run_resumes_with_its_own_copy_of_the_services_files(airlock):
    job = {
        "image": "job",
        "command": ["sh", "-c", "cat /seed/row > /out/row"],
        "volumes": ["./seed:/seed", "out:/out"],
    }
    main = {"volumes": ["out:/out"], "depends_on": {"job": "service_completed_successfully"}}
    checks = [{"file": "done.txt", "equals": "seeded"}]
    task = airlock.task(files={"seed/row": "seeded"}, services={"job": job, "main": main}, checks=checks)
    trial = airlock.trial(task, "cat /out/row > done.txt")
    shutil.rmtree(task)
    shutil.rmtree(trial.folder)
    airlock("resume", airlock.latest)
    assert statuses(airlock.trials()) == ["pass"]


def test_a_variable_that_a_service_lacks_stops_the_run_before_it_starts(airlock):
    task = airlock.task(services={"db": IDLE | {"env": {"KEY": "${NOT_EXPORTED}"}}})
    assert "task needs the variable NOT_EXPORTED" in airlock("run", task, "--agent=nop", code=2).stderr
