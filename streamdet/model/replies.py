"""A detector's answers. docs/commands.md and docs/protocol.md say what each key means."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from streamdet.calibration.result import Summary
from streamdet.model.events import Alarm, Attempt, HealthKind
from streamdet.model.figures import Verdict
from streamdet.model.version import AlarmRule, LiftSummary, ServedBy


@dataclass(frozen=True)
class Receipt:
    id: str
    matched: int  # The samples that the label covers.
    nontargets: int
    targets: int
    set_aside: int  # Those of them that recalibration will not use.
    resent: bool
    message: str
    sent: int = 0  # About how many samples those matched stand for, where the history is thinned.


class ListedLabel(TypedDict):
    id: str
    kind: str
    standing: str
    received: float
    source: str
    sources: int
    nontargets: int
    targets: int


class ListedKey(TypedDict):
    name: str
    public: str
    roles: list[str]


class Outcome(TypedDict):
    """Of a recalibration, an install or a rollback."""

    adopted: bool
    reason: str
    calibration: Summary


class Greeting(TypedDict):
    v: int
    revision: int
    version: int
    features: list[str]
    pfa: list[float]
    timezone: str
    data: dict[str, Any]
    spare: list[str]
    extrapolated: list[float]
    endpoints: NotRequired[dict[str, str]]  # These three are for the folder's owner.
    keyed: NotRequired[list[str]]
    key: NotRequired[dict[str, Any]]


type ActionKind = Literal[
    "acknowledge", "shelve", "unshelve", "remind", "verdict", "label", "withdraw", "restore"
]


class Action(TypedDict):
    """Something that a person did. `by` is empty if the detector did it."""

    t: float
    by: str
    what: ActionKind
    alarm: int | None
    source: str | None
    detail: str


class Shelf(TypedDict):
    source: str
    until: float
    by: str


class Place(NamedTuple):
    """The last alarm and the last notice that an output is done with."""

    cursor: int
    notice: int


class Letter(TypedDict):
    """An alarm at its `cursor`, whose `notice` is 0; or a numbered notice, which came after that cursor."""

    topic: str  # "alarm", "event", or "shelved" for an alarm that is not to be sent.
    message: Any
    cursor: int
    notice: int


@dataclass
class Progress:
    """What an input or an output has done since its last report."""

    error: str | None = None
    caught_up: bool = False
    messages: int = 0
    rejected: int = 0
    rejection: str | None = None
    place: Place | None = None
    session: Literal["kept", "new"] | None = None  # At the broker, if an input has just subscribed.


class ConnectorStatus(TypedDict):
    name: str
    kind: str
    direction: Literal["input", "output"]
    up: bool
    error: str | None
    messages: int
    rejected: int
    rejection: str | None
    waiting: int | None
    behind_s: float


class Neighbour(TypedDict):
    raised: bool
    t: float
    score: float
    detected: bool
    x: list[float | None]


class Explanation(TypedDict):
    alarm: Alarm
    cleared: Alarm | None
    kind: str
    features: list[str]
    samples: list[Neighbour]
    actions: list[Action]


class Recent(TypedDict):
    t: list[float]
    score: list[float]
    detected: list[bool]
    source: list[str]
    threshold: list[float]


class LiveLevel(TypedDict):
    pfa: float
    extrapolated: bool
    achieved_pfa: float | None
    achieved_pfa_interval: list[float] | None
    nontargets: int
    achieved_pd: float | None
    achieved_pd_interval: list[float] | None
    targets: int
    versions: list[int] | None
    age_s: float | None
    verdict: Verdict | None
    feed_rate: float | None
    expected_rate: float


class Condition(TypedDict):
    kind: HealthKind
    source: str
    feature: str | None


class SourceStatus(TypedDict):
    source: str
    served_by: ServedBy
    pfa: float
    achieved_pfa: float | None
    achieved_pd: float | None
    measured_on: list[int]
    pd: float | None
    detection_rate: float | None
    feed: Literal["flooding", "quiet"] | None
    open_alarm: bool
    nontargets: int
    targets: int
    missed_messages: int
    health: list[HealthKind]
    lift: float
    without: list[str]
    newest: float | None


class Trouble(TypedDict):
    kind: str
    source: str | None
    message: str


class ReviewStretch(TypedDict):
    source: str
    start: float
    end: float
    samples: int
    command: str


class BufferCounts(TypedDict):
    nontargets: int
    targets: int
    set_aside: int


class HistorySpan(TypedDict):
    samples: int
    capacity: int
    oldest: float | None
    newest: float | None
    archive_oldest: float | None
    archive_bytes: int


class Status(TypedDict):
    serving: bool
    loop_lag_s: float | None
    endpoints: dict[str, str]
    timezone: str
    per_source: bool
    source: str | None
    served_by: NotRequired[ServedBy]
    calibration: Summary
    alarms: AlarmRule
    buffer: BufferCounts
    samples: int
    rejected_messages: int
    rejecting: str | None
    missed_messages: int
    history: HistorySpan
    live: list[LiveLevel]
    newest_fair_label_age_s: float | None
    health: list[Condition]
    health_counts: dict[HealthKind, int]
    open_alarms: list[Alarm]
    open_alarm_count: int
    acknowledged: list[Action]
    shelved: list[Shelf]
    connectors: list[ConnectorStatus]
    source_count: int
    sources: list[SourceStatus]
    versions: list[int]
    log: list[Attempt]
    lift: LiftSummary | None
    review: list[ReviewStretch]
    troubles: list[Trouble]
    advice: list[str]
