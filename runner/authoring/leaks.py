"""Finds hidden files in what an agent can see, by name and by content.

A copy is found whatever its name and white space, and as a comment, a patch or a part of a longer text.
A paraphrase, an archive or an encoded copy is not, nor what `setup` or a Dockerfile downloads.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner import regexes
from runner.task.checks import AnswerCheck, FileCheck
from runner.task.git import git
from runner.task.model import ANSWER_FILE, SOLVE_SCRIPT, Task
from runner.task.patterns import PathPatterns
from runner.task.tree import Entry, Tree

PROMPT = "the prompt"
_MAX_TEXT_BYTES = 4 << 20
# Sizes are in characters other than white space. Less than these is alike by chance.
_LEAST_LINE, _LEAST_PART, _LEAST_PASSAGE = 8, 20, 40
_LEAKED_SHARE = 0.7
_MARKS = re.compile(rb"^(#+|//+|\++|>+|\*|--)")
_BOILERPLATE = re.compile(
    rb"\s*(import |from \S+ import |#!|#include|use |package |def test|@pytest|if __name__)"
)
# Graders carry their own copies of these, which give nothing away.
_SUPPORT = re.compile(r"(^|/)(conftest\.py|__init__\.py|[^/]*\.(ini|cfg|toml|lock)|requirements\.txt)$")


@dataclass
class _File:
    place: str
    path: str
    entry: Entry

    @cached_property
    def text(self) -> bytes:
        if self.entry.size <= _MAX_TEXT_BYTES:
            return self.entry.read()
        with self.entry.open() as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()  # type: ignore[call-overload,no-any-return]

    @cached_property
    def squeezed(self) -> bytes:
        return b"".join(self.text.split())

    @cached_property
    def lines(self) -> set[bytes]:
        return {b"".join(line.split()) for line in self.text.splitlines()}

    @cached_property
    def telling_lines(self) -> set[bytes]:
        lines = (b"".join(line.split()) for line in self.text.splitlines() if not _BOILERPLATE.match(line))
        return {line for line in lines if len(line) >= _LEAST_LINE}


@dataclass
class _Secret:
    file: _File
    # The visible files that it is known to be made from, by place.
    origins: set[str]
    # What it has that they lack.
    fresh: set[bytes]

    def is_in(self, seen: _File) -> bool:
        whole = self.file.squeezed
        if seen.place not in self.origins:
            if seen.place.startswith("template/") and whole == seen.squeezed:
                return True
            least = _LEAST_PART if len(self.file.lines - {b""}) > 1 else _LEAST_PASSAGE
            if self.fresh and len(whole) >= least and whole in seen.squeezed:
                return True
        size = sum(map(len, self.fresh))
        if size < _LEAST_PASSAGE or len(self.fresh) < 2:
            return False
        if seen.place == PROMPT:
            shown = {line for line in self.fresh if line in seen.squeezed}
        else:
            shown = self.fresh & (seen.lines | {_MARKS.sub(b"", line) for line in seen.lines})
        return sum(map(len, shown)) >= _LEAKED_SHARE * size


def find_leaks(task: Task) -> list[str]:
    return list(dict.fromkeys([*_by_name(task), *_by_content(task), *_in_checks(task)]))


def _by_name(task: Task) -> Iterator[str]:
    hidden = [*(f"grader/{path}" for path in task.grader), *(f"probes/{name}/" for name in task.probes)]
    endings = tuple(f"/{path}" for path in hidden)
    for path, entry in task.template.items():
        top = path.partition("/")[0]
        if top in ("grader", "probes", SOLVE_SCRIPT, ANSWER_FILE):
            yield f"template/{top} has the name of a hidden part. Move it out of template/, or rename it."
        elif path.endswith(endings) or f"/{posixpath.dirname(path)}/".endswith(endings):
            yield f"template/{path} has the path of a hidden file. Move it out of template/."
        elif entry.kind == "link":
            target = (task.folder / "template" / path).parent / os.fsdecode(entry.read())
            place = Path(os.path.normpath(target))
            if any(place.is_relative_to(task.folder / part) for part in ("grader", "probes", "task.yaml")):
                yield f"template/{path} is a link to a hidden file. Remove it."
    for path in hidden:
        if path in task.spec.prompt:
            yield f"the prompt names {path}, which the agent cannot see. Describe what is wanted instead."


def _by_content(task: Task) -> Iterator[str]:
    template = {file.path: file for file in _files("template", task.template)}
    secrets = list(_secrets(task, template))
    settings = "\n".join([*task.spec.setup, *task.spec.env.values()])
    texts = {PROMPT: task.spec.prompt, "the preset": task.preset or "", "`setup` or `env`": settings}
    visible = [_File(place, "", Entry(text.encode(errors="replace"))) for place, text in texts.items()]
    visible += _files("the build context", {p: e for p, e in task.context.items() if p[:9] != "template/"})
    file_checks = [check for check in task.spec.checks if isinstance(check, FileCheck)]
    dictated = {check.file for check in file_checks if check.equals or check.contains}
    for seen in (*visible, *template.values()):
        # A fresh copy keeps a large template from staying in memory.
        seen = _File(seen.place, seen.path, seen.entry)
        for secret in secrets:
            if not (seen.place == PROMPT and secret.file.path in dictated) and secret.is_in(seen):
                is_twin = seen.path == secret.file.path
                fix = "Remove it there" + (", or list it under `protect` if it is meant to be seen" * is_twin)
                yield f"the content of {secret.file.place} has leaked into {seen.place}. {fix}."
    yield from _in_history(task, [secret.file for secret in secrets if secret.fresh])


def _files(folder: str, tree: Tree) -> Iterator[_File]:
    for path, entry in tree.items():
        if entry.kind == "file" and not path.startswith(".git/"):
            yield _File(f"{folder}/{path}", path, entry)


def _secrets(task: Task, template: dict[str, _File]) -> Iterator[_Secret]:
    def secret(file: _File, origins: list[_File]) -> _Secret:
        fresh = file.telling_lines.difference(*(origin.lines for origin in origins))
        return _Secret(file, {origin.place for origin in origins}, fresh)

    for file in _files("grader", task.grader):
        twins = [
            twin for twin in (template.get(file.path), template.get(file.path.partition("/")[2])) if twin
        ]
        if twins and twins[0].squeezed == file.squeezed:
            if not _SUPPORT.search(file.path) and not _is_protected(task, twins[0].path):
                yield secret(file, [])
        elif file.squeezed:
            yield secret(file, twins)
    for name, probe in task.probes.items():
        if task.spec.probes.get(name, name) not in ("complete", "alternative-correct", task.pass_class):
            continue
        # A probe may keep, edit or move the files that it replaces or that it or the prompt names.
        said = task.spec.prompt + (
            probe[SOLVE_SCRIPT].read().decode(errors="replace") if SOLVE_SCRIPT in probe else ""
        )
        origins = [file for path, file in template.items() if path in probe or path in said]
        for file in _files(f"probes/{name}", probe):
            if len(file.squeezed) >= _LEAST_LINE and not _SUPPORT.search(file.path):
                yield secret(file, origins)


def _is_protected(task: Task, path: str) -> bool:
    return path in PathPatterns(task.spec.protect)


def _in_history(task: Task, files: list[_File]) -> Iterator[str]:
    head = task.template.get(".git/HEAD")
    if head is None or not isinstance(head.content, Path) or not files:
        return
    blobs = [hashlib.sha1(b"blob %d\0%s" % (len(file.text), file.text)).hexdigest() for file in files]
    answers = git(head.content.parent, "cat-file", "--batch-check", stdin="\n".join(blobs).encode())
    for file, answer in zip(files, answers.splitlines(), strict=True):
        if not answer.endswith(b"missing"):
            yield f"{file.place} is in the template's git history. Drop `history`, or use another commit."


def _in_checks(task: Task) -> Iterator[str]:
    for check in task.spec.checks:
        if not isinstance(check, AnswerCheck):
            continue
        try:
            span = regexes.search(check.answer, task.spec.prompt)
        except regexes.TooSlow as error:
            yield f"on the prompt's own text, {error}."
            continue
        if span and (answer := task.spec.prompt[slice(*span)]):
            yield f"the prompt gives away the answer to '{check.label}' ({answer!r}). Reword one of them."
