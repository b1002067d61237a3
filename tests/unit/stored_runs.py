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
    """Returns a grade that has one check."""
    checks = [{"name": name, "passed": passed, "detail": detail}]
    return {"class": class_, "score": float(passed), "checks": checks}


_COMPLETE = graded(detail="", class_="complete", passed=True)
# A letter stands for a kind of trial: Pass, Fail, Half done, Lied about being done, Timeout, Complete but
# late, or Error. A dash is a trial that did not finish.
TRIAL_KINDS = {
    "P": {"status": "pass", "grade": _COMPLETE},
    "F": {"status": "fail", "grade": graded()},
    "H": {"status": "partial", "grade": graded(class_="partial")},
    "L": {"status": "fail", "grade": graded(), "flags": ["false_completion", "no_changes"]},
    "T": {"status": "timeout", "stop": "timeout", "grade": graded()},
    "C": {"status": "timeout", "stop": "timeout", "grade": _COMPLETE},
    "E": {"status": "error", "stop": None, "error": {"category": "engine", "message": "the engine hung up"}},
    "-": None,
}


def stored_run(out, agents, /, task_fields=None, **manifest_fields):
    """Stores a run in the output folder `out`, and returns it.

    `agents` is {label: {task: trials}}. Each trial is a letter of TRIAL_KINDS, or a dict of result fields
    that replace those of a failed trial. The dict's key `files` holds more files for the trial's folder.
    `task_fields` is {task: fields of its entry in run.json}.
    """
    task_fields = task_fields or {}
    task_names = dict.fromkeys(task for tasks in agents.values() for task in tasks)
    task_defaults = {"digest": "d1", "source": "tasks", "limits": {"timeout": "10m"}}
    run = Run.reserve(out)
    manifest_defaults = {
        "id": run.folder.name,
        "started": datetime.now(UTC),
        "airlock_version": "0.1.0",
        "tasks": [TaskEntry(name=name, **task_defaults | task_fields.get(name, {})) for name in task_names],
        "agents": [_variant(label, tasks) for label, tasks in agents.items()],
        "trials": max(len(trials) for tasks in agents.values() for trials in tasks.values()),
    }
    run.publish(Manifest(**manifest_defaults | manifest_fields))
    for planned in run.planned_trials():
        trials = agents[planned.variant.label][planned.task]
        if planned.number <= len(trials):
            _store_trial(planned, trials[planned.number - 1])
    return run


def _variant(label, tasks):
    agent, _, model = label.partition("@")
    return AgentVariant(agent=agent, model=model or None, tasks=list(tasks))


def _store_trial(planned, trial):
    fields = TRIAL_KINDS[trial] if isinstance(trial, str) else TRIAL_KINDS["F"] | trial
    if fields is None:
        return
    defaults = {
        "task": planned.task,
        "agent": planned.variant.agent,
        "model": planned.variant.model,
        "trial": planned.number,
        "stop": "exited",
        "seconds": {"total": 3.0, "agent": 2.0},
    }
    result = Result.model_validate(defaults | fields).model_dump_json(by_alias=True)
    write_files(planned.folder, {"result.json": result} | fields.get("files", {}))


def suite(trials, tasks=5):
    """Returns a number of tasks that all have the same trials."""
    return {f"task-{number}": trials for number in range(tasks)}


def session(*events):
    """Returns the text of a session.jsonl. Each event is a kind and its data."""
    lines = [json.dumps({"ts": ts, "event": kind, "data": data}) for ts, (kind, data) in enumerate(events)]
    return "\n".join(lines) + "\n"


def lifelike_run(out, tasks, trials, steps=3):
    """Stores a run of four made-up agents of differing skill and price, with every file that reports read."""
    rng = random.Random(5)
    skill_and_price = {
        "planner@large": (0.82, 0.46),
        "planner@small": (0.6, 0.09),
        "one-shot@large": (0.68, 0.21),
        "one-shot@small": (0.36, 0.04),
    }
    ease = {task: rng.uniform(-0.45, 0.45) for task in tasks}
    agents = {label: {} for label in skill_and_price}
    for label, (skill, price) in skill_and_price.items():
        for task in tasks:
            agents[label][task] = [
                _lifelike_trial(rng, skill + ease[task], price, steps) for _ in range(trials)
            ]
    return stored_run(out, agents, notices=["Synthetic data: these agents and their results are made up."])


def _lifelike_trial(rng, chance, price, steps):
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
    return TRIAL_KINDS[letter] | {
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
    """Runs an `airlock` command in this process, and checks its exit code."""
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
    """Stores a run in which every text that an agent can choose is HOSTILE, and the names hold markup."""
    steps = [{"iteration": 1, "hat": HOSTILE, "events": [HOSTILE]}]
    routing = {"diagnosis": "no_events", "evidence": [HOSTILE], "advice": HOSTILE, "timeline": steps}
    files = dict.fromkeys(["output.log", "changes.diff", "grader.log"], "prompt is too long " + HOSTILE)
    files["metrics.json"] = json.dumps({"routing": routing})
    files["session.jsonl"] = session(("message", {"role": HOSTILE, "text": HOSTILE}), (HOSTILE, {"a": 1}))
    failure = {"grade": graded(HOSTILE, HOSTILE), "final_message": HOSTILE, "files": files}
    error = TRIAL_KINDS["E"] | {"error": {"category": "provider", "message": HOSTILE}}
    return stored_run(out, {"<b>a|b</b>@*m*": {"<i>t</i> [x](y)": [failure, failure, error]}})
