"""Remembers how a trial's calls went: which model is the main one, and which failures are unrecovered.

The main model is the one whose failure spoils the trial. Agents also call side models, for titles, summaries
and subagents.
"""

import threading
import time
from typing import NamedTuple

from runner.errors import Fault
from runner.gateway.calls import ApiProtocol, Call, provider_of
from runner.gateway.gateway import Access
from runner.gateway.model_names import is_family, is_open_choice, is_same_model, without_variant
from runner.gateway.routes import route_for
from runner.gateway.server.failures import NO_STATUS, ProviderFailure


class CallTarget(NamedTuple):
    """Says which model a call goes to, and in which form."""

    protocol: ApiProtocol
    model: str
    streams: bool
    route: str | None = None

    def fault_for(self, failure: ProviderFailure) -> Fault:
        return failure.as_fault(route_for(provider_of(self.protocol), self.route), self.model)


class CallSummary(NamedTuple):
    """Holds what is remembered about a call."""

    target: CallTarget
    # Calls for titles, summaries and the like offer no tools.
    has_tools: bool
    has_earlier_replies: bool


class FailedCall(NamedTuple):
    """Describes a call that failed, and when it did."""

    call: CallSummary
    failure: ProviderFailure
    # From `time.monotonic`.
    failed_at: float
    # The number of the newest call that had begun when this one failed.
    newest_call: int

    def as_fault(self) -> Fault:
        return self.call.target.fault_for(self.failure)


class CallHistory:
    """Keeps the outcome of each of one trial's calls, by the call's number."""

    def __init__(self, access: Access) -> None:
        # The model that the run names, unless the run leaves the choice to the agent.
        self._named_model = None if is_open_choice(access.model or "") else access.model
        self._has_several_agents = access.several_agents
        self._calls: dict[int, CallSummary] = {}
        self._answering_models: dict[int, str] = {}
        self._unrecovered: dict[int, FailedCall] = {}
        # The gateway's thread makes every change. The trial's thread may read `certain_fault` meanwhile.
        self._lock = threading.Lock()

    def note_call(self, number: int, call: Call) -> None:
        target = CallTarget(call.protocol, call.model, call.streams, call.route)
        summary = CallSummary(target, has_tools=bool(call.tools), has_earlier_replies=bool(call.turn_starts))
        with self._lock:
            self._calls[number] = summary

    def note_failure(self, number: int, failure: ProviderFailure) -> None:
        with self._lock:
            self._unrecovered[number] = FailedCall(
                self._calls[number], failure, failed_at=time.monotonic(), newest_call=max(self._calls)
            )

    def note_answer(self, number: int, answering_model: str) -> None:
        """Notes a call that succeeded, and forgets the failures that the agent has thereby recovered from."""
        with self._lock:
            self._answering_models[number] = answering_model
            self._unrecovered.pop(number, None)
            for failed_number, failed in list(self._unrecovered.items()):
                if self._recovers_from(failed, number):
                    del self._unrecovered[failed_number]

    def has_failed(self, number: int) -> bool:
        return number in self._unrecovered

    def is_main_model(self, model: str) -> bool:
        """Whether this is the model that the run names, or the agent's own choice where that did not run."""
        if self._has_several_agents or self._is_named(model):
            return True
        if not self._named_model:
            working_calls = _working_calls(list(self._calls.values()))
            return bool(working_calls) and working_calls[0].target.model == model
        answered = [self._calls[number] for number in self._answering_models]
        if any(self._is_named(call.target.model) for call in answered):
            return False
        return any(call.target.model == model for call in _working_calls(answered))

    @property
    def last_failure(self) -> FailedCall | None:
        """Returns the latest unrecovered failure of the main model, or else the latest of any model."""
        failures = self._main_model_failures() or list(self._unrecovered.values())
        return max(failures, key=lambda failed: failed.failed_at, default=None)

    @property
    def certain_fault(self) -> Fault | None:
        """Returns a fault that is the provider's whatever a control call shows.

        That is an outage of the main model, or a refusal when the main model has answered no call at all.
        """
        with self._lock:
            failures = self._main_model_failures()
            outages = [failed for failed in failures if failed.failure.is_transient]
            if outages:
                return outages[-1].as_fault()
            refusals = [failed for failed in failures if failed.failure.status != NO_STATUS]
            if refusals and not self._answered_main_targets():
                return refusals[-1].as_fault()
            return None

    def control_target(self, failed: CallTarget) -> CallTarget:
        """Returns where the control call goes: to the main model, by a name that the agent cannot spoil."""
        if self._has_several_agents:
            return failed
        if answered := self._answered_main_targets():
            return answered[-1]._replace(streams=failed.streams)
        asked = [call.target for call in self._calls.values() if self.is_main_model(call.target.model)]
        if not self._named_model or is_family(self._named_model):
            return asked[0] if asked else failed
        # Agents drop the provider's name from `provider/model`, unless their server wants it.
        name = without_variant(self._named_model)
        for target in asked:
            if name == target.model or name.endswith(f"/{target.model}"):
                return target
        if "/" not in failed.model:
            name = name.removeprefix(f"{provider_of(failed.protocol)}/")
        return failed._replace(model=name)

    @property
    def model_changed(self) -> bool:
        """Whether another model answered instead of the named one, or took over its conversation."""
        if not self._named_model or not self._answering_models:
            return False
        answers = [(self._calls[number], model) for number, model in self._answering_models.items()]
        answered_by_others = {call for call, model in answers if not self._is_named(model)}
        if any(self._is_named(call.target.model) for call in answered_by_others):
            return True
        if self._has_several_agents:
            return False
        working_calls = _working_calls([call for call, _ in answers])
        # A side model or a subagent begins a conversation of its own. A model that takes over does not.
        began_conversation = {call.target.model for call in working_calls if not call.has_earlier_replies}
        took_over = any(
            call.has_tools and call.target.model not in began_conversation for call in answered_by_others
        )
        return took_over or answered_by_others.issuperset(working_calls)

    def _recovers_from(self, failed: FailedCall, number: int) -> bool:
        """Whether the answered call of this number began after the failure, and carries on the same work."""
        call = self._calls[number]
        is_later = number > failed.newest_call
        has_suitable_model = call.target == failed.call.target or self.is_main_model(call.target.model)
        return is_later and has_suitable_model and (call.has_tools or not failed.call.has_tools)

    def _is_named(self, model: str) -> bool:
        return self._named_model is not None and is_same_model(self._named_model, model)

    def _main_model_failures(self) -> list[FailedCall]:
        return [
            failed for failed in self._unrecovered.values() if self.is_main_model(failed.call.target.model)
        ]

    def _answered_main_targets(self) -> list[CallTarget]:
        targets = dict.fromkeys(self._calls[number].target for number in self._answering_models)
        return [target for target in targets if self.is_main_model(target.model)]


def _working_calls(calls: list[CallSummary]) -> list[CallSummary]:
    """Returns the calls that do the agent's work: those that offer tools, or all of them if none does."""
    return [call for call in calls if call.has_tools] or calls
