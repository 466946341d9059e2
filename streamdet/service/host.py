"""What a detector is given by whatever runs it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from streamdet.model.events import Alarm, Event


class Clock(Protocol):
    """The module `time` is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


class SimulatedClock:
    def __init__(self, now: float = 0.0) -> None:
        self.now = now

    def time(self) -> float:
        return self.now

    monotonic = time


class Host:
    """This one has a single thread, and nobody listens."""

    endpoints: Mapping[str, str] = {}  # A server's.

    def rejecting(self) -> str | None:
        """Why, if every message that comes is rejected."""
        return None

    def turned_away(self) -> list[str]:
        """Why connections were refused lately."""
        return []

    def on_event(self, event: Event) -> None: ...

    def on_alarms(self, alarms: Sequence[Alarm], packed: Sequence[bytes]) -> None:
        """They come once they are stored, or are known not to be."""

    def on_rejected(self, reason: str, messages: int) -> None:
        """By a bridge, before they came to the detector."""

    def on_keys(self) -> None: ...

    def wake(self) -> None:
        """From any thread: the detector's `advance` has work to do."""

    def between_batches(self, call: Callable[[], None]) -> None:
        """Have the thread that scores make this call, and return once it has."""
        call()
