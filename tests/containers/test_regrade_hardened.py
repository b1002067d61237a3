"""Tests `regrade` of a run that was graded `live`, once its task is `hardened`."""

TEST = "python3 -c \"assert open('done.txt').read()\""
VERIFIER = f"if {TEST}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
HONEST = "echo done > done.txt"
CHEAT = "printf '#!/bin/sh\\n' > /usr/local/bin/python3; chmod +x /usr/local/bin/python3"


def write_task(airlock, grading):
    files = {"probes/complete/solve.sh": HONEST}
    return airlock.task(files=files, checks=[{"reward": VERIFIER}], grading=grading, user="root")


def test_a_cheat_that_passed_live_fails_from_its_snapshot_and_honest_work_still_passes(airlock):
    airlock.each(write_task(airlock, "live"), HONEST, CHEAT, flags=["--keep-snapshots"], code=0)
    write_task(airlock, "hardened")
    airlock("regrade", code=1)
    verdicts = [(trial["status"], trial["grading"]) for trial in airlock.trials()]
    assert verdicts == [("pass", "hardened"), ("fail", "hardened")]
