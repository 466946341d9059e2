"""What a detector tells those who listen. Each is a plain mapping, the same here as in docs/protocol.md."""

from typing import Literal, NotRequired, TypedDict

from streamdet.calibration.result import Summary

type HealthKind = Literal["stuck", "missing", "outside", "drift", "silent"]
type Cause = Literal["calibrate", "periodic", "recalibrate", "forced", "install", "rollback"]
type EventKind = HealthKind | Literal[
    "heartbeat", "started", "stopped", "recalibration", "resumed", "labels_stale", "labels_set_aside", "feed_rate",
    "rejected", "reply_dropped", "refused", "density_failed", "storage", "fault", "folder",
    "server_lost", "server_back", "alarms_lost", "cursor_reset", "sources_dropped",
    "lift", "stand_in", "acknowledged", "shelved", "unshelved", "reminder", "connector",
]  # fmt: skip


class Driver(TypedDict):
    """A feature that lifted a sample's score."""

    name: str
    value: float
    normal: list[float]
    contribution: float


class Alarm(TypedDict):
    """A raise or a clear."""

    id: int
    state: Literal["raised", "cleared"]
    source: str
    t: float
    score: float
    version: int
    cursor: int
    previous: int
    stored: bool
    kind: NotRequired[str]  # The first release stored none.
    features: NotRequired[list[Driver]]
    expired: NotRequired[bool]  # On a clear that no sample made: the source was dropped.
    test: NotRequired[bool]  # From `streamdet test-alarm`.


class Details(TypedDict, total=False):
    """What only some kinds of event have."""

    source: str
    feature: str
    features: list[str]
    code: str  # Of an error.
    id: str  # Of a label.
    at: str  # A traceback.
    pd: float | None  # That a stand-in has.
    suppressed: int
    alarm: int
    by: str  # Who did it.
    connector: str  # An input's or an output's name.


class Event(Details):
    kind: EventKind
    t: float
    message: str


class Heartbeat(Event):
    version: int
    run: str
    published: int
    cursor: int


class Refusal(TypedDict):
    """Why one candidate was held back. A `source` of None is the shared calibration, or the fleet's."""

    source: str | None
    check: str
    message: str


class Evidence(TypedDict, total=False):
    candidate: Summary
    refusals: list[Refusal]
    held_back: list[str]  # A fleet's refusals, each as a sentence that names its source.
    losses: list[str]  # The sources whose P_D it lowered sharply, worst first.
    error: str  # A code, if the attempt failed.
    by: str  # Who asked for it.


class Attempt(Evidence):
    """An entry in the log of calibrations. `version` is the one that serves afterwards."""

    t: float
    cause: Cause
    adopted: bool
    version: int
    reason: str


class AttemptEvent(Event, Attempt):
    pass
