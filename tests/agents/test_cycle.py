"""Tests the whole cycle: run, triage, loop on the agent's own code, run again, compare, promote."""

from tests.support import write_files

BROKEN_AGENT = "#!/bin/sh\necho LOOP_COMPLETE\n"
# This takes the place of a model, and acts only on what the prompt from `triage` says.
FIXER = "grep -q 'without editing a file' && sed -i '2i touch done.txt' bot && echo DONE"


def test_a_failure_becomes_a_prompt_a_patch_and_a_better_baseline(airlock):
    bot = write_files(airlock.folder / "bot", {"bot": BROKEN_AGENT})
    (bot / "bot").chmod(0o755)
    benchmark = ("run", airlock.task(), "--agent-cmd", "bot", "--agent-dir", bot, "--trials", 5)
    airlock(*benchmark, code=1)
    before = airlock.latest

    airlock("triage", before, "--output", "prompts")
    (prompt,) = (airlock.folder / "prompts").iterdir()
    airlock("loop", "--prompt-file", prompt, "--repo", bot, "--agent-cmd", FIXER, "--apply")
    assert airlock.latest == before

    airlock(*benchmark)
    assert "better" in airlock("compare", before, airlock.latest).stdout.lower()
    airlock("baseline", "promote", airlock.latest)
    airlock("compare", airlock.latest, before, code=1)
