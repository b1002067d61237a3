"""Bad input gets one message and exit code 2, before Airlock contacts the engine or writes anything."""

import random
import signal

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.errors import BadInput
from runner.task.discovery import load_task
from runner.units import format_duration, format_size, parse_duration, parse_size
from tests.support import write_files

GOOD = "prompt: Go.\nchecks:\n  - {file: a}\n"
BAD_TASKS = {
    GOOD + "limts: {}\n": r"task.yaml:4: unknown key 'limts'. Did you mean 'limits'\?",
    GOOD + "limits:\n  memory: 128\n": r"task.yaml:5: limits.memory: '128' is not a size with a unit",
    GOOD + "timeout: 5m\n": r"task.yaml:4: unknown key 'timeout'. It belongs under 'limits'",
    GOOD + "memory: 1G\n": r"task.yaml:4: unknown key 'memory'. .* like limits: \{memory: ",
    GOOD + "limits: {timout: 5m}\n": r"task.yaml:4: unknown key 'timout'. Did you mean 'timeout'\?",
    GOOD + "prompt: Again.\n": r"task.yaml:4: 'prompt' is also on line 1",
    GOOD + "  - {file: a, contain: b}\n": r"task.yaml:4: unknown key 'contain'. Did you mean 'contains'\?",
    GOOD + "  - {file: a, run: b}\n": r"task.yaml:4: .*exactly one of",
    GOOD + "  - {pytest: test_a.py}\n": r"task.yaml:4: grader/test_a.py is missing",
    GOOD + "  - {answer: '('}\n": r"task.yaml:4: .*not a regular expression",
    GOOD + "  - {file: ../a}\n": r"task.yaml:4: .*leaves its folder",
    GOOD + "  - file: a\n    contains: # Title\n": r"task.yaml:5: .*contains' has no value.*starts with #",
    GOOD + "  - file: a\n    equals: #ff0000\n": r"task.yaml:5: .*equals' has no value",
    GOOD + "  - run: a\n    stdout: null\n": r"task.yaml:5: .*stdout' has no value.*the word null",
    GOOD + "  - run:\n": r"task.yaml:4: .*run' has no value",
    GOOD + "  - {file: a, contains: ''}\n": r"task.yaml:4: .*could never fail",
    GOOD + "  - file: a\n    stdout: b\n": r"task.yaml:5: 'stdout' goes with 'run', not with 'file'",
    GOOD + "  - file: a\n    may_skip: [b]\n": r"task.yaml:5: 'may_skip' goes with 'pytest' or 'run'",
    GOOD + "  - run: a\n    may_skip: [b]\n": r"task.yaml:5: 'may_skip' needs a test report",
    GOOD + "  - {file: a, absent: true, unchanged: true}\n": r"task.yaml:4: .*both absent and present",
    GOOD + "  - {fiel: a}\n": r"task.yaml:4: unknown key 'fiel'. Did you mean 'file'\?",
    GOOD + "  - a.txt\n": r"task.yaml:4: .*should be a mapping",
    GOOD + "  - {answer: 'a{99999999999999999999}'}\n": r"task.yaml:4: .*repeat count that is too large",
    GOOD + f"  - {{answer: '{'(' * 5000}a{')' * 5000}'}}\n": r"task.yaml:4: .*nests too many groups",
    GOOD + f"tags: [&a {'x' * 500_000}{', *a' * 20_000}]\n": r"task.yaml:4: expands to over 8 MiB",
    GOOD + "keep: ['!']\n": r"task.yaml:4: .*is not a pattern",
    GOOD + "keep: [./dist]\n": r"task.yaml:4: .*'./dist' is not a pattern that can match.*like build/",
    GOOD + "editable: [src\\Makefile]\n": r"task.yaml:4: .*is not a pattern",
    GOOD + "protect: ['#notes']\n": r"task.yaml:4: .*is not a pattern",
    GOOD + "protect:\n  - |\n    a\n    b\n": r"(?s)task.yaml:5: .*is not a pattern",
    GOOD + "editable: Makefile\n": r"task.yaml:4: .*should be a list",
    GOOD + "network: example.org\n": r"task.yaml:4: .*a list like",
    GOOD + "format: 2\n": r"task.yaml:4: format",
    "prompt: Go.\n": r"task.yaml:1: 'checks' is missing",
    "checks: [{file: a}]\n": r"task.yaml:1: there is no prompt",
}
BAD_COMMANDS = {
    "run smok": "Did you mean 'smoke'?",
    "run suite": "two/task.yaml:1",
    "run --agent lair": "Did you mean 'liar'?",
    "run --agent mine.yaml": "no such agent file",
    "run suite/one": "one has none",
    "run --model m": "oracle calls no model",
    "run --memory 128": "like 512M",
    "run --memory 1K": "--memory",
    "run --timeout soon": "like 90s",
    "run --trials 0": "--trials",
    "run --min-pass-rate 80": "0.8 or 80%",
    "run --env NOT_SET_ANYWHERE": "Export it",
    "run --env 1=2": "not a variable's name",
    "run --agent-dir nowhere": "not a folder",
    "run --baseline nothing.json": "not a baseline file",
    "resume nowhere": "is not a run",
    "repro nowhere": "neither a trial nor a run",
    "repro --shell --rerun": "do not go together",
    "shell smoke": "holds 8 tasks",
}


@pytest.mark.parametrize("text", BAD_TASKS, ids=lambda text: text.removeprefix(GOOD)[:60])
def test_a_bad_task_file_is_refused_with_its_line_and_a_fix(tmp_path, text):
    with pytest.raises(BadInput, match=BAD_TASKS[text]):
        load_task(write_files(tmp_path, {"task.yaml": text}))


@pytest.mark.parametrize("command", BAD_COMMANDS)
def test_a_bad_command_is_refused_and_writes_nothing(tmp_path, monkeypatch, command):
    write_files(
        tmp_path / "suite", {"one/task.yaml": GOOD, "two/task.yaml": "a: b: c", "three/task.yaml": GOOD}
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    # The command's signal handlers would outlast this test.
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    result = CliRunner().invoke(main, command.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert BAD_COMMANDS[command] in result.stderr
    assert not (tmp_path / ".eval").exists()


def test_a_formatted_size_parses_to_the_same_size():
    rng = random.Random(1)
    for _ in range(2000):
        size = rng.randint(1, 999) << rng.randint(0, 42)
        assert parse_size(format_size(size)) == size


def test_a_formatted_duration_parses_to_the_same_duration():
    rng = random.Random(1)
    for _ in range(2000):
        seconds = rng.randint(1, 10**7) / 100
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds)
