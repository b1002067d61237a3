"""Gives the Harbor-format fixtures to Airlock and to Harbor itself, and sets the verdicts side by side.

usage: python tests/benchmarks/harbor_parity.py [HARBOR_COMMAND]

Harbor needs Python 3.12 or later and Docker's Compose plugin. Exits 1 if a verdict differs.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from runner.store import Run

TASKS = Path(__file__).parent.parent / "fixtures/harbor"
AGENTS = ("oracle", "nop")
OFFLINE = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


def airlock_verdicts(out):
    agents = [f"--agent={agent}" for agent in AGENTS]
    subprocess.run([sys.executable, "-m", "runner", "run", TASKS, *agents, "--out", out], stdout=sys.stderr)
    results = (planned.result() for planned in Run.open(out / "results/latest").planned_trials())
    return {(result.task, result.agent): result.status for result in results}


def harbor_verdicts(harbor, out):
    verdicts = {}
    for agent in AGENTS:
        command = [harbor, "run", "-p", TASKS, "-a", agent, "-n", "2", "-o", out / agent, "--yes"]
        subprocess.run(command, env=os.environ | OFFLINE, stdout=sys.stderr, check=True)
        for file in (out / agent).glob("*/*/result.json"):
            trial = json.loads(file.read_text())
            rewards = (trial["verifier_result"] or {}).get("rewards")
            verdict = "error" if not rewards else "pass" if min(rewards.values()) >= 1 else "fail"
            name = Path(trial["config"]["task"]["path"]).name
            verdicts[name, agent] = verdict, rewards or trial["exception_info"]["exception_message"][-300:]
    return verdicts


with tempfile.TemporaryDirectory() as scratch:
    # Airlock goes first, since it makes the base image that the fixtures name.
    ours = airlock_verdicts(Path(scratch, "airlock"))
    theirs = harbor_verdicts(sys.argv[1] if sys.argv[1:] else "harbor", Path(scratch, "harbor"))
same = 0
for (task, agent), status in sorted(ours.items()):
    verdict, detail = theirs.get((task, agent), ("absent", ""))
    same += status == verdict != "error"
    print(f"{task:18}{agent:8}Airlock: {status:7}Harbor: {verdict:7}{detail}")
print(f"{same} of {len(ours)} verdicts are the same")
sys.exit(same != len(ours))
