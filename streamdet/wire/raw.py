"""Bare numbers with no header, as GNU Radio's ZeroMQ stream sinks send them."""

from collections.abc import Sequence

import numpy as np

from streamdet.errors import StreamdetError
from streamdet.wire.samples import MAX_MESSAGE_BYTES, Batch, Message, bad_message, too_large

_TAG_HEADER = b"\xf0\x5f\x01"  # The magic number 0x5FF0, then the header's version.
_TAG_COUNT = slice(13, 19)  # The high bytes of its count of tags, which are zero; in samples they seldom are.


class RawDecoder:
    """A message may end in the middle of a sample, so what is left over is carried to the next."""

    def __init__(self, features: int, dtype: str, source: str) -> None:
        self._features, self._dtype, self._source = features, np.dtype(f"<{dtype}"), source
        self._carried = b""

    def decode(self, frames: Sequence[bytes]) -> tuple[Batch, dict[int, StreamdetError]]:
        errors, size = {}, self._features * self._dtype.itemsize
        batch = Batch([], [], False)
        for index, frame in enumerate(frames):
            if frame.startswith(_TAG_HEADER) and frame[_TAG_COUNT] == bytes(6):
                errors[index] = bad_message(
                    "The message starts with GNU Radio's tag header. Turn Pass Tags off in the sink."
                )
            elif len(frame) % self._dtype.itemsize:
                errors[index] = bad_message(
                    f"The message has {len(frame)} bytes, which is not a whole number of {self._dtype.name} values. "
                    "Check this input's dtype and format."
                )
            else:
                data = self._carried + frame
                whole = len(data) - len(data) % size
                self._carried = data[whole:]  # Even if it is refused, so that the features stay in step.
                if len(frame) > MAX_MESSAGE_BYTES:
                    errors[index] = too_large(len(frame))
                elif whole:
                    values = np.frombuffer(data, self._dtype, whole // self._dtype.itemsize)
                    batch.messages.append(Message([], source=self._source))
                    batch.blocks.append(values.reshape(-1, self._features))
        return batch, errors
