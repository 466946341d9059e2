"""Labels, status and recalibration, as methods. Each is one request, wherever `call` takes it."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, as_labels, as_samples, codec
from streamdet.calibration.classes import distinct_labels
from streamdet.calibration.times import as_times
from streamdet.densities.contract import Floats, Mask
from streamdet.errors import StreamdetError
from streamdet.model import packing
from streamdet.model.events import Alarm
from streamdet.model.limits import MAX_NAME_LENGTH
from streamdet.model.replies import Action, Explanation, Greeting, ListedLabel, Outcome, Receipt, Status
from streamdet.model.version import Version
from streamdet.wire import control as ops
from streamdet.wire.users import this_user


@dataclass(frozen=True)
class Decisions:
    """One entry for each sample. If a new version took over midway, `version` is the newer."""

    score: Floats
    level: NDArray[np.int8]
    version: int
    pfa: Sequence[float]
    source: str = ""
    earlier: tuple[tuple[int, int], ...] = ()  # (version, samples) for those that older versions decided.


@dataclass(frozen=True)
class BufferRows:
    """In time order. `t` is NaN for a row that came without a time."""

    X: Floats
    y: Mask
    t: Floats
    source: Sequence[str]
    fair: Mask
    features: tuple[str, ...]
    pfa: list[float]
    version: int
    kind: NDArray[np.object_]  # Each row's label by name.


def checked_source(source: object) -> str:
    if not isinstance(source, str) or len(source) > MAX_NAME_LENGTH:
        raise StreamdetError(
            f"source is {source!r:.60}. Give its name as text, of up to {MAX_NAME_LENGTH} characters."
        )
    return str(source)


class Closing:
    """Leaving a `with` block closes it."""

    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Control(Closing):
    def call[Reply](self, request: ops.Request[Reply]) -> Reply:
        raise NotImplementedError

    @cached_property
    def greeting(self) -> Greeting:
        return self.call(ops.Hello())

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(self.greeting["features"])

    @cached_property
    def by(self) -> str:
        """The name under which its actions are recorded, unless it uses a key."""
        return this_user()

    @property
    def timezone(self) -> str:
        return self.greeting["timezone"]

    def status(self, source: str | None = None, sources: int = 20, log: int = 10) -> Status:
        """`sources` and `log` say how many of the worst sources and the newest attempts to list."""
        return self.call(ops.Status(source, sources, log))

    def version(self, number: int | None = None) -> Version:
        reply = self.call(ops.GetVersion(number))
        return packing.unpack(reply["manifest"], dict(reply["blobs"]).__getitem__)

    def alarms(self, after: int | None = None, most: int = 1000) -> list[Alarm]:
        """The stored raises and clears after a cursor, in order; without one, the newest."""
        return self.call(ops.Alarms(after, most))["alarms"]

    def explain(self, alarm: int, around: int = 5) -> Explanation:
        return self.call(ops.Explain(alarm, around))

    def label(
        self,
        X: Any,
        y: Any,
        source: Any = "",
        t: Any = None,
        id: str | None = None,
        selected: bool = False,
    ) -> Receipt:
        """Label rows, and return once they are safely stored. Labelling again under an id replaces.

        Say `selected=True` if the rows were picked because they alarmed. An id of "" is made from the rows.
        """
        X, labels = as_samples(X, self.features), self._classes(y)
        if np.ndim(y) == 0:
            labels = labels.repeat(len(X))
        if not np.iterable(source):
            raise StreamdetError(f"source is {source!r}. Give its name as text, or a name for each row.")
        times = as_times(t, len(X), allow_missing=True)
        request = ops.LabelRows(
            x=msgspec.Raw(msgspec.msgpack.encode(X.astype(f"<f{X.itemsize}", copy=False).tobytes())),
            dtype="f4" if X.itemsize == 4 else "f8",
            features=X.shape[1],
            y=labels.tobytes() if labels.dtype == bool else None,
            kind=None if labels.dtype == bool else labels.tolist(),
            t=times.astype("<f8").tobytes() if isinstance(times, np.ndarray) else times,
            source=str(source) if isinstance(source, str) else list(map(str, source)),
            id=uuid.uuid4().hex[:16] if id is None else str(id) or None,
            selected=selected,
            by=self.by,
        )
        return self._receipt(request)

    def label_interval(
        self, start: Any, end: Any, y: Any, source: str = "", id: str | None = None
    ) -> Receipt:
        """Label every sample of `source` in the history from `start` to `end`, both included."""
        first, last = np.ravel([as_times(start, 1), as_times(end, 1)]).tolist()
        return self._receipt(ops.LabelInterval(first, last, self._classes(y).item(0), source, id, by=self.by))

    def verdict(self, alarm: int, y: Any) -> Receipt:
        """Say whether an alarm was a target, or of which kind. It is kept as a selected label."""
        return self._receipt(ops.Verdict(alarm, self._classes(y).item(0), by=self.by))

    def acknowledge(self, alarm: int, remind_s: float | None = None) -> Action:
        """End an alarm's reminders. With `remind_s`, one more is sent if it is still open then."""
        return self.call(ops.Acknowledge(alarm, remind_s, by=self.by))

    def shelve(self, source: str, duration_s: float) -> Action:
        """Keep a source's alarms from the outputs for that long. A duration of 0 ends its shelf."""
        return self.call(ops.Shelve(source, duration_s, by=self.by))

    def recorded(self, X: Any, source: str | Sequence[str], t: Any) -> Mask:
        """For each sample, whether the recent history has one with its source, time and values."""
        X = as_samples(X, self.features).astype("<f8")
        times = np.full(len(X), as_times(t, len(X), allow_missing=True), "<f8")
        names = source if isinstance(source, str) else list(map(str, source))
        return np.frombuffer(
            self.call(ops.Recorded(X.tobytes(), times.tobytes(), names))["recorded"], bool
        ).copy()

    def withdraw(self, id: str) -> Receipt:
        return self._receipt(ops.Withdraw(str(id), by=self.by))

    def restore(self, id: str) -> Receipt:
        """Bring back a label that a rollback set aside, or vouch for one that looked selected."""
        return self._receipt(ops.Restore(str(id), by=self.by))

    def labels(self, set_aside: bool = False, most: int = 50) -> list[ListedLabel]:
        return self.call(ops.ListLabels(set_aside, most))["labels"]

    def buffer(self, source: str | None = None, set_aside: bool = False) -> BufferRows:
        """The rows that a recalibration would fit; with `set_aside`, the other rows too."""
        reply = self.call(ops.GetBuffer(source, set_aside))
        features, codes = tuple(reply["features"]), np.frombuffer(reply["source"], "<i4")
        return BufferRows(
            np.frombuffer(reply["x"], "<f8").reshape(-1, len(features)).copy(),
            np.frombuffer(reply["y"], bool).copy(),
            np.frombuffer(reply["t"], "<f8").copy(),
            np.array(reply["source_names"], object)[codes].tolist(),
            np.frombuffer(reply["fair"], bool).copy(),
            features,
            reply["pfa"],
            reply["version"],
            np.array(reply["kinds"], object)[np.frombuffer(reply["kind"], "u1")],
        )

    def recalibrate(self, source: str | None = None, force: bool = False) -> Outcome:
        """Fit the buffer now. The result has `adopted`, `reason` and the `calibration` now serving."""
        return self.call(ops.Recalibrate(source, force, by=self.by))

    def install(
        self, calibration: Calibration, base: int, source: str | None = None, force: bool = False
    ) -> Outcome:
        """Offer a calibration made elsewhere, from the buffer as it was under version `base`."""
        if not isinstance(calibration, Calibration):
            raise StreamdetError("Only what streamdet.calibrate returns can be installed.")
        return self.call(ops.Install(codec.dumps(calibration), base, source, force, by=self.by))

    def rollback(self, to: int | None = None, source: str | None = None) -> Outcome:
        return self.call(ops.Rollback(source, to, by=self.by))

    def _classes(self, y: Any) -> NDArray[Any]:
        """Booleans; or, for a detector with kinds, the labels' names."""
        if "normal" not in self.greeting["data"] or np.asarray(y).dtype == bool:
            return as_labels(y)
        names, which = distinct_labels(y)
        return np.asarray(np.array(names, object)[which])

    def _receipt(self, request: ops.Request[object]) -> Receipt:
        return msgspec.convert(self.call(request), Receipt)
