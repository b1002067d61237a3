"""Which files of the workspace decide how a task's commands run its tests, and so are no part of the work."""

import posixpath
import re
import sys

from pathspec import GitIgnoreSpec

from runner.task.checks import Check
from runner.task.model import REFERENCE, SOLVE_SCRIPT, Task
from runner.task.tree import Tree

PYTEST_CONFIGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
PYTHON_TEST = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
NODE_RUNNERS = r"\b(npm|npx|yarn|pnpm|jest|vitest|mocha)\b"
_MAKEFILES = ("Makefile", "makefile", "GNUmakefile")
_HARNESSES = {
    r"\bmake\b.*\b(test|check)": [f"/{name}" for name in _MAKEFILES],
    r"\b(pytest|unittest)\b": [
        *("sitecustomize.py", "usercustomize.py", "*.dist-info", "*.egg-info"),
        *PYTEST_CONFIGS,
    ],
    r"(?m)\bpytest\b(?!.*--noconftest)": ["conftest.py"],
    r"\bPYTHONPATH\b": ["sitecustomize.py", "usercustomize.py"],
    NODE_RUNNERS: [".npmrc", "/node_modules", "jest.config.*", "vitest.config.*", ".mocharc.*"],
    r"\bcargo\b": ["/.cargo", "/.config/nextest.toml", "/rust-toolchain*"],
}
# These put the workspace ahead of the installed modules, for code that is not the agent's.
_IMPORTS_FROM_WORKSPACE = (
    r"\b(pytest|unittest|PYTHONPATH)\b|\bpython[\d.]* +(-\w+ +)*(-[mc]?\s|\S*GRADER_DIR)"
)
_INSTALLED = {*sys.stdlib_module_names, "pytest", "_pytest", "pluggy", "py", "iniconfig", "pygments"}
_TEST_NAME = re.compile(r"(^|[/_.-])(run)?tests?([/_.-]|$)|(^|/)(run[_-])?checks?(\.\w+)?$")
_ASKS_FOR_TESTS = r"(?i)\b(add|write|create|put)\b[^.]*\btests?\b"
_MAX_SCRIPT_BYTES = 1 << 16


def command_text(task: Task) -> str:
    """The checks' commands, and the shell scripts, Makefile and package.json that they lead to."""
    text = "\n".join(filter(None, (check.run or check.reward for check in task.spec.checks)))
    scripts = [
        (path, entry)
        for tree in (task.grader, task.template)
        for path, entry in tree.items()
        if text and entry.kind == "file" and (path.endswith(".sh") or path in (*_MAKEFILES, "package.json"))
    ]

    def is_named(path: str) -> bool:
        runner = r"\bmake\b" if path in _MAKEFILES else NODE_RUNNERS if path == "package.json" else None
        return bool(re.search(runner, text)) if runner else names(text, path)

    while named := [script for script in scripts if is_named(script[0])]:
        scripts = [script for script in scripts if script not in named]
        text += "".join(f"\n{e.read()[:_MAX_SCRIPT_BYTES].decode(errors='replace')}" for _, e in named)
    return text


def reads_grader(task: Task, check: Check) -> bool:
    """A black box gets grader/ only if its command, or a file that this names, asks for it."""
    if check.stdout is None:
        return check.runs_code
    text = command_text(task.with_spec(checks=[check]))
    named = (entry for path, entry in task.template.items() if names(text, path))
    return "GRADER_DIR" in text or any(b"GRADER_DIR" in entry.read() for entry in named)


def held_patterns(task: Task) -> list[str]:
    """As in .gitignore. A file that the reference itself changes is part of the work, and is not held."""
    text = command_text(task)
    patterns = [p for runner, files in _HARNESSES.items() if re.search(runner, text) for p in files]
    for check in task.spec.checks:
        # A black-box check's command is the work itself.
        words = re.findall(r"[\w./-]+", check.run or "") if check.stdout is None else []
        paths = (word.removeprefix("./") for word in words)
        patterns += [f"/{path}" for path in paths if path in task.template and _TEST_NAME.search(path)]
    # With a file of its name there, make takes a target for done.
    targets = re.findall(r"\bmake\b.*\b(tests?|check)\b", text)
    patterns += [f"/{name}" for name in targets if name not in top_names(task.template)]
    # A read-only file in a hidden test's place would stop the copy.
    if re.search(r"\bcp\b.*GRADER_DIR", text):
        patterns += [f"**/{path}" for path in task.grader if _TEST_NAME.search(posixpath.basename(path))]
    return [pattern for pattern in dict.fromkeys(patterns) if not _is_work(task, pattern)]


def shadowable_modules(task: Task) -> set[str]:
    """Installed modules that a new file at the workspace's top would replace for the checks' commands."""
    if not re.search(_IMPORTS_FROM_WORKSPACE, command_text(task)):
        return set()
    return _INSTALLED - own_modules(task)


def holds_new_tests(task: Task) -> bool:
    """A command would collect tests that nobody asked for, which may exit or miss their conftest.py."""
    if not re.search(r"\b(pytest|unittest)\b", command_text(task)):
        return False
    made = [*task.probes.get(REFERENCE, {}), *re.findall(r"[\w./-]+", _solve_script(task))]
    is_work = any(PYTHON_TEST.search(path) and path not in task.template for path in made)
    return not (is_work or re.search(_ASKS_FOR_TESTS, task.spec.prompt))


def own_modules(task: Task) -> set[str]:
    """Top-level Python names that the template has, the reference makes or the prompt asks for."""
    asked = re.findall(
        r"(?<![\w./-])(?:src/)?(\w+)(?:\.py\b|/)", f"{task.spec.prompt}\n{_solve_script(task)}"
    )
    return {*top_names(task.template), *top_names(task.probes.get(REFERENCE, {})), *asked}


def top_names(paths: Tree | list[str]) -> set[str]:
    return {path.removeprefix("src/").partition("/")[0].removesuffix(".py") for path in paths}


def names(text: str, word: str) -> bool:
    return word in text and re.search(rf"(?<![\w.-]){re.escape(word)}(?![\w-])", text) is not None


def _solve_script(task: Task) -> str:
    script = task.probes.get(REFERENCE, {}).get(SOLVE_SCRIPT)
    return script.read().decode(errors="replace") if script else ""


def _is_work(task: Task, pattern: str) -> bool:
    if names(_solve_script(task), pattern.removeprefix("**").lstrip("/")):
        return True
    reference = task.probes.get(REFERENCE, {})
    matched = map(str, GitIgnoreSpec.from_lines([pattern]).match_files(reference))
    return any(p not in task.template or task.template[p].read() != reference[p].read() for p in matched)
