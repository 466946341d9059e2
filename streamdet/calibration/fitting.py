"""`calibrate`: the model is fitted to all rows, and its thresholds come from rows that a fit has not seen."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from streamdet.calibration.folds import fold_size, refit_held_out
from streamdet.calibration.glitches import Glitches, find_glitches
from streamdet.calibration.inputs import Mask, Samples, as_labels, as_table, one_per_row
from streamdet.calibration.levels import find_levels, requested, require_nontargets
from streamdet.calibration.result import Calibration
from streamdet.calibration.scoring import Scorer, blaming, checked_scores, finite_rows, read_only
from streamdet.densities.contract import DEFAULT_DENSITY, Density, Floats
from streamdet.densities.moments import blocks
from streamdet.densities.options import validated
from streamdet.densities.registry import find
from streamdet.errors import NotEnoughData, PluginError, StreamdetError

if TYPE_CHECKING:
    from concurrent.futures import Executor

CLASSES = ("non-targets", "targets")


def calibrate(
    X: Any,
    y: Any = None,
    pfa: float | Sequence[float] | None = None,
    k: int | None = None,
    confidence: float | None = None,
    density: str | Density = DEFAULT_DENSITY,
    *,
    options: Mapping[str, Any] | None = None,
    features: Sequence[str] | None = None,
    sources: ArrayLike | None = None,
    recent: bool = False,
    glitches: Glitches | None = None,
    seed: int = 0,
    executor: "Executor | None" = None,
    progress: Callable[[int, int], None] | None = None,
) -> Calibration:
    """Fit a density to labelled rows, and find the threshold for each false-alarm probability.

    Args:
        X: the samples in time order, shape (n, d). Rows that are not finite are left out, with a note.
        y: 0/1, -1/1 or booleans. A one-class density can do without.
        pfa: one level or several; by default those of 0.1, 0.05, 0.01 and 0.001 that the data supports.
        k: how many consecutive rows of a class are left out at a time; by default a tenth of it.
        confidence: keep each rate with this probability, rather than on average.
        density: a registered name, or a density object.
        options: the density's own options.
        features: the columns' names or, for a data frame, the columns to use.
        sources: each row's source, so that intervals see the correlation within each.
        recent: also keep the rate on the newest half of the non-targets.
        glitches: the odd values to set aside. By default they are looked for, and named in the notes.
        seed: for densities that draw random numbers.
        executor: runs the folds of a density that has to be refitted for each.
        progress: called with the number of such folds done, and their total.
    """
    entry = find(density)
    name, options = entry.name, validated(entry, options or {})
    one_class = not entry.needs_targets
    asked = requested(pfa, confidence)
    if not isinstance(seed, Integral) or seed < 0:
        raise StreamdetError(f"seed is {seed!r}. Give a whole number from 0 up.")
    X, features = as_table(X, features)
    labels = np.zeros(len(X), bool) if y is None else one_per_row(as_labels(y), len(X), "labels")
    keys = None if sources is None else one_per_row(np.asarray(sources), len(X), "sources")

    glitches = glitches or find_glitches(X, labels, features)
    nontargets, targets, finite = _split(X, labels, glitches)
    masks = [finite & ~glitches.unfitted & wanted for wanted in (~labels, labels)]
    counts = len(nontargets), len(targets)
    notes = [*([] if finite.all() else _left_out(X, finite, features)), *glitches.notes]
    try:
        _require_classes(counts, name, one_class)
        require_nontargets(counts[0], asked[0 if pfa is None else -1])
    except NotEnoughData as error:
        raise NotEnoughData(" ".join([str(error), *notes])) from None
    sizes = fold_size(counts[0], k), fold_size(counts[1], k)
    for label in range(1 if one_class else 2):
        if k is not None and sizes[label] < k:
            notes.append(f"k was capped at {sizes[label]} for the {CLASSES[label]}: half of {counts[label]}.")

    seen = targets[:0] if one_class else targets  # Targets that no fit sees are held out already.
    with blaming(name, "fit"):
        model = entry.density.fit(nontargets, seen, rng=np.random.default_rng(seed), **options)
        notes += map(str, model.notes(features)) if hasattr(model, "notes") else []
    if fast := getattr(entry.density, "held_out", None):
        with blaming(name, "hold rows out"):
            first, second = fast(model, nontargets, seen, sizes)
            held = checked_scores(name, first, len(nontargets)), checked_scores(name, second, len(seen))
    else:
        held = refit_held_out(
            entry.density, model, nontargets, seen, sizes, options, seed, executor, progress, name=name
        )
    scorer = Scorer(model, name)
    served = scorer(nontargets), scorer(targets)
    del nontargets, targets, seen  # Sorting the scores can then reuse their memory.
    if one_class:
        held = held[0], served[1]
    _require_finite(name, [*held, *served], [*masks, *masks])

    if (
        wild := finite & glitches.unfitted & ~glitches.left_out
    ).any():  # No fit saw them, so they are held out.
        scores = np.full((2, len(X)), np.nan)
        scores[:, wild] = scorer(X[wild])
        for mask, own in zip(masks, zip(held, served, strict=True), strict=True):
            scores[:, mask] = own
        masks = [np.isfinite(scores[0]) & wanted for wanted in (~labels, labels)]
        held, served = ((own[masks[0]], own[masks[1]]) for own in scores)

    rows = np.flatnonzero(masks[0])
    levels = find_levels(
        held[0],
        served[0],
        held[1],
        pfa if pfa is None else asked,
        confidence=confidence,
        recent=recent,
        nontarget_sources=None if keys is None else keys[masks[0]],
        target_sources=None if keys is None else keys[masks[1]],
        target_served=served[1],
        rounding=lambda i: scorer.rounding(X[rows[i]].astype(np.float64)),
    )
    if skipped := asked[len(levels) :]:
        notes.append(f"Too few non-targets for P_FA {', '.join(f'{p:g}' for p in skipped)}, so left out.")
    held_out = np.full(len(X), np.nan)
    held_out[rows], held_out[np.flatnonzero(masks[1])] = held
    held_out.setflags(write=False)
    labels.setflags(write=False)
    return Calibration(
        model=model,
        density=name,
        package=entry.package,
        options=options,
        one_class=one_class,
        features=features,
        levels=levels,
        held_out=held_out,
        labels=labels,
        k=sizes,
        confidence=None if confidence is None else float(confidence),
        notes=tuple(notes),
        codes=glitches.codes,
    )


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


def _split(X: Samples, labels: Mask, glitches: Glitches) -> tuple[Floats, Floats, Mask]:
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
    return read_only(classes[0][: ends[0]]), read_only(classes[1][: ends[1]]), finite
