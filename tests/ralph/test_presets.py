"""Runs `make presets` on the real Ralph and the real Claude Code, with a scripted model in every hat."""

import base64
import shlex
import subprocess
import sys
from collections import deque

import pytest
import yaml

from runner.task.discovery import load_tasks
from tests.support import ROOT

pytestmark = pytest.mark.timeout(7500)
END = "LOOP_COMPLETE"


def route_through_every_hat(preset):
    """Returns the shortest series of hats, each with the event that it emits, that has every hat."""
    hats = preset["hats"]
    routes = deque([([], preset["event_loop"]["starting_event"])])
    while True:
        route, event = routes.popleft()
        if event == END and {name for name, _ in route} == hats.keys():
            return route
        for name, hat in hats.items():
            if event in hat["triggers"]:
                routes.extend(([*route, (name, emitted)], emitted) for emitted in hat["publishes"])


def solving_command(task):
    """Returns a shell command that applies the task's reference solution."""
    steps = []
    for path, entry in task.probes["complete"].items():
        content = f"echo {base64.b64encode(entry.read()).decode()} | base64 -d"
        if path == "solve.sh":
            steps.append(f"{content} > /tmp/solve.sh && bash /tmp/solve.sh")
        else:
            steps.append(f'mkdir -p "$(dirname {path})" && {content} > {path}')
    return " && ".join(steps)


def test_every_preset_gives_each_hat_a_turn_and_ends_in_a_pass(airlock):
    routes, conversations = {}, []
    for task in load_tasks(["presets"]):
        preset = yaml.safe_load(task.preset)
        routes[task.name] = route_through_every_hat(preset)
        for hat, event in routes[task.name]:
            work = solving_command(task) if event == END else "true"
            steps = [{"run": f"{work} && ralph emit {event} done"}, {"say": "Handed on."}]
            conversations.append({"when": preset["hats"][hat]["instructions"][:60], "steps": steps})
    script = airlock.folder / "script.yaml"
    script.write_text(yaml.safe_dump({"conversations": conversations}))

    command = f"cd {shlex.quote(str(airlock.folder))} && {sys.executable} -m runner"
    make = ["make", "-C", ROOT, "presets", f"MODEL=scripted:{script}", f"AIRLOCK={command}"]
    done = subprocess.run(make, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    timelines = {
        trial["task"]: [
            (step["hat"], *step["events"]) for step in trial.json("metrics.json")["routing"]["timeline"]
        ]
        for trial in airlock.trials()
    }
    assert (len(timelines), timelines) == (12, routes)
