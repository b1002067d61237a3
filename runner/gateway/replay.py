"""Answers an agent from a recording.

Requests never repeat byte for byte: they hold dates, ids and timings. So a request is matched among the
unused calls at the same turn of a conversation with the same model and tools. The one whose words differ
least wins, and the earliest among equals.
"""

import re
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator
from pathlib import Path

from runner.gateway.calls import Call, Halt, Refusal, Reply, strings
from runner.gateway.recording import Exchange, read_recording, read_reply
from runner.results import Stop
from runner.text import one_line

_VOLATILE = re.compile(r"\d+(?:[-:.T]\d+)+\w*|\d{4,}|\b(?=[a-f-]*\d)[\da-f]{6,}(?:-[\da-f]{4,})*\b")


class Replay:
    def __init__(
        self, folder: Path, *, stop_at: int | None = None, was_stopped: bool = False, stop: Stop | None = None
    ) -> None:
        """`was_stopped`: a limit ended the recorded agent, so this one is ended where the recording does."""
        self.folder = folder
        self.stop_at = stop_at
        # How a trial that it ends has stopped.
        self.stop = stop
        self.was_stopped = was_stopped
        self.unused: dict[object, list[tuple[Exchange, Call]]] = defaultdict(list)
        recorded = read_recording(folder) if folder.exists() else []
        for exchange, call in recorded:
            self.unused[_place(call)].append((exchange, call))
        self.length = len(recorded)
        self.asked = 0
        # (call, how): the first request that the recording cannot answer, and the first that reads otherwise.
        self.miss: tuple[int, str] | None = None
        self.drift: tuple[int, str] | None = None

    async def __call__(self, call: Call) -> Reply:
        self.asked += 1
        if not (candidates := self.unused[_place(call)]):
            if self.was_stopped and not any(self.unused.values()):
                raise Halt("replay")
            self.miss = self.miss or (self.asked, "the agent made a call that is not in the recording")
            raise Refusal(400, "the recording holds no answer to this call.")
        index = _closest(call, [then for _, then in candidates])
        exchange, then = candidates.pop(index)
        self.drift = self.drift or _difference(exchange.call, call, then)
        if exchange.call == self.stop_at or (self.was_stopped and not exchange.complete):
            raise Halt("replay")
        if not exchange.status:
            raise ConnectionResetError
        return Reply(exchange.status, exchange.content_type, self._chunks(exchange))

    @property
    def gap(self) -> tuple[int, str] | None:
        """The first call that only one of the two runs made."""
        left = [exchange.call for calls in self.unused.values() for exchange, _ in calls]
        return self.miss or ((min(left), "the agent never made this recorded call") if left else None)

    async def _chunks(self, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        for chunk in read_reply(self.folder, exchange):
            yield chunk
        if not exchange.complete:
            raise ConnectionResetError


def _place(call: Call) -> object:
    previous = str(call.body.get("previous_response_id"))
    return call.path, call.model, call.streams, frozenset(call.tools), len(call.turns), previous


def _words(value: object) -> Counter[str]:
    return Counter(re.findall(r"\w+", _VOLATILE.sub(" ", " ".join(strings(value)))))


def _closest(call: Call, candidates: list[Call]) -> int:
    if len(candidates) == 1:
        return 0
    words = _words([call.prompt, call.history])

    def distance(index: int) -> tuple[int, bool]:
        then = candidates[index]
        theirs = _words([then.prompt, then.history])
        return (words - theirs).total() + (theirs - words).total(), then.history != call.history

    return min(range(len(candidates)), key=distance)


def _difference(number: int, call: Call, then: Call) -> tuple[int, str] | None:
    """In what is new since the model last spoke."""
    now, before = (_words(each.history[max(each.turns, default=0) :]) for each in (call, then))
    if now == before:
        return None
    sent, recorded = (one_line(" ".join(words), 80) for words in (now - before, before - now))
    return number, f"the agent sent '{sent}' where the recording has '{recorded}'"
