"""Chooses the density, the memory and whether to look for the unfamiliar, by a walk forward through the rows.

The simplest choice wins, among those that keep the rate and detect about as much as the best of them.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np

from streamdet.calibration.labelled import Labelled
from streamdet.calibration.levels import nontargets_needed
from streamdet.calibration.memory import wandering
from streamdet.calibration.rates import effective_size
from streamdet.calibration.walk import Choice, Walk, Walked
from streamdet.densities import registry
from streamdet.densities.contract import DEFAULT_DENSITY
from streamdet.errors import NotEnoughData
from streamdet.text import percent, quoted

MEMORIES = (8, 32, 128)
_CUTS, _MOST_ROWS = (0.4, 0.6, 0.8), 20_000
_AS_MUCH = 0.02  # A difference in P_D that is not worth a more complex choice.
_FEWEST_EVENTS = 3
_GLANCE_VALUES = 200_000  # Of each class.
_BUILT_IN = DEFAULT_DENSITY, "qda", "novelty"


@dataclass(frozen=True)
class Comparison:
    tried: list[Walked]
    notes: list[str]

    @property
    def chosen(self) -> Walked:
        return simplest(self.tried)

    def summary(self) -> list[dict[str, Any]]:
        """As values that JSON can hold."""
        chosen = self.chosen
        return [
            {
                **own.choice._asdict(),
                "pfa": own.pfa,
                "achieved_pfa": own.false_alarms.value,
                "achieved_pd": own.detections.value,
                "pd_interval": list(own.detections.interval) if own.detections.total else None,
                "keeps_rate": own.keeps_rate,
                "chosen": own is chosen,
                "error": own.error or None,
            }
            for own in self.tried
        ]


def compare(
    data: Labelled,
    pfa: float,
    given: Choice,
    free: Collection[str] = Choice._fields,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
    densities: Sequence[str] = (),
    affords: Callable[[int], bool] = lambda memory: True,
) -> Comparison:
    """Try other values for the `free` fields of `given`. `options` are by density.

    A plugin may be slow, so it is tried only plain and with the best memory. The unfamiliar is added to the
    plainest choice and to the best.
    """
    walk, notes, options = Walk(data, pfa, _CUTS, _MOST_ROWS, executor), [], options or {}
    entries = [registry.find(given.density)]
    if "density" in free:
        entries = list(map(registry.find, densities)) or registry.installed()[0]
        entries = [entry for entry in entries if data.y.any() or not entry.needs_targets]
    memories = [given.memory]
    if "memory" in free:
        memories = [0, *(n for n in MEMORIES if nontargets_needed(walk.pfa, n) <= walk.first and affords(n))]
        if reason := _against_memory(data) or ("" if memories[1:] else "there are too few non-targets"):
            memories, notes = [0], [f"Memory was not tried, because {reason}."]
    tried: dict[Choice, Walked] = {}
    first = [entry for entry in entries if entry.package == "streamdet"] or entries
    later, watch = [own for own in entries if own not in first], "unfamiliar" in free
    total = len(first) * len(memories) + 2 * len(later) + 2 * watch

    def try_out(entry: registry.Entry, memory: int, unfamiliar: bool) -> None:
        if progress:
            progress(len(tried), total)
        choice = Choice(
            entry.name if entry.package else entry.density, memory, unfamiliar and entry.needs_targets
        )
        if choice not in tried:
            tried[choice] = walk.try_out(choice, options.get(entry.name))

    def best(among: Iterable[Walked]) -> Choice:
        return simplest(working).choice if (working := [own for own in among if not own.error]) else given

    for entry, memory in product(first, memories):
        try_out(entry, memory, given.unfamiliar and not watch)
    for entry, memory in product(later, (memories[0], best(tried.values()).memory)):
        try_out(entry, memory, given.unfamiliar and not watch)
    if watch and data.y.any():
        supervised = [own for own in tried.values() if registry.find(own.choice.density).needs_targets]
        for choice in (*(own.choice for own in supervised[:1]), best(supervised)):
            try_out(registry.find(choice.density), choice.memory, True)
    ordered = sorted(tried.values(), key=lambda own: (_rank(own.choice), str(own.choice.density)))
    if all(own.error for own in ordered):
        raise NotEnoughData(
            f"No choice could be tried on the first {_CUTS[0]:.0%} of the rows. {ordered[0].error}"
        )
    if walk.pfa != pfa:
        notes.append(f"There are too few non-targets to walk forward at P_FA {percent(pfa)}.")
    if not any(own.keeps_rate for own in ordered):
        notes.append("No choice kept the rate without new labels, so label the feed often.")
    return Comparison(ordered, notes)


def simplest(tried: list[Walked]) -> Walked:
    """A flood detects everything and a deaf choice keeps any rate, so P_D is compared where the rate is kept."""
    tried = sorted((own for own in tried if not own.error), key=lambda own: _complexity(own.choice))
    fit = [own for own in tried if own.keeps_rate and own.fair_pd >= tried[0].fair_pd - _AS_MUCH] or tried
    enough = [own for own in fit if not any(_detects_more(rival, own) for rival in fit)]
    if not enough[0].keeps_rate:
        fewest = min(own.false_alarms.count for own in enough)
        enough = [own for own in enough if own.keeps_rate or own.false_alarms.count <= 2 * fewest]
    peers = [own for own in enough if _complexity(own.choice)[0] == _complexity(enough[0].choice)[0]]
    return next(own for own in peers if own.fair_pd >= max(peer.fair_pd for peer in peers) - _AS_MUCH)


def left_out(data: Labelled, pfa: float, used: Choice, options: Mapping[str, Any]) -> Iterator[str]:
    """A line for each thing that a calibration by `used` does not show. It tries one cut, on few rows."""
    walk = Walk(data, pfa, (0.5,), _GLANCE_VALUES // len(data.features))
    if 10 * len(data.features) > walk.first or (plain := walk.try_out(used, options)).error:
        return
    if not plain.keeps_rate:
        quiet = walk.data[np.flatnonzero(~walk.data.y)]
        moving = quoted(compress(data.features, wandering(quiet.X, quiet.sources)))
        yield (
            f"The rate did not hold over time: calibrated for {percent(walk.pfa)} on the first half of the rows, "
            f"it gave {percent(plain.false_alarms.value)} on the second. "
            + (f"These features wander: {moving}. " if moving else "")
            + "Label the feed often, or try --auto."
        )
    if plain.detections.total and plain.pd < 1 - 2 * _AS_MUCH:
        memories = [0] if _against_memory(data) else [0, MEMORIES[0]]
        others = [walk.try_out(Choice(*own)) for own in product(_BUILT_IN, memories) if Choice(*own) != used]
        if kept := [own for own in others if own.keeps_rate]:
            best = simplest(kept)
            if _detects_more(best, plain) and best.pd - plain.pd > min(0.1, (1 - plain.pd) / 2):
                yield (
                    f"{flags(best.choice)} would miss far fewer targets: {percent(1 - best.pd)} of those in the "
                    f"second half, against {percent(1 - plain.pd)}. --auto compares all the choices."
                )


def flags(choice: Choice) -> str:
    """As a command is given it."""
    memory = f" --memory {choice.memory}" if choice.memory else ""
    return f"--density {registry.find(choice.density).name}{memory}{' --unfamiliar' * choice.unfamiliar}"


def _detects_more(one: Walked, other: Walked) -> bool:
    """By more than a trifle, and than two standard errors. Few episodes make for a large error.

    The same model with more memory is compared target by target. Another model may do better on these episodes
    and worse on the next, so each side then counts with its own error.
    """
    if (gain := one.fair_pd - other.fair_pd) <= _AS_MUCH:
        return False
    sides = [one.fair_hits.astype(float), other.fair_hits.astype(float)]
    if one.choice._replace(memory=0) == other.choice._replace(memory=0):
        sides = [sides[0] - sides[1]]
    return gain > 2 * math.sqrt(sum(own.var() / effective_size(own) for own in sides))


def _rank(choice: Choice) -> int:
    return _BUILT_IN.index(choice.density) if choice.density in _BUILT_IN else len(_BUILT_IN)


def _complexity(choice: Choice) -> tuple[int, ...]:
    rank = _rank(choice)
    departures = (rank > 0) + (rank == len(_BUILT_IN)) + bool(choice.memory) + choice.unfamiliar
    return departures, choice.unfamiliar, choice.memory, rank


def _against_memory(data: Labelled) -> str:
    """In a file that is sorted by class, any average looks perfect."""
    if data.t is None or np.isnan(data.t).all():
        return "the rows have no times"
    series = data.series()
    y = np.zeros(len(series.X), bool)
    y[series.at] = data.y
    events = np.count_nonzero(y & (series.breaks | ~np.append(False, y[:-1])))
    codes = data.classes.codes if data.classes else data.y
    if 0 < events < _FEWEST_EVENTS and np.count_nonzero(codes[1:] != codes[:-1]) < len(np.unique(codes)):
        return "the targets come all together, as if sorted by class. If that was a long fault, give --memory"
    return ""
