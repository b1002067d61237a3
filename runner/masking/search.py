"""Finds a secret in bytes: with its punctuation escaped in any way, in Base64, or cut short.

Stored placeholders refer to positions in the lists of `parts_of` and `_escapes`. Add to their ends only.
"""

import base64
import html
import json
import re
import string
from collections.abc import Iterator
from functools import cache
from itertools import chain, repeat
from typing import NamedTuple
from urllib.parse import unquote

# A shorter piece of a secret would be found wherever it occurs by chance.
_SHORTEST_PART = 8
# This much of its start or its end is masked even where no ellipsis shows that it was cut.
_TELLING_LENGTH = 12
_DIGITS = string.digits + string.ascii_letters
# No way of quoting changes a letter or a digit of ASCII. A split keeps the other characters, at odd places.
_ESCAPABLE = re.compile(r"(\W)", re.ASCII)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_ELLIPSES = (b"...", "…".encode(), rb"\u2026")


class Match(NamedTuple):
    """Where a secret was found, and how to write it again from its value."""

    start: int
    end: int
    # The position in `parts_of`.
    part: int
    # For each character that can be escaped, the way in which it was, as one digit.
    escaping: str = ""
    # Where it begins in the part. None if it is the whole part.
    offset: int | None = None


class Pattern:
    """Finds one part of a secret."""

    def __init__(self, position: int, text: str) -> None:
        self._position, self._plain = position, _encoded(text)
        pieces = _ESCAPABLE.split(text)
        self._escapable = pieces[1::2]
        # Looking for this first is many times quicker than the regular expression.
        self._longest_word = _encoded(max(pieces[::2], key=len))
        self._regex = re.compile(
            b"".join(_any_escape(piece) if at % 2 else piece.encode() for at, piece in enumerate(pieces))
        )

    def find(self, data: bytes) -> Iterator[Match]:
        for found in self._regex.finditer(data) if self._longest_word in data else ():
            ways = (_escapes(c).index(seen) for c, seen in zip(self._escapable, found.groups(), strict=True))
            yield Match(*found.span(), self._position, "".join(_DIGITS[way] for way in ways).rstrip("0"))
        if len(self._plain) > _SHORTEST_PART:
            yield from self._find_cut(data)

    def _find_cut(self, data: bytes) -> Iterator[Match]:
        """Test runners, logs and Airlock's own messages keep only the start or the end of a long value."""
        plain, size = self._plain, len(self._plain)
        # Other addresses begin and end as this one does, and its password is a part of its own.
        telling = size if b"://" in plain else _TELLING_LENGTH
        for head in _occurrences(plain[:_SHORTEST_PART], data):
            end = head + _same_start(plain, data[head : head + size])
            # The secret's own next character may be a dot, and so look like more of it.
            cut = next((cut for cut in (end - 1, end) if data.startswith(_ELLIPSES, cut)), None)
            if end - head < size and (cut or end - head >= telling):
                yield Match(head, cut or end, self._position, offset=0)
        for tail in _occurrences(plain[-_SHORTEST_PART:], data):
            end = tail + _SHORTEST_PART
            start = end - _same_start(plain[::-1], data[max(end - size, 0) : end][::-1])
            cut = next((cut for cut in (start + 1, start) if data.endswith(_ELLIPSES, 0, cut)), None)
            if end - start < size and (cut or end - start >= telling):
                yield Match(cut or start, end, self._position, offset=size - (end - (cut or start)))


@cache
def patterns_of(secret: str) -> list[Pattern]:
    whole, *others = parts_of(secret)
    long = (Pattern(at, part) for at, part in enumerate(others, 1) if len(part) >= _SHORTEST_PART)
    return [Pattern(0, whole), *long]


def parts_of(secret: str) -> list[str]:
    """Returns the secret, and then each text that gives it away too."""
    whole = secret.strip()
    passwords = [
        form for password in url_passwords(whole) for form in dict.fromkeys((password, unquote(password)))
    ]
    lines = [line.strip() for line in whole.split("\n")] if "\n" in whole else []
    return [whole, *(_in_base64(whole, before) for before in range(3)), *passwords, *lines]


def url_passwords(text: str) -> list[str]:
    return _URL_PASSWORD.findall(text)


def escaped(part: str, escaping: str) -> bytes:
    """Writes a part as it was found."""
    ways, pieces = chain(map(_DIGITS.index, escaping), repeat(0)), _ESCAPABLE.split(part)
    return b"".join(
        _escapes(piece)[next(ways)] if at % 2 else piece.encode() for at, piece in enumerate(pieces)
    )


def _occurrences(text: bytes, data: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(text, at + 1)) >= 0:
        yield at


def _same_start(one: bytes, other: bytes) -> int:
    """Returns how many bytes the two have in common at their start."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _in_base64(text: str, bytes_before: int) -> str:
    """Returns the characters that depend on the text alone, wherever it stands in the encoded data."""
    data = bytes(bytes_before) + _encoded(text)
    return base64.b64encode(data).decode()[-(-bytes_before * 8 // 6) : len(data) * 8 // 6]


@cache
def _escapes(character: str) -> list[bytes]:
    """Returns the ways in which JSON, Python, URLs, HTML and shells write it, also inside more JSON."""
    data, units = _encoded(character), character.encode("utf-16-be", errors="surrogatepass")
    percent = "".join(f"%{byte:02x}" for byte in data)
    codes = units.hex(" ", 2).split()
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
    longest_first = sorted(set(_escapes(character)), key=lambda way: (-len(way), way))
    return b"(%b)" % b"|".join(map(re.escape, longest_first))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
