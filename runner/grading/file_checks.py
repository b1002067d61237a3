"""Checks on files and on the final message. They run on the host, before any of the agent's code."""

import hashlib
import posixpath
import re
from dataclasses import dataclass

from runner.grading.held import Admitted
from runner.sandbox.container import Container
from runner.sandbox.environment import Environment
from runner.task.checks import Check
from runner.text import one_line

MAX_FILE_BYTES = 8 << 20


@dataclass(frozen=True)
class Found:
    # None for a folder, and for a link that leads nowhere that a check may look.
    content: bytes | None = None
    is_dead_link: bool = False
    is_unchanged: bool = False


def find_in_changes(admitted: Admitted, path: str) -> Found | None:
    environment = admitted.environment
    inside = environment.layout.workdir + "/"
    resolved = admitted.resolve(path) or ""
    real = resolved.removeprefix(inside)
    found = _find_literally(admitted, real) if resolved.startswith(inside) else None
    if real == path:
        return found
    own = _find_literally(admitted, path)
    if found is None:
        return own and Found(is_dead_link=True)
    return Found(found.content, is_unchanged=found.is_unchanged and bool(own and own.is_unchanged))


def _find_literally(admitted: Admitted, path: str) -> Found | None:
    is_unchanged = not any(gone == path or gone.startswith(path + "/") for gone in admitted.deleted)
    for member, content in admitted.members():
        if member.name == path:
            return Found(content.read(MAX_FILE_BYTES + 1) if content else None)
        is_unchanged &= not member.name.startswith(path + "/")
    if path not in admitted.environment.manifest or path in admitted.deleted:
        return None
    return Found(admitted.environment.original(path, MAX_FILE_BYTES + 1), is_unchanged=is_unchanged)


def find_in_container(environment: Environment, container: Container, path: str) -> Found | None:
    """For snapshot and live grading, before the grader's files arrive."""
    where = posixpath.join(environment.layout.workdir, path)
    member = container.stat(where)
    for _ in range(8):
        if member is None or not member.issym():
            break
        where = posixpath.join(posixpath.dirname(where), member.linkname)
        if (member := container.stat(where)) is None:
            return Found(is_dead_link=True)
    if member is None:
        return None
    content = container.read(where, MAX_FILE_BYTES + 1)
    if path.startswith("/"):
        with Container(environment.engine, environment.image) as pristine:
            return Found(content, member.issym(), content == pristine.read(path, MAX_FILE_BYTES + 1))
    node = environment.manifest.get(path)
    is_unchanged = bool(
        node and (node.content == hashlib.sha256(content).hexdigest() if content else not node.size)
    )
    return Found(content, member.issym(), is_unchanged)


def file_problem(check: Check, found: Found | None) -> str | None:
    if check.wants_no_file:
        return "it is still there" if found else None
    if found is None:
        return "there is no such file"
    if found.is_dead_link:
        return "it is a link that leads to no file in the workspace"
    if check.unchanged is not None and found.is_unchanged != check.unchanged:
        return "it was changed" if check.unchanged else "it was not changed"
    if check.contains is None and check.equals is None and check.matches is None:
        return None
    if found.content is None:
        return "it is not a regular file"
    if len(found.content) > MAX_FILE_BYTES:
        return f"it is over {MAX_FILE_BYTES >> 20} MiB, too large for a file check"
    text = found.content.decode(errors="replace").replace("\r\n", "\n")
    if check.contains is not None and check.contains not in text:
        return f"it does not contain {check.contains!r}; it holds {_quoted(text)}"
    if check.equals is not None and text.rstrip() != check.equals.rstrip():
        return f"expected {_quoted(check.equals)}, found {_quoted(text)}"
    if check.matches is not None and not re.search(check.matches, text):
        return f"it holds {_quoted(text)}, which does not match {check.matches}"
    return None


def answer_problem(pattern: str, message: str, prompt: str) -> str | None:
    if re.search(pattern, message.replace(prompt.strip(), "")):
        return None
    return f"the final message does not match; it was {_quoted(message[-300:])}"


def output_problem(expected: str, actual: bytes) -> str | None:
    def trimmed(text: str) -> list[str]:
        return [line.rstrip() for line in text.rstrip().split("\n")]

    text = actual.decode(errors="replace")
    return (
        None if trimmed(text) == trimmed(expected) else f"expected {_quoted(expected)}, got {_quoted(text)}"
    )


def _quoted(text: str) -> str:
    return one_line(repr(text[:400]), 300)
