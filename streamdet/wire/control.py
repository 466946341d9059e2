"""The requests that the control socket takes. Each names its `op`, and the role that a key needs for it."""

from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import msgspec

from streamdet.errors import StreamdetError
from streamdet.wire.keys import Role
from streamdet.wire.samples import DECODING_ERRORS, Name, Time, Values, Whole, explained, too_large

MAX_CONTROL_BYTES = 1 << 28
MAX_LIST_BYTES = 1 << 24  # Lists of numbers take some thirty times their size once decoded.

Id: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
Most: TypeAlias = Annotated[int, msgspec.Meta(ge=1, le=10_000)]
Class: TypeAlias = bool | Literal[0, 1]


class Request(msgspec.Struct, tag_field="op", forbid_unknown_fields=True, omit_defaults=True):
    role: ClassVar[Role | None] = "read"


class Hello(Request, tag="hello"):
    role = None


class Status(Request, tag="status"):
    source: Name | None = None
    sources: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 20
    log: Most = 10


class GetVersion(Request, tag="version"):
    version: Whole | None = None


class Alarms(Request, tag="alarms"):
    """Those after the cursor `after`, or without it the newest."""

    after: Whole | None = None
    most: Most = 1000


class Explain(Request, tag="explain"):
    alarm: Whole
    around: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 5


class Recent(Request, tag="recent"):
    source: Name | None = None
    most: Most = 1000


class GetBuffer(Request, tag="buffer"):
    source: Name | None = None
    set_aside: bool = False


class ListLabels(Request, tag="labels"):
    set_aside: bool = False
    most: Most = 50


class LabelRows(Request, tag="label"):
    role = "label"
    x: msgspec.Raw
    y: Class | list[Class] | bytes
    dtype: Literal["f4", "f8"] | None = None
    features: int | tuple[str, ...] | None = None
    t: Time | list[Time] | bytes | None = None
    source: Name | list[Name] = ""
    id: Id | None = None
    selected: bool = False

    def values(self) -> Values:
        if len(self.x) > MAX_LIST_BYTES and self.dtype is None:
            raise too_large(len(self.x), MAX_LIST_BYTES)
        try:
            values: Values = msgspec.msgpack.decode(
                self.x, type=Values if len(self.x) <= MAX_LIST_BYTES else memoryview
            )
        except DECODING_ERRORS as error:
            raise explained(error) from None
        return values


class LabelInterval(Request, tag="label_interval"):
    role = "label"
    start: Time
    end: Time
    y: Class
    source: Name = ""
    id: Id | None = None


class Verdict(Request, tag="verdict"):
    role = "label"
    alarm: Whole
    y: Class


class Withdraw(Request, tag="withdraw"):
    role = "label"
    id: Id


class Restore(Request, tag="restore"):
    role = "admin"
    id: Id


class Recalibrate(Request, tag="recalibrate"):
    role = "admin"
    source: Name | None = None
    force: bool = False


class Install(Request, tag="install"):
    role = "admin"
    calibration: bytes
    base: Whole
    source: Name | None = None
    force: bool = False


class Rollback(Request, tag="rollback"):
    role = "admin"
    source: Name | None = None
    to: Whole | None = None


class ListKeys(Request, tag="keys"):
    role = "admin"


class AddKey(Request, tag="add_key"):
    role = "admin"
    name: Id
    public: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]
    roles: Annotated[frozenset[Role], msgspec.Meta(min_length=1)]


class RevokeKey(Request, tag="revoke_key"):
    role = "admin"
    name: Id


_decode = msgspec.msgpack.Decoder(
    Hello | Status | GetVersion | Alarms | Explain | Recent | GetBuffer | ListLabels
    | LabelRows | LabelInterval | Verdict | Withdraw | Restore | Recalibrate | Install
    | Rollback | ListKeys | AddKey | RevokeKey
).decode  # fmt: skip


def decode(frame: bytes) -> Request:
    if len(frame) > MAX_CONTROL_BYTES:
        raise too_large(len(frame), MAX_CONTROL_BYTES)
    try:
        request: Request = _decode(frame)
    except DECODING_ERRORS as error:
        raise explained(error) from None
    return request


def encode(request: Request) -> bytes:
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
