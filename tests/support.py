"""Drives the real command as a user would, and reads what it stored."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml

from runner.results import Result
from tests import fork_server

ROOT = Path(__file__).parent.parent
PROJECTS = ROOT / "tests/fixtures/projects"
TOOLS = "gcc libc6-dev make cmake cargo golang-go tox"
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
    """Returns the first true value of `condition`. The time limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


@cache
def tools_image():
    """Builds the base image with every compiler and test runner that the tests use, and returns its id.

    `setup` takes one commit, where a Dockerfile takes one for each step and for each host setting it borrows.
    """
    install = f"apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io {TOOLS}"
    with tempfile.TemporaryDirectory() as folder:
        airlock = Airlock(Path(folder), forks=True)
        # The base image belongs to the scope that builds it.
        airlock("build", airlock.task("base"))
        task = airlock.task(setup=[f"apt-get update && {install}"], user="root", workdir="/srv", git=False)
        # In a scope of its own, no other test's `airlock clean` removes it.
        (built,) = airlock.json("build", task, env={"AIRLOCK_SCOPE": "test-tools"})
    return built["image"]


@dataclass
class Trial:
    """Reads a stored trial. Indexing it gives the keys of its result.json."""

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
        """Maps the name of each check or test to whether it passed."""
        return {check["name"]: check["passed"] for check in self["grade"]["checks"]}

    def text(self, name="output.log"):
        return (self.folder / name).read_text(errors="replace")


@dataclass
class Airlock:
    """Writes tasks into a folder, and runs the command there."""

    folder: Path
    env: dict = field(default_factory=dict)
    # Whether a command that is run to its end comes from tests/fork_server.py, which is quicker.
    forks: bool = False

    def start(self, *arguments, env=None, **options):
        """Starts the command in a new process, and does not wait for it."""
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
        if self.forks:
            done = fork_server.run([*map(str, arguments)], self.folder, os.environ | self.env | (env or {}))
        else:
            process = self.start(*arguments, env=env)
            stdout, stderr = process.communicate()
            done = subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "\nTraceback (most recent call last)" not in f"\n{done.stderr}", done.stderr
        return done

    def after(self, python, *arguments):
        """Runs some Python in the command's own process first."""
        script = f"import atexit, os\n{python}\nfrom runner.cli import main\nmain()"
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", script, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def task(self, name="task", files=None, **spec):
        """Writes a task, by default to make done.txt. Tasks with the same template share an image."""
        spec = {"prompt": "Create done.txt.", "checks": [{"file": "done.txt"}]} | spec
        return write_files(self.folder / name, {"task.yaml": yaml.safe_dump(spec)} | (files or {}))

    def add_task(self, name="fix-add", files=None, **spec):
        """Writes a task to fix add(), with hidden pytest tests and a reference."""
        own = {"template/calc.py": BROKEN_ADD, "grader/test_calc.py": ADD_TESTS}
        own["probes/complete/calc.py"] = FIXED_ADD
        spec = {"prompt": "Fix add() in calc.py.", "checks": [{"pytest": "test_calc.py"}]} | spec
        return self.task(name, own | (files or {}), **spec)

    def project(self, language, files=None, **spec):
        """Copies one of the small projects. Those in C, Go and Rust share an image with their tools."""
        folder = shutil.copytree(PROJECTS / language, self.folder / language)
        spec = yaml.safe_load((folder / "task.yaml").read_text()) | spec
        if (folder / "environment").exists():
            shutil.rmtree(folder / "environment")
            spec["image"] = tools_image()
        return write_files(folder, {"task.yaml": yaml.safe_dump(spec)} | (files or {}))

    @property
    def latest(self):
        return (self.folder / ".eval/results/latest").resolve()

    def trials(self, run=None):
        return [Trial(path.parent) for path in sorted((run or self.latest).glob("trials/*/*/*/result.json"))]

    def trial(self, task, command, *arguments, code=None, env=None):
        """Runs one trial with a shell command as the agent, and returns it."""
        done = self("run", task, "--agent-cmd", command, *arguments, code=code, env=env)
        assert done.returncode != 2, done.stderr
        (trial,) = self.trials()
        return trial

    def each(self, task, *commands, flags=(), code=None):
        """Runs one trial for each shell command, and returns the trials in that order."""
        done = self("run", task, *(f"--agent-cmd={command}" for command in commands), *flags, code=code)
        assert done.returncode != 2, done.stderr
        return self.trials()

    def by_name(self, task, commands, flags=(), code=None):
        """Runs one trial for each shell command of a dict, and returns the trials under the same keys."""
        trials = self.each(task, *commands.values(), flags=flags, code=code)
        # The agents are named cmd, cmd-2 and so on, which do not sort as numbers do.
        trials.sort(key=lambda trial: len(trial["agent"]))
        return dict(zip(commands, trials, strict=True))

    def by_task(self):
        """Returns the latest run's trials by the name of their task, which must have one each."""
        return {trial["task"]: trial for trial in self.trials()}
