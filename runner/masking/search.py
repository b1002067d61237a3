"""Finds a secret in bytes: with its punctuation escaped in any way, in Base64, or cut short at an ellipsis.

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
_DIGITS = string.digits + string.ascii_letters
# No way of quoting changes a letter or a digit of ASCII. A split keeps the other characters, at odd places.
_ESCAPABLE = re.compile(r"(\W)", re.ASCII)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_ELLIPSIS = rb"(?:\.\.\.|\xe2\x80\xa6|\\u2026)"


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
        """Test runners, and Airlock's own messages, shorten a long value at an ellipsis."""
        plain, head, tail = self._plain, self._plain[:_SHORTEST_PART], self._plain[-_SHORTEST_PART:]
        rest = b".{0,%d}?" % (len(plain) - _SHORTEST_PART - 1)
        if head in data:
            for found in re.finditer(b"(?=(%b%b)%b)" % (re.escape(head), rest, _ELLIPSIS), data):
                if plain.startswith(found[1]):
                    yield Match(*found.span(1), self._position, offset=0)
        if tail in data:
            for found in re.finditer(b"(?=%b(%b%b))" % (_ELLIPSIS, rest, re.escape(tail)), data):
                if plain.endswith(found[1]):
                    yield Match(*found.span(1), self._position, offset=len(plain) - len(found[1]))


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
