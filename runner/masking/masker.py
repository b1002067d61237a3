"""Replaces secrets by `[masked]` in bytes, text, records and streams."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO, Any, NamedTuple, TypeVar

from pydantic import BaseModel

from runner.masking.search import Match, patterns_of

MASK = b"[masked]"
Model = TypeVar("Model", bound=BaseModel)
# The start and the end of some bytes.
Range = tuple[int, int]

# A terminal's colour code, as it is and as JSON, Python and JUnit reports write it.
_COLOUR = re.compile(rb"(?:\x1b|(?:(?<!\\)\\)?\\(?:u001[bB]|x1b)|#x1B)\[[0-?]{0,60}[@-~]")
_COLOUR_SIGNS = (b"\x1b[", b"1b[", b"1B[")
# The line break that `base64` and others put into a long run of such characters, also as JSON writes it.
_WRAP = re.compile(b"|".join(rb"%b(?<=[\w+/]{60}%b)" % (end, end) for end in (rb"\n", rb"\r\n", rb"\\n")))
# The most bytes that one character of a secret takes, with its escape and its colour.
_WIDEST_CHARACTER = 64


class Found(NamedTuple):
    """One occurrence of a secret. Other bytes, such as colour codes, may stand between its ranges."""

    name: str
    match: Match
    ranges: list[Range]


class Masker:
    """Masks these secrets, which may be given by the names of their variables."""

    def __init__(self, secrets: Mapping[str, str] | Iterable[str] = ()) -> None:
        named = secrets if isinstance(secrets, Mapping) else {str(at): s for at, s in enumerate(secrets)}
        self.secrets = {name: value for name, value in named.items() if value.strip()}

    def __or__(self, other: "Masker") -> "Masker":
        return Masker(self.secrets | other.secrets)

    def __call__(self, data: bytes) -> bytes:
        return self.replace(data, self.find(data))

    def text(self, text: str) -> str:
        if not self.secrets:
            return text
        return self(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def data(self, value: Any) -> Any:
        """Returns JSON-like data with each of its strings masked, its keys included."""
        return map_strings(self.text, value, keys=True) if self.secrets else value

    def record(self, record: Model, *fields: str) -> Model:
        """Returns a copy of a record in which these fields are masked."""
        if not self.secrets:
            return record
        whole = record.model_dump()
        return record.model_validate(whole | {name: map_strings(self.text, whole[name]) for name in fields})

    def file(self, source: IO[bytes]) -> Iterator[bytes]:
        """Yields a file's content, masked."""
        stream = StreamMasker(self)
        yield from map(stream, iter(lambda: source.read(1 << 20), b""))
        yield stream(b"")

    def find(self, data: bytes) -> list[Found]:
        found = [Found(name, match, [(match.start, match.end)]) for name, match in self._matches(data)]
        if not self.secrets:
            return found
        for gap in (_WRAP, _COLOUR) if any(sign in data for sign in _COLOUR_SIGNS) else (_WRAP,):
            if inner := [edge for each in gap.finditer(data) for edge in each.span()]:
                edges = [0, *inner, len(data)]
                found += self._find_across(data, list(zip(edges[::2], edges[1::2], strict=True)))
        return found

    def replace(self, data: bytes, occurrences: Iterable[Found]) -> bytes:
        # Each range, with the number of its occurrence's bytes that come before it.
        pieces = []
        for found in occurrences:
            before = accumulate((end - start for start, end in found.ranges), initial=0)
            pieces += [(*span, skipped, found) for span, skipped in zip(found.ranges, before, strict=False)]
        result, done = [], 0
        for start, end, skipped, found in sorted(pieces, key=lambda piece: (piece[0], -piece[1])):
            if end > done:
                overlap = max(done - start, 0)
                result += [
                    data[done:start],
                    self.placeholder(found, skipped + overlap, skipped + end - start),
                ]
                done = end
        return b"".join([*result, data[done:]]) if result else data

    def placeholder(self, found: Found, start: int, end: int) -> bytes:
        """Returns what stands for the bytes from `start` to `end` of an occurrence."""
        return MASK

    def _matches(self, data: bytes) -> Iterator[tuple[str, Match]]:
        for name, value in self.secrets.items():
            for pattern in patterns_of(value):
                yield from ((name, match) for match in pattern.find(data))

    def _find_across(self, data: bytes, ranges: Sequence[Range]) -> Iterator[Found]:
        """Searches the text that the ranges make when they are joined."""
        ranges = [(start, end) for start, end in ranges if start < end]
        offsets = list(accumulate((end - start for start, end in ranges), initial=0))
        for name, match in self._matches(b"".join(data[start:end] for start, end in ranges)):
            covered = []
            for at in range(bisect_right(offsets, match.start) - 1, bisect_right(offsets, match.end - 1)):
                (start, end), shift = ranges[at], ranges[at][0] - offsets[at]
                covered.append((max(start, match.start + shift), min(end, match.end + shift)))
            yield Found(name, match, covered)


class StreamMasker:
    """Masks a stream chunk by chunk, and holds back its unfinished line. An empty chunk ends the stream."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._held = masker, b""
        values = [value.strip() for value in masker.secrets.values()]
        self._reach = _WIDEST_CHARACTER * max(map(len, values), default=0)
        self._first_lines = [value.split()[0].encode(errors="replace") for value in values if "\n" in value]

    def __call__(self, chunk: bytes) -> bytes:
        if not self._masker.secrets:
            return chunk
        data = self._held + chunk
        found = self._masker.find(data)
        cut = self._safe_length(data) if chunk else len(data)
        for start, end in sorted(((each.ranges[0][0], each.ranges[-1][1]) for each in found), reverse=True):
            if start < cut < end:
                cut = start
        self._held = data[cut:]
        return self._masker.replace(data[:cut], (each for each in found if each.ranges[0][0] < cut))

    def _safe_length(self, data: bytes) -> int:
        """Returns how much of the data comes before any secret that has not all arrived."""
        recent = max(len(data) - self._reach, 0)
        begun = [at for line in self._first_lines if (at := data.find(line, recent)) >= 0]
        end = data.rfind(b"\n")
        while end > recent and _WRAP.match(data, end - data.endswith(b"\r", 0, end)):
            end = data.rfind(b"\n", 0, end)
        return min([max(end + 1, recent), *begun])


class MaskedSink:
    """Masks each channel of a command's output on its way to `sink`. Closing it passes on what is left."""

    def __init__(self, masker: Masker, sink: Callable[[int, bytes], None]) -> None:
        self._streams: dict[int, StreamMasker] = defaultdict(lambda: StreamMasker(masker))
        self._sink = sink

    def __call__(self, channel: int, data: bytes) -> None:
        if data and (masked := self._streams[channel](data)):
            self._sink(channel, masked)

    def close(self) -> None:
        for channel, stream in self._streams.items():
            if rest := stream(b""):
                self._sink(channel, rest)


def map_strings(change: Callable[[str], str], value: Any, *, keys: bool = False) -> Any:
    """Returns JSON-like data with each string changed. `keys` says whether the keys count as strings."""
    if isinstance(value, dict):
        return {
            change(key) if keys else key: map_strings(change, inner, keys=keys)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [map_strings(change, inner, keys=keys) for inner in value]
    return change(value) if isinstance(value, str) else value
