"""Tests what Airlock does around Ralph, with a script in its place. tests/ralph has the real program."""

import json

from tests.support import write_files
from tests.unit.test_routing import GOOD, logs

FAKE_RALPH = """#!/bin/sh
for last; do :; done
cp /opt/agent/session.jsonl "$last"
cat /opt/agent/output.log
echo "[iter 3/9 done] dur=1s total=3s budget=33%"
"""


def test_a_trial_keeps_ralphs_files_and_reports_its_routing(airlock):
    build = write_files(logs(airlock.folder / "build", GOOD, said="I am sure."), {"ralph": FAKE_RALPH})
    (build / "ralph").chmod(0o755)
    write_files(airlock.folder, {"backend.yaml": "command: cat"})
    flags = ("--agent-dir", build, "--backend", "backend.yaml", "--preset", "spec-driven")
    airlock("run", airlock.task(), "--agent", "ralph", *flags, code=1)

    (trial,) = airlock.trials()
    assert (trial["status"], trial["final_message"]) == ("fail", "I am sure.")
    assert "false_completion" in trial["flags"]
    assert trial.json("environment.json")["programs"]["ralph"] is None
    kept = airlock.folder / ".eval/logs/spec-driven/latest"
    assert (kept / "session.jsonl").read_bytes() == (build / "session.jsonl").read_bytes()
    assert "spec_writer:" in (kept / "merged-config.yml").read_text()
    metrics = json.loads((kept / "metrics.json").read_text())
    keys = ("iterations", "hats_activated", "events_published", "completed")
    assert [metrics[key] for key in keys] == [3, "cleaner,coder,writer", 2, True]
    assert "ralph-spec-driven: good" in (airlock.latest / "SUMMARY.md").read_text()
    assert '"hat":"coder"' in (airlock.latest / "report.html").read_text().replace(" ", "")
