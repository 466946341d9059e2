"""What the server sends: decisions, errors and the topics that it publishes under."""

from typing import Any

import msgspec

from streamdet.errors import StreamdetError
from streamdet.model.replies import Greeting
from streamdet.model.settings import Settings
from streamdet.model.version import Version
from streamdet.wire.samples import MAX_ID_BYTES, PROTOCOL_VERSION

type Item = tuple[str, Any]  # A topic, with its `Alarm`, `Event` or block of decisions.
DECISION, ALARM, EVENT = b"decision", b"alarm", b"event"
REVISION = 3  # It grows when the server gains something that the client relies on.

encode = msgspec.msgpack.Encoder().encode
HELLO = encode({"op": "hello"})


class Block(msgspec.Struct, omit_defaults=True, gc=False):
    """Decisions, in columns: `score` and `level` by sample; `t`, `source`, `seq` and `rows` by message."""

    version: int
    pfa: list[float]
    score: bytes
    level: bytes
    t: bytes
    source: list[str]
    seq: list[int | None]
    rows: list[int]
    run: str
    first: int
    id: Any = msgspec.UNSET
    ids: Any = msgspec.UNSET  # By message, in the reply to a bundle.

    def part(self, first: int, last: int, start: int, stop: int) -> Block:
        """The messages from `first` up to `last`, whose samples are from `start` up to `stop`."""
        return Block(
            self.version,
            self.pfa,
            self.score[8 * start : 8 * stop],
            self.level[start:stop],
            self.t[8 * first : 8 * last],
            self.source[first:last],
            self.seq[first:last],
            self.rows[first:last],
            self.run,
            self.first + start,
        )


def greeting(version: Version, settings: Settings) -> Greeting:
    """The answer to `hello`, with what a client needs to read its files as the detector's were."""
    return {
        "v": PROTOCOL_VERSION,
        "revision": REVISION,
        "version": version.number,
        "features": list(version.features),
        "pfa": version.pfa,
        "timezone": settings.timezone,
        "extrapolated": [level.pfa for level in version.calibration().levels if level.extrapolated],
        "spare": version.spare,
        "data": msgspec.to_builtins(settings.data),
    }


def error_reply(error: StreamdetError, id: msgspec.Raw | None = None) -> bytes:
    echo = {"id": id} if id and len(id) <= MAX_ID_BYTES else {}
    return encode({"error": {"code": error.code, "message": str(error)}, **echo})


def raise_if_error(reply: dict[str, Any]) -> dict[str, Any]:
    if error := reply.get("error"):
        raise StreamdetError(error["message"], error["code"])
    return reply
