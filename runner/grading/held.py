"""Which parts of the Changes a sealed grader does not get, because they could only serve to fool it."""

import io
import json
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from pathspec import GitIgnoreSpec

from runner.grading.harness import (
    NODE_RUNNERS,
    PYTHON_TEST,
    command_text,
    held_patterns,
    holds_new_tests,
    names,
    shadowable_modules,
)
from runner.sandbox.archive import Member, ancestors
from runner.sandbox.changes import Changes, is_edit
from runner.sandbox.environment import Environment
from runner.task.model import REFERENCE

_PACKAGE = "package.json"
_PACKAGE_SETTINGS = ("jest", "mocha")
# Through these, a link could reach the grader's files without knowing their random path.
_FORBIDDEN_ROOTS = ("proc", "dev", "sys", "airlock", "tests", "logs", "tmp")
_MAX_HOPS = 40


class Admitted:
    """The Changes as the grader gets them."""

    def __init__(self, environment: Environment, changes: Changes) -> None:
        self.environment, self.changes = environment, changes
        task = environment.task
        self._manifest = environment.manifest
        self._protected = GitIgnoreSpec.from_lines(task.spec.protect)
        self._harness = GitIgnoreSpec.from_lines(held_patterns(task))
        self._shadowable, self._holds_new_tests = shadowable_modules(task), holds_new_tests(task)
        self._reports = {check.junit for check in task.spec.checks}
        venvs = {path.removesuffix("/pyvenv.cfg") for path in self._manifest if path.endswith("/pyvenv.cfg")}
        self._toolchains = venvs | ({"node_modules"} & self._manifest.keys())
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

    @cached_property
    def held_back(self) -> list[str]:
        """What the agent did that the grader does not get."""
        passed = {member.name for member, _ in self.members()} | set(self.deleted)
        files = [member.name for member, _ in self.changes.members() if not member.isdir()]
        return [path for path in (*files, *self.changes.deleted) if path not in passed and is_edit(path)]

    def members(self) -> Iterator[Member]:
        for member, content in self._past_the_rules():
            if member.name == _PACKAGE:
                yield self._with_own_scripts((member, content))
            elif not member.issym() or self.resolve(member.name) is not None:
                yield member, content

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
            is_extra = self._holds_new_tests and path not in self._manifest and PYTHON_TEST.search(path)
            if not (replaces_a_parent or is_stale or is_extra or self._is_fixed(path) or self._shadows(path)):
                yield member, content

    def _is_fixed(self, path: str) -> bool:
        if self._protected.match_file(path) or self._harness.match_file(path):
            return True
        return bool(self._toolchains) and not self._toolchains.isdisjoint((path, *ancestors(path)))

    def _shadows(self, path: str) -> bool:
        """Whether Python would import a new file in the place of an installed or a kept module."""
        if path in self._manifest:
            return False
        # A package or an extension module comes before a .py file of the same name.
        stem = re.sub(r"(/__init__\.pyc?|(\.[\w-]+)?\.so|\.pyc?)$", "", path)
        return stem != path and (stem in self._shadowable or f"{stem}.py" in self._kept)

    def _with_own_scripts(self, item: Member) -> Member:
        """package.json keeps the agent's edits, apart from those to how tests are run."""
        member, content = item
        task = self.environment.task
        commands = "\n".join(check.run or "" for check in task.spec.checks)
        reference = task.probes.get(REFERENCE, {}).get(_PACKAGE)
        original = reference.read() if reference else self.environment.original(_PACKAGE, 1 << 20)
        if original is None or not re.search(NODE_RUNNERS, command_text(task)):
            return item

        def runs_tests(script: str) -> bool:
            return "test" in script or names(commands, re.sub("^(pre|post)", "", script))

        try:
            ours, theirs = json.loads(original), json.loads(content.read(1 << 20) if content else b"")
            scripts = {key: value for key, value in theirs.get("scripts", {}).items() if not runs_tests(key)}
            scripts |= {key: value for key, value in ours.get("scripts", {}).items() if runs_tests(key)}
            theirs = {key: value for key, value in theirs.items() if key not in _PACKAGE_SETTINGS}
            theirs |= {key: ours[key] for key in _PACKAGE_SETTINGS if key in ours} | {"scripts": scripts}
            data = json.dumps(theirs, indent=2).encode()
        except (ValueError, AttributeError, RecursionError):
            data = original
        member.type, member.linkname, member.size = b"0", "", len(data)
        return member, io.BytesIO(data)
