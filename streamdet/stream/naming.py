"""Names the kind of an alarm from the evidence summed over its detections, so the name improves as it goes on."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamdet.calibration.classes import TARGET
from streamdet.errors import StreamdetError
from streamdet.model.deployment import Deployment
from streamdet.model.version import Version
from streamdet.stream.history import History, Positions
from streamdet.stream.lead_in import series_at

_MOST_SAMPLES = 256  # Of one alarm, evenly spaced.


class Span(NamedTuple):
    """An alarm's positions in the history."""

    source: str
    start: int
    stop: int


def kinds_of(spans: Sequence[Span], version: Version, history: History) -> list[str]:
    """One with no detection left in the history is just a target."""
    deployments = [version.deployment(span.source) for span in spans]
    names = [own.calibration.kinds[0] if len(own.calibration.kinds) == 1 else TARGET for own in deployments]
    if not (unsure := [i for i, own in enumerate(deployments) if len(own.calibration.kinds) > 1]):
        return names
    found = dict(zip(unsure, _detections([spans[i] for i in unsure], history), strict=True))
    by_deployment: dict[Deployment, list[int]] = defaultdict(list)
    for i in unsure:
        by_deployment[deployments[i]] += [i] if len(found[i]) else []
    for deployment, members in by_deployment.items():
        with suppress(StreamdetError):  # The alarm matters more than its name.
            if members:
                calibration, sizes = deployment.calibration, [len(found[i]) for i in members]
                series = series_at(history, np.concatenate([found[i] for i in members]), version.reach)
                # A sample may be a normal one, as just after a fault, and then says nothing of the kind.
                evidence = np.logaddexp(np.nan_to_num(calibration.score_kinds(series)), 0)
                totals = np.add.reduceat(evidence, np.cumsum([0, *sizes[:-1]]))
                for i, best in zip(members, totals.argmax(axis=1).tolist(), strict=True):
                    names[i] = calibration.kinds[best]
    return names


def _detections(spans: list[Span], history: History) -> list[Positions]:
    """In one pass: sorted by source and then position, each span's detections are a slice."""
    start, codes = max(min(span.start for span in spans), history.tail), history.sources()
    length = max(max(span.stop for span in spans) - start, 1)
    hits = np.flatnonzero(history.column("detected", start, start + length))
    keys = np.sort(history.values("code", start + hits) * np.int64(length) + hits)
    bases = np.array([codes.get(span.source, -1) for span in spans])[:, None] * length
    ends = keys.searchsorted(bases + np.maximum(np.array([span[1:] for span in spans]) - start, 0))
    return [start + keys[first : last : 1 + (last - first) // _MOST_SAMPLES] % length for first, last in ends]
