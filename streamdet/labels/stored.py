"""A label as it is kept, and what its store must do. Its rows never change, so every step can be undone."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Floats, Mask
from streamdet.model.rows import Rows, indexes_by
from streamdet.stream.history import Positions

VERDICT_PREFIX = "alarm-"  # Before the alarm's id, in the label's.
_LARGE_BYTES = 4096

type Index = NDArray[np.void]
INDEX = np.dtype(
    [
        ("t", "<f8"),  # Meaningless where `key` is 0.
        ("key", "<u8"),  # The same in every label of one sample; 0 for a row without a time.
        ("position", "<i8"),  # Where in the history it is; -1 if that is not known.
        ("order", "<i4"),  # Its row in the label.
        ("version", "<i4"),  # The version that served it; 0 if it was not found in the history.
        ("level", "i1"),
    ]
)


class LabelState(StrEnum):
    FAIR = "fair"
    SELECTED = "selected"  # Chosen because it alarmed, by the sender's own word.
    SUSPECT = "suspect"  # Sent as fair, but it looks selected.
    ROLLED_BACK = "rolled back"
    WITHDRAWN = "withdrawn"


class LabelIdentity(NamedTuple):
    """`subject` is a digest of which samples a label is about, and `digest` of all that it says."""

    id: str
    kind: str
    subject: bytes
    digest: bytes
    selected: bool = False

    @classmethod
    def of(cls, id: str | None, kind: str, subject: bytes, y: Any, selected: bool = False) -> Self:
        """Without an id, the same samples get the same one: a resend counts once, and other classes correct."""
        return cls(
            id or subject.hex()[:16], kind, subject, digest_of(subject, y, bytes([selected])), selected
        )

    @classmethod
    def of_rows(cls, id: str | None, rows: Rows, selected: bool = False, kind: str = "rows") -> Self:
        subject = digest_of(rows.X, rows.t, rows.source, repr(tuple(rows.source_names)).encode())
        classes = rows.classes and digest_of(rows.classes.codes, repr(rows.classes.kinds).encode())
        return cls.of(id, kind, subject, classes or rows.y, selected)

    @property
    def state(self) -> LabelState:
        """Until screening, a rollback or a withdrawal changes it."""
        return LabelState.SELECTED if self.selected else LabelState.FAIR


@dataclass(frozen=True)
class Label:
    rows: Rows
    index: Index
    lead: Sequence[NDArray[np.void]] = ()  # For each of its groups, as `with_samples` gives.
    after_gaps: Sequence[int] = ()  # The positions of rows from the archive whose predecessors were not kept.

    def groups(self) -> Iterator[tuple[tuple[str, bool, str], NDArray[np.intp]]]:
        """The rows of each source and class, by their source, whether they are targets, and any kind's name."""
        rows = self.rows
        kinds = ("", *rows.classes.kinds) if rows.classes else ("", "")
        for key, members in indexes_by(len(kinds) * rows.source + rows.class_codes):
            source, code = divmod(key, len(kinds))
            yield (rows.source_names[source], code > 0, kinds[code]), members


class RowGroup(NamedTuple):
    """The rows of one label that share a source and a class."""

    number: int
    serial: int  # The label's; later labels have higher ones.
    source: str
    target: bool
    state: str
    received: float
    changed: int  # The store's count of label changes when its state was last set.
    head: int  # The history's, when it was received.
    index_bytes: bytes | memoryview
    kind: str = ""  # Of targets that were given one.

    @property
    def size(self) -> int:
        return len(self.index_bytes) // INDEX.itemsize


class Leads(NamedTuple):
    """The lead-ins of some groups, one after the other."""

    records: NDArray[np.void]  # As `with_samples` gives.
    owner: NDArray[np.intp]  # Which of the groups each is of.


class Verdict(NamedTuple):
    alarm: int
    group: RowGroup


class LabelStore(Protocol):
    """Row groups come in the order of their numbers. An *archived* one is kept only for an older version."""

    @property
    def reached(self) -> int:
        """Every position of the history that a label refers to is before this one."""

    def transaction(self) -> AbstractContextManager[None]: ...

    def add(self, identity: LabelIdentity, label: Label, now: float, head: int) -> list[RowGroup]: ...

    def find(self, id: str) -> tuple[LabelIdentity, list[RowGroup]] | None:
        """The newest label of that id that has not been withdrawn."""

    def groups(self, states: Collection[LabelState], archived_too: bool = False) -> list[RowGroup]: ...

    def numbers(self, id: str | None = None) -> set[int]:
        """Of all groups, or those of every label of one id."""

    def reaching(self, source: str, stretch: Positions, states: Collection[LabelState]) -> list[RowGroup]:
        """The source's groups that reach into a stretch of the history."""

    def newest_batch(self, source: str, target: bool) -> tuple[int, list[RowGroup]]:
        """Short groups are screened in batches. The newest one's number, and its fair and suspect groups."""

    def samples(self, groups: Sequence[RowGroup]) -> Floats: ...

    def leads(self, groups: Sequence[RowGroup]) -> Leads: ...

    def kinds(self) -> list[str]:
        """The names that targets have been given, but in withdrawn labels."""

    def sources(self, among: Collection[str] | None = None) -> set[str]: ...

    def sources_in(self, state: LabelState) -> set[str]: ...

    def set_state(self, numbers: Iterable[int], state: LabelState) -> None: ...

    def set_batch(self, numbers: Iterable[int], batch: int | None) -> None: ...

    def set_restored(self, numbers: Iterable[int]) -> None: ...

    def unrestored(self, numbers: Iterable[int]) -> list[int]:
        """Those that no person has restored. Screening leaves the others alone."""

    def set_archived(self, numbers: Iterable[int], archived: bool) -> None: ...

    def delete(self, numbers: Iterable[int]) -> None: ...


def digest_of(*pieces: Any) -> bytes:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece if isinstance(piece, bytes) else np.ascontiguousarray(piece).data)
    return digest.digest()[:16]


def served(index: Index) -> Mask:
    return np.asarray((index["key"] != 0) & (index["version"] > 0))


def label_order(serial: NDArray[np.int64], index: Index) -> NDArray[np.int64]:
    """Ranks rows by their label, then within it. Rows come nearly in this order, so it is quick to sort by."""
    return np.asarray(serial << 32 | index["order"])


def with_samples(index: Index, X: Floats) -> NDArray[np.void]:
    records = np.empty(len(X), [("index", INDEX), ("x", "<f8", X.shape[1:])])
    records["index"], records["x"] = index, X
    return records


def index_of(groups: Iterable[RowGroup]) -> Index:
    return np.frombuffer(b"".join([group.index_bytes for group in groups]), INDEX)


def shared_index(groups: list[RowGroup]) -> Index:
    """`index_of`, without keeping the rows twice: each large group in the list gives way to one that points into it."""
    index, stop = index_of(groups), 0
    data = index.view(np.uint8).data
    for place, group in enumerate(groups):
        start, stop = stop, stop + len(group.index_bytes)
        if stop - start > _LARGE_BYTES:
            groups[place] = group._replace(index_bytes=data[start:stop])
    return index
