"""Fits a composite model, and scores every row by models that have not seen it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import memory as remembering
from streamdet.calibration.classes import FEWEST_OF_A_KIND, UNFAMILIAR, Classes
from streamdet.calibration.composite import Composite, Evidence, Scale
from streamdet.calibration.folds import Folding, fold_size
from streamdet.calibration.glitches import Glitches, coded, find_glitches
from streamdet.calibration.memory import Averages, Memory, Predictor, with_mean
from streamdet.calibration.runs import Indexes, Runs, Series
from streamdet.calibration.scoring import Scorer, blaming, read_only, usable_rows
from streamdet.densities.contract import Floats, Mask, Model
from streamdet.densities.lda import LDA
from streamdet.densities.moments import tenth
from streamdet.densities.pooled import Pooled
from streamdet.densities.quadratic import Novelty
from streamdet.densities.registry import Entry
from streamdet.errors import NotEnoughData
from streamdet.text import quoted

_HOLE_STEPS = 3
_RECENT_ROWS = 2000
_FEWEST_WARM, _MOST_YOUNG = 10, 0.1
_EDGE_SHARE, _EDGE_MARGIN = 0.99, 2.0  # A kind's edge is twice as far out as 99% of its rows.
_NOVELTY = Entry("novelty", Novelty(), "streamdet", "")


@dataclass(frozen=True)
class Composed:
    model: Composite
    kinds: tuple[str, ...]
    counted: Mask  # Towards the rates.
    held_out: Floats
    served: Floats
    k: int | None
    notes: list[str]


@dataclass
class _Parts:
    """A composite in the making, with a held-out and a served column of every row's scores for each of its models."""

    fields: dict[str, Any] = field(default_factory=dict)
    held: list[Floats] = field(default_factory=list)
    served: list[Floats] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compose(
    series: Series,
    classes: Classes,
    features: Sequence[str],
    sources: NDArray[Any] | None,
    glitches: Glitches,
    folding: Folding,
    span: int,
    unfamiliar: bool,
) -> Composed:
    reach, parts, needs_targets = remembering.reach(span), _Parts(), folding.entry.needs_targets
    if span and folding.k:  # Shorter folds would be scored by fits to rows that share their averages.
        folding = replace(folding, k=max(folding.k, 10 * reach))
    series = series.within(reach)
    series = series.keeping(usable_rows(series.X) & ~coded(series.X, glitches.codes))
    step_s, at = remembering.usual_step_s(series), series.at
    runs = _runs(series, classes.codes > 0, step_s)
    fitted, counted = _trusted(series, runs, classes, features, glitches, reach)
    X = np.array(series.X, float, copy=True if glitches.flat else None)
    for column, value in glitches.flat.items():
        X[:, column] = value

    if span:
        counted &= _warm_enough(runs.age[at], counted & (classes.codes == 0), span)
    quiet = fitted & (classes.codes == 0)
    if np.count_nonzero(quiet) < 4:
        raise NotEnoughData(
            f"Only {np.count_nonzero(quiet)} non-targets are clear of odd values. Label more."
        )
    members = {
        kind: _by_time(series, at[rows[fitted[rows]]])
        for kind, rows in classes.members().items()
        if needs_targets
    }
    known = {kind: rows for kind, rows in members.items() if len(rows) >= FEWEST_OF_A_KIND}
    if few := [kind for kind in members if kind not in known]:
        parts.notes.append(f"Too few rows for a model of their own, so not named yet: {quoted(few)}.")
    if needs_targets and not (known or unfamiliar):
        raise NotEnoughData(
            f"No kind of target has the {FEWEST_OF_A_KIND} rows that a model needs. Label more."
        )

    memory = None
    if span:
        in_order = np.flatnonzero(quiet)[at[quiet].argsort(kind="stable")]
        own_sources = None if sources is None else sources[in_order]
        memory = Memory.fit(span, remembering.gap_after(step_s), X, runs, at[in_order], own_sources)
        X, parts.fields["memory"] = memory.changes(X, runs), memory
        if moving := quoted(compress(features, memory.wandering)):
            parts.notes.append(
                f"These wander, so they are judged by their change, "
                f"and a lasting or slow shift in them will pass for normal: {moving}."
            )
    one_class, nontargets = unfamiliar or not needs_targets, _by_time(series, at[quiet])
    if known:
        _fit_known(parts, X, runs, nontargets, known, features, folding, memory, one_class)
    if one_class:
        own = replace(folding, entry=_NOVELTY, options={}) if needs_targets else folding
        _fit_unfamiliar(parts, X, runs, nontargets, features, own, memory)

    held, served = np.column_stack(parts.held), np.column_stack(parts.served)
    scale = _shared_out(held.take(at[quiet], axis=0), one_class)
    model = Composite(folding.entry.name, **{"known": [], "unfamiliar": [], **parts.fields}, scale=scale)
    held_out, served = (scale(own.take(at, axis=0)).max(axis=1) for own in (held, served))
    kinds = (*known, *[UNFAMILIAR] * one_class)
    return Composed(model, kinds, counted, held_out, served, folding.k, list(dict.fromkeys(parts.notes)))


def _by_time(series: Series, rows: Indexes) -> Indexes:
    """So that a fold holds neighbours, in whatever order the rows came."""
    t = series.t[rows]
    return rows if np.isnan(t).any() else rows[t.argsort(kind="stable")]


def _runs(series: Series, y: Mask, step_s: float) -> Runs:
    """Targets that were picked out of a feed must not pass for one long fault, which any average would detect."""
    targets = np.zeros(len(series.X) + 1, bool)
    targets[series.at] = y
    holes = series.starts(_HOLE_STEPS * step_s) & targets[:-1] & np.append(False, targets[:-2])
    return Runs.starting(series.starts(remembering.gap_after(step_s)) | holes)


def _warm_enough(age: Indexes, quiet: Mask, span: int) -> Mask:
    """The start of a run scores low. Labels in short stretches have many starts, which the feed itself may not."""
    depth = max(span - 1, remembering.LAGS + 1)
    young = quiet & (age < depth)
    if (warm := np.count_nonzero(quiet & ~young)) < _FEWEST_WARM:
        raise NotEnoughData(
            f"Memory needs runs of samples, and only {warm} of the {np.count_nonzero(quiet)} non-targets follow "
            f"{depth} others of their source with no gap in time. Label longer stretches."
        )
    return ~young | (np.count_nonzero(young) < _MOST_YOUNG * warm)


def _trusted(
    series: Series, runs: Runs, classes: Classes, features: Sequence[str], glitches: Glitches, reach: int
) -> tuple[Mask, Mask]:
    """Which samples are fitted, and which count towards the rates. An odd value taints all that remember it."""
    present, odd = series.at >= 0, np.zeros((2, len(series.X)), bool)
    if reach and len(series.X) > np.count_nonzero(present):  # Nothing has looked at the lead-in yet.
        found = find_glitches(series.X, series[present].filled(classes.codes[present] > 0), features)
        odd[:] = found.unfitted, found.left_out

    def untainted(marks: Mask, of_samples: Mask | np.bool_) -> Mask:
        if marks.any() or of_samples.any():
            marks[series.at[present]] = (of_samples & present)[present]
        if not marks.any():
            return present.copy()
        return present & (runs.total("odd", marks.astype(float), reach + 1)[series.at] == 0)

    return untainted(odd[0], glitches.unfitted), untainted(odd[1], glitches.left_out)


def _fit_known(
    parts: _Parts,
    z: Floats,
    runs: Runs,
    quiet: Indexes,
    known: dict[str, Indexes],
    features: Sequence[str],
    folding: Folding,
    memory: Memory | None,
    with_extents: bool,
) -> None:
    rows, name = z, folding.entry.name
    if memory:
        parts.fields["averages"], rows = Averages.fit(memory, z, runs, quiet)
        features = [*features, *(f"the mean of {feature}" for feature in features)][: rows.shape[1]]
    members = [quiet, *known.values()]
    classes = [read_only(rows.take(own, axis=0)) for own in members]
    k = [fold_size(len(quiet), folding.k), *_fold_sizes(classes, folding.k)]
    models: Sequence[Model]
    if pooling := isinstance(folding.entry.density, LDA):
        with blaming(name, "fit"):
            pooled = Pooled.fit(classes, **folding.options)
            models, held = pooled.models(), list(map(pooled.held_out, range(len(k)), k, strict=True))
        places: list[Any] = list(members)
    else:  # One kind's model has seen no other kind's rows.
        fits = [
            folding.fit(classes[0], own, (k[0], size)) for own, size in zip(classes[1:], k[1:], strict=True)
        ]
        models, held = [model for model, _ in fits], [scores for _, both in fits for scores in both]
        places = [(own, column) for column, kind in enumerate(members[1:]) for own in (quiet, kind)]
    served = np.column_stack([Scorer(model, name)(rows) for model in models])
    held_out = served.copy()
    for place, scores in zip(places, held, strict=True):
        held_out[place] = scores
    parts.fields["known"] = models
    parts.held.append(held_out)
    parts.served.append(served)
    parts.notes += [note for model in models for note in folding.notes(model, features)]
    # A mean that is half full of a fault looks like a milder one.
    if memory and len(models) + with_extents > 1:
        classes = [read_only(z.take(own, axis=0)) for own in members]
        with blaming(name, "fit"):
            parts.fields["namers"] = (
                Pooled.fit(classes, **folding.options).models()
                if pooling
                else [folding.model(classes[0], own) for own in classes[1:]]
            )
    if with_extents:
        extents = [_extent(own, classes[0]) for own in classes[1:]]
        parts.fields |= {
            "extents": [model for model, _ in extents],
            "edges": [edge for _, edge in extents],
        }


def _fold_sizes(classes: list[Floats], k: int | None) -> list[int]:
    """For each kind. A rare one may be a single episode, whose folds must be longer than the feed's own memory."""
    few = classes[0][-_RECENT_ROWS:]
    alike = 1.0
    if k is None and min(map(len, classes[1:])) < _RECENT_ROWS:
        alike = len(few) / float(np.median(remembering.independent_values(few)))
    return [fold_size(len(own), k or max(tenth(len(own)), round(2 * alike) - 1)) for own in classes[1:]]


def _extent(rows: Floats, quiet: Floats) -> tuple[Model, float]:
    """A one-class model of a kind's rows, and the score at their edge.

    The non-targets' spread is mixed in, which a few rows or a reading that is held still could not show.
    """
    jitter = quiet[np.arange(max(len(rows), 10 * rows.shape[1])) % len(quiet)] - quiet.mean(axis=0)
    model = Novelty().fit(np.vstack([rows, rows.mean(axis=0) + jitter]), rows[:0])
    model.work.clear()
    edges = (np.quantile(model.score(own), _EDGE_SHARE) for own in (rows, rows.mean(axis=0) + jitter))
    return model, _EDGE_MARGIN * float(max(edges))


def _fit_unfamiliar(
    parts: _Parts,
    z: Floats,
    runs: Runs,
    quiet: Indexes,
    features: Sequence[str],
    folding: Folding,
    memory: Memory | None,
) -> None:
    rows: Sequence[Floats] = [z]
    unseen = rows
    if memory:
        predictor, surprises = Predictor.fit(memory, z, runs, quiet)
        rows, unseen = (
            with_mean(own, runs, memory.span) for own in (predictor.rows(memory, z, runs), surprises)
        )
        parts.fields["predictor"] = predictor
    fits = [folding.fit(read_only(own.take(quiet, axis=0)), read_only(own[:0])) for own in unseen]
    models = parts.fields["unfamiliar"] = [model for model, _ in fits]
    served = np.column_stack(
        [Scorer(model, folding.entry.name)(own) for model, own in zip(models, rows, strict=True)]
    )
    held_out = served.copy()
    held_out[quiet] = np.column_stack([scores for _, (scores, _) in fits])
    if memory:
        evidence = parts.fields["evidence"] = Evidence.of(held_out, runs, quiet, memory.span)
        held_out, served = (evidence(own, runs, memory.span) for own in (held_out, served))
    parts.held.append(held_out)
    parts.served.append(served)
    parts.notes += folding.notes(models[0], features)


def _shared_out(held_out: Floats, one_class: bool) -> Scale:
    """The unfamiliar gets about as many of the false alarms as all the known kinds together."""
    if held_out.shape[1] == 1:
        return Scale(np.zeros(1), np.ones(1))
    each = Scale.of(held_out)
    if not one_class:
        return each
    best = Scale.of(each(held_out)[:, :-1].max(axis=1))
    known = np.arange(held_out.shape[1]) < held_out.shape[1] - 1
    return Scale(each.centre + known * best.centre * each.width, each.width * np.where(known, best.width, 1))
