"""Notices when every message is rejected. It costs an accepted message nothing."""

import time
from typing import NamedTuple

_IN_A_ROW = 5  # Fewer are strays, on a feed that may only be slow.
_LASTING_S = 2.0  # Between a good sender's messages, a quicker bad one also makes a run.


class _Run(NamedTuple):
    samples: int  # How many had been accepted when it began.
    since: float
    messages: int
    reason: str


class Rejections:
    def __init__(self, samples: int) -> None:
        """`samples`, here and below, is how many have been accepted so far."""
        self._at_start = samples
        self._run = _Run(-1, 0.0, 0, "")

    def add(self, reason: str, samples: int, messages: int = 1) -> None:
        run = self._run if self._run.samples == samples else _Run(samples, time.monotonic(), 0, "")
        self._run = _Run(samples, run.since, run.messages + messages, reason)

    def trouble(self, samples: int) -> str | None:
        """From any thread."""
        run = self._run
        lasting = run.messages >= _IN_A_ROW and time.monotonic() - run.since >= _LASTING_S
        if run.samples == samples and (lasting or samples == self._at_start):
            return f"Every message is being rejected ({run.messages:,} in a row). {run.reason}"
        return None
