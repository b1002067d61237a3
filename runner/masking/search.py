"""Finds a secret in bytes: with its punctuation escaped in any way, in Base64, or cut short.

A "part" is the secret itself, or another text that gives it away: see `parts_of`.

Stored placeholders hold indexes into the lists of `parts_of` and `_escapes`. Add to their ends only.
"""

import base64
import html
import json
import math
import re
import string
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from typing import NamedTuple
from urllib.parse import unquote

# A shorter piece of a secret would be found wherever it occurs by chance.
_SHORTEST_PART = 8
# This much of a secret's start or end is masked even where no ellipsis shows that it was cut.
_REVEALING_LENGTH = 12
# An index into the list of `_escapes` is written as one of these characters.
_DIGITS = string.digits + string.ascii_letters
# No way of quoting changes an ASCII letter, digit or underscore. Any other character may be escaped.
_ESCAPABLE = re.compile(r"(\W)", re.ASCII)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_ELLIPSES = (b"...", "…".encode(), rb"\u2026")


class PartMatch(NamedTuple):
    """Says where a part of a secret was found, and how to write those bytes again from the secret."""

    start: int
    end: int
    # The index in `parts_of`.
    part: int
    # One digit for each character that can be escaped, saying how it was. Trailing zeros are left out.
    escaping: str = ""
    # Where the match begins within the part, if the part was cut short. None if it is whole.
    offset: int | None = None


class PartFinder:
    """Finds one part of a secret."""

    def __init__(self, index: int, part: str) -> None:
        self._index = index
        self._plain = _encoded(part)
        words, self._escapable = _split_at_escapable(part)
        # Looking for this first is many times quicker than the regular expression.
        self._longest_word = _encoded(max(words, key=len))
        self._regex = re.compile(_interleave(words, [_any_escape(each) for each in self._escapable]))
        # Other URLs begin and end as this one does, so a piece of one reveals nothing. Its password is a
        # part of its own.
        self._revealing_length = len(self._plain) if b"://" in self._plain else _REVEALING_LENGTH

    def find(self, data: bytes) -> Iterator[PartMatch]:
        if self._longest_word in data:
            yield from self._find_whole(data)
        # Test runners, logs and Airlock's own messages keep only the start or the end of a long value.
        if len(self._plain) > _SHORTEST_PART:
            yield from self._find_start_only(data)
            yield from self._find_end_only(data)

    def _find_whole(self, data: bytes) -> Iterator[PartMatch]:
        for match in self._regex.finditer(data):
            escaping = "".join(
                _DIGITS[_escapes(character).index(written)]
                for character, written in zip(self._escapable, match.groups(), strict=True)
            )
            yield PartMatch(match.start(), match.end(), self._index, escaping.rstrip("0"))

    def _find_start_only(self, data: bytes) -> Iterator[PartMatch]:
        size = len(self._plain)
        for start in positions_of(self._plain[:_SHORTEST_PART], data):
            length = _common_prefix_length(self._plain, data[start : start + size])
            if length == size:
                continue
            end = start + length
            # The secret's own next character may be a dot, so that the first dot of an ellipsis matched.
            if data.startswith(_ELLIPSES, end - 1):
                yield PartMatch(start, end - 1, self._index, offset=0)
            elif data.startswith(_ELLIPSES, end) or length >= self._revealing_length:
                yield PartMatch(start, end, self._index, offset=0)

    def _find_end_only(self, data: bytes) -> Iterator[PartMatch]:
        size = len(self._plain)
        for position in positions_of(self._plain[-_SHORTEST_PART:], data):
            end = position + _SHORTEST_PART
            candidate = data[max(end - size, 0) : end]
            length = _common_prefix_length(self._plain[::-1], candidate[::-1])
            if length == size:
                continue
            start = end - length
            # Likewise, the last dot of an ellipsis may have matched.
            if data.endswith(_ELLIPSES, 0, start + 1):
                yield PartMatch(start + 1, end, self._index, offset=size - length + 1)
            elif data.endswith(_ELLIPSES, 0, start) or length >= self._revealing_length:
                yield PartMatch(start, end, self._index, offset=size - length)


@cache
def finders_for(secret: str) -> list[PartFinder]:
    """Returns a finder for the whole secret, and for each other part that is long enough."""
    return [
        PartFinder(index, part)
        for index, part in enumerate(parts_of(secret))
        if index == 0 or len(part) >= _SHORTEST_PART
    ]


def parts_of(secret: str) -> list[str]:
    """Returns the secret, its three Base64 forms, any password of a URL in it, and each of its lines."""
    whole = secret.strip()
    parts = [whole]
    parts += [_in_base64(whole, bytes_before) for bytes_before in range(3)]
    for password in url_passwords(whole):
        parts.append(password)
        if unquote(password) != password:
            parts.append(unquote(password))
    if "\n" in whole:
        parts += [line.strip() for line in whole.split("\n")]
    return parts


def url_passwords(text: str) -> list[str]:
    return _URL_PASSWORD.findall(text)


def escaped(part: str, escaping: str) -> bytes:
    """Writes a part again as it was found, given the `escaping` of its match."""
    words, escapable = _split_at_escapable(part)
    digits = escaping.ljust(len(escapable), "0")
    written = [
        _escapes(character)[_DIGITS.index(digit)] for character, digit in zip(escapable, digits, strict=False)
    ]
    return _interleave(words, written)


def positions_of(text: bytes, data: bytes) -> Iterator[int]:
    """Yields each position at which the text begins in the data, overlapping ones included."""
    position = data.find(text)
    while position >= 0:
        yield position
        position = data.find(text, position + 1)


def _split_at_escapable(part: str) -> tuple[list[str], list[str]]:
    """Returns the words of a part, and the single characters that stand between them."""
    pieces = _ESCAPABLE.split(part)
    return pieces[::2], pieces[1::2]


def _interleave(words: list[str], separators: list[bytes]) -> bytes:
    pairs = zip_longest(map(str.encode, words), separators, fillvalue=b"")
    return b"".join(word + separator for word, separator in pairs)


def _common_prefix_length(first: bytes, second: bytes) -> int:
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def _in_base64(text: str, bytes_before: int) -> str:
    """Returns the Base64 characters that depend on the text alone, when this many bytes come before it."""
    data = bytes(bytes_before) + _encoded(text)
    # A character holds six bits. Those at either edge share their bits with the neighbouring data.
    start = math.ceil(bytes_before * 8 / 6)
    end = len(data) * 8 // 6
    return base64.b64encode(data).decode()[start:end]


@cache
def _escapes(character: str) -> list[bytes]:
    """Returns the ways in which JSON, Python, URLs, HTML and shells write a character.

    Each way is followed by its form inside a JSON string, and inside a JSON string within a JSON string.
    """
    data = _encoded(character)
    percent = "".join(f"%{byte:02x}" for byte in data)
    codes = character.encode("utf-16-be", errors="surrogatepass").hex(" ", 2).split()
    direct = [
        character,
        f"\\{character}",
        json.dumps(character)[1:-1],
        repr(data)[2:-1],
        "".join(f"\\u{code}" for code in codes),
        "".join(f"\\u{code.upper()}" for code in codes),
        percent,
        percent.upper(),
        html.escape(character),
        f"&#{ord(character)};",
        # These are two ways in which shells quote, a space in a web form, and a changed line break.
        {"'": "'\\''", " ": "+", "\n": "\r\n"}.get(character, character),
        {"'": "'\"'\"'", "\n": " "}.get(character, character),
    ]
    ways = []
    for way in direct:
        once = json.dumps(way, ensure_ascii=False)[1:-1]
        ways += [way, once, json.dumps(once, ensure_ascii=False)[1:-1]]
    return [_encoded(way) for way in ways]


@cache
def _any_escape(character: str) -> bytes:
    """Returns a regular expression that captures the character, however it is written."""
    longest_first = sorted(set(_escapes(character)), key=lambda way: (-len(way), way))
    return b"(%b)" % b"|".join(map(re.escape, longest_first))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
