"""Decides whether a trial's failed calls are the provider's fault, and whether the run can go on."""

import asyncio
import time

from runner.errors import Fault
from runner.gateway.calls import Call, Model
from runner.gateway.gateway import PATIENCE_SECONDS, Access, Gateway, ProviderState
from runner.gateway.meter import add_usage
from runner.gateway.routes import route_of
from runner.gateway.server.control import ControlCall
from runner.gateway.server.failures import NO_STATUS, ProviderFailure
from runner.gateway.server.history import CallHistory, CallTarget, FailedCall
from runner.results import ModelUsage, Usage

# A call that has been silent for this long when its agent ends may be why the agent did not finish.
SILENCE_SECONDS = 30


class FaultTracker:
    """Collects the outcomes of one trial's calls, and works out from them whether the provider failed."""

    def __init__(self, gateway: Gateway, access: Access, model: Model) -> None:
        self.history = CallHistory(access)
        self.last_status: int | None = None
        # The fault for which this trial stopped the run.
        self.fatal: Fault | None = None
        self._gateway = gateway
        self._access = access
        self._model = model
        self._is_real_provider = access.local_model is None
        self._control_fault: Fault | None = None
        self._started_controls: list[ControlCall] = []
        # Each trial plays a script of its own, so only a real provider's control calls are shared.
        self._latest_controls: dict[CallTarget, ControlCall] = (
            gateway.latest_controls if self._is_real_provider else {}
        )

    @property
    def fault(self) -> Fault | None:
        """Returns the provider's fault, as far as it is known now. Any thread may read this."""
        return self.fatal or self._control_fault or self.history.certain_fault

    @property
    def control_usage(self) -> ModelUsage | None:
        """Returns the usage of the control calls that this trial started, even those that others shared."""
        total = Usage()
        for control in self._started_controls:
            total = add_usage(total, control.usage)
        return ModelUsage.model_validate(total.model_dump()) if total.calls else None

    def provider_state(self, call: Call) -> ProviderState:
        return self._gateway.provider_state(route_of(call).name, is_real=self._is_real_provider)

    def note_answer(self, number: int, call: Call, answering_model: str) -> None:
        self.history.note_answer(number, answering_model)
        self.last_status = 200
        self._control_fault = None
        state = self.provider_state(call)
        state.accepts_key = True
        state.limited_since = None

    def note_failure(self, number: int, call: Call, failure: ProviderFailure) -> None:
        """Notes a failed call, and stops the run if no later call can succeed."""
        if call.only_counts_tokens:
            return
        self.history.note_failure(number, failure)
        self.last_status = failure.status
        state = self.provider_state(call)
        if failure.status == 429 and state.limited_since is None:
            state.limited_since = time.monotonic()
        # An agent can bring about any refusal by asking for some other model.
        if self._access.is_replay or not self.history.is_main_model(call.model):
            return
        if _is_permanent(failure, state):
            self._stop_run(failure.as_fault(route_of(call), call.model))

    def note_silence(self, number: int, seconds: float) -> None:
        """Notes a call that was still open when the agent ended, with no bytes for this many seconds."""
        if seconds >= SILENCE_SECONDS and self._is_real_provider and not self.history.has_failed(number):
            self.history.note_failure(number, ProviderFailure(NO_STATUS, "no reply"))

    async def run_control(self) -> None:
        """Makes a control call, if the agent has not recovered from a failure that may be its own doing."""
        failed = self.history.last_failure
        fault = self.fault
        is_decided = self.fatal or (fault and fault.transient)
        if not failed or is_decided or self._access.is_replay:
            return
        # Other trials may be waiting for the same control call, so cancelling this one must not cancel it.
        self._control_fault = await asyncio.shield(self._control_for(failed).task)
        if self._control_fault and not self._control_fault.transient:
            self._stop_run(self._control_fault)
        elif failed.failure.status == 200 and self.history.is_main_model(failed.call.target.model):
            # Something other than the model answered, such as a sign-in page. It has gone, so try again.
            fault = self._control_fault or failed.as_fault()
            self._control_fault = Fault(fault.category, str(fault), transient=True)

    def _control_for(self, failed: FailedCall) -> ControlCall:
        """Starts a control call, unless one already applies. Trials that fail together thus share one."""
        target = self.history.control_target(failed.call.target)
        control = self._latest_controls.get(target)
        if not control or not control.applies_to(failed.failed_at):
            control = ControlCall(self._gateway, self._model, target)
            self._latest_controls[target] = control
            self._started_controls.append(control)
        return control

    def _stop_run(self, fault: Fault) -> None:
        self.fatal = fault
        self._gateway.stop_run(fault)


def _is_permanent(failure: ProviderFailure, state: ProviderState) -> bool:
    """Whether every later call would fail in the same way, until the user does something."""
    if failure.refuses_account:
        return True
    if failure.status == 403:
        return not state.accepts_key
    if failure.status == 429 and state.limited_since is not None:
        # A rate limit that lets nothing through for so long is a spending cap, whatever it is called.
        return time.monotonic() - state.limited_since > PATIENCE_SECONDS
    return False
