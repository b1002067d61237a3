"""What the trials of one run share: the event loop's thread, the money spent, and the providers' state."""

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
from runner.task.limits import Limits, Network

if TYPE_CHECKING:
    from runner.gateway.control import Control
    from runner.gateway.history import Target
    from runner.gateway.upstream import Upstream

Value = TypeVar("Value")
# The user's own prices, by model: USD for a million input tokens, and for a million output tokens.
Prices = dict[str, tuple[float, float]]
# The most that one trial waits for its providers to recover, off its clock.
PATIENCE_SECONDS = 900


@dataclass
class Access:
    """What one container may reach, and how the gateway acts on it."""

    network: Network = "none"
    # The network once the agent is done, if checks then run in its container.
    afterwards: Network | None = None
    providers: Sequence[ProviderName] = ()
    # The name that the run gave, if any.
    model: str | None = None
    # Whether several agents work in the container, each with its own model. `model` is then only one of them.
    several_agents: bool = False
    # A script or a recording that answers in the providers' place.
    stand_in: Model | None = None
    is_replay: bool = False
    # A replay has no network, but its calls must be edited as the recorded ones were.
    was_open: bool = False
    limits: Limits = field(default_factory=Limits)
    recording: Path | None = None
    mask: Masker = field(default_factory=Masker)
    # Stops the agent. It may block.
    halt: Callable[[HaltReason], None] = lambda _: None
    pause_clock: Callable[[], AbstractContextManager[None]] = nullcontext
    tell: Callable[[str], None] = lambda _: None

    @property
    def needs_relay(self) -> bool:
        return bool(self.providers) or isinstance(self.network, list)


@dataclass
class Standing:
    """How one provider has treated the run."""

    # Monotonic time before which no trial calls it.
    resume_at: float = 0.0
    accepts_key: bool = False
    # Monotonic time of the first rate limit since it last answered a call.
    limited_since: float | None = None


class Gateway:
    """Starts nothing until a session needs it."""

    def __init__(self, max_cost: float | None = None, prices: Prices | None = None) -> None:
        self.max_cost = max_cost
        self.prices = prices or {}
        self.spent = 0.0
        # Why the run cannot go on until the user mends something.
        self.stopped_by: Fault | BadInput | None = None
        # The latest control for each model.
        self.controls: dict[Target, Control] = {}
        self.standings: dict[tuple[ProviderName, bool], Standing] = defaultdict(Standing)
        self._upstream: Upstream | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._upstream:
            self.wait(self._upstream.client.close())
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    @property
    def is_over_budget(self) -> bool:
        return self.max_cost is not None and round(self.spent, 10) >= self.max_cost

    @property
    def has_ended(self) -> bool:
        """No more trials are to start."""
        return self.is_over_budget or self.stopped_by is not None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run, args=(self._loop,), name="gateway", daemon=True).start()
            return self._loop

    @property
    def upstream(self) -> "Upstream":
        """Only on the loop's thread."""
        from runner.gateway.upstream import Upstream

        self._upstream = self._upstream or Upstream()
        return self._upstream

    def wait(self, work: Coroutine[Any, Any, Value]) -> Value:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()


def _run(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
