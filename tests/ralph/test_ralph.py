"""Tests the real Ralph. Its first install compiles it, so only `make test-ralph` runs these."""

import json

import pytest
import yaml

from runner.agents.agent_file import load_agent_spec
from runner.sandbox.docker import volumes
from runner.sandbox.docker.base_image import ensure_base
from runner.sandbox.docker.container import Container, read_only
from runner.sandbox.docker.engine import Engine
from tests.support import FIX_ADD, ROOT, write_files

pytestmark = pytest.mark.timeout(7500)
PRESETS = ROOT / "tasks/presets"
SOLUTION = PRESETS / "tdd-red-green/probes/complete/solve.sh"


def backend(airlock, command):
    return write_files(airlock.folder, {"script.yaml": yaml.safe_dump({"command": command})}) / "script.yaml"


def test_ralph_drives_claude_code_through_three_hats_to_a_pass(airlock):
    tests, code, _ = SOLUTION.read_text().split("\nEND\n")
    work = {
        "Pick one behaviour": f"{tests}\nEND\nralph emit test.written red",
        "Write the least code": f"{code}\nEND\nralph emit test.passing green",
        "Remove repetition": "python3 -m pytest -q && ralph emit LOOP_COMPLETE",
    }
    talks = [{"when": when, "steps": [{"run": run}, {"say": "Handed on."}]} for when, run in work.items()]
    write_files(airlock.folder, {"s.yaml": yaml.safe_dump({"conversations": talks})})
    done = airlock(
        "run", "presets", "--name", "tdd-red-green", "--agent", "ralph", "--model", "scripted:s.yaml"
    )

    (trial,) = airlock.trials()
    assert (trial["status"], trial["stop"], trial["flags"]) == ("pass", "exited", [])
    assert (trial["usage"]["calls"], trial["final_message"]) == (6, "Handed on.")
    logs = airlock.folder / ".eval/logs/tdd-red-green/latest"
    metrics = json.loads((logs / "metrics.json").read_text())
    expected = {
        "iterations": 3,
        "hats_activated": "implementer,refactorer,test_writer",
        "events_published": 2,
    }
    expected |= {"completed": True, "exit_code": 0, "preset": "tdd-red-green", "backend": "claude"}
    assert {key: metrics[key] for key in expected} == expected
    assert metrics["routing"]["timeline"] == [
        {"iteration": 1, "hat": "test_writer", "events": ["test.written"]},
        {"iteration": 2, "hat": "implementer", "events": ["test.passing"]},
        {"iteration": 3, "hat": "refactorer", "events": ["LOOP_COMPLETE"]},
    ]
    session = [json.loads(line) for line in trial.text("session.jsonl").splitlines()]
    topics = [line["data"]["topic"] for line in session if line["event"] == "bus.publish"]
    assert topics == ["test.written", "test.passing", "loop.terminate"]
    assert yaml.safe_load(trial.text("merged-config.yml"))["cli"] == {"backend": "claude"}
    assert "tdd-red-green / ralph" in done.stdout.partition("Routing")[2]
    assert "test.passing" in (airlock.latest / "report.html").read_text()
    assert airlock.json("routing", logs)[0]["timeline"] == metrics["routing"]["timeline"]


def test_ralph_drives_codex(airlock):
    write_files(
        airlock.folder, {"s.yaml": yaml.safe_dump({"steps": [{"run": FIX_ADD}, {"say": "LOOP_COMPLETE"}]})}
    )
    airlock("run", airlock.add_task(), "--agent", "ralph", "--backend", "codex", "--model", "scripted:s.yaml")
    (trial,) = airlock.trials()
    assert (trial["final_message"], trial.json("metrics.json")["completed"]) == ("LOOP_COMPLETE", True)


def test_each_diagnosis_and_each_way_to_end(airlock):
    script = f"""echo >> .agent/count; case $AIRLOCK_TRIAL-$(wc -l < .agent/count) in
        1-*) echo LOOP_COMPLETE ;;
        2-1) ralph emit test.written; ralph emit test.passing ;;
        3-1 | 4-1 | 5-1) ralph emit test.written ;;
        3-4 | 2-2) {FIX_ADD}; echo LOOP_COMPLETE ;;
        4-2) ralph emit test.passing ;;
        4-3) ralph emit behaviour.missing ;;
        4-4) ralph emit test.written again ;;
        4-5) {FIX_ADD}; ralph emit LOOP_COMPLETE ;;
        5-2) kill -9 $PPID ;;
    esac"""
    flags = ("--backend", backend(airlock, script), "--preset", "tdd-red-green", "--max-iterations", 5)
    airlock("run", airlock.add_task(), "--agent", "ralph", *flags, "--trials", 5, code=1)

    outcomes = [
        (
            trial["status"],
            trial["stop"],
            metrics["iterations"],
            metrics["completed"],
            metrics["routing"]["diagnosis"],
        )
        for trial in airlock.trials()
        for metrics in [trial.json("metrics.json")]
    ]
    assert outcomes == [
        ("fail", "exited", 1, True, "no_events"),
        ("pass", "exited", 2, True, "several_hats"),
        ("pass", "exited", 4, True, "recovery_loops"),
        # The work was finished on the last allowed iteration.
        ("pass", "iterations", 5, False, "good"),
        ("fail", "crashed", 2, False, "good"),
    ]
    assert "false_completion" in airlock.trials()[0]["flags"]
    assert (airlock.folder / ".eval/logs/tdd-red-green/latest/session.jsonl").is_file()


def test_ones_own_build_loads_all_twelve_presets_side_by_side(airlock):
    ralph = load_agent_spec("ralph")
    with Engine() as engine:
        mount = read_only(volumes.installed(engine, ralph.name, ralph.install, ralph.prefix), ralph.prefix)
        with Container(engine, ensure_base(engine), mounts=[mount]) as container:
            binary = container.read(f"{ralph.prefix}/bin/ralph", 1 << 30)
    (write_files(airlock.folder / "build", {"ralph": binary}) / "ralph").chmod(0o755)
    presets = {file.parent.name: yaml.safe_load(file.read_text()) for file in PRESETS.glob("*/preset.yml")}
    script = backend(airlock, "command -v ralph > done.txt; echo LOOP_COMPLETE")
    task = airlock.task(checks=[{"file": "done.txt", "contains": "/opt/agent/ralph"}])
    flags = [f"--preset={name}" for name in presets]
    airlock("run", task, "--agent", "ralph", "--agent-dir", "build", "--backend", script, *flags)

    first_hats = {trial["agent"]: trial.json("metrics.json")["hats_activated"] for trial in airlock.trials()}
    assert first_hats == {f"ralph-{name}": next(iter(preset["hats"])) for name, preset in presets.items()}
    assert len(first_hats) == 12


@pytest.mark.parametrize("backend", ["claude", "codex"])
def test_a_variant_reaches_ralphs_backend_in_its_own_arm_alone(airlock, backend):
    arguments = {
        "claude": ["--append-system-prompt", "Mind it."],
        "codex": ["-c", "developer_instructions=Mind it."],
    }
    variant = {
        "extends": "claude",
        "instructions": "RULES.md",
        "skills": ["greet"],
        "args": arguments[backend],
    }
    files = {
        "s.yaml": yaml.safe_dump({"steps": [{"run": FIX_ADD}, {"say": "LOOP_COMPLETE"}]}),
        "v.yaml": yaml.safe_dump(variant),
        "RULES.md": "Always whistle.",
        "greet/SKILL.md": "---\nname: greet\ndescription: Greets in Welsh.\n---\n",
    }
    write_files(airlock.folder, files)
    agents = ("--agent=ralph", "--agent=ralph+v.yaml", f"--backend={backend}")
    airlock("run", airlock.add_task(), *agents, "--model=scripted:s.yaml")
    for text in ("Always whistle.", "Greets in Welsh.", "Mind it."):
        arms = [trial["agent"] for trial in airlock.trials() if text in trial.text("model/pieces.jsonl")]
        assert arms == ["ralph+v"]
