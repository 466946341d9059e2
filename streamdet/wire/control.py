"""The requests that the control socket takes. Each names its `op`, its reply, and the role that a key needs."""

from typing import Annotated, Any, ClassVar, Literal, TypedDict, cast

import msgspec

from streamdet.errors import StreamdetError
from streamdet.model import browsing, replies
from streamdet.model.events import Alarm
from streamdet.wire.keys import Role
from streamdet.wire.samples import DECODING_ERRORS, Name, Time, Values, Whole, explained, too_large

MAX_CONTROL_BYTES = 1 << 28
MAX_LIST_BYTES = 1 << 24  # Lists of numbers take some thirty times their size once decoded.

type Id = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
type Most = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
type Duration = Annotated[float, msgspec.Meta(ge=0)]
type Digest = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]
type Class = bool | Literal[0, 1]


class VersionReply(TypedDict):
    manifest: bytes
    blobs: list[tuple[bytes, bytes]]


class BufferReply(replies.Greeting):
    x: bytes
    y: bytes
    t: bytes
    source: bytes
    fair: bytes
    kind: bytes
    kinds: list[str]
    source_names: list[str]


class AlarmsReply(TypedDict):
    alarms: list[Alarm]
    after: int | None


class RecordedReply(TypedDict):
    recorded: bytes


class LettersReply(TypedDict):
    letters: list[replies.Letter]
    firing: list[Alarm] | None


class ReportReply(TypedDict):
    place: tuple[int, int] | None


class LabelsReply(TypedDict):
    labels: list[replies.ListedLabel]


class KeysReply(TypedDict):
    keys: list[replies.ListedKey]


class SignInsReply(TypedDict):
    sign_ins: list[browsing.SignIn]


class KeyReply(TypedDict):
    server: str
    endpoints: dict[str, str]


class Request[Reply](msgspec.Struct, tag_field="op", forbid_unknown_fields=True, omit_defaults=True):
    role: ClassVar[Role | None] = "read"


class Signed[Reply](Request[Reply], kw_only=True):
    """Its sender is recorded. The name of the sender's key, if there is one, takes the place of `by`."""

    by: Annotated[str, msgspec.Meta(max_length=256)] = ""


class Hello(Request[replies.Greeting], tag="hello"):
    role = None


class Status(Request[replies.Status], tag="status"):
    source: Name | None = None
    sources: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 20
    log: Most = 10


class GetVersion(Request[VersionReply], tag="version"):
    version: Whole | None = None


class Alarms(Request[AlarmsReply], tag="alarms"):
    """Those after the cursor `after`, or without it the newest."""

    after: Whole | None = None
    most: Most = 1000


class Explain(Request[replies.Explanation], tag="explain"):
    alarm: Whole
    around: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 5


class Recent(Request[replies.Recent], tag="recent"):
    source: Name | None = None
    most: Most = 1000


class FindAlarms(Request[browsing.FoundAlarms], tag="find_alarms"):
    where: browsing.AlarmFilter = browsing.AlarmFilter()
    most: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 50


class GetAlarm(Request[browsing.AlarmDetail], tag="alarm"):
    alarm: Whole


class GetTimeline(Request[browsing.Timeline], tag="timeline"):
    source: Name
    start: Time | None = None
    end: Time | None = None
    last_s: Duration | None = None
    features: Annotated[tuple[str, ...], msgspec.Meta(max_length=12)] = ()


class GetRecord(Request[browsing.SourceRecord], tag="record"):
    source: Name
    labels: Most = 50


class ListVersions(Request[browsing.VersionList], tag="versions"):
    source: Name | None = None
    before: Whole | None = None
    most: Annotated[int, msgspec.Meta(ge=1, le=100)] = 10


class Recorded(Request[RecordedReply], tag="recorded"):
    """`x` and `t` are float64."""

    x: bytes
    t: bytes
    source: Name | list[Name]


class GetBuffer(Request[BufferReply], tag="buffer"):
    source: Name | None = None
    set_aside: bool = False


class ListLabels(Request[LabelsReply], tag="labels"):
    set_aside: bool = False
    most: Most = 50


class LabelRows(Signed[object], tag="label"):
    role = "label"
    x: msgspec.Raw
    y: Class | list[Class] | bytes | None = None
    kind: Name | list[Name] | None = None  # In place of `y`: each label by name.
    dtype: Literal["f4", "f8"] | None = None
    features: int | tuple[str, ...] | None = None
    t: Time | list[Time] | bytes | None = None
    source: Name | list[Name] = ""
    id: Id | None = None
    selected: bool = False

    def values(self) -> Values:
        if (large := len(self.x) > MAX_LIST_BYTES) and self.dtype is None:
            raise too_large(len(self.x), MAX_LIST_BYTES)
        try:
            return msgspec.msgpack.decode(self.x, type=memoryview if large else Values)
        except DECODING_ERRORS as error:
            raise explained(error) from None


class LabelInterval(Signed[object], tag="label_interval"):
    role = "label"
    start: Time
    end: Time
    y: Class | Name
    source: Name = ""
    id: Id | None = None


class Verdict(Signed[object], tag="verdict"):
    role = "label"
    alarm: Whole
    y: Class | Name


class Acknowledge(Signed[replies.Action], tag="acknowledge"):
    role = "label"
    alarm: Whole
    remind_s: Duration | None = None


class Shelve(Signed[replies.Action], tag="shelve"):
    role = "label"
    source: Name
    duration_s: Duration


class Withdraw(Signed[object], tag="withdraw"):
    role = "label"
    id: Id


class Restore(Signed[object], tag="restore"):
    role = "admin"
    id: Id


class Recalibrate(Signed[replies.Outcome], tag="recalibrate"):
    role = "admin"
    source: Name | None = None
    force: bool = False


class Install(Signed[replies.Outcome], tag="install"):
    role = "admin"
    calibration: bytes
    base: Whole
    source: Name | None = None
    force: bool = False


class Rollback(Signed[replies.Outcome], tag="rollback"):
    role = "admin"
    source: Name | None = None
    to: Whole | None = None


class Letters(Request[LettersReply], tag="letters"):
    """For an output: what comes after its place, and on request the open alarms that are not shelved."""

    role = "admin"
    after: tuple[Whole, Whole]
    most: Most = 1000
    firing: bool = False


class Report(Request[ReportReply], tag="report"):
    """From an input or an output."""

    role = "admin"
    name: str
    progress: replies.Progress


class ListKeys(Request[KeysReply], tag="keys"):
    role = "admin"


class AddKey(Request[KeyReply], tag="add_key"):
    role = "admin"
    name: Id
    public: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]
    roles: Annotated[frozenset[Role], msgspec.Meta(min_length=1)]


class RevokeKey(Request[object], tag="revoke_key"):
    role = "admin"
    name: Id


class ListSignIns(Request[SignInsReply], tag="sign_ins"):
    role = "admin"


class AddSignIn(Request[object], tag="add_sign_in"):
    role = "admin"
    link: Digest
    name: Id
    roles: frozenset[Role]
    duration_s: Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class UseSignIn(Request[object], tag="use_sign_in"):
    role = "admin"
    link: Digest
    session: Digest
    user: Whole | None


class EndSignIn(Request[object], tag="end_sign_in"):
    role = "admin"
    name: Id
    session: Digest | None = None


_decode = msgspec.msgpack.Decoder(
    Hello | Status | GetVersion | Alarms | Explain | Recent | GetBuffer | ListLabels
    | LabelRows | LabelInterval | Verdict | Withdraw | Restore | Recalibrate | Install
    | Rollback | ListKeys | AddKey | RevokeKey | Acknowledge | Shelve | Recorded | Letters | Report
    | FindAlarms | GetAlarm | GetTimeline | GetRecord | ListVersions
    | ListSignIns | AddSignIn | UseSignIn | EndSignIn
).decode  # fmt: skip


def decode(frame: bytes) -> Request[Any]:
    if len(frame) > MAX_CONTROL_BYTES:
        raise too_large(len(frame), MAX_CONTROL_BYTES)
    try:
        return cast("Request[Any]", _decode(frame))
    except DECODING_ERRORS as error:
        raise explained(error) from None


def encode(request: Request[Any]) -> bytes:
    try:
        frame = msgspec.msgpack.encode(request, enc_hook=_plain)
    except (TypeError, ValueError, OverflowError) as error:
        raise StreamdetError(f"The request cannot be sent: {error}.") from None
    if len(frame) > MAX_CONTROL_BYTES:
        raise too_large(len(frame), MAX_CONTROL_BYTES)
    return frame


def _plain(value: Any) -> Any:
    """numpy's scalars, which callers often hold."""
    if not hasattr(value, "item"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.item()
