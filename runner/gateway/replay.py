"""Answers an agent's model calls from a recording.

Requests never repeat byte for byte: they hold dates, ids and timings. So a request is matched among the
unused recorded calls at the same turn of a conversation with the same model and tools. The call whose words
differ least wins, and the earliest among equals.
"""

import re
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import NamedTuple

from runner.gateway.calls import Call, HaltAgent, ModelReply, Refusal, strings_in
from runner.gateway.recording import Exchange, RecordedCall, read_recording, read_reply
from runner.results import Stop
from runner.text import one_line

# UUIDs, hashes (also after a prefix such as msg_), dates, times, versions and long numbers.
_VOLATILE = re.compile(
    r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
    r"|(?<![^\W_])(?=[a-f-]*\d)[\da-f]{6,}(?:-[\da-f]{4,})*(?![^\W_])"
    r"|\d+(?:[-:.T]\d+)+\w*|\d{4,}"
)


class Divergence(NamedTuple):
    """Says at which call a replay differs from its recording, and how."""

    call: int
    description: str


class _MatchKey(NamedTuple):
    """Holds what a request must share with a recorded call to get that call's reply."""

    path: str
    model: str
    streams: bool
    tools: frozenset[str]
    turn: int
    previous_response_id: str


class Replay:
    """Acts as a model that gives each recorded reply once, and notes where the agent diverges."""

    def __init__(
        self, folder: Path, *, stop_at: int | None = None, was_stopped: bool = False, stop: Stop | None = None
    ) -> None:
        """Reads the recording in `folder`.

        The agent is stopped before it gets the reply to call `stop_at`. If a limit ended the recorded agent
        (`was_stopped`), this one is stopped where the recording ends, and `stop` is the cause in its result.
        """
        self.stop = stop
        self._folder = folder
        self._stop_at = stop_at
        self._was_stopped = was_stopped
        recorded_calls = read_recording(folder) if folder.exists() else []
        self._unused: dict[_MatchKey, list[RecordedCall]] = defaultdict(list)
        for recorded in recorded_calls:
            self._unused[_match_key(recorded.call)].append(recorded)
        self.providers = {recorded.call.provider for recorded in recorded_calls}
        # How many calls the recording has, and how many the agent has made so far.
        self.length = len(recorded_calls)
        self.asked = 0
        # The first request that the recording could not answer.
        self.miss: Divergence | None = None
        # The first request that was answered, but whose words differ from the recorded request's.
        self.drift: Divergence | None = None

    async def __call__(self, call: Call) -> ModelReply:
        self.asked += 1
        candidates = self._unused[_match_key(call)]
        if not candidates:
            if self._was_stopped and not any(self._unused.values()):
                raise HaltAgent("replay")
            if not self.miss:
                self.miss = Divergence(self.asked, "the agent made a call that is not in the recording")
            raise Refusal(400, "the recording holds no answer to this call.")
        recorded = candidates.pop(_index_of_closest(call, candidates))
        if not self.drift:
            self.drift = _difference(call, recorded)
        exchange = recorded.exchange
        if exchange.call == self._stop_at or (self._was_stopped and not exchange.complete):
            raise HaltAgent("replay")
        if not exchange.status:
            raise ConnectionResetError
        return ModelReply(exchange.status, exchange.content_type, self._chunks(exchange))

    @property
    def gap(self) -> Divergence | None:
        """Returns the first call that only one of the two runs made."""
        if self.miss:
            return self.miss
        unused = [recorded.exchange.call for calls in self._unused.values() for recorded in calls]
        return Divergence(min(unused), "the agent never made this recorded call") if unused else None

    async def _chunks(self, exchange: Exchange) -> AsyncGenerator[bytes, None]:
        for chunk in read_reply(self._folder, exchange):
            yield chunk
        if not exchange.complete:
            raise ConnectionResetError


def _match_key(call: Call) -> _MatchKey:
    return _MatchKey(
        path=call.path,
        model=call.model,
        streams=call.streams,
        tools=frozenset(call.tools),
        turn=len(call.turn_starts),
        previous_response_id=str(call.body.get("previous_response_id")),
    )


def _stable_words(value: object) -> Counter[str]:
    text = " ".join(strings_in(value))
    return Counter(re.findall(r"\w+", _VOLATILE.sub(" ", text)))


def _index_of_closest(call: Call, candidates: list[RecordedCall]) -> int:
    if len(candidates) == 1:
        return 0
    sent_words = _stable_words([call.prompt, call.history])

    def distance(index: int) -> tuple[int, bool]:
        recorded = candidates[index].call
        recorded_words = _stable_words([recorded.prompt, recorded.history])
        differing_words = (sent_words - recorded_words).total() + (recorded_words - sent_words).total()
        # An exact match wins a tie.
        return differing_words, recorded.history != call.history

    return min(range(len(candidates)), key=distance)


def _difference(call: Call, recorded: RecordedCall) -> Divergence | None:
    """Compares two requests by the words of their latest turn."""
    sent_words = _stable_words(_latest_turn(call))
    recorded_words = _stable_words(_latest_turn(recorded.call))
    if sent_words == recorded_words:
        return None
    extra = one_line(" ".join(sent_words - recorded_words), 80)
    missing = one_line(" ".join(recorded_words - sent_words), 80)
    return Divergence(recorded.exchange.call, f"the agent sent '{extra}' where the recording has '{missing}'")


def _latest_turn(call: Call) -> list[object]:
    return call.history[max(call.turn_starts, default=0) :]
