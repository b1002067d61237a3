"""Finds a task's hidden files, which are its grader and its solutions, in what an agent can see.

A copy is found whatever its name and white space, and as a comment, a patch or a part of a longer text.
A paraphrase, an archive or an encoded copy is not found, nor is anything that `setup` or a Dockerfile
downloads.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner import regexes
from runner.authoring.commands import solve_script_text
from runner.authoring.from_commit.history import is_changelog, is_documentation
from runner.task.checks import AnswerCheck, FileCheck
from runner.task.git import git
from runner.task.model import ANSWER_FILE, REFERENCE, SOLVE_SCRIPT, Task
from runner.task.patterns import PathPatterns
from runner.task.tree import Entry, Tree

_PROMPT_LABEL = "the prompt"
# A larger file is compared by its hash alone.
_MAX_TEXT_BYTES = 4 << 20
# These sizes leave out white space. Shorter texts can be alike by chance.
_MIN_LINE_BYTES = 8
_MIN_MULTILINE_FILE_BYTES = 20
_MIN_PASSAGE_BYTES = 40
_MIN_PASSAGE_LINES = 2
# A file has leaked if this share of its new lines, by size, can be seen.
_LEAKED_SHARE = 0.7
# These start a line of a comment, a patch or a quotation.
_LINE_PREFIX = re.compile(rb"^(#+|//+|\++|>+|\*|--)")
_BOILERPLATE = re.compile(
    rb"\s*(import |from \S+ import |#!|#include|use |package |def test|@pytest|if __name__)"
)
# Graders carry their own copies of these files, which give nothing away.
_SUPPORT_FILE = re.compile(r"(^|/)(conftest\.py|__init__\.py|[^/]*\.(ini|cfg|toml|lock)|requirements\.txt)$")


@dataclass
class _ComparedFile:
    """Holds a file, or a text such as the prompt, in the forms in which it is compared with others."""

    # Messages call the file by this, as in `grader/test_calc.py` or `the prompt`.
    label: str
    # This is relative to the file's own tree. It is empty for a text that is no file.
    path: str
    entry: Entry

    @cached_property
    def content(self) -> bytes:
        if self.entry.size <= _MAX_TEXT_BYTES:
            return self.entry.read()
        with self.entry.open() as file:
            file_hash: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return file_hash.encode()

    @cached_property
    def compact(self) -> bytes:
        """Returns the content without any white space."""
        return _without_white_space(self.content)

    @cached_property
    def lines(self) -> set[bytes]:
        return {_without_white_space(line) for line in self.content.splitlines()}

    @cached_property
    def distinctive_lines(self) -> set[bytes]:
        """Returns the lines that an unrelated file is unlikely to have."""
        lines = [line for line in self.content.splitlines() if not _BOILERPLATE.match(line)]
        return {line for line in map(_without_white_space, lines) if len(line) >= _MIN_LINE_BYTES}


class _HiddenFile:
    """Recognises copies of a file that the agent must not see.

    `origins` are the template's files that the hidden file is made from. Their lines are no secret.
    """

    def __init__(self, file: _ComparedFile, origins: Sequence[_ComparedFile]) -> None:
        self.file = file
        self._origin_labels = {origin.label for origin in origins}
        self.new_lines = file.distinctive_lines.difference(*(origin.lines for origin in origins))

    def has_leaked_into(self, visible: _ComparedFile) -> bool:
        return self._is_whole_in(visible) or self._is_mostly_in(visible)

    def _is_whole_in(self, visible: _ComparedFile) -> bool:
        if visible.label in self._origin_labels:
            return False
        whole = self.file.compact
        if visible.label.startswith("template/") and whole == visible.compact:
            return True
        is_multiline = len(self.file.lines - {b""}) > 1
        min_bytes = _MIN_MULTILINE_FILE_BYTES if is_multiline else _MIN_PASSAGE_BYTES
        return bool(self.new_lines) and len(whole) >= min_bytes and whole in visible.compact

    def _is_mostly_in(self, visible: _ComparedFile) -> bool:
        new_bytes = sum(map(len, self.new_lines))
        if new_bytes < _MIN_PASSAGE_BYTES or len(self.new_lines) < _MIN_PASSAGE_LINES:
            return False
        if visible.label == _PROMPT_LABEL:
            # Prose may quote a line in the middle of a sentence.
            leaked_lines = {line for line in self.new_lines if line in visible.compact}
        else:
            unprefixed_lines = {_LINE_PREFIX.sub(b"", line) for line in visible.lines}
            leaked_lines = self.new_lines & (visible.lines | unprefixed_lines)
        return sum(map(len, leaked_lines)) >= _LEAKED_SHARE * new_bytes


def find_leaks(task: Task) -> list[str]:
    """Returns a message for each leak, which says how to remove it."""
    template = {file.path: file for file in _files_of("template", task.template)}
    hidden_files = [*_hidden_grader_files(task, template), *_hidden_solution_files(task, template)]
    leaks = [
        *_leaks_by_name(task),
        *_leaks_by_content(task, hidden_files),
        *_leaks_in_git_history(task, hidden_files),
        *_answers_in_prompt(task),
    ]
    return list(dict.fromkeys(leaks))


def _without_white_space(text: bytes) -> bytes:
    return b"".join(text.split())


def _files_of(folder_label: str, tree: Tree) -> Iterator[_ComparedFile]:
    for path, entry in tree.items():
        if entry.kind == "file" and not path.startswith(".git/"):
            yield _ComparedFile(f"{folder_label}/{path}", path, entry)


def _hidden_grader_files(task: Task, template: Mapping[str, _ComparedFile]) -> Iterator[_HiddenFile]:
    for file in _files_of("grader", task.grader):
        # The template may have an earlier version of the file, at the same path or one folder higher.
        paths = (file.path, file.path.partition("/")[2])
        counterparts = [template[path] for path in paths if path in template]
        if counterparts and counterparts[0].compact == file.compact:
            is_meant_to_be_seen = counterparts[0].path in PathPatterns(task.spec.protect)
            if not is_meant_to_be_seen and not _SUPPORT_FILE.search(file.path):
                yield _HiddenFile(file, origins=[])
        elif file.compact:
            yield _HiddenFile(file, origins=counterparts)


def _hidden_solution_files(task: Task, template: Mapping[str, _ComparedFile]) -> Iterator[_HiddenFile]:
    """Yields the files of the probes that pass. A wrong solution gives nothing away."""
    for name, probe in task.probes.items():
        if task.spec.probes.get(name, name) not in (REFERENCE, "alternative-correct", task.pass_class):
            continue
        # A probe may keep, edit or move the files that it replaces, or that its script or the prompt names.
        prompt_and_script = task.spec.prompt + solve_script_text(probe)
        origins = [file for path, file in template.items() if path in probe or path in prompt_and_script]
        for file in _files_of(f"probes/{name}", probe):
            # A commit's changelog entry and docs say what is wanted, as its prompt does.
            if task.spec.is_from_commit and (is_changelog(file.path) or is_documentation(file.path)):
                continue
            if len(file.compact) >= _MIN_LINE_BYTES and not _SUPPORT_FILE.search(file.path):
                yield _HiddenFile(file, origins)


def _leaks_by_name(task: Task) -> Iterator[str]:
    hidden_paths = [f"grader/{path}" for path in task.grader]
    hidden_paths += [f"probes/{name}/" for name in task.probes]
    endings = tuple(f"/{path}" for path in hidden_paths)
    for path, entry in task.template.items():
        top = path.partition("/")[0]
        if top in ("grader", "probes", SOLVE_SCRIPT, ANSWER_FILE):
            yield f"template/{top} has the name of a hidden part. Move it out of template/, or rename it."
        elif path.endswith(endings) or f"/{posixpath.dirname(path)}/".endswith(endings):
            yield f"template/{path} has the path of a hidden file. Move it out of template/."
        elif entry.kind == "link" and _links_to_hidden_part(task, path):
            yield f"template/{path} is a link to a hidden file. Remove it."
    for path in hidden_paths:
        if path in task.spec.prompt:
            yield f"the prompt names {path}, which the agent cannot see. Describe what is wanted instead."


def _links_to_hidden_part(task: Task, path: str) -> bool:
    link_folder = (task.folder / "template" / path).parent
    target = Path(os.path.normpath(link_folder / os.fsdecode(task.template[path].read())))
    return any(target.is_relative_to(task.folder / part) for part in ("grader", "probes", "task.yaml"))


def _leaks_by_content(task: Task, hidden_files: Sequence[_HiddenFile]) -> Iterator[str]:
    # A prompt has to spell out the content that a `file` check demands.
    dictated_paths = {
        check.file
        for check in task.spec.checks
        if isinstance(check, FileCheck) and (check.equals or check.contains)
    }
    for visible in _visible_files(task):
        for hidden in hidden_files:
            if visible.label == _PROMPT_LABEL and hidden.file.path in dictated_paths:
                continue
            if hidden.has_leaked_into(visible):
                fix = "Remove it there"
                if visible.path == hidden.file.path:
                    fix += ", or list it under `protect` if it is meant to be seen"
                yield f"the content of {hidden.file.label} has leaked into {visible.label}. {fix}."


def _visible_files(task: Task) -> Iterator[_ComparedFile]:
    """Yields all that an agent can see. Each is a new object, so a large template never stays in memory."""
    texts = {
        _PROMPT_LABEL: task.spec.prompt,
        "the preset": task.preset or "",
        "`setup` or `env`": "\n".join([*task.spec.setup, *task.spec.env.values()]),
    }
    for label, text in texts.items():
        yield _ComparedFile(label, "", Entry(text.encode(errors="replace")))
    context = {path: entry for path, entry in task.context.items() if not path.startswith("template/")}
    yield from _files_of("the build context", context)
    yield from _files_of("template", task.template)


def _leaks_in_git_history(task: Task, hidden_files: Sequence[_HiddenFile]) -> Iterator[str]:
    head = task.template.get(".git/HEAD")
    files = [hidden.file for hidden in hidden_files if hidden.new_lines]
    if head is None or not isinstance(head.content, Path) or not files:
        return
    blob_ids = "\n".join(_git_blob_id(file.content) for file in files)
    answers = git(head.content.parent, "cat-file", "--batch-check", stdin=blob_ids.encode())
    for file, answer in zip(files, answers.splitlines(), strict=True):
        if not answer.endswith(b"missing"):
            yield f"{file.label} is in the template's git history. Drop `history`, or use another commit."


def _git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def _answers_in_prompt(task: Task) -> Iterator[str]:
    for check in task.spec.checks:
        if not isinstance(check, AnswerCheck):
            continue
        try:
            span = regexes.search(check.answer, task.spec.prompt)
        except regexes.TooSlow as error:
            yield f"on the prompt's own text, {error}."
            continue
        if span is None:
            continue
        start, end = span
        if answer := task.spec.prompt[start:end]:
            yield f"the prompt gives away the answer to '{check.label}' ({answer!r}). Reword one of them."
