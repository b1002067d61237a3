"""Makes small Harbor tasks, and grades shell scripts on them in the mode `hardened`."""

from contextlib import contextmanager

from runner.grading.grader import Grader
from runner.sandbox.backends import open_backend
from runner.sandbox.task_image import TaskImage
from runner.task.discovery import load_task
from runner.task.tree import Entry
from tests.support import write_files

PREBUILT = '[environment]\ndocker_image = "airlock-base"\nworkdir = "/app"\n'
# This uses what public verifiers use, but downloads nothing.
TEST_SCRIPT = """#!/bin/bash
apt-get update -o Dir::Etc::sourcelist=/dev/null -o Dir::Etc::sourceparts=/nowhere
pip3 --version
source $HOME/.local/bin/env
uv --version
python3 -I -c '__import__("_many" + "linux")'
python3 -m pytest -q /tests/test_outputs.py
if [ $? -eq 0 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"""
SITE = "$(python3 -c 'import site; print(site.getsitepackages()[0])')"
PROMPT = "Write add() in calc.py, and add(2, 3) to out.txt."


@contextmanager
def harbor_graders(tmp_path_factory):
    """Yields a function that makes a task and returns its Grader."""

    def new_grader(
        tests, solution=None, *, prompt=PROMPT, script=TEST_SCRIPT, environment=None, has_data=True
    ):
        parts = {
            "task.toml": "" if environment else PREBUILT,
            "instruction.md": prompt,
            "tests/test.sh": script,
            "tests/test_outputs.py": tests,
        }
        parts |= {f"environment/{path}": text for path, text in (environment or {}).items()}
        if has_data:
            parts["tests/expected.txt"] = "5\n"
        if solution:
            parts["solution/solve.sh"] = solution
        task = load_task(write_files(tmp_path_factory.mktemp("task"), parts)).with_spec(grading="hardened")
        return Grader(TaskImage(backend, task))

    with open_backend() as backend:
        yield new_grader


def grade(grader, script):
    log = bytearray()
    probe = script if isinstance(script, dict) else {"solve.sh": Entry(script.encode())}
    verdict = grader.grade_probe(probe, lambda _, data: log.extend(data))
    return verdict, log.decode()
