"""Finds the names and texts that a commit's tests need, and that no agent could guess."""

import ast
import builtins
import keyword
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from runner.authoring.from_commit.history import CommitParts, is_documentation, text_of
from runner.text import backtick_fence, one_line

_MIN_TEXT_LENGTH = 4
# A shorter part of a message is likely to match by chance.
_MIN_FRAGMENT_LENGTH = 6
_MAX_ENTRIES = 40
_MAX_SUMMARY_LENGTH = 400
_COMMENT = re.compile(r"(?m)(^|\s)(#|//) .*|^\s*//.*")
_STRING = re.compile(r""""((?:[^"\n\\]|\\.)*)"|'((?:[^'\n\\]|\\.)*)'|`([^`\n]*)`""")
_NAME = re.compile(r"[A-Za-z_]\w+")
# These are the places in a message that a program fills in.
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[-+#\d.]*(?:\(\w+\))?[a-zA-Z]|\$\{?\w+\}?|\n")
# These are the parts of a regular expression that match other text than themselves.
_WILDCARD = re.compile(r"\\[a-zA-Z][*+?]?|\[[^\]]*\][*+?]?|(?<!\\)(?:\.[*+?]*|[()^$|*+?]|\{[\d,]+\})")
_DECLARING_WORDS = "pub|func|fn|export|function|type|const|var|impl|struct|enum|class"
_DECLARATION = (
    r"(?m)^(?P<comment>(?: *(?://|#\[).*\n)*)[ \t]*"
    r"(?P<code>(?:" + _DECLARING_WORDS + r")\b.*?\b{name}\b.*?)\s*[{{;]?\s*$"
)
_KNOWN_NAMES = {*dir(builtins), *keyword.kwlist, *sys.stdlib_module_names}


@dataclass(frozen=True)
class Interface:
    """Holds what a prompt must tell the agent. Each name is a line of Markdown."""

    names: list[str]
    texts: list[str]


class _Definition(NamedTuple):
    """Describes a class, a function or a method of Python."""

    signature: str
    parameters: set[str]
    docstring: str


def required_interface(parts: CommitParts) -> Interface:
    finder = _Finder(parts)
    return Interface(list(finder.names())[:_MAX_ENTRIES], list(dict.fromkeys(finder.texts()))[:_MAX_ENTRIES])


def code_span(text: str) -> str:
    fence = backtick_fence(text)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


class _Finder:
    """Compares one commit's tests with its sources before and after."""

    def __init__(self, parts: CommitParts) -> None:
        self._parts = parts
        self._sources = [path for path in parts.fix if path in parts.after and not is_documentation(path)]
        self._tests = {path: text_of(parts.after, path) for path in parts.changed_tests}
        self._test_words = {word for text in self._tests.values() for word in _words(text)}

    def names(self) -> Iterator[str]:
        """Yields each new or changed definition that the tests use, and then any other new name."""
        described = set()
        for path in self._sources:
            for line, names in self._new_definitions(path):
                described |= names
                yield line
        for path in self._sources:
            text = text_of(self._parts.after, path)
            for name in sorted(
                (_words(text) & self._test_words) - self._old_words - _KNOWN_NAMES - described
            ):
                if self._is_taken_from_the_code(name, path):
                    described.add(name)
                    declaration = re.search(_DECLARATION.format(name=name), text)
                    line = f"{code_span(declaration['code'] if declaration else name)} in {code_span(path)}"
                    comment = re.sub(
                        r"(?m)^ *(//[/!]?|#\[.*)", "", declaration["comment"] if declaration else ""
                    )
                    yield _with_summary(line, comment)

    def texts(self) -> Iterator[str]:
        """Yields the texts, substrings and patterns that the tests look for in the fix's new strings."""
        written = {
            text
            for path in self._sources
            for text in _strings(path, text_of(self._parts.after, path))
            - _strings(path, text_of(self._parts.before, path))
        }
        fragments = {part.strip() for text in written for part in _PLACEHOLDER.split(text)}
        new_fragments = [part for part in fragments if self._is_new(part, _MIN_TEXT_LENGTH)]
        if not new_fragments:
            return
        for path, source in self._tests.items():
            expected = (
                _strings(path, source) if path.endswith(self._source_suffixes) else set(source.splitlines())
            )
            for text in sorted(expected):
                if self._is_new(text, _MIN_TEXT_LENGTH) and self._depends_on(text, new_fragments):
                    yield text

    @cached_property
    def _source_suffixes(self) -> tuple[str, ...]:
        """A test file of another kind than the sources is taken for data, such as an expected output."""
        return (".py", ".sh", ".t", *{f".{path.rpartition('.')[2]}" for path in self._sources})

    @cached_property
    def _old_texts(self) -> list[str]:
        return [text_of(self._parts.before, path) for path in self._parts.before]

    @cached_property
    def _old_words(self) -> set[str]:
        return {word for text in self._old_texts for word in _NAME.findall(text)}

    def _is_new(self, text: str, min_length: int) -> bool:
        return len(text.strip()) >= min_length and not any(text in old for old in self._old_texts)

    def _depends_on(self, expected: str, fragments: list[str]) -> bool:
        pieces = [re.sub(r"\\(\W)", r"\1", piece).strip() for piece in _WILDCARD.split(expected)]
        pieces = [piece for piece in pieces if self._is_new(piece, _MIN_TEXT_LENGTH)]
        for fragment in fragments:
            if expected.strip() in fragment or any(piece in fragment for piece in pieces):
                return True
            if len(fragment) >= _MIN_FRAGMENT_LENGTH and any(
                fragment in text for text in (expected, *pieces)
            ):
                return True
            # The test's text may begin or end in the middle of the fix's, next to a filled-in value.
            if any(self._is_new(overlap, _MIN_FRAGMENT_LENGTH) for overlap in _overlaps(expected, fragment)):
                return True
        return False

    def _is_taken_from_the_code(self, name: str, path: str) -> bool:
        """In Python, a test gets a name from the code only as an attribute, a keyword or an import."""
        if not path.endswith(".py"):
            return True
        use = re.compile(rf"\.{name}\b|[(,]\s*{name}=|\bimport\b[^\n]*\b{name}\b|^\s+{name},$", re.MULTILINE)
        return any(use.search(text) for text in self._tests.values())

    def _new_definitions(self, path: str) -> Iterator[tuple[str, set[str]]]:
        """Yields a line and the names for each Python definition that is new or has a new parameter."""
        old = _definitions(path, text_of(self._parts.before, path))
        new = _definitions(path, text_of(self._parts.after, path))
        for dotted, (signature, parameters, docstring) in new.items():
            owner, _, name = dotted.rpartition(".")
            used_as = owner.rpartition(".")[2] if name == "__init__" else name
            added = parameters - old[dotted].parameters if dotted in old else {used_as}
            is_used = any(word in self._test_words for word in added) and not used_as.startswith("__")
            if is_used and (
                dotted in old or self._is_taken_from_the_code(used_as, path) or used_as not in self._old_words
            ):
                where = f"{code_span(owner)} of {code_span(path)}" if owner else code_span(path)
                line = f"{code_span(signature)} in {where}"
                yield line if dotted in old else _with_summary(line, docstring), {name, *parameters}


def _with_summary(line: str, documentation: str) -> str:
    """Adds the first paragraph of what a new definition's documentation says that it does."""
    summary = one_line(re.split(r"\n\s*\n", documentation.strip())[0], _MAX_SUMMARY_LENGTH)
    return f"{line}: {summary}" if summary else line


def _words(source: str) -> set[str]:
    return set(_NAME.findall(_STRING.sub(" ", _COMMENT.sub("", re.sub(r'(?s)""".*?"""', " ", source)))))


def _overlaps(first: str, second: str) -> Iterator[str]:
    """Yields the longest end of each text with which the other one begins."""
    for ending, beginning in ((first, second), (second, first)):
        lengths = range(min(len(first), len(second)), _MIN_FRAGMENT_LENGTH - 1, -1)
        yield next((beginning[:length] for length in lengths if ending.endswith(beginning[:length])), "")


def _parse(path: str, source: str) -> ast.Module | None:
    if path.endswith(".py"):
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError, RecursionError):
            return ast.parse(source.removeprefix("\ufeff"))
    return None


def _strings(path: str, source: str) -> set[str]:
    """Returns a file's string literals. Python's docstrings are left out."""
    module = _parse(path, source)
    if module is None:
        literals = ("".join(groups) for groups in _STRING.findall(_COMMENT.sub("", source)))
        return {re.sub(r"""\\(["'])""", r"\1", literal) for literal in literals}
    nodes = list(ast.walk(module))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return {node.value for node in constants if isinstance(node.value, str)}


def _definitions(path: str, source: str) -> dict[str, _Definition]:
    """Returns a file's definitions by their dotted names."""
    module = _parse(path, source)
    found = {}
    scopes: list[tuple[str, list[ast.stmt]]] = [("", module.body)] if module else []
    for prefix, body in scopes:
        for node in body:
            if isinstance(node, ast.ClassDef):
                bases = f"({', '.join(map(ast.unparse, node.bases))})" if node.bases else ""
                found[prefix + node.name] = _Definition(
                    f"class {node.name}{bases}", set(), ast.get_docstring(node) or ""
                )
                scopes.append((f"{prefix}{node.name}.", node.body))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
                kind = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
                is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
                signature = f"{'@property ' * is_property}{kind} {node.name}({ast.unparse(node.args)})"
                found[prefix + node.name] = _Definition(signature, parameters, ast.get_docstring(node) or "")
    return found
