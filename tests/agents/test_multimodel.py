"""Tests one loop across the real Claude Code and the real Codex, against the scripted model."""

import json

from tests.support import FIX_ADD, write_files

GOAL = "1. Research what is wrong with add()\n2. Decide how to fix it\n3. Debug it\n4. Sum up\n"
SCRIPT = f"""
model: claude-sonnet-4-5
conversations:
  - when: "at hand\\n\\nResearch"
    provider: anthropic
    steps: [{{run: echo subtracts > .agent/notes}}, {{say: Noted.}}]
  - {{when: "Council: your answer", provider: anthropic, repeat: true, steps: [{{say: "CHOICE: plus"}}]}}
  - {{when: "Council: your answer", provider: openai, steps: [{{say: "CHOICE: negate b"}}]}}
  - {{when: "Council: your ballot", repeat: true, steps: [{{say: "RANKING: B, A\\nAGREE: none"}}]}}
  - {{when: "Council: the chair", provider: anthropic, steps: [{{say: Use plus.}}]}}
  - when: Use plus.
    provider: openai
    steps: [{{run: "grep subtracts .agent/notes && {FIX_ADD}"}}, {{say: Fixed.}}]
  - {{when: "at hand\\n\\nSum up", provider: anthropic, steps: [{{say: "It adds now.\\nDONE"}}]}}
"""


def test_a_loop_crosses_claude_code_and_codex_and_holds_a_council(airlock):
    write_files(airlock.folder, {"script.yaml": SCRIPT})
    flags = (
        "--agent",
        "multimodel",
        "--council",
        "--codex-mode",
        "sandbox",
        "--model",
        "scripted:script.yaml",
    )
    done = airlock("run", airlock.add_task(prompt=GOAL), *flags)

    (trial,) = airlock.trials()
    history = [json.loads(line) for line in trial.text("loop-history.log").splitlines()]
    assert [(each["backend"], each["fallback_from"], each["usage"]["calls"]) for each in history] == [
        ("claude", "gemini", 2),
        ("council", None, 7),
        ("codex", None, 2),
        ("claude", None, 1),
    ]
    assert done.stderr.count("gemini has no key, so its work falls back to claude") == 1
    council = trial.json("iterations/2/iteration.json")["council"]
    assert [member["backend"] for member in council["rounds"][0]] == ["claude", "codex", "claude"]
    assert (council["consensus_score"], council["reached"]) == (0.67, True)
    assert '"type":"thread.started"' in trial.text("iterations/3/output.log")
    # OpenAI has no price for the script's model.
    assert [each["cost_usd"] for each in history] == [0.0009, None, None, 0.00045]
    assert (trial["status"], trial["stop"], trial["flags"]) == ("pass", "exited", [])
