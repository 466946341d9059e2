"""A ring of the newest samples with their decisions, in memory that the caller supplies.

Each sample has a *position*, which grows by one and is never given to another sample that anything refers to.
Positions from `tail` up to `head` are whole: `tail` moves before a write and `head` after it, so neither a killed
writer nor a reader in another thread ever meets half a sample. A position whose sample is gone holds a *blank*,
which is unjudged and has the code `BLANK`.
"""

import math
from array import array
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from streamdet.densities.contract import Floats, Mask
from streamdet.model.limits import MAX_NAME_LENGTH, MAX_SOURCES
from streamdet.model.rows import indexes_by
from streamdet.stream.seals import Seals

RECEIPTS = 262_144  # Messages remembered, for recognising a resend.
RECEIPT_SIZE = 4
BLANK = MAX_SOURCES
CONDITION = np.dtype([("value", "f8"), ("code", "i2"), ("feature", "i2"), ("kind", "i2"), ("left", "i2")])
_CONDITIONS = 65_536
# Smaller blocks slow a large batch, and larger ones a single sample.
_BLOCK_ROWS, _BLOCK_BYTES = 1024, 1 << 18
_FEW = 256
_COPY_ROWS = 16_384

type Codes = NDArray[np.int16]
type Levels = NDArray[np.int8]
type Positions = NDArray[np.int64]
type Receipts = NDArray[np.uint64]

_TAIL, _HEAD, _RECEIPT_COUNT, _REJECTED, _MISSED, _RECEIPT_TAIL = range(6)
_SKIPPED, _EXAMINED, _REWRITING = range(8, 11)
STAMP = [6, 7, 11]  # These counters are the file's own.


class Samples(NamedTuple):
    """Scored samples in order of arrival. `code` stands for the source."""

    X: NDArray[Any]
    t: Floats
    score: Floats
    code: Codes
    level: Levels
    detected: Mask


def joined(batches: Sequence[Samples]) -> Samples:
    if len(batches) == 1:
        return batches[0]
    return Samples._make(map(np.concatenate, zip(*batches, strict=True)))


class Damage(NamedTuple):
    """What a power cut spoilt: the codes whose names are wrong, and runs of positions."""

    codes: list[int]
    runs: list[range]


def sample_bytes(features: int) -> int:
    """Without its seal."""
    return 8 * features + 24


def _block(features: int) -> int:
    return min(_BLOCK_BYTES // sample_bytes(features), _BLOCK_ROWS)


def _layout(features: int, capacity: int) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
    block = _block(features)
    places = (-(-capacity // block) + 1) * block  # One more, so that the oldest sample's block is whole.
    shapes: dict[str, tuple[Any, tuple[int, ...]]] = {
        "counters": ("i8", (16,)),
        "missed": ("i8", (MAX_SOURCES,)),
        "quiet_s": ("f4", (MAX_SOURCES,)),
        "phase": ("i2", (MAX_SOURCES,)),
        "conditions": (CONDITION, (_CONDITIONS,)),
        "tag": ("u4", (BLANK + 2,)),  # A checksum of the name. The spare one keeps the rest aligned.
        "name_size": ("i2", (MAX_SOURCES,)),  # One more than its bytes; 0 marks a free code.
        "name": ("u1", (MAX_SOURCES, 4 * MAX_NAME_LENGTH)),
        "receipts": ("u8", (RECEIPT_SIZE, RECEIPTS)),
        "X": ("f8", (places, features)),
        "t": ("f8", (places,)),
        "score": ("f8", (places,)),
        "seal": ("u4", (places,)),
        "version": ("i4", (places,)),
        "code": ("i2", (places,)),
        "level": ("i1", (places,)),
        "detected": ("?", (places,)),
    }
    return {name: (np.dtype(kind), shape) for name, (kind, shape) in shapes.items()}


def _in_ring(start: int, stop: int, size: int) -> slice | Positions:
    """The places to write those positions to. Where one recurs, the last write stands."""
    first = start % size
    last = first + stop - start
    return slice(first, last) if last <= size else np.arange(first, last) % size


def bytes_needed(features: int, capacity: int) -> int:
    return sum(kind.itemsize * math.prod(shape) for kind, shape in _layout(features, capacity).values())


class History:
    """Zeroed memory is an empty history."""

    def __init__(self, memory: Any, features: int, capacity: int) -> None:
        self.capacity, self._block = capacity, _block(features)
        self.arrays: dict[str, NDArray[Any]] = {}
        arrays, offset = self.arrays, 0
        for name, (kind, shape) in _layout(features, capacity).items():
            arrays[name] = np.frombuffer(memory, kind, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes
        self._counters, self._places = arrays["counters"].data, len(arrays["t"])
        self._columns = [arrays[name] for name in (*Samples._fields, "version")]
        self._seals = Seals(arrays["seal"], self._block, self._columns, arrays["code"], arrays["tag"])
        self.missed_by_code: Positions = arrays["missed"]
        self._sources: tuple[bytes, dict[str, int]] = b"", {}  # As last read, and for which sizes and tags.
        self.lost = 0  # How many samples `mend` has found to be gone.

    @property
    def tail(self) -> int:
        return self._counters[_TAIL]

    @property
    def head(self) -> int:
        return self._counters[_HEAD]

    @property
    def received(self) -> int:
        """How many samples there have been. Some positions were never a sample's."""
        return self._counters[_HEAD] - self._counters[_SKIPPED]

    @property
    def examined(self) -> int:
        """The position at which the arrays `conditions`, `phase` and `quiet_s` describe the sensors."""
        return min(max(self._counters[_EXAMINED], self.tail), self.head)

    @examined.setter
    def examined(self, position: int) -> None:
        self._counters[_EXAMINED] = position

    @property
    def rejected(self) -> int:
        return self._counters[_REJECTED]

    @property
    def missed(self) -> int:
        return self._counters[_MISSED]

    def count_rejected(self, messages: int = 1) -> None:
        self._counters[_REJECTED] += messages

    def count_missed(self, code: int, messages: int) -> None:
        self._counters[_MISSED] += messages
        self.missed_by_code[code] += messages

    def append(self, samples: Samples, version: Any, receipts: Sequence[int] = ()) -> None:
        """Add samples, and in the same step the `receipts` of their messages.

        The last number of each is its message's first row here. It is kept as one more than that row's position.
        """
        counters, n = self._counters, len(samples.t)
        head = counters[_HEAD] + n
        if head - self.capacity > counters[_TAIL]:
            counters[_TAIL] = head - self.capacity
        place = _in_ring(head - n, head, self._places)
        for column, values in zip(self._columns, (*samples, version)):  # noqa: B905
            column[place] = values
        self._seals.seal(head - min(n, self.capacity), head)
        if not receipts:
            counters[_HEAD] = head
            return
        count = counters[_RECEIPT_COUNT]
        new = np.frombuffer(array("Q", receipts), np.uint64).reshape(-1, RECEIPT_SIZE)
        new[:, -1] += np.uint64(head - n + 1)
        counters[_RECEIPT_TAIL] = max(counters[_RECEIPT_TAIL], count + len(new) - RECEIPTS)
        self.arrays["receipts"][:, _in_ring(count, count + len(new), RECEIPTS)] = new.T
        # One 16-byte copy, so that a kill cannot leave samples without their receipts.
        counters[_HEAD : _RECEIPT_COUNT + 1] = np.array([head, count + len(new)], "i8").data

    def append_blanks(self, n: int) -> Samples:
        """Take `n` positions that are no sample's."""
        self._add_blanks(n)
        self._counters[_SKIPPED] += n
        return self._blanks(n)

    def receipts(self) -> list[Receipts]:
        """Those of the newest messages that had a `run`, oldest first, in two views of shape (RECEIPT_SIZE, n)."""
        count, ring = self._counters[_RECEIPT_COUNT], self.arrays["receipts"]
        # The tail is ahead if a kill came after receipts were written over the oldest, and before they were counted.
        held = max(count - self._counters[_RECEIPT_TAIL], 0)
        first = (count - held) % RECEIPTS
        return [ring[:, first : first + held], ring[:, : max(first + held - RECEIPTS, 0)]]

    def column(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """A copy of the small column `name` from position `start` up to `stop`. Check `tail` afterwards."""
        column, first = self.arrays[name], start % self._places
        last = first + max(stop - start, 0)
        return np.concatenate([column[first:last], column[: max(last - self._places, 0)]])

    def feature(self, index: int, positions: Positions) -> Floats:
        values: Floats = self.arrays["X"][self._wrapped(positions), index]
        return values

    def take(self, positions: Positions) -> tuple[Positions, Samples, NDArray[np.int32]]:
        """Those of `positions` that are still held, with their samples and versions."""
        places = self._wrapped(positions)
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
            start, stop = max(self.tail, self.head - most), self.head
            return start + np.flatnonzero(self.column("code", start, stop) != BLANK)
        return self.feed(source)[-most:]

    def feeds(self, sources: Container[str]) -> dict[str, Positions]:
        """The `feed` of each of `sources` that has one, in one pass."""
        names = {code: name for name, code in self.sources().items() if name in sources}
        start, stop = self.tail, self.head
        codes, judged = self.column("code", start, stop), self.column("level", start, stop) >= 0
        judged &= np.isin(codes, list(names))
        whole = start + np.flatnonzero(judged)
        return {names[code]: whole[members] for code, members in indexes_by(codes[judged])}

    def values(self, name: str, positions: Positions) -> NDArray[Any]:
        values: NDArray[Any] = self.arrays[name].take(self._wrapped(positions), axis=0)
        return values

    def _wrapped(self, positions: Positions) -> Positions:
        if len(positions) < _FEW:
            return positions % self._places
        return positions - positions // self._places * self._places  # numpy divides faster than it takes %.

    def sources(self) -> dict[str, int]:
        """The code of every source that has one."""
        sizes, names = self.arrays["name_size"].copy(), self.arrays["name"]  # Another thread may add one.
        state, (known_for, known) = sizes.tobytes() + self.arrays["tag"].tobytes(), self._sources
        if state != known_for:
            known = {
                names[code, : sizes[code] - 1].tobytes().decode(errors="replace"): code
                for code in np.flatnonzero(sizes).tolist()
            }
            self._sources = state, known
        return known.copy()

    def name_source(self, code: int, name: str) -> None:
        encoded = name.encode()
        self.arrays["name"][code, : len(encoded)] = np.frombuffer(encoded, np.uint8)
        self.arrays["tag"][code] = xxh32_intdigest(encoded)
        self.arrays["name_size"][code] = len(encoded) + 1

    def present(self) -> Mask:
        """For each code, whether any sample has it."""
        present = np.zeros(1 << 16, bool)
        present[self.column("code", self.tail, self.head)] = True
        return present[:MAX_SOURCES]

    def forget_sources(self, codes: Collection[int]) -> None:
        """Free their codes, and turn their samples into blanks."""
        arrays, counters, start = self.arrays, self._counters, self._block_of(self.tail)
        theirs = start + np.flatnonzero(np.isin(self.column("code", start, self.head), list(codes)))
        for block, members in indexes_by(theirs // self._block):
            places, first = theirs[members] % self._places, block * self._block
            # A kill may come before the new seal. Any mix of before and after is then fit to keep.
            counters[_REWRITING] = block + 1
            arrays["level"][places], arrays["detected"][places], arrays["code"][places] = -1, False, BLANK
            self._seals.seal(first, min(first + self._block, self.head))
            counters[_REWRITING] = 0
        self._free(list(codes))

    def damage(self) -> Damage:
        """It changes nothing, and may be asked while another process writes."""
        sizes, names, tags = (self.arrays[name] for name in ("name_size", "name", "tag"))
        codes = [
            code
            for code in np.flatnonzero(sizes | tags[:MAX_SOURCES]).tolist()
            if sizes[code] < 1 or xxh32_intdigest(names[code, : sizes[code] - 1].data) != tags[code]
        ]
        runs = list(self._seals.broken(self.tail, self.head))
        return Damage(codes, [run for run in runs if run.stop > self.tail])

    def mend(self, reached: int = 0) -> None:
        """Turn what a power cut spoilt into blanks, and so every position that is missing before `reached`."""
        counters, arrays = self._counters, self.arrays
        if self.head <= self.tail:  # Also after a kill inside a batch that was longer than the ring.
            self._skip_to(self.tail)
        if block := counters[_REWRITING]:
            self._seals.seal((block - 1) * self._block, min(block * self._block, self.head))
            counters[_REWRITING] = 0
        codes, runs = self.damage()
        if codes:  # Their samples' seals break with this.
            self._free(codes)
            runs = self.damage().runs
        missing = max(reached - self.head, 0)
        if runs or missing:
            # Their contents become unknown, since their samples may be among the lost.
            arrays["receipts"][2] &= 1
        for run in runs:
            self._blank_out(run)
        if missing < self.capacity:
            self._add_blanks(missing)
        else:
            self._skip_to(reached)
        self.lost += missing + sum(min(len(run), max(run.stop - self.tail, 0)) for run in runs)
        # A stale page may have a name that has since moved to another code.
        if len(self.sources()) < np.count_nonzero(arrays["name_size"]):
            self._free(np.flatnonzero(~self.present()).tolist())

    def begin_at(self, position: int) -> None:
        """For an empty history."""
        self._skip_to(position)
        self._counters[_SKIPPED] = position

    def copy_from(self, other: Mapping[str, NDArray[Any]]) -> None:
        """Take over all that fits of the `arrays` of a history of another size."""
        columns = (*Samples._fields, "version")
        for name in other.keys() - {"seal", *columns}:
            self.arrays[name][tuple(map(slice, other[name].shape))] = other[name]
        for name, code in self.sources().items():
            self.name_source(code, name)
        stop = max(self.head, self.tail)
        self._skip_to(max(self.tail, stop - self.capacity))
        for start in range(self.head, stop, _COPY_ROWS):
            places = np.arange(start, min(start + _COPY_ROWS, stop)) % len(other["t"])
            *samples, version = (other[name][places] for name in columns)
            self.append(Samples(*samples), version)

    def _block_of(self, position: int) -> int:
        return position - position % self._block

    def _free(self, codes: list[int]) -> None:
        for name in ("name_size", "tag", "missed", "quiet_s"):
            self.arrays[name][codes] = 0
        conditions = self.arrays["conditions"]
        conditions["kind"][np.isin(conditions["code"], codes)] = 0

    def _blanks(self, n: int) -> Samples:
        values = np.nan, 0.0, 0.0, BLANK, -1, False
        columns = zip(self._columns, values, strict=False)
        return Samples._make(
            np.broadcast_to(own.dtype.type(value), (n, *own.shape[1:])) for own, value in columns
        )

    def _add_blanks(self, n: int) -> None:
        if n:
            self.append(self._blanks(n), 0)

    def _blank_out(self, run: range) -> None:
        """`run` lies in one block, and ends with it or at the head."""
        place = slice(run.start % self._places, run.start % self._places + len(run))
        for column, values in zip(self._columns, (*self._blanks(len(run)), 0), strict=True):
            column[place] = values
        self._seals.seal(run.start, run.stop)

    def _skip_to(self, position: int) -> None:
        """Drop every sample, and number the next one `position`."""
        self._counters[_TAIL : _HEAD + 1] = np.array([position, position], "i8").data
        self._blank_out(range(self._block_of(position), position))
