"""Checksums that show which samples of the history are as they were written.

After a power cut, any page of the history may be an older one. The ring is cut into blocks, and each write leaves a
*seal* beside its last sample in each block: a checksum of the block up to there, of its position, and of its
sources' names. So one checksum vouches for a sound block, and earlier ones for the start of a spoilt one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest


class Seals:
    def __init__(
        self,
        seals: NDArray[np.uint32],
        block: int,
        columns: Sequence[NDArray[Any]],
        codes: NDArray[np.int16],
        tags: NDArray[np.uint32],
    ) -> None:
        """`block` is in samples, and divides the length of the ring. `tags[code]` is a checksum of that name."""
        self._seals, self._block, self._codes, self._tags = seals.data, block, codes, tags
        self._columns = [(column.data.cast("B"), column.strides[0]) for column in columns]

    def seal(self, start: int, stop: int) -> None:
        """Vouch for the samples from position `start` up to `stop`, and for those before them in their block."""
        for first in range(start - start % self._block, stop, self._block):
            end = min(first + self._block, stop)
            self._seals[(end - 1) % len(self._seals)] = self._checksum(first, end)

    def broken(self, start: int, stop: int) -> Iterator[range]:
        """The runs of positions that no seal vouches for, in the blocks from `start` up to `stop`."""
        for first in range(start - start % self._block, stop, self._block):
            end = min(first + self._block, stop)
            sound = next((at for at in range(end, first, -1) if self._holds(first, at)), first)
            if sound < end:
                yield range(sound, end)

    def _holds(self, first: int, end: int) -> bool:
        seal = self._seals[(end - 1) % len(self._seals)]
        return seal != 0 and seal == self._checksum(first, end)

    def _checksum(self, first: int, end: int) -> int:
        start = first % len(self._seals)
        stop = start + end - first
        checksum = xxh3_64_intdigest(self._tags.take(self._codes[start:stop], mode="clip").data, first)
        for column, width in self._columns:
            checksum = xxh3_64_intdigest(column[start * width : stop * width], checksum)
        return checksum >> 32 or 1
