"""Writes what an agent or a grader prints to the trial's files, as it arrives, masked and limited in size."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.masking import MaskedSink, Masker
from runner.results import Event
from runner.sandbox.model import Sink

_MAX_TAIL_BYTES = 1 << 20
_MAX_SESSION_BYTES = 16 << 20
_CUT_NOTE = "\n[airlock: the output was cut here; {} bytes are left out]\n"


class OutputLog:
    """Writes output to a file. Past `limit` bytes, it keeps only the start and the end."""

    def __init__(self, path: Path, limit: int, mask: Masker | None = None, echo: Sink | None = None) -> None:
        self._file = path.open("wb", buffering=0)
        self._tail_size = min(limit // 2, _MAX_TAIL_BYTES)
        self._head_room = limit - self._tail_size
        self._tail = bytearray()
        self._past_head = 0
        self._masked = MaskedSink(mask or Masker(), self._keep)
        self._echo = echo

    @property
    def was_cut(self) -> bool:
        return self._past_head > self._tail_size

    def __call__(self, channel: int, data: bytes) -> None:
        self._masked(channel, data)

    def close(self) -> None:
        with self._file:
            self._masked.close()
            if self.was_cut:
                # This makes room for the note, with the digits of its number.
                del self._tail[: len(_CUT_NOTE) + 20]
                self._file.write(_CUT_NOTE.format(self._past_head - len(self._tail)).encode())
            self._file.write(self._tail)

    def _keep(self, channel: int, data: bytes) -> None:
        head, rest = data[: self._head_room], data[self._head_room :]
        if head:
            self._head_room -= len(head)
            self._file.write(head)
            if self._echo:
                self._echo(channel, head)
        self._past_head += len(rest)
        self._tail += rest
        del self._tail[: max(len(self._tail) - self._tail_size, 0)]


class EventLog:
    """Writes events as JSON lines. Events past its size limit are dropped, and the last line says so."""

    def __init__(self, file: Path, mask: Masker) -> None:
        file.parent.mkdir(exist_ok=True)
        self._file = file.open("wb", buffering=0)
        self._mask = mask
        self._room = _MAX_SESSION_BYTES
        # This is the text of the last `message` event. It is not masked.
        self.last_message = ""

    def __call__(self, event: Event) -> None:
        if event.event == "message":
            self.last_message = event.data["text"]
        if self._room <= 0:
            return
        masked = {key: self._mask.data(value) for key, value in event.data.items()}
        self._write(event.model_copy(update={"data": masked}))
        if self._room <= 0:
            self._write(Event(ts=event.ts, event="error", data={"text": "later events are left out"}))

    def close(self) -> None:
        self._file.close()

    def _write(self, event: Event) -> None:
        line = event.model_dump_json().encode() + b"\n"
        self._room -= len(line)
        self._file.write(line)


def read_events(path: Path) -> Iterator[Event]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from map(Event.model_validate_json, file)
