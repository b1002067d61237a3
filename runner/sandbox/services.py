"""Starts a sandbox and its services in the order of their `depends_on`, and waits until they are ready.

Every back end uses `start_group`, so that a task means the same on all of them.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Protocol

from runner.errors import Fault, Interrupted
from runner.sandbox.clock import awake_time
from runner.sandbox.model import ServiceGroup, ServiceState
from runner.task.services import MAIN, Condition, Service, start_order
from runner.text import one_line, tail
from runner.units import format_duration

_POLL_SECONDS = 0.1
_QUOTED_LOG_LENGTH = 1000
_QUOTED_CHECK_LENGTH = 120
# The engine doubles its pause before each restart, so this many take about a minute.
_MAX_RESTARTS = 9


class ServiceProcess(Protocol):
    """Controls one service that a back end has created."""

    def start(self) -> None: ...

    def service_state(self) -> ServiceState: ...

    def log(self) -> bytes:
        """Returns the end of the service's output."""


def start_group(
    group: ServiceGroup,
    processes: Mapping[str, ServiceProcess],
    start_main: Callable[[], None],
    closing: threading.Event,
) -> None:
    """Starts the services and the sandbox, and returns once all are ready. Raises a Fault if one never is.

    A service is ready when it has exited with 0, if another waits for that, and otherwise when it is healthy
    or has no health check. The sandbox starts once all services are ready that do not depend on it.
    """
    watch = _Watch(group, processes, closing)
    followers = services_after_main(group)
    watch.start_all({name: service for name, service in group.others.items() if name not in followers})
    start_main()
    # This also notices a service with no health check that has failed in the meantime.
    watch.start_all(group.others)


def services_after_main(group: ServiceGroup) -> set[str]:
    """Returns the services that depend on the sandbox, directly or through others."""
    followers = {MAIN}
    for name in start_order(group.others):
        if name != MAIN and followers & group.services[name].depends_on.keys():
            followers.add(name)
    return followers - {MAIN}


class _Watch:
    """Starts each service as soon as its conditions hold, by polling the states of the others."""

    def __init__(
        self, group: ServiceGroup, processes: Mapping[str, ServiceProcess], closing: threading.Event
    ) -> None:
        self._group = group
        self._processes = processes
        self._closing = closing
        self._give_up_at = awake_time() + group.start_timeout
        self._started: list[str] = []

    def start_all(self, services: Mapping[str, Service]) -> None:
        while True:
            ready = {name for name in self._started if self._is_ready(name)}
            if ready >= services.keys():
                return
            due = [name for name in services if name not in self._started and self._may_start(name, ready)]
            for name in due:
                self._start(name)
            if due:
                continue
            if awake_time() > self._give_up_at:
                late = next(name for name in self._started if name not in ready)
                limit = format_duration(self._group.start_timeout)
                raise self._fault(late, f"was not ready within {limit}, which is limits.build_timeout")
            if self._closing.wait(_POLL_SECONDS):
                raise Interrupted

    def _start(self, name: str) -> None:
        try:
            self._processes[name].start()
        except Fault as fault:
            cause = self._group.mask.text(str(fault))
            raise Fault("task", f"the service '{name}' did not start: {cause}", transient=True) from None
        self._started.append(name)

    def _may_start(self, name: str, ready: set[str]) -> bool:
        return all(
            other == MAIN or other in (self._started if condition == "service_started" else ready)
            for other, condition in self._group.services[name].depends_on.items()
        )

    def _is_ready(self, name: str) -> bool:
        """Raises a Fault if the service never will be."""
        state = self._processes[name].service_state()
        wanted = self._conditions_on(name)
        if state.exit_code:
            cause = "ran out of memory" if state.ran_out_of_memory else f"exited with {state.exit_code}"
            raise self._fault(name, cause)
        if state.restarts >= _MAX_RESTARTS:
            raise self._fault(name, f"ended {state.restarts} times before it was ready")
        if "service_completed_successfully" in wanted:
            return state.exit_code == 0
        if state.health is None:
            if "service_healthy" in wanted:
                message = (
                    f"the service '{name}' has no health check, but a depends_on waits for one. Add one."
                )
                raise Fault("task", message)
            return True
        if state.exit_code == 0:
            raise self._fault(name, "exited with 0 before it was healthy")
        if state.health == "unhealthy":
            output = tail(self._group.mask.text(state.health_output), _QUOTED_CHECK_LENGTH)
            printed = one_line(output) or "nothing"
            raise self._fault(name, f"never became healthy (its health check printed: {printed})")
        return state.health == "healthy"

    def _conditions_on(self, name: str) -> set[Condition]:
        services = self._group.services.values()
        return {service.depends_on[name] for service in services if name in service.depends_on}

    def _fault(self, name: str, problem: str) -> Fault:
        log = tail(self._group.mask(self._processes[name].log()), _QUOTED_LOG_LENGTH)
        quote = f"Its log ends with:\n{log}" if log else "Its log is empty."
        return Fault("task", f"the service '{name}' {problem}. {quote}", transient=True)
