"""Reads the history as format 1 laid it out. Like a migration, it names nothing from the rest of the code."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SOURCES, _RECEIPTS = 16_384, 262_144
_FIXED_BYTES = 64 + 1034 * _SOURCES + 16 * _RECEIPTS


def arrays(path: Path, features: int) -> dict[str, NDArray[Any]] | None:
    """None if the file's size is not one that format 1 gave it: it was all that told of the capacity."""
    sample_bytes = 8 * features + 24
    capacity, odd = divmod(path.stat().st_size - _FIXED_BYTES, sample_bytes)
    megabytes = -(-capacity * sample_bytes >> 20)
    if odd or capacity < 1 or capacity != (megabytes << 20) // sample_bytes:
        return None
    layout = {
        "counters": ("i8", (8,)),
        "missed": ("i8", (_SOURCES,)),
        "name_size": ("i2", (_SOURCES,)),
        "name": ("u1", (_SOURCES, 1024)),
        "receipts": ("u8", (2, _RECEIPTS)),  # Without their contents, which a zero leaves unknown.
        "X": ("f8", (capacity, features)),
        "t": ("f8", (capacity,)),
        "score": ("f8", (capacity,)),
        "version": ("i4", (capacity,)),
        "code": ("i2", (capacity,)),
        "level": ("i1", (capacity,)),
        "detected": ("?", (capacity,)),
    }
    memory, found, offset = np.memmap(path, mode="r").data, {}, 0
    for name, (kind, shape) in layout.items():
        found[name] = np.frombuffer(memory, kind, math.prod(shape), offset).reshape(shape)
        offset += found[name].nbytes
    return found
