"""Stores a trial's model calls on disk, and reads them back.

An agent sends its whole conversation with every call, so each message and each setting of a request is stored
only once, as a "piece" that is named by its hash. A recording's folder holds:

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
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import BadInput
from runner.gateway.calls import ApiProtocol, Call
from runner.gateway.gateway import Prices
from runner.gateway.prices import known_cost
from runner.masking import Masker, StreamMasker
from runner.masking.reversible import ReplyMasker, ReversibleMasker, Unmasker
from runner.results import Record, Usage
from runner.store import CALLS_FILE
from runner.text import one_line

_PIECES_FILE = "pieces.jsonl"
# A secret may be spread over many events of a reply, and is found only if they are masked together.
_MASKED_TOGETHER_BYTES = 4 << 20
_READ_BYTES = 1 << 16


class Exchange(Record):
    """Describes one call and its reply, as a line of calls.jsonl."""

    # The call's number in the trial, from 1.
    call: int
    # When it began, in Unix milliseconds.
    ts: int
    protocol: ApiProtocol
    path: str
    # 0 if no reply came.
    status: int = 0
    content_type: str = ""
    # False if the trial or the provider ended before the reply did.
    complete: bool = False
    seconds: float = 0.0
    usage: Usage = Usage()
    # The piece for each field of the request, other than its messages.
    settings: dict[str, str] = {}
    # The request's messages are the first `keep` messages of call `base`, and then the pieces in `add`.
    base: int = 0
    keep: int = 0
    add: list[str] = []


class RecordedCall(NamedTuple):
    """Pairs a line of a recording with the request that was rebuilt from it."""

    exchange: Exchange
    call: Call


class _StoredMessage(NamedTuple):
    """Pairs a message with the id of its piece, and with a hash of the conversation so far."""

    value: Any
    piece_id: str
    prefix: str


class Recorder:
    """Writes one trial's calls to a folder, with their secrets masked so that they can be restored."""

    def __init__(self, folder: Path, mask: Masker) -> None:
        # The bytes written so far.
        self.size = 0
        self._folder = folder
        self._mask = ReversibleMasker(mask.secrets)
        self._piece_ids: set[str] = set()
        self._unwritten_pieces: list[bytes] = []
        # Maps the hash of a sequence of messages to a call whose messages begin with that sequence.
        self._call_by_prefix: dict[str, int] = {}
        # Comparing a message with the previous call's is quicker than serialising and hashing it again.
        self._previous: list[_StoredMessage] = []

    @contextmanager
    def reply_writer(self, number: int) -> Iterator[Callable[[bytes], None]]:
        """Yields a function that stores the next chunk of the reply to this call."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = _reply_path(self._folder, number)
        mask = StreamMasker(ReplyMasker(self._mask.secrets))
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
        """Fills in the exchange's description of the request, and appends it to the recording."""
        exchange.settings = {
            key: self._store_piece(value) for key, value in call.body.items() if key != call.history_key
        }
        stored = self._store_messages(call.history)
        message_ids = [message.piece_id for message in stored]
        prefixes = [message.prefix for message in stored]
        known_count = sum(prefix in self._call_by_prefix for prefix in prefixes)
        exchange.base = self._call_by_prefix[prefixes[known_count - 1]] if known_count else 0
        exchange.keep = known_count
        exchange.add = message_ids[known_count:]
        for prefix in prefixes[known_count:]:
            self._call_by_prefix[prefix] = exchange.call

        self._append(_PIECES_FILE, b"".join(self._unwritten_pieces))
        self._unwritten_pieces.clear()
        line = json.dumps(self._mask.record(exchange, "path").as_json())
        self._append(CALLS_FILE, line.encode() + b"\n")

    def _store_messages(self, messages: list[Any]) -> list[_StoredMessage]:
        stored: list[_StoredMessage] = []
        has_same_start = True
        for value, previous in zip_longest(messages, self._previous[: len(messages)]):
            is_unchanged = previous is not None and previous.value == value
            has_same_start &= is_unchanged
            if has_same_start:
                stored.append(previous)
                continue
            piece_id = previous.piece_id if is_unchanged else self._store_piece(value)
            prefix = _digest((stored[-1].prefix + piece_id).encode()) if stored else piece_id
            stored.append(_StoredMessage(value, piece_id, prefix))
        self._previous = stored
        return stored

    def _store_piece(self, value: Any) -> str:
        """Returns the id of a value's piece, and queues the piece to be written if it is new."""
        data = json.dumps(value).encode()
        if self._mask.find(data):
            data = json.dumps(self._mask.data(value)).encode()
        piece_id = _digest(data)
        if piece_id not in self._piece_ids:
            self._piece_ids.add(piece_id)
            self._unwritten_pieces.append(b'{"id": "%s", "value": %s}\n' % (piece_id.encode(), data))
        return piece_id

    def _append(self, name: str, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("ab") as file:
            self.size += file.write(data)


def read_recording(folder: Path) -> list[RecordedCall]:
    """Returns the calls in the order in which they began. Raises BadInput if any file is damaged."""
    histories: dict[int, list[Any]] = {0: []}
    recorded = []
    try:
        with (folder / _PIECES_FILE).open("rb") as lines:
            pieces = {piece["id"]: piece["value"] for piece in map(json.loads, lines)}
        for line in (folder / CALLS_FILE).read_bytes().splitlines():
            exchange = Exchange.model_validate_json(line)
            kept = histories[exchange.base][: exchange.keep]
            histories[exchange.call] = kept + [pieces[piece_id] for piece_id in exchange.add]
            settings = {key: pieces[piece_id] for key, piece_id in exchange.settings.items()}
            call = Call(exchange.protocol, exchange.path, settings)
            call.body[call.history_key] = histories[exchange.call]
            recorded.append(RecordedCall(exchange, call))
            # Reading the reply now finds any damage before an agent is started.
            for _ in read_reply(folder, exchange):
                pass
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        raise BadInput(f"{folder}: the recording is damaged ({cause}). Restore it from a copy.") from None
    return sorted(recorded, key=lambda each: each.exchange.call)


def read_reply(folder: Path, exchange: Exchange) -> Iterator[bytes]:
    """Yields the body of a recorded reply, or nothing if no reply came."""
    if exchange.status:
        with gzip.open(_reply_path(folder, exchange.call)) as file:
            while chunk := file.read(_READ_BYTES):
                yield chunk


def copy_unmasked(folder: Path, copy: Path, unmask: Unmasker) -> None:
    """Copies a recording, and puts the values of its secrets back in."""
    recorder = Recorder(copy, Masker())
    for exchange, call in read_recording(folder):
        exchange.path = unmask.text(exchange.path)
        with recorder.reply_writer(exchange.call) as write:
            write(unmask(b"".join(read_reply(folder, exchange))))
        recorder.add(exchange, Call(exchange.protocol, exchange.path, unmask.data(call.body)))


def read_exchanges(folder: Path) -> Iterator[Exchange]:
    """Yields the lines of a recording as far as they can be read. A crash may have cut the last one short."""
    with suppress(OSError, ValueError), (folder / CALLS_FILE).open("rb") as lines:
        yield from map(Exchange.model_validate_json, lines)


def recorded_cost(folder: Path, prices: Prices | None = None) -> float:
    """Returns the known cost of a recording's calls, in USD."""
    return sum((known_cost(exchange.usage, prices or {}) for exchange in read_exchanges(folder)), 0.0)


def _reply_path(folder: Path, number: int) -> Path:
    return folder / f"{number}.gz"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
