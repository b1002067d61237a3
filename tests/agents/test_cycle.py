"""Once round: run, triage, loop on the agent's own code, run again, compare, promote."""

from tests.support import write_files

BROKEN_AGENT = "#!/bin/sh\necho LOOP_COMPLETE\n"
# Stands in for a model: it acts only on what the work order tells it.
MECHANIC = "grep -q 'without editing a file' && sed -i '2i touch done.txt' bot && echo DONE"


def test_a_failure_becomes_a_work_order_a_patch_and_a_better_baseline(airlock):
    bot = write_files(airlock.folder / "bot", {"bot": BROKEN_AGENT})
    (bot / "bot").chmod(0o755)
    bench = ("run", airlock.task(), "--agent-cmd", "bot", "--agent-dir", bot, "--trials", 5)
    airlock(*bench, code=1)
    before = airlock.latest

    airlock("triage", before, "--output", "orders")
    (order,) = (airlock.folder / "orders").iterdir()
    airlock("loop", "--prompt-file", order, "--repo", bot, "--agent-cmd", MECHANIC, "--apply")
    assert airlock.latest == before

    airlock(*bench)
    assert "better" in airlock("compare", before, airlock.latest).stdout.lower()
    airlock("baseline", "promote", airlock.latest)
    airlock("compare", airlock.latest, before, code=1)
