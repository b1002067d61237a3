"""Kills and resumes a run at random moments. `make chaos` is the long form."""

import json
import os
import random
import signal
import tarfile
import time

import pytest

from tests.engine import containers_of
from tests.support import FIX_ADD, wait_for

KILLS = int(os.environ.get("CHAOS_KILLS", "5"))
SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@pytest.mark.usefixtures("own_scope")
def test_a_run_survives_being_killed_again_and_again(airlock):
    chance, trials = random.Random(int(os.environ.get("CHAOS_SEED", "8"))), 2 * KILLS
    airlock.add_task("suite/tested")
    airlock.task("suite/plain")
    agent = f"[ $((AIRLOCK_TRIAL % 3)) = 0 ] || {{ touch done.txt; {FIX_ADD}; }}"
    # Otherwise the kills would all fall before the first agent starts.
    airlock("run", "suite", "--agent=nop", "--out=warm", code=1)
    log = airlock.folder / ".eval/results/latest/run.log"

    def started():
        return log.read_text().count('"trial_started"') if log.exists() else 0

    processes, arguments = [], ("run", "suite", "--agent-cmd", agent, "--trials", trials)
    for _ in range(KILLS):
        # Counting trials, not seconds, keeps the kills inside the run on a machine of any speed.
        wanted = started() + chance.randint(1, 3)
        processes.append(process := airlock.start(*arguments))
        wait_for(lambda wanted=wanted: started() >= wanted)
        time.sleep(chance.uniform(0, 0.7))
        process.send_signal(chance.choice(SIGNALS))
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode in (130, -signal.SIGKILL)
        arguments = ("resume",)
    report = airlock.json("resume", code=1)

    found = {(trial["task"], trial["trial"]): trial["status"] for trial in airlock.trials()}
    numbers = range(1, trials + 1)
    assert found == {(task, n): "pass" if n % 3 else "fail" for task in ("plain", "tested") for n in numbers}
    assert report["agents"][0]["trials"] == 2 * trials
    for trial in airlock.trials():
        for path in trial.folder.glob("*.json"):
            json.loads(path.read_text())
        with tarfile.open(trial.folder / "changes.tar.gz") as changes:
            assert "changes.json" in changes.getnames()
    assert [container for process in processes for container in containers_of(process)] == []
    print(
        f"{KILLS} kills, {len(found)} trials, {sum(t['attempt'] > 1 for t in airlock.trials())} begun again"
    )
