"""The history's file. It is mapped into memory, so what was written outlives a killed process.

It is not synced as it is written, so whoever opens it checks its seals, and sees only samples that were served.
"""

import mmap
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamdet.errors import StreamdetError
from streamdet.folder import ring_format_1
from streamdet.stream.history import BLANK, STAMP, History, bytes_needed, sample_bytes

_FORMAT_2 = int.from_bytes(b"sdring\0\2")  # The stamp is this, the capacity and the owner's mark.
_LONGEST_BATCH = 1 << 21  # If it is longer than the ring, a kill can leave the tail this far past the head.


class Identity(NamedTuple):
    """Which detector a history or a backup is of. Format 1 drew no `number`, so its detectors all have 0."""

    number: int
    features: tuple[str, ...]

    @property
    def mark(self) -> int:
        return xxh3_64_intdigest("\0".join(self.features).encode(), self.number) >> 1


def in_memory(features: int, megabytes: int) -> History:
    return _anonymous(features, _capacity(features, megabytes))


def read(path: Path, owner: Identity) -> History:
    """A view that never changes the file; an empty history if there is none."""
    features = len(owner.features)
    if not path.exists():
        return in_memory(features, 0)
    if not (capacity := _stamped_capacity(path, owner)):
        return _converted(path, features)
    history = _mapped(path, features, capacity, mmap.ACCESS_READ)
    if any(history.damage()):
        history = _mapped(path, features, capacity, mmap.ACCESS_COPY)
        history.mend()
    return history


def write(path: Path, owner: Identity, megabytes: int, reached: int, lost: bool = False) -> History:
    """For whoever scores. The store refers to positions before `reached`, so new samples come after those.

    If the file is `lost`, the store may be a backup, and nothing says how far the cursors had come.
    Positions then go on from the time in microseconds, which no earlier start has counted up to.
    """
    capacity = _capacity(features := len(owner.features), megabytes)
    if not path.exists():
        _replace(path, owner, capacity, None, max(time.time_ns() // 1000, reached) if lost else 0)
    elif _stamped_capacity(path, owner) != capacity:
        _replace(path, owner, capacity, read(path, owner))
    history = _mapped(path, features, capacity, mmap.ACCESS_WRITE)
    history.mend(reached)
    return history


def _capacity(features: int, megabytes: int) -> int:
    return max((megabytes << 20) // sample_bytes(features), 1)


def _anonymous(features: int, capacity: int) -> History:
    return History(mmap.mmap(-1, bytes_needed(features, capacity)), features, capacity)


def _stamped_capacity(path: Path, owner: Identity) -> int:
    """0 for format 1, which has no stamp."""
    size, counters = path.stat().st_size, np.fromfile(path, "i8", max(STAMP) + 1)
    match counters[STAMP].tolist() if len(counters) > max(STAMP) else None:
        case [0, 0, _] if not owner.number:
            return 0
        case [format, capacity, mark] if format == _FORMAT_2 and capacity > 0:
            if mark != owner.mark:
                raise _refused(path, "is the history of another detector")
            if size != (made := bytes_needed(len(owner.features), capacity)):
                raise _damaged(path, f"it has {size:,} bytes, and should have {made:,}")
            return int(capacity)
    raise _damaged(path, "it does not begin as this detector's history does")


def _converted(path: Path, features: int) -> History:
    if (arrays := ring_format_1.arrays(path, features)) is None:
        raise _damaged(path, "it was cut short or lengthened")
    history = _anonymous(features, len(arrays["t"]))
    _check_counters(path, arrays, history.capacity)
    history.copy_from(arrays)
    history.examined = history.head
    codes = np.unique(history.column("code", history.tail, history.head)).tolist()
    if any(not 0 <= code < BLANK for code in codes):
        raise _damaged(path, "it has samples of no source")
    history.forget_sources(set(codes).difference(history.sources().values()))  # A power cut took their names.
    return history


def _mapped(path: Path, features: int, capacity: int, access: int) -> History:
    with path.open("r+b" if access == mmap.ACCESS_WRITE else "rb") as file:
        history = History(mmap.mmap(file.fileno(), 0, access=access), features, capacity)
    _check_counters(path, history.arrays, capacity)
    return history


def _check_counters(path: Path, arrays: Mapping[str, NDArray[Any]], capacity: int) -> None:
    tail, head = arrays["counters"][:2].tolist()
    # The tail is read again, since a running server may have moved both in between.
    if not (
        0 <= tail <= head + _LONGEST_BATCH and 0 <= head <= min(int(arrays["counters"][0]) + capacity, 2**62)
    ):
        raise _damaged(path, "its count of samples is impossible")


def _replace(path: Path, owner: Identity, capacity: int, old: History | None, start: int = 0) -> None:
    """The new file is on the disk before it takes the old one's name, so a kill or a power cut leaves one of them."""
    features = len(owner.features)
    size, fresh = bytes_needed(features, capacity), path.with_suffix(".new")
    try:
        fresh.unlink(missing_ok=True)
        with open(fresh, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            # Written in full: a write to a sparse mapping kills the process when the disk is full.
            zeros = bytes(1 << 20)
            for at in range(0, size, len(zeros)):
                file.write(zeros[: size - at])
            file.flush()
            history = History(memory := mmap.mmap(file.fileno(), 0), features, capacity)
        if old:
            history.copy_from(old.arrays)
        else:
            history.begin_at(start)
        history.arrays["counters"][STAMP] = _FORMAT_2, capacity, owner.mark
        memory.flush()
        fresh.replace(path)
    except OSError as error:
        raise StreamdetError(
            f"Cannot make the history, {size >> 20} MB at {path}: {error.strerror}. "
            "Free some space, or lower storage.history_megabytes."
        ) from None
    finally:
        fresh.unlink(missing_ok=True)


def _damaged(path: Path, how: str) -> StreamdetError:
    return _refused(path, f"is damaged ({how})")


def _refused(path: Path, why: str) -> StreamdetError:
    return StreamdetError(
        f"{path} {why}, and was left as it is. Delete it to start with an empty history; "
        "calibrations, labels and alarms are stored apart from it.",
        "damaged",
    )
