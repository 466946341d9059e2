import itertools

import numpy as np
import pytest

from streamdet.labels.buffer import Buffer
from streamdet.labels.matching import unserved
from streamdet.labels.stored import LabelState, RowGroup
from streamdet.model.rows import Rows
from streamdet.model.settings import BufferSettings, Method

DAY = 86_400.0


class Stored:
    """Labels of samples whose one feature is their time."""

    def __init__(self, **settings):
        self.method, self.groups, self.X, self.serial = (
            Method(buffer=BufferSettings(**settings)),
            [],
            [],
            0,
        )

    def add(self, t, y, state=LabelState.FAIR, received=DAY):
        t = np.asarray(t, float)
        self.serial += 1
        label = unserved(Rows.of(t[:, None], np.broadcast_to(y, t.shape).astype(bool), t))
        for (source, target, _), members in label.groups():
            index, X = label.index[members], label.rows.X[members]
            group = RowGroup(len(self.X), self.serial, source, target, state, received, 0, 0, index.tobytes())
            self.groups.append(group)
            self.X.append(X)

    def rows(self, now=0.0):
        return Buffer(self.groups, self.method, now).rows(self)

    def samples(self, groups):
        return np.concatenate([self.X[group.number] for group in groups])


@pytest.mark.parametrize("seed", range(30))
def test_the_buffer_is_each_classs_newest_samples_under_their_latest_label(seed):
    rng, stored, said = np.random.default_rng(seed), Stored(rows=25), {}
    arrivals = itertools.count()
    for _ in range(12):
        t = rng.choice(200, rng.integers(1, 30), replace=False)
        y, fair = rng.random(len(t)) < 0.3, rng.random() < 0.7
        stored.add(t, y, LabelState.FAIR if fair else LabelState.SELECTED)
        for when, target in zip(t, y, strict=True):
            said.setdefault(when, []).append((target, fair, next(arrivals)))
    # A sample counts under its newest fair label that agrees with the last word on it.
    usable = {
        t: found[-1]
        for t, words in said.items()
        if (found := [w for w in words if w[:2] == (words[-1][0], True)])
    }
    by_arrival = sorted(usable, key=lambda t: usable[t][2])
    expected = sorted(t for y in (False, True) for t in [t for t in by_arrival if usable[t][0] == y][-25:])
    rows = stored.rows()
    assert rows.t.tolist() == rows.X[:, 0].tolist() == expected
    assert rows.y.tolist() == [usable[t][0] for t in expected]


def test_the_age_limit_runs_from_receipt_and_never_takes_the_last_rows():
    stored = Stored(max_age_days=7)
    stored.add(np.arange(5000), np.arange(5000) < 30, received=DAY / 2)
    stored.add(np.arange(5000, 7000), False, received=10 * DAY)
    assert len(stored.rows(now=6 * DAY)) == 7000
    assert np.bincount(stored.rows(now=11 * DAY).y).tolist() == [2000, 30]
    assert np.bincount(stored.rows(now=999 * DAY).y).tolist() == [1000, 30]
