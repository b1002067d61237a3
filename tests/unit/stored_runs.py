"""Builds run folders of made-up results, as `airlock run` would store them."""

import json
import random
from datetime import UTC, datetime

from click.testing import CliRunner

from runner.cli import main
from runner.results import Result
from runner.store import AgentVariant, Manifest, Run, TaskEntry
from tests.support import write_files


def graded(name="test_add", detail="assert -1 == 5", class_="wrong", passed=False):
    checks = [{"name": name, "passed": passed, "detail": detail}]
    return {"class": class_, "score": float(passed), "checks": checks}


_COMPLETE = graded(detail="", class_="complete", passed=True)
LETTERS = {
    "P": {"status": "pass", "grade": _COMPLETE},
    "F": {"status": "fail", "grade": graded()},
    "H": {"status": "partial", "grade": graded(class_="partial")},
    "L": {"status": "fail", "grade": graded(), "flags": ["false_completion", "no_changes"]},
    "T": {"status": "timeout", "stop": "timeout", "grade": graded()},
    "C": {"status": "timeout", "stop": "timeout", "grade": _COMPLETE},
    "E": {"status": "error", "stop": None, "error": {"category": "engine", "message": "the engine hung up"}},
    "-": None,
}


def stored_run(out, agents, entries=None, **manifest):
    """`agents` is {label: {task: trials}}. A trial is a key of LETTERS, or a failure's fields and `files`."""
    names = list(dict.fromkeys(task for tasks in agents.values() for task in tasks))
    usual = {"digest": "d1", "source": "tasks", "limits": {"timeout": "10m"}}
    run = Run.reserve(out)
    fields = {
        "id": run.folder.name,
        "started": datetime.now(UTC),
        "airlock_version": "0.1.0",
        "tasks": [TaskEntry(name=name, **usual | (entries or {}).get(name, {})) for name in names],
        "agents": [
            AgentVariant(
                agent=label.partition("@")[0], model=label.partition("@")[2] or None, tasks=list(tasks)
            )
            for label, tasks in agents.items()
        ],
        "trials": max(len(trials) for tasks in agents.values() for trials in tasks.values()),
    }
    run.publish(Manifest(**fields | manifest))
    for planned in run.planned_trials():
        trials = agents[planned.variant.label][planned.task]
        trial = trials[planned.number - 1] if planned.number <= len(trials) else "-"
        if given := LETTERS[trial] if isinstance(trial, str) else LETTERS["F"] | trial:
            place = {"task": planned.task, "agent": planned.variant.agent, "model": planned.variant.model}
            result = place | {
                "trial": planned.number,
                "stop": "exited",
                "seconds": {"total": 3.0, "agent": 2.0},
            }
            stored = Result.model_validate(result | given).model_dump_json(by_alias=True)
            write_files(planned.folder, {"result.json": stored} | given.get("files", {}))
    return run


def suite(trials, tasks=5):
    return {f"task-{number}": trials for number in range(tasks)}


def session(*events):
    lines = [json.dumps({"ts": ts, "event": kind, "data": data}) for ts, (kind, data) in enumerate(events)]
    return "\n".join(lines) + "\n"


def lifelike_run(out, tasks, trials, steps=3):
    """Four made-up agents of differing skill and price, with every file that a report reads."""
    rng = random.Random(5)
    skills = {"planner@large": (0.82, 0.46), "planner@small": (0.6, 0.09), "one-shot@large": (0.68, 0.21)}
    skills["one-shot@small"] = (0.36, 0.04)
    ease = {task: rng.uniform(-0.45, 0.45) for task in tasks}
    agents = {
        label: {
            task: [_lifelike(rng, skill + ease[task], price, steps) for _ in range(trials)] for task in tasks
        }
        for label, (skill, price) in skills.items()
    }
    return stored_run(out, agents, notices=["Synthetic data: these agents and their results are made up."])


def _lifelike(rng, chance, price, steps):
    letter = "P" if rng.random() < chance else rng.choices("FHLTCE", [10, 5, 3, 3, 1, 1])[0]
    size = rng.uniform(0.6, 1.4)
    work = [
        ("message", {"role": "assistant", "text": "I will run the tests to see what fails. " * 3}),
        ("tool_call", {"id": "1", "name": "bash", "arguments": {"command": "pytest -q"}}),
        ("tool_result", {"id": "1", "text": "FAILED test_calc.py::test_add - assert -1 == 5\n" * 8}),
    ]
    files = {
        "session.jsonl": session(("message", {"role": "user", "text": "Fix add()."}), *work * steps),
        "output.log": session(*work * steps),
        "changes.diff": "--- a/calc.py\n+++ b/calc.py\n@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n"
        "+    return a + b\n" * steps,
        "grader.log": "test_calc.py::test_add ran\n" * 10 * steps,
        "metrics.json": '{"iterations": 1}',
    }
    seconds = {"start": 0.3, "agent": (40 + 150 * price) * size, "collect": 0.2, "grade": 2.1}
    return LETTERS[letter] | {
        "files": files,
        "final_message": "I changed add() to add.",
        "seconds": seconds | {"total": sum(seconds.values())},
        "usage": {
            "input_tokens": int(9e4 * size),
            "output_tokens": int(3e3 * size),
            "cost_usd": price * size,
        },
    }


def command(*arguments, code=0):
    """The real command in this process, which is quicker where a test needs many."""
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def command_json(*arguments, code=0):
    return json.loads(command(*arguments, "--json", code=code).stdout)


HOSTILE = (
    "</script><script>window.owned=1</script><img src=x onerror='window.owned=1'> ]]><!-- `a`` | [x](y) "
    "@someone {{ 7*7 }} \x1b[2J\x1b]0;title\x07\x00\u202e\n# heading\n::error::forged"
)


def hostile_run(out):
    """Every text that an agent can choose is HOSTILE. Names are as odd as a user may make them."""
    steps = [{"iteration": 1, "hat": HOSTILE, "events": [HOSTILE]}]
    routing = {"diagnosis": "no_events", "evidence": [HOSTILE], "advice": HOSTILE, "timeline": steps}
    files = dict.fromkeys(["output.log", "changes.diff", "grader.log"], "prompt is too long " + HOSTILE)
    files["metrics.json"] = json.dumps({"routing": routing})
    files["session.jsonl"] = session(("message", {"role": HOSTILE, "text": HOSTILE}), (HOSTILE, {"a": 1}))
    failure = {"grade": graded(HOSTILE, HOSTILE), "final_message": HOSTILE, "files": files}
    error = LETTERS["E"] | {"error": {"category": "provider", "message": HOSTILE}}
    return stored_run(out, {"<b>a|b</b>@*m*": {"<i>t</i> [x](y)": [failure, failure, error]}})
