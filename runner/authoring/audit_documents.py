"""What an audit reads from one file: its metadata, its links, and its tables and lists."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from html import unescape
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from runner.documents import read_yaml
from runner.errors import BadInput
from runner.files import read_text

_MAX_BYTES = 16 << 20
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?\n)??(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_HTML_LINK = re.compile(r"""<(?:a|img|source)\s[^>]*?\b(?:href|src)=["']([^"']+)""", re.I)
_MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass
class Page:
    metadata: dict[str, Any] = field(default_factory=dict)
    # Each local target, with its line.
    links: list[tuple[int, str]] = field(default_factory=list)
    # For each table and list, what each row or item starts with: a link's target, or a name.
    listings: list[list[str]] = field(default_factory=list)


def read_page(path: Path) -> Page:
    text = read_text(path, _MAX_BYTES)
    page = Page()
    if front := _FRONT_MATTER.match(text):
        page.metadata = _front_matter(front[1] or "")
        text = "\n" * front[0].count("\n") + text[front.end() :]
    starts_entry = False
    for token in _MARKDOWN.parse(text):
        line = token.map[0] + 1 if token.map else 0
        page.links += [(line, target) for target in _targets(token)]
        if token.type in ("tbody_open", "bullet_list_open", "ordered_list_open") and token.level <= 1:
            page.listings.append([])
        if page.listings and token.type in ("tr_open", "list_item_open") and token.level <= 2:
            starts_entry = True
        elif token.type == "th_open":
            starts_entry = False
        elif token.type == "inline" and starts_entry:
            starts_entry = False
            page.listings[-1] += [next(_targets(token), "") or token.content.strip("`*_ ")]
    return page


def read_mapping(path: Path) -> dict[str, Any]:
    """Of a YAML or JSON file. A list stands under `tasks`."""
    data = read_yaml(path).data
    return data if isinstance(data, dict) else {"tasks": data}


def as_names(value: object) -> list[str]:
    """From a name, a mapping that has one, or a list of those."""
    items = value if isinstance(value, list) else [value]
    named = (i.get("name") or i.get("id") or i.get("path") if isinstance(i, dict) else i for i in items)
    return [name for name in named if isinstance(name, str) and name not in ("", "null", "~")]


def _front_matter(text: str) -> dict[str, Any]:
    with suppress(yaml.YAMLError, RecursionError, BadInput):
        data = yaml.load(text, yaml.BaseLoader)
        return data if isinstance(data, dict) else {}
    # One unquoted colon in a title must not hide the identifier.
    return {key: value.strip("'\" ") for key, value in re.findall(r"(?m)^(\w+): *(.*)$", text)}


def _targets(token: Token) -> Iterator[str]:
    for part in token.children or [token]:
        found = [str(part.attrs.get("href") or part.attrs.get("src") or "")]
        if part.type.startswith("html_"):
            found = list(map(unescape, _HTML_LINK.findall(re.sub(r"(?s)<!--.*?-->", "", part.content))))
        for address in found:
            if not re.match(r"[A-Za-z][\w+.-]*:|//", address) and (path := re.split("[#?]", address)[0]):
                yield unquote(path)
