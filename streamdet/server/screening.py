"""Applies the check for selected rows to each new label, and to the earlier ones that it bears on."""

from functools import partial

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.detector.buffer import Part, Standing
from streamdet.detector.selection import POOL_ROWS, Feed
from streamdet.folder.labels import Labels, index_of
from streamdet.server.state import State


def screen(state: State, parts: list[Part], sent_as_rows: bool) -> None:
    """Rows are judged. An interval is fair as it stands, but it may clear the rows that lie in it."""
    for source in dict.fromkeys(part.source for part in parts):
        if feed := Feed(state.history, source, state.version.setup(source).calibration):
            own = [part for part in parts if part.source == source]
            suspects = _judge(state.labels, feed, own) if sent_as_rows else []
            if stretch := feed.around(index_of(own)):
                suspects += state.labels.between(source, *stretch, [Standing.SUSPECT])
            _clear_accompanied(state.labels, feed, source, suspects)


def _judge(labels: Labels, feed: Feed, parts: list[Part]) -> list[Part]:
    """Set the standing of a source's new parts, non-targets first, and of their pools; return new suspects."""
    suspects: list[Part] = []
    for part in sorted(parts, key=lambda part: part.target):
        rows = index_of([part])
        pool = labels.join_pool(part, POOL_ROWS) if len(rows) < POOL_ROWS else [part]
        if not part.target:
            selected = feed.selects_nontargets(index_of(pool), partial(_samples, labels, pool))
        elif suspects and rows["level"].min() > 0:  # They were picked in the same way as the non-targets.
            pool, selected = [part], True
        else:
            selected = feed.selects_targets(index_of(pool))
        labels.set_standing([p.number for p in pool], Standing.SUSPECT if selected else Standing.FAIR)
        suspects += [p for p in pool if selected and p.standing == Standing.FAIR]
    return suspects


def _samples(labels: Labels, parts: list[Part]) -> Floats:
    return np.concatenate([labels.samples(part.number) for part in parts])


def _clear_accompanied(labels: Labels, feed: Feed, source: str, suspects: list[Part]) -> None:
    """What alarmed and what did not may come in two labels, which together are fair."""
    stretches = {part.number: stretch for part in suspects if (stretch := feed.around(index_of([part])))}
    if stretches:
        first, last = (
            min(first for first, _ in stretches.values()),
            max(last for _, last in stretches.values()),
        )
        labelled = index_of(labels.between(source, first, last, [Standing.FAIR, Standing.SUSPECT]))[
            "position"
        ]
        verdicts = feed.accompanied(list(stretches.values()), labelled)
        labels.reinstate([n for n, fair in zip(stretches, verdicts, strict=True) if fair], Standing.FAIR)
