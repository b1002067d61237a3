"""Gets both sides' verdicts on the workspaces of one task."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from tests.differential import airlock
from tests.differential.judge import Judge
from tests.differential.scripts import Scripts
from tests.differential.task import require_comparable
from tests.differential.verdict import Broken, Skipped, Verdict
from tests.differential.workspaces import FIX, add_fix, add_workspaces


@dataclass
class Row:
    workspace: str
    project: Verdict
    airlock: Verdict

    @property
    def agrees(self):
        return self.project.status == self.airlock.status


@dataclass
class Comparison:
    """The rows of one task, or else the reason why it was skipped or broke."""

    task: str
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0
    skipped: str = ""
    broken: str = ""

    @property
    def failed(self):
        return bool(self.broken) or not all(row.agrees for row in self.rows)


def compare(task, patterns, jobs, out):
    """Works in a new folder under `out`, or in a temporary one if that is None."""
    started = time.monotonic()
    with ExitStack() as stack:
        out = out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        out.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{task.folder.name}-", dir=out))
        try:
            return Comparison(task.name, rows_of(task, patterns, jobs, folder), time.monotonic() - started)
        except Skipped as reason:
            return Comparison(task.name, skipped=str(reason))
        except Broken as reason:
            return Comparison(task.name, broken=str(reason))


def rows_of(task, patterns, jobs, folder):
    require_comparable(task)
    judge, scripts = Judge(task, airlock.build(task), folder), Scripts(task, folder / "scripts")
    add_fix(scripts)
    edits = judge.edits(scripts, FIX)
    if not edits:
        raise Skipped("its reference changes nothing that git would commit")
    names = add_workspaces(scripts, edits)
    names = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
    if not names:
        raise Skipped("none of its workspaces has such a name")

    project = project_verdicts(judge, scripts, names, jobs, folder)
    graded = airlock.verdicts(task, scripts, names, jobs, folder / "airlock")
    rows = [Row(name, project[name], graded[name]) for name in names]
    # Where nothing can pass, agreement shows nothing.
    if FIX in names and project[FIX].status != "pass" and graded[FIX].status != "pass":
        raise Broken(f"its reference fails on both sides: {project[FIX].reason}")
    return rows


def project_verdicts(judge, scripts, names, jobs, folder):
    with ThreadPoolExecutor(jobs) as pool:
        patches = list(pool.map(lambda name: judge.patch(scripts, name), names))
        # Workspaces that differ only in what was built give the same commit, which is tested once.
        logs = {}
        for name, patch in zip(names, patches, strict=True):
            (folder / f"{name}.patch").write_bytes(patch)
            logs.setdefault(patch, folder / f"{name}.log")
        verdicts = dict(zip(logs, pool.map(judge.verdict, logs, logs.values()), strict=True))
    return {name: verdicts[patch] for name, patch in zip(names, patches, strict=True)}
