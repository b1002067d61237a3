"""Decides whether a trial's failed calls are the provider's fault, and whether the run can go on."""

import asyncio
import time
from functools import reduce

from runner.errors import Fault
from runner.gateway.calls import Call, Model
from runner.gateway.control import Control
from runner.gateway.failures import NO_STATUS, Failure
from runner.gateway.gateway import PATIENCE_SECONDS, Access, Gateway, Standing
from runner.gateway.history import CallHistory, Target
from runner.gateway.meter import add_usage
from runner.gateway.providers import ProviderName
from runner.results import ModelUsage, Usage

# A call that has been silent for this long when its agent ends may be why the agent did not finish.
SILENCE_SECONDS = 30


class Blame:
    """Belongs to one trial, and is used only on the gateway's thread."""

    def __init__(self, gateway: Gateway, access: Access, model: Model) -> None:
        self.history = CallHistory(access)
        self.last_status: int | None = None
        # The fault for which this trial stopped the run.
        self.fatal: Fault | None = None
        self._gateway, self._access, self._model = gateway, access, model
        self._control_fault: Fault | None = None
        self._own_controls: list[Control] = []
        # Each trial plays a script of its own, so only a real provider's controls are shared.
        self._latest_controls: dict[Target, Control] = {} if access.stand_in else gateway.controls

    @property
    def fault(self) -> Fault | None:
        return self.fatal or self._control_fault or self.history.certain_fault

    @property
    def control_usage(self) -> ModelUsage | None:
        """A shared control is counted in the trial that started it."""
        total = reduce(add_usage, (control.usage for control in self._own_controls), Usage())
        return ModelUsage.model_validate(total.model_dump()) if total.calls else None

    def standing(self, provider: ProviderName) -> Standing:
        return self._gateway.standings[provider, self._access.stand_in is None]

    def note_answer(self, number: int, call: Call, model: str) -> None:
        self.history.note_answer(number, model)
        self.last_status, self._control_fault = 200, None
        standing = self.standing(call.provider)
        standing.accepts_key, standing.limited_since = True, None

    def note_failure(self, number: int, call: Call, failure: Failure) -> None:
        if call.only_counts:
            return
        self.history.note_failure(number, failure)
        self.last_status = failure.status
        standing = self.standing(call.provider)
        if failure.status == 429 and standing.limited_since is None:
            standing.limited_since = time.monotonic()
        # An agent can bring about any refusal by asking for some other model.
        if not self._access.is_replay and self.history.is_runs_model(call.model):
            self._stop_if_hopeless(call, failure, standing)

    def note_silence(self, number: int, seconds: float) -> None:
        if seconds >= SILENCE_SECONDS and not self._access.stand_in and not self.history.has_failed(number):
            self.history.note_failure(number, Failure(NO_STATUS, "no reply"))

    async def run_control(self) -> None:
        """Makes the control, if a failure stands that needs one. Trials that fail together share it."""
        failed, fault = self.history.last_failure, self.fault
        if not failed or self.fatal or (fault and fault.transient) or self._access.is_replay:
            return
        target = self.history.control_target(failed.request.target)
        control = self._latest_controls.get(target)
        if not control or not control.covers(failed.at):
            control = self._latest_controls[target] = Control(self._gateway, self._model, target)
            self._own_controls.append(control)
        self._control_fault = await asyncio.shield(control.finished)
        if self._control_fault and not self._control_fault.transient:
            self._stop_run(self._control_fault)
        elif failed.failure.status == 200 and self.history.is_runs_model(failed.request.target.model):
            # Something answered in the model's place, as a sign-in page does. That has passed.
            fault = self._control_fault or failed.as_fault()
            self._control_fault = Fault(fault.category, str(fault), transient=True)

    def _stop_if_hopeless(self, call: Call, failure: Failure, standing: Standing) -> None:
        is_forbidden = failure.status == 403 and not standing.accepts_key
        limited_for = time.monotonic() - (standing.limited_since or time.monotonic())
        # A rate limit that lets nothing through for so long is a cap, whatever it is called.
        is_cap = failure.status == 429 and limited_for > PATIENCE_SECONDS
        if failure.refuses_account or is_forbidden or is_cap:
            self._stop_run(failure.as_fault(call.provider, call.model))

    def _stop_run(self, fault: Fault) -> None:
        self.fatal = fault
        self._gateway.stopped_by = self._gateway.stopped_by or fault
