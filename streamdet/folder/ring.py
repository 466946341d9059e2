"""The history's file. It is mapped into memory, so what was written outlives a killed process."""

import mmap
import os
from pathlib import Path

import numpy as np

from streamdet.errors import StreamdetError
from streamdet.stream.history import History, bytes_needed, sample_bytes

_LONGEST_BATCH = 1 << 21  # If it is longer than the ring, a kill can leave the tail this far past the head.


def in_memory(features: int, megabytes: int) -> History:
    return History(mmap.mmap(-1, _size(features, megabytes)), features)


def read(path: Path, features: int) -> History:
    """A read-only view; an empty history if the detector has never served."""
    return _mapped(path, features, mmap.ACCESS_READ) if path.exists() else in_memory(features, 0)


def write(path: Path, features: int, megabytes: int, settled: int) -> History:
    """For whoever scores. Positions go on from `settled` at least, even if the file was lost."""
    size = _size(features, megabytes)
    if not path.exists() or path.stat().st_size != size:
        fresh = path.with_suffix(".new")
        try:
            fresh.unlink(missing_ok=True)
            _allocate(fresh, size)
            if path.exists():
                _mapped(fresh, features, mmap.ACCESS_WRITE).copy_from(read(path, features))
            fresh.replace(path)
        except OSError as error:
            raise StreamdetError(
                f"Cannot make the history, {size >> 20} MB at {path}: {error.strerror}. "
                "Free some space, or lower storage.history_megabytes."
            ) from None
        finally:
            fresh.unlink(missing_ok=True)
    history = _mapped(path, features, mmap.ACCESS_WRITE)
    codes = history.column("code", history.tail, history.head)
    if not np.isin(codes, list(history.sources().values())).all():
        raise _damaged(path)
    if history.head < max(settled, history.tail):
        history.skip_to(max(settled, history.tail))
    return history


def _size(features: int, megabytes: int) -> int:
    return bytes_needed(features, max((megabytes << 20) // sample_bytes(features), 1))


def _allocate(path: Path, size: int) -> None:
    """In full: a write to a sparse mapping kills the process when the disk is full."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        zeros = bytes(1 << 20)
        for start in range(0, size, len(zeros)):
            file.write(zeros[: size - start])


def _mapped(path: Path, features: int, access: int) -> History:
    rows, odd = divmod(path.stat().st_size - bytes_needed(features, 0), sample_bytes(features))
    if rows > 0 and not odd:
        with path.open("rb" if access == mmap.ACCESS_READ else "r+b") as file:
            history = History(mmap.mmap(file.fileno(), 0, access=access), features)
        tail, head = history.tail, history.head
        if 0 <= tail <= head + _LONGEST_BATCH and 0 <= head <= min(history.tail + rows, 2**62):
            return history
    raise _damaged(path)


def _damaged(path: Path) -> StreamdetError:
    return StreamdetError(
        f"{path} is damaged, and was left as it is. Delete it to start with an empty history; "
        "calibrations, labels and alarms are stored apart from it.",
        "damaged",
    )
