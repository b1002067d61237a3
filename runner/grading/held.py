"""Which parts of the Changes a sealed grader does not get, because they could only serve to fool it."""

import io
import json
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from pathspec import GitIgnoreSpec

from runner.sandbox.archive import Member, ancestors
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.environment import Environment
from runner.task.model import REFERENCE, SOLVE_SCRIPT, Task

PYTEST_CONFIGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_NODE_RUNNERS = r"\b(npm|npx|yarn|pnpm|jest|vitest|mocha)\b"
# The files that decide how a check's command runs its tests.
_HARNESSES = {
    r"\bmake\b.*\b(test|check)": ["/Makefile", "/makefile", "/GNUmakefile"],
    r"\b(pytest|unittest)\b": [
        *("conftest.py", "sitecustomize.py", "usercustomize.py", "*.dist-info", "*.egg-info"),
        *(
            f"/{name}{ending}"
            for name in ("pytest", "_pytest", "pluggy", "unittest")
            for ending in ("", ".py")
        ),
        *PYTEST_CONFIGS,
    ],
    _NODE_RUNNERS: [".npmrc", "/node_modules", "jest.config.*", "vitest.config.*", ".mocharc.*"],
    r"\bcargo\b": ["/.cargo", "/.config/nextest.toml", "/rust-toolchain*"],
}
_TEST_SCRIPT = re.compile(r"[\w./-]*(?:test|check)[\w./-]*")
# Through these, a link could reach the grader's files without knowing their random path.
_FORBIDDEN_ROOTS = ("proc", "dev", "sys", "airlock", "tests", "logs")
_MAX_HOPS = 40


class Admitted:
    """The Changes as the grader gets them."""

    def __init__(self, environment: Environment, changes: Changes) -> None:
        self.environment, self.changes = environment, changes
        task = environment.task
        self._manifest = environment.manifest
        self._protected = GitIgnoreSpec.from_lines(task.spec.protect)
        self._harness = GitIgnoreSpec.from_lines(_harness_patterns(task))
        self._reports = {check.junit for check in task.spec.checks}
        self._toolchains = {
            path.removesuffix("/pyvenv.cfg") for path in self._manifest if path.endswith("/pyvenv.cfg")
        } | {"node_modules"} & self._manifest.keys()
        has_rules = task.spec.protect or self._toolchains or self._harness.patterns
        self._kept = {path for path in self._manifest if self._is_fixed(path)} if has_rules else set()
        self._above_kept = {parent for path in self._kept for parent in ancestors(path)}
        self.deleted = [path for path in changes.deleted if path not in self._kept | self._above_kept]

    @cached_property
    def tampered(self) -> list[str]:
        """Protected files that the agent edited or deleted."""
        if not self._protected.patterns:
            return []
        touched = [
            *(m.name for m, _ in self.changes.members() if m.name in self._manifest),
            *self.changes.deleted,
        ]
        files = (path for path in touched if is_edit(path) and self._manifest[path].kind != "folder")
        return [path for path in files if self._protected.match_file(path)]

    def members(self) -> Iterator[Member]:
        for member, content in self._past_the_rules():
            if not member.issym() or self.resolve(member.name) is not None:
                yield (
                    self._with_own_scripts((member, content))
                    if member.name == "package.json"
                    else (member, content)
                )

    def resolve(self, path: str) -> str | None:
        """The absolute path after the workspace's links. None if they loop, or could reach the grader."""
        workdir = self.environment.layout.workdir
        where, ahead, hops = workdir, path.split("/")[::-1], 0
        while ahead:
            step = ahead.pop()
            # Outside, the image's own links make `..` unpredictable.
            if step == ".." and not f"{where}/".startswith(f"{workdir}/") and not workdir.startswith(where):
                return None
            where = posixpath.normpath(posixpath.join(where, step))
            if not f"{where}/".startswith(f"{workdir}/"):
                if where.split("/")[1] in _FORBIDDEN_ROOTS and not workdir.startswith(where):
                    return None
            elif (target := self._links.get(where[len(workdir) + 1 :])) is not None:
                if (hops := hops + 1) > _MAX_HOPS:
                    return None
                where = "/" if target.startswith("/") else posixpath.dirname(where)
                ahead += target.split("/")[::-1]
        return where

    @cached_property
    def _links(self) -> dict[str, str]:
        links = {path: node.content for path, node in self._manifest.items() if node.kind == "link"}
        for path in self.deleted:
            links.pop(path, None)
        for member, _ in self._past_the_rules():
            links.pop(member.name, None)
            if member.issym():
                links[member.name] = member.linkname
        return links

    def _past_the_rules(self) -> Iterator[Member]:
        for member, content in self.changes.members():
            path = member.name
            replaces_a_parent = path in self._above_kept and not member.isdir()
            # Bytecode could stand in for a protected source file.
            is_stale = path in self._reports or "__pycache__" in path.split("/")
            if not (replaces_a_parent or is_stale or self._is_fixed(path) or self._shadows_kept(path)):
                yield member, content

    def _is_fixed(self, path: str) -> bool:
        if self._protected.match_file(path) or self._harness.match_file(path):
            return True
        return bool(self._toolchains) and not self._toolchains.isdisjoint((path, *ancestors(path)))

    def _shadows_kept(self, path: str) -> bool:
        """Python prefers a package or an extension module to a .py file of the same name."""
        if not self._kept or path in self._manifest:
            return False
        stem = re.sub(r"(/__init__\.py|(\.[\w-]+)?\.so)$", "", path)
        return stem != path and f"{stem}.py" in self._kept

    def _with_own_scripts(self, item: Member) -> Member:
        """package.json keeps the agent's edits, apart from those to how tests are run."""
        member, content = item
        task = self.environment.task
        if not any(re.search(_NODE_RUNNERS, check.run or "") for check in task.spec.checks):
            return item
        original = self.environment.original(member.name, 1 << 20) or b"{}"
        try:
            ours, theirs = json.loads(original), json.loads(content.read(1 << 20) if content else b"")
            tests = {key: value for key, value in ours.get("scripts", {}).items() if "test" in key}
            others = {key: value for key, value in theirs.get("scripts", {}).items() if "test" not in key}
            theirs = {key: value for key, value in theirs.items() if key not in ("jest", "mocha")}
            theirs |= {key: ours[key] for key in ("jest", "mocha") if key in ours} | {
                "scripts": others | tests
            }
            data = json.dumps(theirs, indent=2).encode()
        except (ValueError, AttributeError, RecursionError):
            data = original
        member.type, member.linkname, member.size = b"0", "", len(data)
        return member, io.BytesIO(data)


def _harness_patterns(task: Task) -> list[str]:
    """A file that the reference itself changes is part of the work, and is not held."""
    patterns = []
    for command in filter(None, (check.run for check in task.spec.checks)):
        patterns += [p for pattern, files in _HARNESSES.items() if re.search(pattern, command) for p in files]
        named = (word.removeprefix("./") for word in _TEST_SCRIPT.findall(command))
        patterns += [f"/{path}" for path in named if path in task.template]
    reference = task.probes.get(REFERENCE, {})
    script = reference[SOLVE_SCRIPT].read().decode(errors="replace") if SOLVE_SCRIPT in reference else ""

    def is_work(pattern: str) -> bool:
        is_named = re.search(rf"(?<![\w.-]){re.escape(pattern.lstrip('/'))}(?![\w-])", script)
        if is_named and pattern.lstrip("/") not in ("pytest", "unittest"):
            return True
        matched = GitIgnoreSpec.from_lines([pattern]).match_files(reference)
        return any(
            p not in task.template or task.template[p].read() != reference[p].read()
            for p in map(str, matched)
        )

    return [pattern for pattern in dict.fromkeys(patterns) if not is_work(pattern)]
