"""Reads what an audit needs from one file: its metadata, its links, and its tables and lists."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import unescape
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.files import read_text

TASK_FILES = ("task.yaml", "task.yml")
# A file of one of these names, beside tasks, lists them.
INDEX_DATA_FILES = ("index.yaml", "index.yml", "index.json", "suite.yaml", "suite.yml", "suite.json")

_MAX_MARKDOWN_BYTES = 16 << 20
_TASK_KEYS_THAT_ARE_NOT_METADATA = {"prompt", "checks", "metadata"}
_YAML_NULLS = ("", "null", "~")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?\n)??(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_KEY_AND_VALUE = re.compile(r"^(\w+): *(.*)$", re.M)
_HTML_COMMENT = re.compile(r"<!--.*?-->", re.S)
_HTML_LINK = re.compile(r"""<(?:a|img|source)\s[^>]*?\b(?:href|src)=["']([^"']+)""", re.I)
_SCHEME_OR_HOST = re.compile(r"[A-Za-z][\w+.-]*:|//")
_MARKDOWN = MarkdownIt("commonmark").enable("table")
# Deeper tokens belong to a nested list. A table's body is one level below the table.
_MAX_LISTING_LEVEL = 1
_MAX_ENTRY_LEVEL = 2


class LocalLink(NamedTuple):
    """Describes a link to a path, rather than to a URL or to a heading of the same page."""

    line: int
    target: str


@dataclass(frozen=True)
class AuditedDocument:
    """Holds what an audit has read from a Markdown file, a task.yaml or a suite's index."""

    metadata: dict[str, Any] = field(default_factory=dict)
    links: list[LocalLink] = field(default_factory=list)
    # Each table or list is one listing. An entry is the first link of a row or item, or else its text.
    listings: list[list[str]] = field(default_factory=list)


def read_document(path: Path, *, is_in_suite: bool) -> AuditedDocument | None:
    """Returns None for a kind of file that audits ignore. Raises BadInput if the file cannot be read."""
    if path.name.lower().endswith((".md", ".markdown")):
        return _read_markdown(path)
    if path.name in TASK_FILES:
        return AuditedDocument(metadata=_task_metadata(_read_mapping(path)))
    if path.name in INDEX_DATA_FILES and is_in_suite:
        return AuditedDocument(listings=[names_in(_read_mapping(path).get("tasks"))])
    return None


def names_in(value: object) -> list[str]:
    """Returns the names in a YAML value or list. A mapping is named by its `name`, `id` or `path`."""
    items = value if isinstance(value, list) else [value]
    names = []
    for item in items:
        name = item
        if isinstance(item, dict):
            name = item.get("name") or item.get("id") or item.get("path")
        if isinstance(name, str) and name not in _YAML_NULLS:
            names.append(name)
    return names


def _read_mapping(path: Path) -> dict[str, Any]:
    """Reads a YAML or JSON file. Anything but a mapping is returned under the key `tasks`."""
    data = read_yaml(path).data
    return data if isinstance(data, dict) else {"tasks": data}


def _task_metadata(spec: dict[str, Any]) -> dict[str, Any]:
    metadata = {key: value for key, value in spec.items() if key not in _TASK_KEYS_THAT_ARE_NOT_METADATA}
    if isinstance(spec.get("metadata"), dict):
        metadata |= spec["metadata"]
    return metadata


def _read_markdown(path: Path) -> AuditedDocument:
    text = read_text(path, _MAX_MARKDOWN_BYTES)
    metadata = {}
    if front_matter := _FRONT_MATTER.match(text):
        metadata = _parse_front_matter(front_matter[1] or "")
        # Blank lines take its place, so that the links keep their line numbers.
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    tokens = _MARKDOWN.parse(text)
    links = []
    for token in tokens:
        line = token.map[0] + 1 if token.map else 0
        links += [LocalLink(line, target) for target in _local_targets(token)]
    return AuditedDocument(metadata, links, _listings(tokens))


def _parse_front_matter(text: str) -> dict[str, Any]:
    try:
        data = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, BadInput):
        # One unquoted colon in a title must not hide the identifier.
        return {key: value.strip("'\" ") for key, value in _KEY_AND_VALUE.findall(text)}
    return data if isinstance(data, dict) else {}


def _listings(tokens: Sequence[Token]) -> list[list[str]]:
    listings: list[list[str]] = []
    is_at_start_of_entry = False
    for token in tokens:
        if token.type in ("tbody_open", "bullet_list_open", "ordered_list_open"):
            if token.level <= _MAX_LISTING_LEVEL:
                listings.append([])
        elif token.type in ("tr_open", "list_item_open"):
            if listings and token.level <= _MAX_ENTRY_LEVEL:
                is_at_start_of_entry = True
        elif token.type == "th_open":
            is_at_start_of_entry = False
        elif token.type == "inline" and is_at_start_of_entry:
            is_at_start_of_entry = False
            first_target = next(_local_targets(token), "")
            listings[-1].append(first_target or token.content.strip("`*_ "))
    return listings


def _local_targets(token: Token) -> Iterator[str]:
    """Yields the path of each link and image in a token, without its query or fragment."""
    for part in token.children or [token]:
        for address in _addresses(part):
            path = re.split("[#?]", address)[0]
            if path and not _SCHEME_OR_HOST.match(address):
                yield unquote(path)


def _addresses(token: Token) -> list[str]:
    if token.type.startswith("html_"):
        html = _HTML_COMMENT.sub("", token.content)
        return [unescape(address) for address in _HTML_LINK.findall(html)]
    return [str(token.attrs.get("href") or token.attrs.get("src") or "")]
