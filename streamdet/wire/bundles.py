"""A bundle is one frame that carries several messages of samples. Each is then treated as if it had come alone."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from streamdet.model.limits import MAX_UNANSWERED
from streamdet.wire.samples import DECODING_ERRORS, MAX_MESSAGE_BYTES, explained, too_large

FIRST_REVISION = 3  # Of the servers that take bundles.
# The server scores one half of a window while its sender fills the other.
MOST_MESSAGES = MAX_UNANSWERED // 2
OPENING = b"\x81\xa8messages"  # A map whose only key is "messages".


class _Bundle(msgspec.Struct):
    messages: Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1, max_length=MOST_MESSAGES)]


_decode = msgspec.msgpack.Decoder(_Bundle).decode


def bundle(frames: Sequence[bytes]) -> bytes:
    return msgspec.msgpack.encode(_Bundle(list(map(msgspec.Raw, frames))))


def unbundled(frame: bytes) -> list[bytes]:
    if len(frame) > MAX_MESSAGE_BYTES:
        raise too_large(len(frame))
    try:
        return list(map(bytes, _decode(frame).messages))
    except DECODING_ERRORS as error:
        raise explained(error) from None
