"""The server's log, on standard error: a JSON object a line, or plain lines for a terminal.

A thread of its own writes it, so a reader that stalls costs log lines and never samples.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
from collections import Counter

from streamdet.model.events import Event
from streamdet.text import printable

_BURST, _PER_SECOND = 30, 2.0


class Throttle:
    """Lets each kind of event through at a bounded rate, and counts the rest into the next that passes."""

    def __init__(self) -> None:
        self._free_at: dict[str, float] = {}
        self._suppressed: Counter[str] = Counter()

    def admit(self, event: Event) -> Event | None:
        kind, now = event["kind"], time.monotonic()
        free_at = max(self._free_at.get(kind, now), now)
        if free_at - now > _BURST / _PER_SECOND:
            self._suppressed[kind] += 1
            return None
        self._free_at[kind] = free_at + 1 / _PER_SECOND
        if kind in self._suppressed:
            event["suppressed"] = self._suppressed.pop(kind)
        return event


class Log:
    def __init__(self) -> None:
        self._events: queue.Queue[Event | None] = queue.Queue(1000)
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def add(self, event: Event | None) -> None:
        with contextlib.suppress(queue.Full):
            self._events.put_nowait(event)

    def close(self) -> None:
        self.add(None)
        self._thread.join(1.0)

    def _write(self) -> None:
        terminal = sys.stderr.isatty()
        for event in iter(self._events.get, None):
            line = json.dumps({key: value for key, value in event.items() if key != "candidate"}, default=str)
            if terminal:
                line = f"{time.strftime('%H:%M:%S')} {event['kind']}: {printable(event['message'])}"
            with contextlib.suppress(OSError):
                os.write(2, f"{line}\n".encode())
