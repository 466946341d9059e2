"""Sends samples without loss: each message is kept until it is answered, and resent in order if it is not."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamdet.calibration import as_samples
from streamdet.calibration.times import as_times
from streamdet.client.control import Closing, Decisions, checked_source
from streamdet.client.link import Link, Unreachable
from streamdet.errors import StreamdetError
from streamdet.wire.replies import encode, raise_if_error

_WINDOW = 128  # Messages in flight: below the server's queue limits, so that it never drops a reply.
_MESSAGE_BYTES = 1 << 17
_RETRY_S = 0.1


class Sender(Closing):
    """`on_decisions` is called once for each message, in order. Leaving a `with` block waits for them all."""

    def __init__(
        self,
        open_link: Callable[[], Link],
        features: Sequence[str],
        on_decisions: Callable[[Decisions], object] | None,
        timeout_s: float,
        patience_s: float,
        on_refusal: Callable[[StreamdetError], object] | None = None,
    ) -> None:
        self._open_link, self._features, self.on_decisions = open_link, features, on_decisions
        self._timeout_s, self._patience_s = min(timeout_s, patience_s), patience_s
        self._on_refusal = on_refusal
        self._link: Link | None = None
        self._run = int.from_bytes(os.urandom(7))
        self._seqs: dict[str, int] = {}
        self._sent, self._poll_at, self._waiting_since = 0, 0.0, 0.0
        self._unanswered: dict[int, bytes] = {}
        self._early: dict[int, dict[str, Any]] = {}  # After a resend, answers may overtake each other.

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None:
                self.flush()
        finally:
            self.close()

    def close(self) -> None:
        """Forget whatever is unanswered."""
        self._unanswered.clear()
        self._early.clear()
        self._hang_up()

    def send(self, X: Any, source: str = "", t: Any = None) -> None:
        """Send one sample or many. It waits only while the window is full."""
        X = as_samples(X, self._features)
        times = as_times(t, len(X))
        source = checked_source(source)
        step = max(_MESSAGE_BYTES // (X.shape[1] * X.itemsize + 9), 1)
        for start in range(0, len(X), step):
            message: dict[str, Any]
            if len(X) == 1:
                message = {"x": X[0].tolist()}
            else:
                x = X[start : start + step].astype(f"<f{X.itemsize}", copy=False).tobytes()
                message = {"x": x, "dtype": f"f{X.itemsize}", "features": X.shape[1]}
            if times is not None:
                message["t"] = times if isinstance(times, float) else times[start : start + step].tolist()
            if len(self._unanswered) >= _WINDOW:
                self._drain(_WINDOW // 2)
            seq = self._seqs[source] = self._seqs.get(source, -1) + 1
            self._sent += 1
            if not self._unanswered:
                self._waiting_since = time.monotonic()
            message |= {"source": source, "run": self._run, "seq": seq, "id": self._sent}
            frame = self._unanswered[self._sent] = encode(message)
            if self._link:
                self._link.send(frame)
        if time.monotonic() >= self._poll_at:  # A slow feed must not wait for its window to fill.
            self.poll()

    def poll(self) -> None:
        """Take the answers that have come, and reconnect if need be, without waiting for the server."""
        self._poll_at = time.monotonic() + _RETRY_S
        try:
            while self._unanswered and self._ready(0):
                self._take()
            if self._unanswered and time.monotonic() - self._waiting_since > self._timeout_s:
                self._hang_up()  # A link can die without a word, as when the server's machine loses power.
        except Unreachable:
            self._hang_up()

    def flush(self) -> None:
        """Wait until every sample has its decision."""
        self._drain(0)

    def _drain(self, left: int) -> None:
        since = time.monotonic()
        while len(self._unanswered) > left:
            try:
                if not self._ready(self._timeout_s):
                    raise self._connected().timed_out(self._timeout_s)
            except Unreachable:
                self._hang_up()
                if time.monotonic() - since >= self._patience_s:
                    raise
                time.sleep(_RETRY_S)
            else:
                self._take()
                since = time.monotonic()

    def _ready(self, timeout_s: float) -> bool:
        """Whether the oldest message has its answer."""
        oldest = next(iter(self._unanswered))
        while oldest not in self._early:
            link = self._connected()
            if (reply := link.receive_if_ready()) is None:
                if not link.wait(timeout_s):
                    return False
                reply = link.receive()
            if (id := reply.get("id", oldest)) in self._unanswered:
                self._early[id] = reply
        return True

    def _take(self) -> None:
        oldest = next(iter(self._unanswered))
        del self._unanswered[oldest]
        reply, self._waiting_since = self._early.pop(oldest), time.monotonic()
        if self._on_refusal and (error := reply.get("error")):
            self._on_refusal(StreamdetError(error["message"], error["code"]))
        elif raise_if_error(reply) and self.on_decisions:
            score, level = np.frombuffer(reply["score"], "<f8"), np.frombuffer(reply["level"], np.int8)
            self.on_decisions(Decisions(score, level, reply["version"], reply["pfa"], reply["source"][0]))

    def _connected(self) -> Link:
        if self._link is None:
            self._link, self._waiting_since = self._open_link(), time.monotonic()
            for frame in self._unanswered.values():
                self._link.send(frame)
        return self._link

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None
