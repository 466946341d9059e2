"""What a person who looks through a detector's past asks, and is told."""

from typing import Annotated, Literal, TypedDict

import msgspec

from streamdet.model.events import Alarm, Attempt
from streamdet.model.replies import Action

type Cursor = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]


class AlarmFilter(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """None lets every alarm through. The times are those of the raise."""

    sources: tuple[str, ...] | None = None
    open: bool | None = None
    verdict: Literal["none", "real", "false"] | None = None
    kind: str | None = None
    start: float | None = None
    end: float | None = None
    before: Cursor | None = None  # An id, for the next page.


class ListedAlarm(TypedDict):
    raised: Alarm
    cleared: Alarm | None
    kind: str
    verdict: str | None  # "" for a false alarm; otherwise "target", or a kind.
    acknowledged: Action | None


class FoundAlarms(TypedDict):
    alarms: list[ListedAlarm]
    more: bool
    open_count: int  # Of all sources, whatever the filter.


class Trace(TypedDict):
    """One float64 for each of a timeline's points; NaN where it has no value."""

    least: bytes
    mean: bytes
    most: bytes


class FeatureTrace(Trace):
    name: str
    normal: list[float]


class Timeline(TypedDict):
    """A source's samples from `start` to `end`. Each point stands for those in one short stretch."""

    start: float
    end: float
    extent: list[float] | None  # The times of the oldest and the newest that are kept.
    samples: int
    thinned: bool
    t: bytes
    detected: bytes  # The share of each point's samples.
    threshold: bytes  # That of the version which decided its last sample; NaN if that is no longer kept.
    score: Trace
    features: list[FeatureTrace]
    alarms: list[tuple[float, float | None]]  # When each was raised and cleared.
    more_alarms: bool


class Peak(TypedDict):
    t: float
    score: float
    detections: int


class AlarmDetail(ListedAlarm):
    peak: Peak | None
    timeline: Timeline
    actions: list[Action]


class LabelledSpan(TypedDict):
    """The rows of one label that share a source and a class. `name` is as an alarm's `verdict`."""

    id: str
    kind: str
    standing: str
    received: float
    name: str
    samples: int
    start: float | None
    end: float | None
    whole: int  # The label's samples of all sources and classes.
    first: bool  # Whether it is the one that the detector was made from.


class SourceRecord(TypedDict):
    labels: list[LabelledSpan]
    more_labels: bool
    actions: list[Action]


class Outline(TypedDict):
    """How a version raises one source's alarms."""

    threshold: float
    pfa: float
    pd: float | None
    lift: float
    stand_in: bool
    levels: list[tuple[float, float, float | None]]  # The P_FA, the threshold and the P_D of each.


class SourceChange(TypedDict):
    source: str
    before: Outline
    after: Outline


class ListedVersion(TypedDict):
    number: int
    previous: int | None  # The one before it that is kept.
    attempt: Attempt | None  # None for a change of lifts or stand-ins.
    before: Outline | None
    after: Outline
    changed: int  # How many sources it serves in a way of their own that is new.
    changes: list[SourceChange]  # Empty if there are too many.


class VersionList(TypedDict):
    serving: int
    versions: list[ListedVersion]
    more: bool


class SignIn(TypedDict):
    """A link to the console or, once it is `used`, the session that it began. Only its secret's digest is kept."""

    digest: str
    name: str
    roles: list[str]
    used: bool
    user: int | None  # The local user whose browser used it.
    expires: float
