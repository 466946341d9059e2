"""A ring of the newest samples with their decisions, in memory that the caller supplies.

A sample's *position* is the number of samples before it, ever. Positions from `tail` up to `head` are whole:
`tail` moves before a write and `head` after it, so neither a killed writer nor a reader in another thread
ever meets half a sample.
"""

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask
from streamdet.model.limits import MAX_NAME_LENGTH, MAX_SOURCES
from streamdet.model.rows import indexes_by

RECEIPTS = 262_144  # Messages remembered, for recognising a resend.

Codes: TypeAlias = NDArray[np.int16]
Levels: TypeAlias = NDArray[np.int8]
Positions: TypeAlias = NDArray[np.int64]

_TAIL, _HEAD, _RECEIPT_COUNT, _REJECTED, _MISSED, _RECEIPT_TAIL = range(6)


class Samples(NamedTuple):
    """Scored samples in order of arrival. `code` stands for the source."""

    X: NDArray[Any]
    t: Floats
    score: Floats
    code: Codes
    level: Levels
    detected: Mask


def _layout(features: int, capacity: int) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
    shapes = {
        "counters": ("i8", (8,)),
        "missed": ("i8", (MAX_SOURCES,)),
        "name_size": ("i2", (MAX_SOURCES,)),  # One more than its bytes; 0 marks a free code.
        "name": ("u1", (MAX_SOURCES, 4 * MAX_NAME_LENGTH)),
        "receipts": ("i8", (2, RECEIPTS)),
        "X": ("f8", (capacity, features)),
        "t": ("f8", (capacity,)),
        "score": ("f8", (capacity,)),
        "version": ("i4", (capacity,)),
        "code": ("i2", (capacity,)),
        "level": ("i1", (capacity,)),
        "detected": ("?", (capacity,)),
    }
    return {name: (np.dtype(kind), shape) for name, (kind, shape) in shapes.items()}


def bytes_needed(features: int, capacity: int) -> int:
    return sum(kind.itemsize * math.prod(shape) for kind, shape in _layout(features, capacity).values())


def sample_bytes(features: int) -> int:
    return bytes_needed(features, 1) - bytes_needed(features, 0)


class History:
    """Zeroed memory is an empty history."""

    def __init__(self, memory: Any, features: int) -> None:
        self.capacity = (len(memory) - bytes_needed(features, 0)) // sample_bytes(features)
        self._arrays: dict[str, NDArray[Any]] = {}
        offset = 0
        for name, (kind, shape) in _layout(features, self.capacity).items():
            self._arrays[name] = np.frombuffer(memory, kind, math.prod(shape), offset).reshape(shape)
            offset += self._arrays[name].nbytes
        self._counters = self._arrays["counters"].data
        self._columns = [self._arrays[name] for name in (*Samples._fields, "version")]
        self.missed_by_code: Positions = self._arrays["missed"]

    @property
    def tail(self) -> int:
        return self._counters[_TAIL]

    @property
    def head(self) -> int:
        return self._counters[_HEAD]

    @property
    def rejected(self) -> int:
        return self._counters[_REJECTED]

    @property
    def missed(self) -> int:
        return self._counters[_MISSED]

    def count_rejected(self) -> None:
        self._counters[_REJECTED] += 1

    def count_missed(self, code: int, messages: int) -> None:
        self._counters[_MISSED] += messages
        self.missed_by_code[code] += messages

    def append(self, samples: Samples, version: Any, receipts: Sequence[int] = ()) -> None:
        """Add samples, and in the same step the `receipts` of their messages: key, seq, key, seq..."""
        counters, capacity = self._counters, self.capacity
        n = len(samples.t)
        head = counters[_HEAD] + n
        if head - capacity > counters[_TAIL]:
            counters[_TAIL] = head - capacity
        start = (head - n) % capacity
        place: slice | Positions = slice(start, start + n)
        if start + n > capacity:
            place = np.arange(head - n, head) % capacity  # Where one recurs, the last write stands.
        for column, values in zip(self._columns, (*samples, version)):  # noqa: B905
            column[place] = values
        if not receipts:
            counters[_HEAD] = head
            return
        count = counters[_RECEIPT_COUNT]
        pairs = np.array(receipts).reshape(-1, 2)
        counters[_RECEIPT_TAIL] = max(counters[_RECEIPT_TAIL], count + len(pairs) - RECEIPTS)
        self._arrays["receipts"][:, np.arange(count, count + len(pairs)) % RECEIPTS] = pairs.T
        # One 16-byte copy, so that a kill cannot leave samples without their receipts.
        counters[_HEAD : _RECEIPT_COUNT + 1] = np.array([head, count + len(pairs)], "i8").data

    def receipts(self) -> Positions:
        """Shape (2, n): the keys and the seqs of the newest messages that had a `run`."""
        count = self._counters[_RECEIPT_COUNT]
        ring, tail = self._arrays["receipts"], self._counters[_RECEIPT_TAIL]
        if tail <= max(count - RECEIPTS, 0):
            return ring[:, : min(count, RECEIPTS)]
        # A kill came after receipts were written over the oldest, and before their samples were counted.
        return ring[:, np.arange(min(tail, count), count) % RECEIPTS]

    def column(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """A copy of the small column `name` from position `start` up to `stop`. Check `tail` afterwards."""
        column, first = self._arrays[name], start % self.capacity
        last = first + max(stop - start, 0)
        return np.concatenate([column[first:last], column[: max(last - self.capacity, 0)]])

    def feature(self, index: int, positions: Positions) -> Floats:
        values: Floats = self._arrays["X"][positions % self.capacity, index]
        return values

    def take(self, positions: Positions) -> tuple[Positions, Samples, NDArray[np.int32]]:
        """Those of `positions` that are still held, with their samples and versions."""
        places = positions % self.capacity
        *columns, version = (column[places] for column in self._columns)
        held = positions >= self.tail
        return positions[held], Samples(*(column[held] for column in columns)), version[held]

    def feed(self, source: str | None = None) -> Positions:
        """Where the judged samples of one source are, or those of all."""
        start, stop = self.tail, self.head
        wanted = self.column("level", start, stop) >= 0
        if source is not None:
            wanted &= self.column("code", start, stop) == self.sources().get(source, -1)
        return start + np.flatnonzero(wanted)

    def newest(self, source: str | None, most: int) -> Positions:
        if source is None:
            return np.arange(max(self.tail, self.head - most), self.head)
        return self.feed(source)[-most:]

    def feeds(self, sources: Container[str]) -> dict[str, Positions]:
        """The `feed` of each of `sources` that has one, in one pass."""
        whole, names = self.feed(), {code: name for name, code in self.sources().items() if name in sources}
        by_code = indexes_by(self.values("code", whole))
        return {names[code]: whole[members] for code, members in by_code if code in names}

    def values(self, name: str, positions: Positions) -> NDArray[Any]:
        return self._arrays[name][positions % self.capacity]

    def sources(self) -> dict[str, int]:
        """The code of every source that has one."""
        sizes, names = self._arrays["name_size"], self._arrays["name"]
        return {
            names[code, : sizes[code] - 1].tobytes().decode(errors="replace"): code
            for code in np.flatnonzero(sizes).tolist()
        }

    def name_source(self, code: int, name: str) -> None:
        encoded = np.frombuffer(name.encode(), np.uint8)
        self._arrays["name"][code, : len(encoded)] = encoded
        self._arrays["name_size"][code] = len(encoded) + 1

    def forget_source(self, code: int) -> None:
        self._arrays["name_size"][code] = self.missed_by_code[code] = 0

    def skip_to(self, position: int) -> None:
        """Drop every sample, and number the next one `position`."""
        self._counters[_TAIL] = self._counters[_HEAD] = position

    def copy_from(self, other: "History") -> None:
        """Take over all that fits of a history of another size."""
        for name in ("counters", "missed", "name_size", "name", "receipts"):
            self._arrays[name][...] = other._arrays[name]
        self.skip_to(max(other.tail, other.head - self.capacity))
        for start in range(self.head, other.head, 65_536):
            _, samples, version = other.take(np.arange(start, min(start + 65_536, other.head)))
            self.append(samples, version)
