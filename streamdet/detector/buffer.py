"""The rolling buffer, as a view of the stored labels.

Labels are never edited to make room. The buffer is worked out from them, so that withdrawing a label or
rolling back brings back the rows that it pushed out.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import nontargets_needed
from streamdet.densities.contract import Floats
from streamdet.detector.method import Method
from streamdet.detector.rows import Rows
from streamdet.detector.version import Scope

Index: TypeAlias = NDArray[np.void]

INDEX = np.dtype(
    [
        ("t", "<f8"),  # Orders the buffer. For a row that came without a time, the best guess.
        ("key", "<u8"),  # The same in every label of one sample; 0 for a row without a time.
        ("position", "<i8"),  # Where in the history it is; -1 if that is not known.
        ("order", "<i4"),  # Its row in the label.
        ("version", "<i4"),  # The version that served it; 0 if it was not found in the history.
        ("level", "i1"),
    ]
)
_KEPT_AT_ANY_AGE = 1000


class Standing(StrEnum):
    FAIR = "fair"
    SELECTED = "selected"  # Chosen because it alarmed, by the sender's own word.
    SUSPECT = "suspect"  # Sent as fair, but it looks selected.
    ROLLED_BACK = "rolled back"
    WITHDRAWN = "withdrawn"


class Part(NamedTuple):
    """The rows of one label that share a source and a class. Its samples are stored under its `number`."""

    number: int
    serial: int  # The label's; later labels have higher ones.
    source: str
    target: bool
    standing: str
    received: float
    changed: int  # The store's count of label changes when its standing was last set.
    index_bytes: bytes


class Buffer:
    """The newest rows of each class, in time order. Rows that are set aside roll apart from the fair ones."""

    def __init__(self, parts: Sequence[Part], method: Method, now: float) -> None:
        self._parts = parts
        codes = {name: code for code, name in enumerate(dict.fromkeys(part.source for part in parts))}
        self.source_names = tuple(codes)
        index = np.frombuffer(b"".join(part.index_bytes for part in parts), INDEX)
        self._sizes = np.array([len(part.index_bytes) // INDEX.itemsize for part in parts], np.intp)
        owner = np.repeat(np.arange(len(parts), dtype=np.int32), self._sizes)

        def of_parts(values: Iterable[Any], kind: type) -> NDArray[Any]:
            return np.fromiter(values, kind, len(parts))

        serial = of_parts((part.serial for part in parts), np.int64)[owner]
        y = of_parts((part.target for part in parts), bool)[owner]
        fair = of_parts((part.standing == Standing.FAIR for part in parts), bool)[owner]
        received = of_parts((part.received for part in parts), float)
        # Samples of one message share a time, and may have been labelled in any order.
        served = (index["key"] != 0) & (index["version"] > 0)
        arrival = np.where(served, index["position"], 1 << 62 | serial << 30 | index["order"])
        rows = np.lexsort((arrival, index["t"]))
        self._reserve = owner[:0]
        if len({part.serial for part in parts}) > 1:
            stands = _unsuperseded(index["key"], serial, y, fair)[rows]
            rows, self._reserve = rows[stands], owner[rows[~stands][-2 * method.buffer.rows :]]

        pool = (2 * fair.view(np.int8) + y)[rows]
        kept = np.zeros(len(rows), bool)
        for which in range(4):
            members = np.flatnonzero(pool == which)[-method.buffer.rows :]
            kept[members] = True
            if method.buffer.max_age_days:
                floor = max([_KEPT_AT_ANY_AGE, *map(nontargets_needed, method.calibration.pfa)])
                older = members[:-floor]
                kept[older] = now - received[owner[rows[older]]] <= method.buffer.max_age_days * 86_400

        self._reserve = np.concatenate([self._reserve, owner[rows[~kept][-method.buffer.rows :]]])
        self._rows = rows = rows[kept]
        self._owner = owner = owner[rows]
        self.index: Index = index.take(rows)
        self.y, self.fair = y[rows], fair[rows]
        self.part = of_parts((part.number for part in parts), np.int64)[owner]
        self.source = of_parts((codes[part.source] for part in parts), np.int32)[owner]

    def parts(self, fair_only: bool = False) -> list[Part]:
        """The parts that have a row here."""
        owners = self._owner[self.fair] if fair_only else self._owner
        return [self._parts[owner] for owner in np.flatnonzero(np.bincount(owners)).tolist()]

    def reserve(self) -> list[Part]:
        """The parts whose rows would come back if the labels that replaced or pushed them out were withdrawn."""
        return [self._parts[owner] for owner in np.unique(self._reserve).tolist()]

    def rows(self, samples_of: Callable[[int], Floats], features: int, fair_only: bool = True) -> Rows:
        """The rows themselves; `samples_of(number)` gives a part's."""
        chosen = np.flatnonzero(self.fair) if fair_only else np.arange(len(self.y))
        stored, owners = self._rows[chosen], self._owner[chosen]
        by_part = owners.argsort(kind="stable")
        stops, starts = np.cumsum(np.bincount(owners)).tolist(), np.cumsum(self._sizes) - self._sizes
        X = np.empty((len(chosen), features))
        for owner, (begin, end) in enumerate(zip([0, *stops], stops, strict=False)):
            if end > begin:
                places = by_part[begin:end]
                X[places] = samples_of(self._parts[owner].number).take(stored[places] - starts[owner], axis=0)
        t = np.where(self.index["key"] != 0, self.index["t"], np.nan)
        return Rows(X, self.y[chosen], t[chosen], self.source[chosen], self.source_names, self.part[chosen])


def buffers(parts: Sequence[Part], method: Method, now: float) -> dict[Scope, Buffer]:
    """The one shared buffer, or each source's."""
    if not method.calibration.per_source:
        return {None: Buffer(parts, method, now)}
    by_source = defaultdict(list)
    for part in parts:
        by_source[part.source].append(part)
    return {source: Buffer(own, method, now) for source, own in by_source.items()}


def _unsuperseded(
    key: NDArray[np.uint64], serial: NDArray[np.int64], y: NDArray[np.bool_], fair: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Count a sample once however many labels cover it.

    The newest label decides its class. Among those that agree a fair one is preferred: otherwise verdicts
    would strip a labelled interval of just the samples that alarmed.
    """
    keep = np.ones(len(key), bool)
    ordered = np.sort(key[key != 0])
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return keep
    rows = np.flatnonzero(np.isin(key, repeated))
    rows = rows[np.lexsort((-serial[rows], key[rows]))]
    _, first, group = np.unique(key[rows], return_index=True, return_inverse=True)
    agrees = y[rows] == y[rows[first]][group]
    rank = np.where(agrees, fair[rows].astype(np.int64) << 48 | serial[rows], -1)
    keep[rows] = rank == np.maximum.reduceat(rank, first)[group]
    return keep
