"""Reads from a task what the comparison needs: its commands, its variables and its files."""

import os
import re
import shlex
import shutil

from tests.differential.verdict import Skipped

REFERENCE = "complete"


def require_comparable(task):
    spec = task.spec
    if spec.grading != "sealed":
        raise Skipped(f"its grading is {spec.grading}, so its work is more than a commit")
    if REFERENCE not in task.probes:
        raise Skipped("it has no reference to derive workspaces from")
    if not commands(task):
        raise Skipped("it has no `pytest` or `run` check")
    if not spec.git:
        raise Skipped("its workspace is not a git repository")
    if {str(spec.network), str(spec.grader_network)} - {"none", "open"}:
        raise Skipped("plain Docker cannot limit the network to a list of hosts")
    if spec.model_dump().get("services"):
        raise Skipped("it needs services")


def commands(task):
    """Returns the checks that run a command of the project, as dicts, by their place among all checks."""
    checks = (check.model_dump(exclude_none=True) for check in task.spec.checks)
    return {index: check for index, check in enumerate(checks) if "pytest" in check or "run" in check}


def command_line(check):
    if "run" in check:
        return check["run"]
    target = [] if check["pytest"] == "." else [check["pytest"]]
    return shlex.join(["python3", "-m", "pytest", *target])


def from_host(env):
    """Fills in ${VAR} and ${VAR:-fallback}. $${ is a literal ${."""

    def value(found):
        name, fallback = found.groups()
        if name is None:
            return "$"
        if name not in os.environ and fallback is None:
            raise Skipped(f"it needs the variable {name}")
        return os.environ.get(name) or fallback or ""

    return {name: re.sub(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}", value, text) for name, text in env.items()}


def write_file(file, content, mode=0o644):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)
    file.chmod(mode)


def write_tree(tree, folder):
    """Writes one of the task's sets of files, such as its grader or a probe."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path, entry in tree.items():
        target = folder / path
        if entry.kind == "folder":
            target.mkdir(parents=True, exist_ok=True)
        elif entry.kind == "link":
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(os.fsdecode(entry.read()))
        else:
            write_file(target, entry.read(), 0o755 if entry.executable else 0o644)
