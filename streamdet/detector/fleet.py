"""A setup for each source. Every source gets thresholds from its own non-targets, whoever lends the model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from streamdet.calibration import Calibration, Scorer, find_levels, fold_size, nontargets_needed, parallel
from streamdet.calibration.centred import centred
from streamdet.calibration.levels import require_nontargets
from streamdet.densities.contract import Floats
from streamdet.detector.fitting import Fitter, needs_targets, setup_for
from streamdet.detector.rows import Rows
from streamdet.detector.version import Scope, Setup
from streamdet.errors import NotEnoughData, StreamdetError

_FEWEST_TO_CENTRE = 20
_LENT_TARGETS = 2000  # Enough to measure a borrower's P_D to a point or so.

Indexes = NDArray[np.intp]


def targets_for_own_model(features: int) -> int:
    return max(50, 5 * features)


@dataclass(frozen=True)
class _Lender:
    calibration: Calibration
    seen: Mapping[
        str, tuple[Indexes, Floats]
    ]  # Each source's rows that were fitted, with their held-out scores.
    targets: Floats


def fit_fleet(
    by_source: Mapping[str, Rows], fleet_rows: Rows, scopes: Collection[Scope], fitter: Fitter
) -> dict[Scope, Setup | StreamdetError]:
    """The setup of each of `scopes`, or the error that stopped it. The levels must be given."""
    pooling = replace(fitter, rolling=False)  # Pooled rows run source by source, not in time order.
    fitted: dict[Scope, Setup | StreamdetError] = {}
    if None in scopes:
        parts = np.concatenate([rows.parts() for rows in by_source.values()])
        fitted[None] = replace(pooling.setup(fleet_rows), parts=parts)

    enough = targets_for_own_model(len(fitter.features)) * needs_targets(fitter.method.calibration.density)
    wanted = [(source, rows) for source, rows in by_source.items() if source in scopes]
    borrowers = {source for source, rows in wanted if np.count_nonzero(rows.y) < enough}
    try:
        lender = _lender(by_source, pooling) if borrowers else None
    except NotEnoughData as error:
        lender = None
        fitted |= dict.fromkeys(borrowers, error)
        wanted = [(source, rows) for source, rows in wanted if source not in borrowers]
    shared = replace(fitter, executor=None, progress=None), lender
    items = [(source, rows, source in borrowers) for source, rows in wanted]
    results = parallel.run(_fit_source, shared, items, fitter.executor, fitter.progress)
    return fitted | {source: result for (source, _), result in zip(wanted, results, strict=True)}


def pool(by_source: Mapping[str, Rows], capacity: int) -> Rows:
    """The rows of the fleet's own calibration, which serves the sources that have none."""
    return _pooled(by_source, _shares(by_source, capacity))


def default_levels(by_source: Mapping[str, Rows], levels: Collection[float]) -> tuple[float, ...]:
    """Those of `levels` that the typical source supports, but never fewer than those down to 1%."""
    typical = np.median([np.count_nonzero(~rows.y) for rows in by_source.values()])
    total = sum(np.count_nonzero(~rows.y) for rows in by_source.values())
    return tuple(p for p in levels if nontargets_needed(p) <= (total if p >= 0.01 else typical))


def _fit_source(
    shared: tuple[Fitter, _Lender | None], item: tuple[str, Rows, bool]
) -> Setup | StreamdetError:
    (fitter, lender), (source, rows, borrows) = shared, item
    try:
        return _borrow(source, rows, lender, fitter) if borrows and lender else fitter.setup(rows)
    except StreamdetError as error:
        return error


def _shares(by_source: Mapping[str, Rows], capacity: int) -> dict[str, Indexes]:
    """Each source's newest rows of each class, in equal shares where together they exceed `capacity`."""
    members = {name: (np.flatnonzero(~rows.y), np.flatnonzero(rows.y)) for name, rows in by_source.items()}
    quotas = []
    for label in (0, 1):
        sizes = [len(classes[label]) for classes in members.values()]
        quotas.append(capacity if sum(sizes) <= capacity else max(capacity // sum(map(bool, sizes)), 1))
    return {
        name: np.sort(np.concatenate([a[-quotas[0] :], b[-quotas[1] :]])) for name, (a, b) in members.items()
    }


def _pooled(by_source: Mapping[str, Rows], shares: Mapping[str, Indexes]) -> Rows:
    pieces = [by_source[name][share] for name, share in shares.items()]
    X, y, t = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in "Xyt")
    source = np.arange(len(pieces), dtype=np.int32).repeat([len(piece) for piece in pieces])
    return Rows(X, y, t, source, tuple(shares))


def _centres(rows: Rows, k: int | None) -> tuple[Floats, Indexes]:
    """Means of the non-targets without each fold and, last, of all; and which of them each row is seen from."""
    quiet = np.flatnonzero(~rows.y)
    size = fold_size(len(quiet), k)
    starts = np.arange(0, len(quiet), size)
    sums = np.add.reduceat(rows.X.take(quiet, axis=0), starts)
    total, rest = sums.sum(axis=0), len(quiet) - np.diff(starts, append=len(quiet))
    which = np.full(len(rows), len(starts))
    which[quiet] = np.arange(len(quiet)) // size
    return np.vstack([(total - sums) / rest[:, None], total / len(quiet)]), which


def _lender(by_source: Mapping[str, Rows], fitter: Fitter) -> _Lender:
    usable = {
        name: rows for name, rows in by_source.items() if np.count_nonzero(~rows.y) >= _FEWEST_TO_CENTRE
    }
    if not usable:
        raise NotEnoughData(f"No source has the {_FEWEST_TO_CENTRE} non-targets that its centre needs.")
    shares = _shares(usable, fitter.method.buffer.rows)
    pooled = _pooled(usable, shares)
    cuts = np.cumsum([len(share) for share in shares.values()])[:-1]
    for (name, share), X in zip(shares.items(), np.split(pooled.X, cuts), strict=True):
        centres, which = _centres(usable[name], fitter.method.calibration.k)
        X -= centres[which[share]]
    calibration = fitter.calibration(pooled)
    held_out = zip(shares.values(), np.split(calibration.held_out, cuts), strict=True)
    targets = calibration.held_out[calibration.labels]
    return _Lender(
        calibration, dict(zip(shares, held_out, strict=True)), targets[:: 1 + len(targets) // _LENT_TARGETS]
    )


def _borrow(source: str, rows: Rows, lender: _Lender, fitter: Fitter) -> Setup:
    settings, lent = fitter.method.calibration, lender.calibration
    quiet = np.flatnonzero(~rows.y)
    require_nontargets(len(quiet), min(*settings.pfa, 1 / (_FEWEST_TO_CENTRE + 1)))
    centres, which = _centres(rows, settings.k)
    held_out = lent.score(rows.X - centres.take(which, axis=0))
    fitted, scores = lender.seen[source]
    held_out[fitted] = scores
    model = centred(lent.model, centres[-1])
    scorer = Scorer(model, lent.density)
    levels = find_levels(
        held_out[quiet],
        scorer(rows.X)[quiet],
        lender.targets,
        settings.pfa,
        confidence=settings.confidence,
        recent=fitter.rolling,
        rounding=lambda i: scorer.rounding(rows.X[quiet[i]]),
    )
    note = (
        f"With {len(rows) - len(quiet)} targets of its own it borrows the fleet's model; P_D is the fleet's."
    )
    k = fold_size(len(quiet), settings.k), lent.k[1]
    own = replace(
        lent, model=model, levels=levels, held_out=held_out, labels=rows.y, k=k, notes=(note, *lent.notes)
    )
    return setup_for(own, rows, fitter.method, lender.targets, fitter.rolling)
