"""Sends samples without loss: each message is kept until it is answered, and resent in order if it is not."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from streamdet.calibration import as_samples
from streamdet.calibration.inputs import Samples
from streamdet.calibration.times import as_times
from streamdet.client.control import Closing, Decisions, checked_source
from streamdet.client.link import Link, Unreachable
from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.wire.replies import encode

_MESSAGE_BYTES = 1 << 17
_RETRY_S = 0.1


class Sender(Closing):
    """`on_decisions` is called once for each message, in order. Leaving a `with` block waits for them all."""

    def __init__(
        self,
        open_link: Callable[[], Link],
        window: int,
        features: Sequence[str],
        on_decisions: Callable[[Decisions], object] | None,
        timeout_s: float,
        patience_s: float,
        on_refusal: Callable[[StreamdetError], object] | None = None,
    ) -> None:
        """`window` is how many messages may be unanswered."""
        self._open_link, self._features, self.on_decisions = open_link, features, on_decisions
        self._timeout_s, self._patience_s = min(timeout_s, patience_s), patience_s
        self._window, self._on_refusal = window, on_refusal
        self._link: Link | None = None
        self._run = int.from_bytes(os.urandom(7))
        self._seqs: dict[str, int] = {}
        self._poll_at, self._waiting_since = 0.0, 0.0
        self._unanswered: deque[bytes] = deque()
        self._oldest = 1  # The id of the first of those. The others' follow in order.
        # Each answer is a reply, and the message's place in it. After a resend, they may overtake each other.
        self._answers: dict[int, tuple[dict[str, Any], int]] = {}

    def __exit__(self, *exception: object) -> None:
        try:
            if exception[0] is None:
                self.flush()
        finally:
            self.close()

    def close(self) -> None:
        """Stop waiting for answers. What has not gone out yet gets a last second to do so."""
        self._oldest += len(self._unanswered)
        self._unanswered.clear()
        self._answers.clear()
        self._hang_up()

    def send(self, X: Any, source: str = "", t: Any = None) -> None:
        """Send one sample or many. It waits only while much of the window is unanswered."""
        X = as_samples(X, self._features)
        times = as_times(t, len(X))
        source = checked_source(source)
        failure: Exception | None = None
        for message in [_single(X, times)] if len(X) == 1 else _blocks(X, times):
            try:
                if len(self._unanswered) > self._window // 2 and not self._filling_a_bundle():
                    self._drain(self._window // 2)
            except Unreachable:
                raise
            except Exception as error:  # It is about an earlier message, and must not cost this one.
                if len(self._unanswered) >= self._window:
                    raise
                failure = failure or error
            self._post(message, source)
        if failure:
            raise failure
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

    def _filling_a_bundle(self) -> bool:
        """A wait would send it half full, so that is put off for as long as the window allows."""
        return self._link is not None and self._link.holding and len(self._unanswered) < self._window

    def _post(self, message: dict[str, Any], source: str) -> None:
        if not self._unanswered:
            self._waiting_since = time.monotonic()
        message["source"], message["run"] = source, self._run
        message["seq"] = self._seqs[source] = self._seqs.get(source, -1) + 1
        message["id"] = self._oldest + len(self._unanswered)
        self._unanswered.append(frame := encode(message))
        if self._link and not self._link.closed:
            self._link.send(frame)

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
        oldest = self._oldest
        while oldest not in self._answers:
            link = self._connected()
            if (reply := link.receive_if_ready()) is None:
                if not link.wait(timeout_s):
                    return False
                reply = link.receive()
            reply["edges"] = [0, *accumulate(reply.get("rows", ()))]
            for place, id in enumerate(reply.get("ids") or [reply.get("id", oldest)]):
                if id >= oldest:
                    self._answers[id] = reply, place
        return True

    def _take(self) -> None:
        """Hand over the answers that are next in turn."""
        try:
            while answer := self._answers.pop(self._oldest, None):
                self._oldest += 1
                self._unanswered.popleft()
                reply, place = answer
                if error := reply.get("error"):
                    self._refused(StreamdetError(error["message"], error["code"]))
                elif self.on_decisions:
                    self.on_decisions(_decisions(reply, place))
        finally:
            self._waiting_since = time.monotonic()

    def _refused(self, error: StreamdetError) -> None:
        if not self._on_refusal:
            raise error
        self._on_refusal(error)

    def _connected(self) -> Link:
        if self._link is None or self._link.closed:  # If its client is closed, opening says so.
            self._link, self._waiting_since = self._open_link(), time.monotonic()
            for frame in self._unanswered:
                self._link.send(frame)
        return self._link

    def _hang_up(self) -> None:
        if self._link:
            self._link.close()
        self._link = None


def _single(X: Samples, t: float | Floats | None) -> dict[str, Any]:
    return {"x": X[0].tolist()} if t is None else {"x": X[0].tolist(), "t": t}


def _blocks(X: Samples, t: float | Floats | None) -> Iterator[dict[str, Any]]:
    step = max(_MESSAGE_BYTES // (X.shape[1] * X.itemsize + 9), 1)  # A time takes 9 bytes.
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        x = X[rows].astype(f"<f{X.itemsize}", copy=False).tobytes()
        message: dict[str, Any] = {"x": x, "dtype": f"f{X.itemsize}", "features": X.shape[1]}
        if t is not None:
            message["t"] = t if isinstance(t, float) else t[rows].tolist()
        yield message


def _decisions(reply: dict[str, Any], place: int) -> Decisions:
    start, stop = reply["edges"][place : place + 2]
    score = np.frombuffer(reply["score"], "<f8", stop - start, 8 * start)
    level = np.frombuffer(reply["level"], np.int8, stop - start, start)
    return Decisions(score, level, reply["version"], reply["pfa"], reply["source"][place])
