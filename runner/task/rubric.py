"""Reads the rubric of a `judge` check, which is a Markdown file whose list items are the criteria."""

import re
import textwrap
from dataclasses import dataclass

from runner.errors import BadInput
from runner.files import decode
from runner.task.tree import Entry

MAX_CRITERIA = 50
MAX_BYTES = 64 << 10
_LIST_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*(?:\[[ xX]\]\s+)?")
# Word processors write these where Markdown has a hyphen.
_BULLET = re.compile(r"(?m)^( {0,3})[\u2022\u2013\u25cf]\s")


@dataclass(frozen=True)
class Rubric:
    """Holds what a judge is to decide."""

    criteria: list[str]
    # This is all of the file's other text.
    guidance: str


def read_rubric(entry: Entry, name: str) -> Rubric:
    """Raises BadInput, whose message starts with `name`, unless the file is a rubric."""
    # This is slow to load, and few tasks need it.
    from markdown_it import MarkdownIt

    if entry.size > MAX_BYTES:
        raise BadInput(f"{name} is larger than {MAX_BYTES >> 10} KiB. Shorten it.")
    try:
        text = decode(entry.read(), errors="strict")
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{name} holds NUL bytes, so it is binary or UTF-16 with no BOM. Save it as UTF-8.")
    lines = re.split(r"\r\n?|\n", _BULLET.sub(r"\1- ", text.replace("\u00a0", " ")))
    tokens = MarkdownIt().parse("\n".join(lines))
    spans = [
        token.map for token in tokens if token.type == "list_item_open" and token.level == 1 and token.map
    ]
    criteria = [criterion for start, end in spans if (criterion := _criterion_in(lines[start:end]))]
    if not criteria:
        raise BadInput(
            f"{name} has no criteria. Write each as an item of a list, like `- The fix has a test.`"
        )
    if len(criteria) > MAX_CRITERIA:
        raise BadInput(f"{name} has {len(criteria)} criteria, and may have {MAX_CRITERIA}. Split it in two.")
    in_items = {number for start, end in spans for number in range(start, end)}
    guidance = "\n".join(line.rstrip() for number, line in enumerate(lines) if number not in in_items)
    return Rubric(criteria, guidance.strip())


def _criterion_in(lines: list[str]) -> str:
    first, *rest = (line.rstrip() for line in lines)
    return "\n".join([_LIST_MARKER.sub("", first, count=1), textwrap.dedent("\n".join(rest))]).strip()
