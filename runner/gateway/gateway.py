"""Defines what the trials of one run share (`Gateway`), and what one container may reach (`Access`)."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from runner.errors import BadInput, Fault
from runner.gateway.calls import HaltReason, Model
from runner.gateway.providers import ProviderName
from runner.masking import Masker
from runner.results import USD_DECIMALS
from runner.task.limits import Limits, Network

if TYPE_CHECKING:
    from runner.gateway.server.control import ControlCall
    from runner.gateway.server.history import CallTarget
    from runner.gateway.server.upstream import Upstream

Value = TypeVar("Value")
# The user's own prices, by model: USD for a million input tokens, and for a million output tokens.
Prices = dict[str, tuple[float, float]]
# The longest that one trial waits for its providers to recover. The wait is not part of the agent's time.
PATIENCE_SECONDS = 900


@dataclass
class Access:
    """Says what one container may reach, and gives the gateway the callbacks that act on its agent."""

    network: Network = "none"
    # The network once the agent is done, if checks then run in its container.
    afterwards: Network | None = None
    providers: Sequence[ProviderName] = ()
    # The model that the run names, if any.
    model: str | None = None
    # The route that the run names, if any.
    route: str | None = None
    # Whether several agents work in the container, each with its own model. `model` is then only one of them.
    several_agents: bool = False
    # A script or a recording that answers instead of the providers.
    local_model: Model | None = None
    is_replay: bool = False
    # Whether the recorded trial had an open network. A replay has none, but must edit calls in the same way.
    was_open: bool = False
    limits: Limits = field(default_factory=Limits)
    # The folder in which the calls are recorded.
    recording: Path | None = None
    mask: Masker = field(default_factory=Masker)
    # Stops the agent. It may block.
    halt: Callable[[HaltReason], None] = lambda _: None
    # Pauses the agent's time limit for the length of a `with` block.
    pause_clock: Callable[[], AbstractContextManager[None]] = nullcontext
    # Shows a notice to the user.
    notify: Callable[[str], None] = lambda _: None

    @property
    def needs_relay(self) -> bool:
        return bool(self.providers) or isinstance(self.network, list)


@dataclass
class ProviderState:
    """Holds what the run's calls have shown about one provider. Times are from `time.monotonic`."""

    # No trial calls the provider before this time.
    resume_at: float = 0.0
    # Whether the provider has answered any call.
    accepts_key: bool = False
    # When the provider first sent a rate limit since it last answered a call.
    limited_since: float | None = None


class Gateway:
    """Holds what a run's trials share: an event loop on its own thread, the money spent and provider state.

    The thread starts only when a session first needs it.
    """

    def __init__(self, max_cost: float | None = None, prices: Prices | None = None) -> None:
        self.max_cost = max_cost
        self.prices = prices or {}
        self.spent = 0.0
        # Why the run cannot go on until the user fixes something.
        self.stopped_by: Fault | BadInput | None = None
        self.latest_controls: dict[CallTarget, ControlCall] = {}
        self._provider_states: dict[tuple[str, bool], ProviderState] = defaultdict(ProviderState)
        self._upstream: Upstream | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._upstream:
            self.wait(self._upstream.close())
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    @property
    def is_over_budget(self) -> bool:
        return self.max_cost is not None and round(self.spent, USD_DECIMALS) >= self.max_cost

    @property
    def has_ended(self) -> bool:
        """Whether the run must start no more trials."""
        return self.is_over_budget or self.stopped_by is not None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run_loop, args=(self._loop,), name="gateway", daemon=True).start()
            return self._loop

    @property
    def upstream(self) -> "Upstream":
        """Returns the client for the real providers. Use it only on the gateway's thread."""
        # Imported here because aiohttp is slow to load.
        from runner.gateway.server.upstream import Upstream

        if not self._upstream:
            self._upstream = Upstream()
        return self._upstream

    def provider_state(self, route: str, *, is_real: bool) -> ProviderState:
        """Returns the state of a route's service. Scripts and recordings have one of their own."""
        return self._provider_states[route, is_real]

    def throttled_until(self) -> float:
        """Returns the time at which the latest pause for a real provider's failure or rate limit ends."""
        states = self._provider_states.copy().items()
        return max((state.resume_at for (_, is_real), state in states if is_real), default=0.0)

    def stop_run(self, cause: Fault | BadInput) -> None:
        """Keeps the run from starting more trials or calls. The first cause is the one that is reported."""
        if self.stopped_by is None:
            self.stopped_by = cause

    def wait(self, coroutine: Coroutine[Any, Any, Value]) -> Value:
        """Runs a coroutine on the gateway's thread, and blocks the calling thread until it returns."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
