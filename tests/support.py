"""Drives the real command as a user would."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from runner.results import Result

ROOT = Path(__file__).parent.parent
PROJECTS = ROOT / "tests/fixtures/projects"
BROKEN_ADD = "def add(a, b):\n    return a - b\n\n\ndef neg(a):\n    return -a\n"
FIXED_ADD = BROKEN_ADD.replace("a - b", "a + b")
ADD_TESTS = (
    "from calc import add, neg\n\n"
    "def test_add():\n    assert add(2, 3) == 5\n\n"
    "def test_add_negative():\n    assert add(2, -3) == -1\n\n"
    "def test_neg():\n    assert neg(2) == -2\n"
)
FIX_ADD = "sed -i 's/a - b/a + b/' calc.py"


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def append(path, text):
    """Returns a shell command that adds lines to a file."""
    return f"cat >>{path} <<'END'\n{text}\nEND\n"


def statuses(trials):
    return [trial["status"] for trial in trials]


def wait_for(condition, seconds=300):
    """The bound only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


@dataclass
class Trial:
    folder: Path

    def __getitem__(self, key):
        return self.json("result.json")[key]

    def json(self, name):
        return json.loads(self.text(name))

    @property
    def reason(self):
        return Result.read(self.folder / "result.json").reason

    @property
    def checks(self):
        """Whether each check or test passed, by its name."""
        return {check["name"]: check["passed"] for check in self["grade"]["checks"]}

    def text(self, name="output.log"):
        return (self.folder / name).read_text(errors="replace")


@dataclass
class Airlock:
    folder: Path
    env: dict = field(default_factory=dict)

    def start(self, *arguments, env=None, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        return subprocess.Popen(
            [sys.executable, "-m", "runner", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.env | (env or {}),
            text=True,
            **options,
        )

    def __call__(self, *arguments, code=0, env=None):
        """Runs to the end, and asserts the exit code unless `code` is None."""
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "\nTraceback (most recent call last)" not in f"\n{stderr}", stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def after(self, python, *arguments):
        """Runs some Python in the command's own process first."""
        script = f"import atexit, os\n{python}\nfrom runner.cli import main\nmain()"
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", script, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def task(self, name="task", files=None, **spec):
        """By default: make done.txt, in an empty template. Tasks of one template share an image."""
        spec = {"prompt": "Create done.txt.", "checks": [{"file": "done.txt"}]} | spec
        return write_files(self.folder / name, {"task.yaml": yaml.safe_dump(spec)} | (files or {}))

    def add_task(self, name="fix-add", files=None, **spec):
        """Fix add(), with hidden pytest tests and a reference."""
        own = {"template/calc.py": BROKEN_ADD, "grader/test_calc.py": ADD_TESTS}
        own["probes/complete/calc.py"] = FIXED_ADD
        spec = {"prompt": "Fix add() in calc.py.", "checks": [{"pytest": "test_calc.py"}]} | spec
        return self.task(name, own | (files or {}), **spec)

    def project(self, language, files=None, **spec):
        """A copy of one of the small projects, which share an image with gcc, make, cargo and go."""
        folder = shutil.copytree(PROJECTS / language, self.folder / language)
        spec = yaml.safe_load((folder / "task.yaml").read_text()) | spec
        return write_files(folder, {"task.yaml": yaml.safe_dump(spec)} | (files or {}))

    @property
    def latest(self):
        return (self.folder / ".eval/results/latest").resolve()

    def trials(self, run=None):
        return [Trial(path.parent) for path in sorted((run or self.latest).glob("trials/*/*/*/result.json"))]

    def trial(self, task, command, *arguments, code=None, env=None):
        """One trial of a shell command as the agent."""
        done = self("run", task, "--agent-cmd", command, *arguments, code=code, env=env)
        assert done.returncode != 2, done.stderr
        (trial,) = self.trials()
        return trial

    def each(self, task, *commands, flags=(), code=None):
        """One trial for each shell command, in their order."""
        done = self("run", task, *(f"--agent-cmd={command}" for command in commands), *flags, code=code)
        assert done.returncode != 2, done.stderr
        return self.trials()
