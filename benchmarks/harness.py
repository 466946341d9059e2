"""Product and peers take turns, and medians are compared, so that a noisy machine slows all of them alike."""

import statistics
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass

PASSES = 7
SETTLE_S = 0.12  # numpy and scipy each have a BLAS whose idle threads spin, and would slow whoever runs next.


@dataclass(frozen=True)
class Row:
    """One comparison. `must` and `goal` bound the ratio: from below for a speed-up, from above for a cost."""

    work: str
    peer: str
    ours: float
    theirs: float
    unit: str = "s"  # One that ends in "/s" is a throughput; in any other, less is better.
    must: float | None = None
    goal: float | None = None
    cost: bool = False  # Give the ratio as a multiple of the peer's cost, not as a speed-up.

    @property
    def ratio(self) -> float:
        speed_up = self.ours / self.theirs if self.unit.endswith("/s") else self.theirs / self.ours
        return 1 / speed_up if self.cost else speed_up

    def meets(self, bound: float | None) -> bool:
        return bound is None or (self.ratio <= bound if self.cost else self.ratio >= bound)


def medians(measures: Mapping[str, Callable[[], float]], passes: int = PASSES) -> dict[str, float]:
    """Take each measurement in turn, `passes` times over, and give each one's median."""

    def settled(measure: Callable[[], float]) -> float:
        time.sleep(SETTLE_S)
        return measure()

    rounds = [[settled(measure) for measure in measures.values()] for _ in range(passes)]
    return dict(zip(measures, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def seconds(work: Callable[[], object], at_least_s: float = 0.02) -> Callable[[], float]:
    """A measurement of one call to `work`, warmed up, and repeated if it is too quick to time alone."""
    work()
    calls = max(1, int(at_least_s / timeit.timeit(work, number=1)))
    return lambda: timeit.timeit(work, number=calls) / calls


def race(
    work: str,
    ours: Callable[[], object],
    peers: Mapping[str, Callable[[], object]],
    *,
    must: float | None = None,
    goal: float | None = None,
    cost: bool = False,
    passes: int = PASSES,
) -> Row:
    """Time `ours` against the fastest of `peers`."""
    times = medians({name: seconds(call) for name, call in {"": ours, **peers}.items()}, passes)
    fastest = min(peers, key=times.__getitem__)
    return Row(work, fastest, times[""], times[fastest], "s", must, goal, cost)
