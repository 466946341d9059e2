"""`calibrate`: the model is fitted to all rows, and its thresholds come from rows that a fit has not seen."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamdet.calibration.classes import TARGET, UNFAMILIAR, Classes, as_name
from streamdet.calibration.composing import compose
from streamdet.calibration.folds import Folding, fold_size
from streamdet.calibration.glitches import Glitches, find_glitches
from streamdet.calibration.inputs import Mask, Samples
from streamdet.calibration.labelled import Labelled
from streamdet.calibration.levels import (
    affordable,
    capped,
    find_levels,
    nearest,
    requested,
    require_nontargets,
)
from streamdet.calibration.memory import MAX_SPAN
from streamdet.calibration.result import Calibration
from streamdet.calibration.scoring import Scorer, finite_rows, read_only
from streamdet.densities.contract import DEFAULT_DENSITY, Density, Floats, Model
from streamdet.densities.moments import blocks
from streamdet.densities.options import validated
from streamdet.densities.registry import find
from streamdet.errors import NotEnoughData, PluginError, StreamdetError
from streamdet.text import quoted

CLASSES = ("non-targets", "targets")
CHOSEN = ("density", "memory", "unfamiliar")  # By `auto`.
_FEWEST_FOR_A_PD = 10
type _Pair = tuple[Floats, Floats]


def calibrate(
    X: Any,
    y: Any = None,
    pfa: float | Sequence[float] | None = None,
    k: int | None = None,
    confidence: float | None = None,
    density: str | Density | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    features: Sequence[str] | None = None,
    sources: ArrayLike | None = None,
    t: Any = None,
    normal: object = None,
    memory: int | None = None,
    unfamiliar: bool | None = None,
    auto: bool = False,
    extrapolate: bool = False,
    recent: bool = False,
    glitches: Glitches | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Calibration:
    """Fit a density to labelled rows, and find the threshold for each false-alarm probability.

    Args:
        X: the samples in time order, shape (n, d). Rows that are not finite are left out, with a note.
        y: 0/1, -1/1 or booleans; or names, with `normal`. A one-class density can do without.
        pfa: one level or several; by default those of 0.1, 0.05, 0.01 and 0.001 that the data supports.
        k: how many consecutive rows of a class are left out at a time; by default a tenth of it.
        confidence: keep each rate with this probability, rather than on average.
        density: a registered name, or a density object; by default lda.
        options: the density's own options.
        features: the columns' names or, for a data frame, the columns to use.
        sources: each row's source, so that memory and intervals stay within each.
        t: each row's time, so that memory starts afresh after a gap.
        normal: the label of the non-targets. Every other one is then a kind of target.
        memory: judge each sample in the light of this many of its source's latest.
        unfamiliar: also detect targets like none that are labelled.
        auto: choose those of `density`, `memory` and `unfamiliar` that are not given, by walking forward.
        extrapolate: allow levels up to 20 times beyond what the non-targets can show.
        recent: also keep the rate on the newest half of the non-targets.
        glitches: the odd values to set aside. By default they are looked for, and named in the notes.
        seed: for densities that draw random numbers.
        executor: runs the folds of a density that has to be refitted for each.
        progress: called with the number of such folds done, and their total.
    """
    asked = requested(pfa, confidence)
    if not isinstance(seed, Integral) or seed < 0:
        raise StreamdetError(f"seed is {seed!r}. Give a whole number from 0 up.")
    if memory is not None and (isinstance(memory, bool) or memory not in range(MAX_SPAN + 1)):
        raise StreamdetError(f"memory is {memory!r}. Give a whole number of samples, up to {MAX_SPAN}.")
    free = [
        name
        for name, value in zip(CHOSEN, (density or options, memory, unfamiliar), strict=True)
        if value is None
    ]
    entry, memory = find(DEFAULT_DENSITY if density is None else density), int(memory or 0)
    options, data = validated(entry, options or {}), Labelled.of(X, y, features, sources, t, normal)
    X, labels, features, keys, notes = data.X, data.y, data.features, data.sources, []
    if auto:
        from streamdet.calibration import choosing  # It calibrates each choice.

        given = choosing.Choice(entry.density, memory, bool(unfamiliar))
        affords = affordable(int(np.count_nonzero(~labels)), () if pfa is None else asked, extrapolate)
        found = choosing.compare(
            data, nearest(asked), given, free, {entry.name: options}, executor, progress, (), affords
        )
        chosen, memory, unfamiliar = found.chosen.choice
        entry, notes = find(chosen), [f"Chose {choosing.flags(found.chosen.choice)}.", *found.notes]
    folding = Folding(entry, options, k, seed, executor, progress)

    glitches = glitches or find_glitches(X, labels, features)
    named = tuple(data.classes.members()) if data.classes else (TARGET,)
    composite = memory or (entry.needs_targets and (unfamiliar or len(named) > 1))
    classed, finite = ([], finite_rows(X)) if composite else _split(X, labels, glitches)
    sound = finite & ~glitches.unfitted
    counts = int(np.count_nonzero(sound & ~labels)), int(np.count_nonzero(sound & labels))
    notes += [*([] if finite.all() else _left_out(X, finite, features)), *glitches.notes]
    try:
        _require_classes(counts, entry.name, unfamiliar or not entry.needs_targets)
        require_nontargets(counts[0], asked[0 if pfa is None else -1], memory, extrapolate)
    except NotEnoughData as error:
        raise NotEnoughData(" ".join([str(error), *notes])) from None
    for label in range(1 + entry.needs_targets):
        if (size := fold_size(counts[label], k)) < (k or 0):
            notes.append(f"k was capped at {size} for the {CLASSES[label]}: half of {counts[label]}.")

    if composite:
        classes = data.classes or Classes.unnamed(labels)
        made = compose(data.series(), classes, features, keys, glitches, folding, memory, bool(unfamiliar))
        model, kinds, k = made.model, made.kinds, made.k
        masks = [made.counted & wanted for wanted in (~labels, labels)]
        held, served = ((own[masks[0]], own[masks[1]]) for own in (made.held_out, made.served))
        _require_finite(entry.name, [*held, *served], [*masks, *masks])
        notes += made.notes
    else:
        model, masks, held, served = _fit_plain(data, classed, finite, glitches, folding)
        kinds = named if entry.needs_targets else (UNFAMILIAR,)
        notes += folding.notes(model, features)

    rows, scorer = np.flatnonzero(masks[0]), Scorer(model, entry.name)
    targets = capped(held[1], served[1])
    levels = find_levels(
        held[0],
        served[0],
        targets,
        pfa if pfa is None else asked,
        confidence=confidence,
        recent=recent,
        nontarget_sources=None if keys is None else keys[masks[0]],
        target_sources=None if keys is None else keys[masks[1]],
        rounding=lambda i: scorer.rounding(X[rows[i]].astype(np.float64)),
        memory=memory,
        extrapolate=extrapolate,
    )
    if skipped := asked[len(levels) :]:
        notes.append(f"Too few non-targets for P_FA {', '.join(f'{p:g}' for p in skipped)}, so left out.")
    held_out = np.full(len(X), np.nan)
    held_out[rows], held_out[np.flatnonzero(masks[1])] = held
    held_out.setflags(write=False)
    labels.setflags(write=False)
    calibration = Calibration(
        model=model,
        density=entry.name,
        package=entry.package,
        options=folding.options,
        one_class=not entry.needs_targets,
        features=features,
        levels=levels,
        held_out=held_out,
        capped_targets=None if targets is held[1] else targets,
        labels=labels,
        k=(fold_size(counts[0], k), fold_size(counts[1], k)),
        confidence=None if confidence is None else float(confidence),
        notes=tuple(notes),
        codes=glitches.codes,
        kinds=kinds,
        classes=data.classes,
        normal=None if normal is None else as_name(normal),
    )
    rates = calibration.detections_by_kind(levels[0].threshold) if entry.needs_targets else {}
    if unsure := quoted(kind for kind, rate in rates.items() if rate.effective_total < _FEWEST_FOR_A_PD):
        note = f"The P_D of {unsure} rests on few independent rows, and is probably too high. Label more episodes."
        return replace(calibration, notes=(*notes, note))
    return calibration


def _fit_plain(
    data: Labelled, classes: list[Floats], finite: Mask, glitches: Glitches, folding: Folding
) -> tuple[Model, list[Mask], _Pair, _Pair]:
    """The model; which rows of each class count; and their held-out and served scores. It empties `classes`."""
    X, labels, entry = data.X, data.y, folding.entry
    # Targets that no fit sees are held out already.
    model, held = folding.fit(classes[0], classes[1] if entry.needs_targets else classes[1][:0])
    scorer = Scorer(model, entry.name)
    served = scorer(classes.pop(0)), scorer(classes.pop())
    if not entry.needs_targets:
        held = held[0], served[1]
    masks = [finite & ~glitches.unfitted & wanted for wanted in (~labels, labels)]
    _require_finite(entry.name, [*held, *served], [*masks, *masks])
    if (wild := finite & glitches.unfitted & ~glitches.left_out).any():  # So are these.
        scores = np.full((2, len(X)), np.nan)
        scores[:, wild] = scorer(X[wild])
        for mask, own in zip(masks, zip(held, served, strict=True), strict=True):
            scores[:, mask] = own
        masks = [np.isfinite(scores[0]) & wanted for wanted in (~labels, labels)]
        held, served = ((own[masks[0]], own[masks[1]]) for own in scores)
    return model, masks, held, served


def _left_out(X: Samples, finite: Mask, features: Sequence[str]) -> list[str]:
    bad = X[~finite]
    where = ", ".join(compress(features, np.count_nonzero(~np.isfinite(bad), axis=0)))
    return [f"Left out {len(bad)} of {len(X)} rows for a missing or non-finite value in: {where}."]


def _require_classes(counts: tuple[int, int], density: str, one_class: bool) -> None:
    found = f"there are {counts[0]} non-targets and {counts[1]} targets"
    if counts[0] < 2:
        raise NotEnoughData(f"Thresholds are set from non-targets, and {found}. Label some normal samples.")
    if counts[1] < 2 and not one_class:
        raise NotEnoughData(
            f'The density "{density}" needs at least 2 targets, and {found}. '
            "Label more, or use a one-class density: `streamdet plugins` lists them."
        )


def _require_finite(density: str, scores: Sequence[Floats], masks: Sequence[Mask]) -> None:
    for values, mask in zip(scores, masks, strict=True):
        if not (finite := np.isfinite(values)).all():
            rows = np.flatnonzero(mask)[~finite]
            raise PluginError(
                f'The density "{density}" gave {len(rows)} rows a score that is not finite, the first at '
                f"index {rows[0]}. Look for a wild value there, or try another density."
            )


def _split(X: Samples, labels: Mask, glitches: Glitches) -> tuple[list[Floats], Mask]:
    """Each class's sound rows as read-only float64, and which rows are finite, in one pass over X.

    This is the one copy of the data. It is never a view, because a model may keep its rows.
    """
    (n, d), targets = X.shape, np.count_nonzero(labels)
    classes, ends, finite = (np.empty((n - targets, d)), np.empty((targets, d))), [0, 0], np.empty(n, bool)
    classed = np.array([~labels, labels]) & ~glitches.unfitted
    for block in blocks(n, d):
        rows = np.ascontiguousarray(X[block], np.float64)
        finite[block] = good = finite_rows(rows)
        for label, wanted in enumerate(classed[:, block]):
            (which,) = (good & wanted).nonzero()
            start, ends[label] = ends[label], ends[label] + len(which)
            rows.take(which, 0, classes[label][start : ends[label]], "clip")  # "raise" would buffer.
    for column, value in glitches.flat.items():
        classes[0][:, column] = classes[1][:, column] = value
    return [read_only(own[:end]) for own, end in zip(classes, ends, strict=True)], finite
