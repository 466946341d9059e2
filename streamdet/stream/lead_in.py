"""Finds in the history the samples that led up to others, in their own sources."""

import numpy as np

from streamdet.calibration.runs import Indexes, Series, lead_in
from streamdet.stream.history import BLANK, History, Positions


def around(history: History, positions: Positions, reach: int) -> tuple[Positions, Indexes]:
    """`positions` with up to `reach` judged samples before each, source by source; and where among those they are."""
    if not (reach and len(positions)):
        return positions, np.arange(len(positions))
    sources, stop, back = np.zeros(BLANK + 1, bool), int(positions.max()) + 1, 4 * reach
    sources[history.values("code", positions)] = True
    while True:  # Other sources' samples may lie between, so the search widens until it has enough.
        start = min(max(int(positions.min()) - back, history.tail), int(positions.min()))
        codes = history.column("code", start, stop)
        theirs = sources.take(codes) & (history.column("level", start, stop) >= 0)
        theirs[positions - start] = True
        feed = np.flatnonzero(theirs)
        feed = feed[codes[feed].argsort(kind="stable")]
        places = np.empty(len(codes), np.intp)
        places[feed] = np.arange(len(feed))
        at = np.unique(places[positions - start])
        floor = codes[feed].searchsorted(codes[feed[at]])
        if start <= history.tail or (at - floor >= reach).all():
            break
        back = 8 * (stop - start)
    needed = np.sort(np.concatenate([at, lead_in(at, reach, floor)]))
    return start + feed[needed], needed.searchsorted(places[positions - start])


def series_at(history: History, positions: Positions, reach: int) -> Series:
    """A sample that has been overwritten meanwhile is NaN."""
    whole, at = around(history, positions, reach)
    X, t, codes = (history.values(name, whole) for name in ("X", "t", "code"))
    X[whole < history.tail] = np.nan
    return Series(X, t, np.diff(codes, prepend=-1) != 0, at)
