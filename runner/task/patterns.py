"""Matches paths against .gitignore patterns, from a task's own lists and from real ignore files."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator

IGNORE_FILE = ".gitignore"
# This captures a line without its unescaped trailing spaces. A line that ends in a stray backslash fails.
_PATTERN = re.compile(r"((?: *(?:\\.|[^\\ ]))*) *", re.DOTALL)


def can_match(pattern: str) -> bool:
    """Returns False for a pattern that git accepts but never matches, such as ./build or a Windows path."""
    without_escapes = re.sub(r"\\\W", "", pattern)
    has_several_lines = re.search(r"\n.", without_escapes)
    if "\\" in without_escapes or has_several_lines or _has_impossible_component(pattern):
        return False
    try:
        return any(line.include is not None for line in GitIgnoreSpec.from_lines([pattern]).patterns)
    except ValueError:
        return False


def _has_impossible_component(pattern: str) -> bool:
    components = pattern.removeprefix("!").removeprefix("/").removesuffix("/").split("/")
    return any(component in ("", ".", "..") for component in components)


def _valid_pattern(pattern: str) -> str:
    if not can_match(pattern):
        raise ValueError(
            f"'{pattern}' is not a pattern that can match a path. "
            "Write it as a line of .gitignore, like build/ or /src/*.c"
        )
    return pattern


PathPattern = Annotated[str, AfterValidator(_valid_pattern)]


def ignore_file_text(data: bytes) -> str:
    """Decodes a .gitignore as git does, which skips a UTF-8 byte order mark but does not read UTF-16."""
    return data.decode("utf-8-sig", errors="replace")


def literal(path: str) -> str:
    """Returns the pattern that matches one path and what lies under it."""
    return "/" + re.sub(r"[*?[\\]| \Z", r"\\\g<0>", _with_plain_spaces(path))


def _with_plain_spaces(text: str) -> str:
    """Turns line breaks, and white space at the end of a name, into plain spaces.

    pathspec's wildcards stop at a line break, and it strips all trailing white space but an escaped space.
    """
    return re.sub(r"\n|\s(?=/|\Z)", " ", text)


class PathPatterns:
    """Holds a task's patterns. `path in patterns` is true if they match the path or a folder above it.

    A folder's own path ends in a slash. Unlike in git, a `!` line can take a path out of a matched folder.
    """

    def __init__(self, lines: Iterable[str]) -> None:
        self._spec = GitIgnoreSpec.from_lines(lines)

    def __contains__(self, path: str) -> bool:
        return self._spec.match_file(_with_plain_spaces(path))


class IgnoreRules:
    """Decides, as git does, which paths the .gitignore files of a tree cover. It takes their texts by path.

    pathspec lets a line that matches a folder decide for all below it, which goes wrong once a later line
    starts with `!`. So each line is matched here against one level of the path at a time.
    """

    def __init__(self, files: Mapping[str, str]) -> None:
        self._texts_by_folder = {posixpath.dirname(path): text for path, text in files.items()}
        self._lines_by_folder: dict[str, list[_IgnoreLine]] = {}
        # This remembers what `root` returns for each folder seen so far.
        self._roots: dict[str, str | None] = {"": None}

    def root(self, path: str, is_folder: bool = False) -> str | None:
        """Returns the outermost ignored path that is or holds `path`, or None if git would track it."""
        if not self._texts_by_folder:
            return None
        parent = posixpath.dirname(path)
        self._remember_roots_down_to(parent)
        return self._root_given_parent(path, is_folder)

    def _remember_roots_down_to(self, folder: str) -> None:
        # This is a loop because an agent can nest folders deeper than Python can recurse.
        unseen = []
        while folder not in self._roots:
            unseen.append(folder)
            folder = posixpath.dirname(folder)
        for folder in reversed(unseen):
            self._roots[folder] = self._root_given_parent(folder, is_folder=True)

    def _root_given_parent(self, path: str, is_folder: bool) -> str | None:
        if parents_root := self._roots[posixpath.dirname(path)]:
            return parents_root
        return path if self._is_ignored_itself(path, is_folder) else None

    def _is_ignored_itself(self, path: str, is_folder: bool) -> bool:
        """Lets the last matching line of the nearest ignore file decide."""
        folder = path
        while folder:
            folder = posixpath.dirname(folder)
            relative_path = _bytewise(path[len(folder) :].lstrip("/"))
            for line in reversed(self._lines_of(folder)):
                if (is_folder or not line.folders_only) and line.regex.fullmatch(relative_path):
                    return not line.is_negated
        return False

    def _lines_of(self, folder: str) -> list["_IgnoreLine"]:
        if folder in self._texts_by_folder and folder not in self._lines_by_folder:
            patterns = _patterns_of(self._texts_by_folder[folder])
            self._lines_by_folder[folder] = [_IgnoreLine(pattern) for pattern in patterns]
        return self._lines_by_folder.get(folder, [])


def _patterns_of(text: str) -> Iterator[str]:
    """Yields the lines of an ignore file that can match something, without their trailing spaces."""
    # A lone CR does not end a line: the usual ignore file for macOS has one inside a character class.
    for line in re.split(r"\r?(?:\n|\Z)", text):
        found = _PATTERN.fullmatch(line)
        if found and not line.startswith("#") and not _has_impossible_component(found[1]):
            yield found[1]


def _bytewise(text: str) -> str:
    """Returns one character for each byte of the text, since git's `?` and `[...]` match single bytes."""
    return text.encode(errors="surrogateescape").decode("latin-1")


class _IgnoreLine:
    """Holds one line of an ignore file, compiled to a regular expression."""

    def __init__(self, text: str) -> None:
        # Importing this here saves start-up time, since most commands never read a .gitignore.
        from wcmatch import glob

        self.is_negated = text.startswith("!")
        self.folders_only = text.endswith("/")
        pattern = _bytewise(text).removeprefix("!").removesuffix("/")
        pattern = re.sub(r"\*{3,}", "**", pattern)
        # A slash ties the pattern to its file's folder. Without one, it matches at any depth.
        pattern = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
        regexes, _ = glob.translate(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
        self.regex = re.compile("|".join(regexes))
