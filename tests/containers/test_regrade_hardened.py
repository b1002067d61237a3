"""Tests `regrade` under hardened grading."""

from tests.engine import FEW_APPLETS, MORE_APPLETS, busybox_image
from tests.support import write_files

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


def test_a_regrade_does_not_take_the_differences_of_a_rebuilt_image_for_the_agents_work(airlock):
    image = busybox_image("airlock-test-rebuilt", applets=f"{FEW_APPLETS} {MORE_APPLETS}")
    parts = {
        "task.toml": "",
        "environment/Dockerfile": f"FROM {image}\nRUN echo 'sh \"$@\"' > /bin/bash; chmod +x /bin/bash",
        "instruction.md": "Create done.txt.",
        "tests/test.sh": "#!/bin/sh\nls done.txt; echo $((! $?)) > /logs/verifier/reward.txt",
    }
    airlock.trial(write_files(airlock.folder / "task", parts), "true", code=1)
    busybox_image("airlock-test-rebuilt", applets=f"{FEW_APPLETS} {MORE_APPLETS} cmp")
    airlock("regrade", airlock.latest, code=1)
    assert [(trial["status"], trial["flags"]) for trial in airlock.trials()] == [("fail", [])]
