"""Reads many msgpack lists of float64 at once, without making a Python number of each value.

Such a list is a header, and then nine bytes for each value: a tag, and the value with its high byte first.
"""

from collections.abc import Sequence

import msgspec
import numpy as np


class DoubleLists:
    def __init__(self, length: int) -> None:
        zeros = msgspec.msgpack.encode([0.0] * length)
        self.size, self._length, self._header = len(zeros), length, len(zeros) - 9 * length
        self._marked = np.r_[: self._header, self._header : self.size : 9]  # The header and the tags.
        self._marks = np.frombuffer(zeros, np.uint8)[self._marked]

    def rows(self, lists: Sequence[msgspec.Raw]) -> list[bytes] | None:
        """Each list as the bytes of a float64 row; None if any is not `length` float64 values."""
        data, n = b"".join(lists), len(lists)
        if len(data) != n * self.size:
            return None
        # Each Raw is one whole value. If the first has these marks then it has this size, and so on for the next.
        if (np.frombuffer(data, np.uint8).reshape(n, -1)[:, self._marked] != self._marks).any():
            return None
        values = np.ndarray((n, self._length), ">f8", data, self._header + 1, (self.size, 9))
        rows: list[bytes] = values.astype(float, order="C").view(f"V{8 * self._length}").ravel().tolist()
        return rows
