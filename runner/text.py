"""Makes untrusted text safe to show, and formats lists and counts for messages."""

import re
from collections.abc import Sequence

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# These are control characters, direction overrides, lone surrogates, and the code points that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str | bytes) -> str:
    """Removes terminal escape sequences, and replaces other unprintable characters with U+FFFD."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str | bytes, width: int = 200) -> str:
    """Returns the start of the text as one printable line of at most `width` characters."""
    line = " ".join(printable(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def tail(text: str | bytes, width: int = 2000) -> str:
    """Returns the last `width` characters of the text, made printable."""
    whole = printable(text).strip()
    return whole if len(whole) <= width else "…" + whole[1 - width :]


def listed(names: Sequence[str], most: int = 3) -> str:
    """Joins the first few names and counts the rest, as in "a, b, c and 2 more"."""
    shown = ", ".join(names[:most])
    if len(names) <= most:
        return shown
    return f"{shown} and {len(names) - most} more"


def counted(number: int, noun: str) -> str:
    """Returns the number with the noun in the singular or plural, as in "1 task" or "2 tasks"."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def backtick_fence(text: str, shortest: int = 1) -> str:
    """Returns enough backticks to enclose the text as code in Markdown."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
