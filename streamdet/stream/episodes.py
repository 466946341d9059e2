"""Puts raises and clears into words: which episode each belongs to, its kind, and which features drove it."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamdet.calibration.runs import Series, plain
from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.model.deployment import Deployment
from streamdet.model.events import Alarm, Driver
from streamdet.model.rows import indexes_by
from streamdet.model.version import Version
from streamdet.stream.history import BLANK, History, Samples, joined
from streamdet.stream.lead_in import series_at
from streamdet.stream.naming import Span, kinds_of

_DRIVERS = 3


class Changes(NamedTuple):
    """Samples that raised or cleared an alarm. Every sample before position `through` has been considered.

    A blank stands in for the sample when an alarm ends because its source is dropped.
    """

    through: int
    version: Version
    position: list[int]
    raised: list[bool]
    source: list[str]
    samples: Samples
    scored_by: list[int]  # The numbers of their versions, which in a replay need not be `version`'s.


def merged(batches: Iterable[Changes]) -> Iterator[Changes]:
    """Neighbours under one version as one, so that they share the fixed cost of explaining them."""
    for version, group in groupby(batches, lambda changes: changes.version):
        same = list(group)
        samples = joined([changes.samples for changes in same])
        position, raised, source, scored_by = (
            [item for changes in same for item in getattr(changes, name)]
            for name in ("position", "raised", "source", "scored_by")
        )
        yield Changes(same[-1].through, version, position, raised, source, samples, scored_by)


class Episodes:
    """A change's cursor is one more than its sample's position, so replaying the history repeats it exactly."""

    def __init__(self, open: dict[str, int], cursor: int) -> None:
        self.open = open  # For each source with an open alarm, its id.
        self.cursor = cursor

    def alarms(self, changes: Changes, history: History) -> list[Alarm]:
        samples, alarms = changes.samples, []
        drivers, codes = _drivers_of_raises(changes, history), samples.code.tolist()
        columns = changes.position, changes.raised, changes.source, samples.t.tolist(), samples.score.tolist()
        for row, (position, raised, source, t, score) in enumerate(zip(*columns, strict=True)):
            previous, self.cursor = self.cursor, position + 1
            if raised:
                self.open[source] = self.cursor
            alarm: Alarm = {
                "id": self.cursor if raised else self.open.pop(source, 0),
                "state": "raised" if raised else "cleared",
                "source": source,
                "t": t,
                "score": score,
                "version": changes.scored_by[row],
                "cursor": self.cursor,
                "previous": previous,
                "stored": True,
            }
            if raised:
                alarm["features"] = drivers[row]
            elif codes[row] == BLANK:
                alarm["expired"] = True
            alarms.append(alarm)
        if len(kinds := changes.version.kinds) == 1:
            kinds = kinds * len(alarms)
        else:
            kinds = kinds_of(
                [Span(a["source"], a["id"] - 1, a["cursor"]) for a in alarms], changes.version, history
            )
        for alarm, kind in zip(alarms, kinds, strict=True):
            alarm["kind"] = kind
        return alarms


def _drivers_of_raises(changes: Changes, history: History) -> dict[int, list[Driver]]:
    raises = np.flatnonzero(changes.raised)
    version, found = changes.version, dict[int, list[Driver]]()
    samples: Floats | Series = changes.samples.X[raises].astype(float)
    if version.reach:
        samples = series_at(history, np.array(changes.position, np.int64)[raises], version.reach)
    for _, members in indexes_by(changes.samples.code[raises] * (len(version.serving) > 1)):
        deployment = version.deployment(changes.source[raises[members[0]]])
        found.update(zip(raises[members].tolist(), drivers(deployment, samples[members]), strict=True))
    return found


def drivers(deployment: Deployment, samples: Floats | Series) -> list[list[Driver]]:
    """For each sample, the features that lifted its score most, with their values and normal ranges."""
    X, shares = plain(samples), _shares(deployment, samples)
    top = (-shares).argsort(axis=1)[:, :_DRIVERS]
    rows = np.arange(len(X))[:, None]
    names = deployment.calibration.features
    ranges = np.array([deployment.limits.low, deployment.limits.high]).T.tolist()
    return [
        [
            {"name": names[feature], "value": value, "normal": ranges[feature], "contribution": share}
            for feature, value, share in zip(*sample, strict=True)
            if share > 0
        ]
        for sample in zip(top.tolist(), X[rows, top].tolist(), shares[rows, top].tolist(), strict=True)
    ]


def _shares(deployment: Deployment, samples: Floats | Series) -> Floats:
    try:
        shares = deployment.calibration.shares(samples, deployment.limits.centre)
    except StreamdetError:
        return np.zeros(plain(samples).shape)  # The alarm matters more than its explanation.
    return np.where(np.isfinite(shares), shares, 0)
