"""Masks what must be restored exactly, such as an agent's work, with placeholders that name the variable.

`[masked]{NAME}` stands for the value of NAME. `[masked]{NAME:PART:ESCAPING}` stands for a part of it or an
escaped form, and `[masked]{NAME:PART:ESCAPING:START:END}` for some bytes of that. `[masked]{}` stands for the
text `[masked]{`. No placeholder holds anything from which the value could be worked out.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import IO, Any

from runner.masking.masker import FILE_CHUNK_BYTES, MASK, ByteRange, Masker, Occurrence, map_strings
from runner.masking.search import PartMatch, escaped, parts_of, positions_of

_OPENING = MASK + b"{"
_PLACEHOLDER = re.compile(
    re.escape(_OPENING) + rb"(\w*)(?::(\d{1,6}):([0-9a-z]*)(?::(\d{1,9}):(\d{1,9}))?)?\}"
)
_LONGEST_PLACEHOLDER = 1 << 16
_JSON_FIELD = re.compile(rb'"(?P<key>\w+)": ?"(?P<value>(?:[^"\\\n]++|\\.)*+)"')


class ReversibleMasker(Masker):
    """Replaces secrets by placeholders, from which an `Unmasker` restores the exact bytes."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        super().__init__(secrets)
        # The names of the secrets that it has masked so far.
        self.used: set[str] = set()

    def find(self, data: bytes) -> list[Occurrence]:
        """Also finds text that looks like a placeholder. That is escaped, as a secret with no name."""
        occurrences = super().find(data)
        if self.secrets:
            for start in positions_of(_OPENING, data):
                end = start + len(_OPENING)
                occurrences.append(Occurrence("", PartMatch(start, end, part=0), [ByteRange(start, end)]))
        return occurrences

    def placeholder(self, occurrence: Occurrence, start: int, end: int) -> bytes:
        match = occurrence.match
        is_partial = match.offset is not None or end - start < match.end - match.start
        if is_partial:
            offset = match.offset or 0
            details = f":{match.part}:{match.escaping}:{offset + start}:{offset + end}"
        elif match.part or match.escaping:
            details = f":{match.part}:{match.escaping}"
        else:
            details = ""
        if occurrence.name:
            self.used.add(occurrence.name)
        return _OPENING + f"{occurrence.name}{details}".encode() + b"}"


class ReplyMasker(ReversibleMasker):
    """Masks a model's streamed reply, which spreads a text over one field of many JSON events."""

    def find(self, data: bytes) -> list[Occurrence]:
        if not self.secrets:
            return []
        values_by_key: dict[bytes, list[ByteRange]] = defaultdict(list)
        for field in _JSON_FIELD.finditer(data):
            values_by_key[field["key"]].append(ByteRange(field.start("value"), field.end("value")))
        occurrences = super().find(data)
        for ranges in values_by_key.values():
            occurrences += self._find_across(data, ranges)
        return occurrences


class Unmasker:
    """Undoes a ReversibleMasker, given the values by name. It leaves the placeholders of other names."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._parts = {name.encode(): parts_of(value) for name, value in secrets.items()}

    def __call__(self, data: bytes) -> bytes:
        return _PLACEHOLDER.sub(self._original, data) if self._parts else data

    def text(self, text: str) -> str:
        return self(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def data(self, value: Any) -> Any:
        return map_strings(self.text, value, keys=True)

    def file(self, source: IO[bytes]) -> Iterator[bytes]:
        """Yields a file's content, with its secrets restored."""
        held = b""
        while chunk := source.read(FILE_CHUNK_BYTES):
            data = held + chunk
            # The last bracket may open a placeholder that the next chunk completes.
            last_bracket = data.rfind(b"[", -_LONGEST_PLACEHOLDER)
            cut = last_bracket if last_bracket >= 0 else len(data)
            yield self(data[:cut])
            held = data[cut:]
        yield self(held)

    def _original(self, placeholder: re.Match[bytes]) -> bytes:
        name, part, escaping, start, end = placeholder.groups(default=b"")
        if not name:
            whole = _OPENING
        elif name in self._parts:
            parts = self._parts[name]
            # A value that has changed since may have fewer parts.
            index = int(part or 0) % len(parts)
            whole = escaped(parts[index], escaping.decode())
        else:
            return placeholder[0]
        return whole[int(start) : int(end)] if start else whole


def without_details(data: bytes) -> bytes:
    """Turns each placeholder into a plain `[masked]`, so that two masked files can be compared."""
    return _PLACEHOLDER.sub(MASK, data)
