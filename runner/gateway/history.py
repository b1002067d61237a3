"""How a trial's calls went: which model is the run's, whether it ran, and which failures still stand."""

import time
from typing import NamedTuple

from runner.errors import Fault
from runner.gateway.calls import Call, Protocol, provider_of
from runner.gateway.failures import NO_STATUS, Failure
from runner.gateway.gateway import Access
from runner.gateway.model_names import is_family, is_open_choice, is_same_model, without_variant


class Target(NamedTuple):
    """Where a call goes, and in which form."""

    protocol: Protocol
    model: str
    streams: bool


class Request(NamedTuple):
    """What is remembered of a call. Calls for titles, summaries and the like offer no tools."""

    target: Target
    has_tools: bool
    has_earlier_replies: bool


class FailedCall(NamedTuple):
    request: Request
    failure: Failure
    # Monotonic time of the failure, and how many calls had begun by then.
    at: float
    calls_begun: int

    def as_fault(self) -> Fault:
        target = self.request.target
        return self.failure.as_fault(provider_of(target.protocol), target.model)


class CallHistory:
    """Calls are known by their number in the trial."""

    def __init__(self, access: Access) -> None:
        self._named = None if is_open_choice(access.model or "") else access.model
        self._has_several_agents = access.several_agents
        self._requests: dict[int, Request] = {}
        # From a call to the model that answered it.
        self._answers: dict[int, str] = {}
        self._unrecovered: dict[int, FailedCall] = {}

    def note_call(self, number: int, call: Call) -> None:
        target = Target(call.protocol, call.model, call.streams)
        self._requests[number] = Request(target, bool(call.tools), bool(call.turns))

    def note_failure(self, number: int, failure: Failure) -> None:
        self._unrecovered[number] = FailedCall(
            self._requests[number], failure, time.monotonic(), max(self._requests)
        )

    def note_answer(self, number: int, model: str) -> None:
        """The agent has recovered from a failure once a later call carries on with the work."""
        self._answers[number] = model
        self._unrecovered.pop(number, None)
        request = self._requests[number]
        for earlier, failed in list(self._unrecovered.items()):
            is_later = number > failed.calls_begun
            is_as_good = request.target == failed.request.target or self.is_runs_model(request.target.model)
            if is_later and is_as_good and (request.has_tools or not failed.request.has_tools):
                del self._unrecovered[earlier]

    def has_failed(self, number: int) -> bool:
        return number in self._unrecovered

    def is_runs_model(self, model: str) -> bool:
        """Where the run names no model, or the agent has put another in its place, the agent's own counts."""
        if self._has_several_agents or self._is_named(model):
            return True
        answered = [self._requests[number] for number in self._answers]
        if self._named and any(self._is_named(request.target.model) for request in answered):
            return False
        own = _main_calls(answered) if self._named else _main_calls(list(self._requests.values()))[:1]
        return any(request.target.model == model for request in own)

    @property
    def last_failure(self) -> FailedCall | None:
        """The latest that the agent did not recover from. Those on the run's model come first."""
        return max(self._unrecovered.values(), key=lambda each: (self._is_runs(each), each.at), default=None)

    @property
    def certain_fault(self) -> Fault | None:
        """What is the provider's fault whatever a control says."""
        failed = [each for each in self._unrecovered.values() if self._is_runs(each)]
        if transient := [each for each in failed if each.failure.is_transient]:
            return transient[-1].as_fault()
        refused = [each for each in failed if each.failure.status != NO_STATUS]
        return refused[-1].as_fault() if refused and not self._working_targets() else None

    def control_target(self, failed: Target) -> Target:
        """Returns the run's model, by a name that the agent cannot have spoiled."""
        if self._has_several_agents:
            return failed
        if working := self._working_targets():
            return working[-1]._replace(streams=failed.streams)
        asked = [each.target for each in self._requests.values() if self.is_runs_model(each.target.model)]
        if not self._named or is_family(self._named):
            return asked[0] if asked else failed
        name = without_variant(self._named)
        # Agents drop the provider's name before the model's, unless their server wants it.
        as_given = (target for target in asked if f"/{name}".endswith(f"/{target.model}"))
        bare = name if "/" in failed.model else name.removeprefix(f"{provider_of(failed.protocol)}/")
        return next(as_given, failed._replace(model=bare))

    @property
    def model_changed(self) -> bool:
        """Whether another model answered in the named one's place, or took over its conversation."""
        if not self._named or not self._answers:
            return False
        answers = [(self._requests[number], model) for number, model in self._answers.items()]
        if any(self._is_named(each.target.model) and not self._is_named(model) for each, model in answers):
            return True
        if self._has_several_agents:
            return False
        main = _main_calls([request for request, _ in answers])
        others = {request for request, model in answers if not self._is_named(model)}
        # A side model or a subagent begins a conversation of its own.
        began = {request.target.model for request in main if not request.has_earlier_replies}
        took_over = any(each.has_tools and each.target.model not in began for each in others)
        return took_over or others.issuperset(main)

    def _is_named(self, model: str) -> bool:
        return self._named is not None and is_same_model(self._named, model)

    def _is_runs(self, failed: FailedCall) -> bool:
        return self.is_runs_model(failed.request.target.model)

    def _working_targets(self) -> list[Target]:
        targets = dict.fromkeys(self._requests[number].target for number in self._answers)
        return [target for target in targets if self.is_runs_model(target.model)]


def _main_calls(requests: list[Request]) -> list[Request]:
    return [request for request in requests if request.has_tools] or requests
