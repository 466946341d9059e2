"""Which rows a report rests on, and the period that they cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.folder.layout import Folder
from streamdet.folder.store import open_store
from streamdet.labels.buffer import buffers
from streamdet.labels.stored import LabelState
from streamdet.model.version import Scope, Version


@dataclass(frozen=True)
class Data:
    rows: int
    sources: Sequence[str]
    timed: int  # The rows that have a time...
    first: float | None  # ...and the earliest and latest of those times.
    last: float | None

    @classmethod
    def of(cls, t: Floats, sources: Sequence[str]) -> Self:
        known = t[~np.isnan(t)]
        ends = (float(known.min()), float(known.max())) if len(known) else (None, None)
        return cls(len(t), sources, len(known), *ends)


def fitted_to(folder: Folder, version: Version, source: Scope) -> Data:
    """The stored rows behind a source's calibration or, for None, behind all of a version's."""
    deployments = version.deployments.values() if source is None else [version.deployment(source)]
    numbers = set(np.concatenate([own.groups for own in deployments]).tolist())
    with open_store(folder, write=False) as store:
        stored = store.labels.groups(list(LabelState), archived_too=True)
    # They were fair when they were fitted, even if they have been withdrawn since.
    groups = [own._replace(state=LabelState.FAIR) for own in stored if own.number in numbers]
    then = max((own.received for own in groups), default=0.0)
    indexes = [own.index for own in buffers(groups, version.method, then).values()]
    times: list[Floats] = [np.empty(0)]
    for index in indexes:
        timed = index["key"] != 0
        times.append(np.where(timed, index["t"], np.nan))
    t = np.concatenate(times)
    return Data.of(t, sorted({own.source for own in groups}))
