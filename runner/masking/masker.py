"""Replaces secrets by `[masked]` in bytes, text, records and streams."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import IO, Any, NamedTuple, TypeVar

from pydantic import BaseModel

from runner.masking.search import PartMatch, finders_for

MASK = b"[masked]"
FILE_CHUNK_BYTES = 1 << 20
AnyRecord = TypeVar("AnyRecord", bound=BaseModel)

# A terminal's colour code, as it is and as JSON, Python and JUnit reports write it.
_COLOUR = re.compile(rb"(?:\x1b|(?:(?<!\\)\\)?\\(?:u001[bB]|x1b)|#x1B)\[[0-?]{0,60}[@-~]")
# Every colour code holds one of these, which are much quicker to look for.
_COLOUR_SIGNS = (b"\x1b[", b"1b[", b"1B[")
# A line break that follows 60 or more Base64 characters, as it is and as JSON writes it.
_WRAP = re.compile(b"|".join(rb"%b(?<=[\w+/]{60}%b)" % (end, end) for end in (rb"\n", rb"\r\n", rb"\\n")))
# The most bytes that one character of a secret takes, with its escape and its colour.
_WIDEST_CHARACTER = 64


class ByteRange(NamedTuple):
    """Gives the position of some bytes, as a slice does."""

    start: int
    end: int


class Occurrence(NamedTuple):
    """Locates one occurrence of a secret. Other bytes, such as colour codes, may stand between its ranges."""

    # The name of the secret's variable.
    name: str
    match: PartMatch
    ranges: list[ByteRange]

    @property
    def extent(self) -> ByteRange:
        return ByteRange(self.ranges[0].start, self.ranges[-1].end)


class _Fragment(NamedTuple):
    """Holds one range of an occurrence."""

    start: int
    end: int
    occurrence: Occurrence
    # How many bytes the occurrence has in its earlier ranges.
    offset: int


class Masker:
    """Replaces a set of secrets by `[masked]`. Calling it masks bytes, and its methods mask other things."""

    def __init__(self, secrets: Mapping[str, str] | Iterable[str] = ()) -> None:
        """Takes the secrets by the names of their variables, or as bare values."""
        if not isinstance(secrets, Mapping):
            secrets = {str(index): value for index, value in enumerate(secrets)}
        self.secrets: dict[str, str] = {name: value for name, value in secrets.items() if value.strip()}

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

    def record(self, record: AnyRecord, *fields: str) -> AnyRecord:
        """Returns a copy of a record in which these fields are masked."""
        if not self.secrets:
            return record
        whole = record.model_dump()
        return record.model_validate(whole | {name: map_strings(self.text, whole[name]) for name in fields})

    def file(self, source: IO[bytes]) -> Iterator[bytes]:
        """Yields a file's content, masked."""
        stream = StreamMasker(self)
        while chunk := source.read(FILE_CHUNK_BYTES):
            yield stream(chunk)
        yield stream(b"")

    def find(self, data: bytes) -> list[Occurrence]:
        """Returns every occurrence of a secret, even one that colour codes or line wrapping interrupt."""
        if not self.secrets:
            return []
        occurrences = [
            Occurrence(name, match, [ByteRange(match.start, match.end)])
            for name, match in self._matches(data)
        ]
        interruptions = [_WRAP]
        if any(sign in data for sign in _COLOUR_SIGNS):
            interruptions.append(_COLOUR)
        for interruption in interruptions:
            ranges = _ranges_between(interruption, data)
            if len(ranges) > 1:
                occurrences += self._find_across(data, ranges)
        return occurrences

    def replace(self, data: bytes, occurrences: Iterable[Occurrence]) -> bytes:
        """Replaces each range of these occurrences by a placeholder. The occurrences may overlap."""
        fragments = []
        for occurrence in occurrences:
            offset = 0
            for start, end in occurrence.ranges:
                fragments.append(_Fragment(start, end, occurrence, offset))
                offset += end - start
        if not fragments:
            return data
        # Of two fragments that start together, the longer comes first and hides the other.
        fragments.sort(key=lambda fragment: (fragment.start, -fragment.end))
        result = []
        position = 0
        for start, end, occurrence, offset in fragments:
            if end > position:
                already_replaced = max(position - start, 0)
                result.append(data[position:start])
                result.append(self.placeholder(occurrence, offset + already_replaced, offset + end - start))
                position = end
        result.append(data[position:])
        return b"".join(result)

    def placeholder(self, occurrence: Occurrence, start: int, end: int) -> bytes:
        """Returns what replaces the bytes from `start` to `end` of an occurrence."""
        return MASK

    def _matches(self, data: bytes) -> Iterator[tuple[str, PartMatch]]:
        for name, value in self.secrets.items():
            for finder in finders_for(value):
                for match in finder.find(data):
                    yield name, match

    def _find_across(self, data: bytes, ranges: Sequence[ByteRange]) -> Iterator[Occurrence]:
        """Searches the text that the ranges make when they are joined."""
        ranges = [each for each in ranges if each.start < each.end]
        joined = b"".join(data[start:end] for start, end in ranges)
        starts_in_joined = list(accumulate((end - start for start, end in ranges), initial=0))
        for name, match in self._matches(joined):
            first = bisect_right(starts_in_joined, match.start) - 1
            last = bisect_right(starts_in_joined, match.end - 1) - 1
            covered = []
            for index in range(first, last + 1):
                start, end = ranges[index]
                shift = start - starts_in_joined[index]
                covered.append(ByteRange(max(start, match.start + shift), min(end, match.end + shift)))
            yield Occurrence(name, match, covered)


class StreamMasker:
    """Masks a stream chunk by chunk, and holds back its unfinished line. An empty chunk ends the stream."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = b""
        values = [value.strip() for value in masker.secrets.values()]
        self._longest_occurrence = _WIDEST_CHARACTER * max(map(len, values), default=0)
        # Holding back one line is not enough for a secret of several lines, so its first word is looked for.
        self._first_words = [value.split()[0].encode(errors="replace") for value in values if "\n" in value]

    def __call__(self, chunk: bytes) -> bytes:
        """Returns as much of the stream, masked, as is now safe to pass on."""
        if not self._masker.secrets:
            return chunk
        data = self._held + chunk
        occurrences = self._masker.find(data)
        cut = self._safe_length(data) if chunk else len(data)
        for start, end in sorted((each.extent for each in occurrences), reverse=True):
            if start < cut < end:
                cut = start
        self._held = data[cut:]
        return self._masker.replace(data[:cut], [each for each in occurrences if each.extent.start < cut])

    def _safe_length(self, data: bytes) -> int:
        """Returns how much of the data comes before any secret that has not all arrived."""
        earliest_start = max(len(data) - self._longest_occurrence, 0)
        newline = data.rfind(b"\n")
        while newline > earliest_start and _is_wrap(data, newline):
            newline = data.rfind(b"\n", 0, newline)
        length = max(newline + 1, earliest_start)
        for word in self._first_words:
            position = data.find(word, earliest_start)
            if position >= 0:
                length = min(length, position)
        return length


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


def _ranges_between(separator: re.Pattern[bytes], data: bytes) -> list[ByteRange]:
    """Returns the positions of the pieces that splitting the data at a separator would give."""
    ranges = []
    start = 0
    for match in separator.finditer(data):
        ranges.append(ByteRange(start, match.start()))
        start = match.end()
    ranges.append(ByteRange(start, len(data)))
    return ranges


def _is_wrap(data: bytes, newline: int) -> bool:
    """Whether the newline at this position only wraps a long run of Base64."""
    line_end = newline - 1 if data.endswith(b"\r", 0, newline) else newline
    return bool(_WRAP.match(data, line_end))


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
