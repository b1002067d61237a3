"""A trial's model traffic on disk. Each message and each setting is stored once, however often it is sent.

calls.jsonl     one `Exchange` a line, in the order in which the calls ended
pieces.jsonl    {"id", "value"}: the messages and settings that those lines name
<n>.gz          the reply to call n, as the provider sent it
"""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from runner.errors import BadInput
from runner.gateway.calls import Call, Protocol
from runner.gateway.gateway import Prices
from runner.gateway.prices import known_cost
from runner.masking import Masker, StreamMasker
from runner.masking.reversible import ReplyMasker, ReversibleMasker, Unmasker
from runner.results import Record, Usage
from runner.text import one_line

_CALLS = "calls.jsonl"
_PIECES = "pieces.jsonl"
# A secret may be spread over many events of a reply, and is found only if they are masked together.
_MASKED_TOGETHER_BYTES = 4 << 20


class Exchange(Record):
    call: int
    # Unix milliseconds.
    ts: int
    protocol: Protocol
    path: str
    status: int = 0
    content_type: str = ""
    # False if the trial or the provider ended before the reply did.
    complete: bool = False
    seconds: float = 0.0
    usage: Usage = Usage()
    # The request: its settings, the first `keep` messages of call `base`, and then those in `add`.
    settings: dict[str, str] = {}
    base: int = 0
    keep: int = 0
    add: list[str] = []


class Recorder:
    def __init__(self, folder: Path, mask: Masker) -> None:
        self.folder = folder
        self.mask = ReversibleMasker(mask.secrets)
        self.size = 0
        self.pieces: set[str] = set()
        # From a run of messages to a call that began with it.
        self.openings: dict[str, int] = {}
        # The last call's messages and their pieces: comparing one is quicker than writing it out again.
        self.latest: list[tuple[Any, str]] = []

    @contextmanager
    def reply(self, number: int) -> Iterator[Callable[[bytes], object]]:
        self.folder.mkdir(parents=True, exist_ok=True)
        path, mask = self.folder / f"{number}.gz", StreamMasker(ReplyMasker(self.mask.secrets))
        pending = bytearray()

        def write(chunk: bytes) -> None:
            pending.extend(chunk)
            if len(pending) > _MASKED_TOGETHER_BYTES:
                file.write(mask(bytes(pending)))
                pending.clear()

        with gzip.open(path, "wb", compresslevel=1) as file:
            try:
                yield write
            finally:
                file.write(mask(bytes(pending)) + mask(b""))
        self.size += path.stat().st_size

    def add(self, exchange: Exchange, call: Call) -> None:
        fresh: list[bytes] = []
        settings = {key: value for key, value in call.body.items() if key != call.history_key}
        exchange.settings = {key: self._piece(value, fresh) for key, value in settings.items()}
        before = dict(enumerate(self.latest))
        messages = [
            before[at][1] if at in before and before[at][0] == message else self._piece(message, fresh)
            for at, message in enumerate(call.history)
        ]
        self.latest = list(zip(call.history, messages, strict=True))
        openings = list(accumulate(messages, lambda before, piece: _digest((before + piece).encode())))
        exchange.keep = sum(opening in self.openings for opening in openings)
        exchange.base = self.openings[openings[exchange.keep - 1]] if exchange.keep else 0
        exchange.add = messages[exchange.keep :]
        self.openings |= dict.fromkeys(openings[exchange.keep :], exchange.call)
        self._append(_PIECES, b"".join(fresh))
        self._append(_CALLS, json.dumps(self.mask.record(exchange, "path").as_json()).encode() + b"\n")

    def _piece(self, value: Any, fresh: list[bytes]) -> str:
        data = json.dumps(value).encode()
        if self.mask.find(data):
            data = json.dumps(self.mask.data(value)).encode()
        if (name := _digest(data)) not in self.pieces:
            self.pieces.add(name)
            fresh.append(b'{"id": "%s", "value": %s}\n' % (name.encode(), data))
        return name

    def _append(self, name: str, data: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("ab") as file:
            self.size += file.write(data)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def read_recording(folder: Path) -> list[tuple[Exchange, Call]]:
    """In the order in which the calls began."""
    histories: dict[int, list[Any]] = {0: []}
    recorded = []
    try:
        with (folder / _PIECES).open("rb") as lines:
            pieces = {piece["id"]: piece["value"] for piece in map(json.loads, lines)}
        for exchange in map(Exchange.model_validate_json, (folder / _CALLS).read_bytes().splitlines()):
            body = {key: pieces[name] for key, name in exchange.settings.items()}
            call = Call(exchange.protocol, exchange.path, body)
            history = histories[exchange.base][: exchange.keep] + [pieces[name] for name in exchange.add]
            body[call.history_key] = histories[exchange.call] = history
            recorded.append((exchange, call))
            for _ in read_reply(folder, exchange):
                pass
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        raise BadInput(f"{folder}: the recording is damaged ({cause}). Restore it from a copy.") from None
    return sorted(recorded, key=lambda pair: pair[0].call)


def read_reply(folder: Path, exchange: Exchange) -> Iterator[bytes]:
    if exchange.status:
        with gzip.open(folder / f"{exchange.call}.gz") as file:
            yield from iter(lambda: file.read(1 << 16), b"")


def copy_unmasked(folder: Path, copy: Path, unmask: Unmasker) -> None:
    """Writes a recording again with the values of its secrets."""
    recorder = Recorder(copy, Masker())
    for exchange, call in read_recording(folder):
        exchange.path = unmask.text(exchange.path)
        with recorder.reply(exchange.call) as write:
            write(unmask(b"".join(read_reply(folder, exchange))))
        recorder.add(exchange, Call(exchange.protocol, exchange.path, unmask.data(call.body)))


def recorded_cost(folder: Path, prices: Prices | None = None) -> float:
    """A crash may have cut the last line short."""
    cost = 0.0
    with suppress(OSError, ValueError), (folder / _CALLS).open("rb") as lines:
        for line in lines:
            cost += known_cost(Exchange.model_validate_json(line).usage, prices or {})
    return cost
