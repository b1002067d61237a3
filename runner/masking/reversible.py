"""Masks what must be restored exactly, such as an agent's work, with placeholders that name the variable.

`[masked]{NAME}` stands for the value of NAME. `[masked]{NAME:PART:ESCAPING}` stands for a part of it or an
escaped form, and `[masked]{NAME:PART:ESCAPING:START:END}` for some bytes of that. `[masked]{}` stands for the
text `[masked]{`. No placeholder holds anything from which the value could be worked out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import IO, Any

from runner.masking.masker import MASK, Found, Masker, Range, map_strings
from runner.masking.search import Match, escaped, parts_of

_OPENING = MASK + b"{"
_PLACEHOLDER = re.compile(
    re.escape(_OPENING) + rb"(\w*)(?::(\d{1,6}):([0-9a-z]*)(?::(\d{1,9}):(\d{1,9}))?)?\}"
)
_LONGEST_PLACEHOLDER = 1 << 16
_JSON_FIELD = re.compile(rb'"(\w+)": ?"((?:[^"\\\n]++|\\.)*+)"')


class ReversibleMasker(Masker):
    def __init__(self, secrets: Mapping[str, str]) -> None:
        super().__init__(secrets)
        # The names of the secrets that it has masked so far.
        self.used: set[str] = set()

    def find(self, data: bytes) -> list[Found]:
        lookalikes = re.finditer(re.escape(_OPENING), data) if self.secrets and _OPENING in data else ()
        return [*super().find(data), *(Found("", Match(*m.span(), 0), [m.span()]) for m in lookalikes)]

    def placeholder(self, found: Found, start: int, end: int) -> bytes:
        match, details = found.match, ""
        if match.offset is not None or end - start < match.end - match.start:
            offset = match.offset or 0
            details = f":{match.part}:{match.escaping}:{offset + start}:{offset + end}"
        elif match.part or match.escaping:
            details = f":{match.part}:{match.escaping}"
        if found.name:
            self.used.add(found.name)
        return _OPENING + f"{found.name}{details}}}".encode()


class ReplyMasker(ReversibleMasker):
    """Masks a model's streamed reply, which spreads a text over one field of many JSON events."""

    def find(self, data: bytes) -> list[Found]:
        fields: dict[bytes, list[Range]] = defaultdict(list)
        for field in _JSON_FIELD.finditer(data) if self.secrets else ():
            fields[field[1]].append(field.span(2))
        spread = (found for ranges in fields.values() for found in self._find_across(data, ranges))
        return [*super().find(data), *spread]


class Unmasker:
    """Undoes a ReversibleMasker, given the values by name. The placeholders of other names stay."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._parts = {name.encode(): parts_of(value) for name, value in secrets.items()}

    def __call__(self, data: bytes) -> bytes:
        return _PLACEHOLDER.sub(self._original, data) if self._parts else data

    def text(self, text: str) -> str:
        return self(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def data(self, value: Any) -> Any:
        return map_strings(self.text, value, keys=True)

    def file(self, source: IO[bytes]) -> Iterator[bytes]:
        data = b""
        while chunk := source.read(1 << 20):
            data += chunk
            cut = data.rfind(b"[", -_LONGEST_PLACEHOLDER)
            yield self(data[:cut] if cut >= 0 else data)
            data = data[cut:] if cut >= 0 else b""
        yield self(data)

    def _original(self, placeholder: re.Match[bytes]) -> bytes:
        name, part, escaping, start, end = placeholder.groups()
        if name and name not in self._parts:
            return placeholder[0]
        if name:
            # A value that has changed since may have fewer parts.
            parts = self._parts[name]
            whole = escaped(parts[int(part or 0) % len(parts)], (escaping or b"").decode())
        else:
            whole = _OPENING
        return whole[int(start) : int(end)] if start else whole


def without_details(data: bytes) -> bytes:
    """Turns each placeholder into a plain `[masked]`, so that two masked files can be compared."""
    return _PLACEHOLDER.sub(MASK, data)
