"""Bare numbers with no header, as GNU Radio's ZeroMQ stream sinks send them. Only whole samples are taken."""

from collections.abc import Sequence

import numpy as np

from streamdet.errors import StreamdetError
from streamdet.wire.samples import MAX_MESSAGE_BYTES, Batch, Message, bad_message, too_large

_TAG_HEADER = b"\xf0\x5f\x01"  # The magic number 0x5FF0, then the header's version.
_TAG_COUNT = slice(13, 19)  # The high bytes of its count of tags, which are zero; in samples they seldom are.
_DOUBT_S = 1.0


class RawDecoder:
    """A sender that cuts samples starts its messages anywhere, and some are a whole number long by chance.

    So the messages that follow a cut one are `held` for a moment, and are refused if another cut one comes.
    """

    def __init__(self, features: int, dtype: str, source: str) -> None:
        self._features, self._dtype, self._source = features, np.dtype(f"<{dtype}"), source
        self.held: list[bytes] = []
        self._doubt_until = -np.inf

    def decode(self, frames: Sequence[bytes], now: float) -> tuple[Batch, list[StreamdetError]]:
        """The messages that are taken by `now`, in seconds, and an error for each that is refused."""
        errors, size = [], self._features * self._dtype.itemsize
        taken, self.held = (self.held, []) if now >= self._doubt_until else ([], self.held)
        for frame in frames:
            if frame.startswith(_TAG_HEADER) and frame[_TAG_COUNT] == bytes(6):
                errors.append(
                    bad_message(
                        "The message starts with GNU Radio's tag header. Turn Pass Tags off in the sink."
                    )
                )
            elif len(frame) % self._dtype.itemsize:
                errors.append(
                    bad_message(
                        f"The message has {len(frame)} bytes, which is not a whole number of {self._dtype.name} "
                        "values. Check this input's dtype and format."
                    )
                )
            elif len(frame) % size:
                errors += [self._cut(len(frame) // self._dtype.itemsize)] * (1 + len(self.held))
                self.held, self._doubt_until = [], now + _DOUBT_S
            elif len(frame) > MAX_MESSAGE_BYTES:
                errors.append(too_large(len(frame)))
            elif frame:
                (taken if now >= self._doubt_until else self.held).append(frame)
        blocks = [np.frombuffer(frame, self._dtype).reshape(-1, self._features) for frame in taken]
        return Batch([Message((), source=self._source) for _ in blocks], blocks, False), errors

    def _cut(self, values: int) -> StreamdetError:
        return bad_message(
            f"A message has {values} values, which is not a whole number of samples of {self._features} features, "
            f"so there is no telling where a sample starts. In GNU Radio, set the sink's vector length to "
            f"{self._features}."
        )
