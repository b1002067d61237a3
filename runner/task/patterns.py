"""Path patterns with the syntax and meaning of .gitignore."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator

IGNORE_FILE = ".gitignore"
# A line without its unescaped trailing spaces. A stray backslash at its end makes it void.
_PATTERN = re.compile(r"((?: *(?:\\.|[^\\ ]))*) *", re.DOTALL)


def can_match(pattern: str) -> bool:
    """False for what .gitignore takes in silence and never matches, such as ./build or a Windows path."""
    if _has_void_step(pattern.removeprefix("!")) or re.search(r"\\|\n.", re.sub(r"\\\W", "", pattern)):
        return False
    try:
        return any(line.include is not None for line in GitIgnoreSpec.from_lines([pattern]).patterns)
    except ValueError:
        return False


def _has_void_step(pattern: str) -> bool:
    return not {"", ".", ".."}.isdisjoint(pattern.removeprefix("/").removesuffix("/").split("/"))


def _valid(pattern: str) -> str:
    if not can_match(pattern):
        raise ValueError(
            f"'{pattern}' is not a pattern that can match a path. "
            "Write it as a line of .gitignore, like build/ or /src/*.c"
        )
    return pattern


PathPattern = Annotated[str, AfterValidator(_valid)]


def literal(path: str) -> str:
    """Returns the pattern that matches one path and what lies under it."""
    return "/" + re.sub(r"[*?[\\]| \Z", r"\\\g<0>", _with_plain_spaces(path))


def _with_plain_spaces(text: str) -> str:
    """pathspec's wildcards stop at a line break, and it strips all white space but an escaped blank."""
    return re.sub(r"\n|\s(?=/|\Z)", " ", text)


class PathPatterns:
    """A list of patterns. `path in patterns` holds if they match the path or a folder above it.

    A folder's own path ends in a slash. Unlike in git, a `!` line can take a path out of a matched folder.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self._spec = GitIgnoreSpec.from_lines(lines)

    def __contains__(self, path: str) -> bool:
        return self._spec.match_file(_with_plain_spaces(path))


class IgnoreRules:
    """The .gitignore files of a whole tree, given by path. They decide as git does.

    pathspec lets a line that matches a folder decide for all below it, which goes wrong once a later line
    starts with `!`. So each line is matched here against one level of the path at a time.
    """

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = {posixpath.dirname(path): text for path, text in files.items()}
        self._lines: dict[str, list[_Line]] = {}
        self._roots: dict[str, str | None] = {"": None}

    def root(self, path: str, is_folder: bool = False) -> str | None:
        """Returns the outermost ignored path that is or holds `path`, or None if git would track it."""
        if not self._files:
            return None
        parent = folder = posixpath.dirname(path)
        unknown = []
        while folder not in self._roots:
            unknown.append(folder)
            folder = posixpath.dirname(folder)
        for folder in reversed(unknown):
            self._roots[folder] = self._roots[posixpath.dirname(folder)] or self._own_root(folder, True)
        return self._roots[parent] or self._own_root(path, is_folder)

    def _own_root(self, path: str, is_folder: bool) -> str | None:
        """The last matching line of the nearest file decides."""
        folder = path
        while folder:
            folder = posixpath.dirname(folder)
            inner = _bytewise(path[len(folder) :].lstrip("/"))
            for line in reversed(self._lines_of(folder)):
                if (is_folder or not line.folders_only) and line.matches(inner):
                    return None if line.is_negated else path
        return None

    def _lines_of(self, folder: str) -> list["_Line"]:
        if folder in self._files and folder not in self._lines:
            self._lines[folder] = [_Line(pattern) for pattern in _patterns_of(self._files[folder])]
        return self._lines.get(folder, [])


def _patterns_of(text: str) -> Iterator[str]:
    # A lone CR ends no line: the usual file for macOS has one inside a class.
    for line in re.split(r"\r?(?:\n|\Z)", text):
        found = _PATTERN.fullmatch(line)
        if found and not line.startswith("#") and not _has_void_step(found[1].removeprefix("!")):
            yield found[1]


def _bytewise(text: str) -> str:
    """To git, `?` and a class stand for one byte."""
    return text.encode(errors="surrogateescape").decode("latin-1")


class _Line:
    def __init__(self, text: str) -> None:
        # Imported here, since most commands never read a .gitignore.
        from wcmatch import glob

        self.is_negated, self.folders_only = text.startswith("!"), text.endswith("/")
        pattern = re.sub(r"\*{3,}", "**", _bytewise(text).removeprefix("!").removesuffix("/"))
        pattern = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
        regexes, _ = glob.translate(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        self.matches = re.compile("|".join(regexes)).fullmatch
