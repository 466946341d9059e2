"""A deployment for each source. Every source gets thresholds from its own non-targets, whoever lends the model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from streamdet.calibration import Calibration, Scorer, find_levels, fold_size, nontargets_needed, parallel
from streamdet.calibration.centred import centred
from streamdet.calibration.classes import FEWEST_OF_A_KIND
from streamdet.calibration.glitches import Glitches
from streamdet.calibration.levels import capped, require_nontargets
from streamdet.calibration.runs import Indexes
from streamdet.densities.contract import Floats
from streamdet.densities.registry import find
from streamdet.errors import NotEnoughData, StreamdetError
from streamdet.learning.fitting import Fitter
from streamdet.learning.repairs import Draft, repaired
from streamdet.model.deployment import Deployment
from streamdet.model.rows import Rows
from streamdet.model.settings import CalibrationSettings
from streamdet.model.version import Scope
from streamdet.policy import Policy
from streamdet.text import quoted


@dataclass(frozen=True)
class _Lender:
    calibration: Calibration
    # Each source's fitted rows, and how holding out moves their scores.
    seen: Mapping[str, tuple[Indexes, Floats]]
    targets: Floats


def fit_fleet(
    by_source: Mapping[str, Rows], fleet_rows: Rows, scopes: Collection[Scope], fitter: Fitter
) -> dict[Scope, Deployment | StreamdetError]:
    """The deployment of each of `scopes`, or the error that stopped it. The levels must be given."""
    living = _living(by_source)
    by_source = {name: rows.without(fitter.ignored) for name, rows in by_source.items()}
    together = replace(fitter, rolling=False)  # The fleet's rows run source by source, not in time order.
    fitted: dict[Scope, Deployment | StreamdetError] = {}
    if None in scopes:
        groups = np.concatenate([rows.groups() for rows in by_source.values()])
        draft = together.draft(fleet_rows)
        if dead := quoted(name for name in by_source if name not in living):
            note = f"The fleet's calibration leaves out sources whose rows never change; check their sensors: {dead}."
            draft = replace(draft, notes=(*draft.notes, note))
        fitted[None] = replace(together.deploy(draft), groups=groups)
    wanted = [(source, rows) for source, rows in by_source.items() if source in scopes]
    enough = targets_for_own_model(fitter)
    # A source's own model would be blind to a kind that it lacks.
    kinds = _modelled(fleet_rows) if enough else set()
    borrowers = {
        name for name, rows in wanted if np.count_nonzero(rows.y) < enough or kinds - _modelled(rows)
    }
    try:
        lender = _lender(by_source, together) if borrowers else None
    except NotEnoughData as error:
        lender = None
        fitted |= dict.fromkeys(borrowers, error)
        wanted = [(source, rows) for source, rows in wanted if source not in borrowers]
    shared = replace(fitter, executor=None, progress=None), lender
    items = [(source, rows, source in borrowers) for source, rows in wanted]
    # A plugin may rely on threads, which a fork lacks, or have models that cannot be sent back.
    built_in = find(fitter.method.calibration.density).package == "streamdet"
    if fitter.forked_map and built_in and not fitter.executor:
        results = fitter.forked_map(partial(_fit_source, shared), items)
    else:
        results = parallel.run(_fit_source, shared, items, fitter.executor, fitter.progress)
    return fitted | {source: result for (source, _), result in zip(wanted, results, strict=True)}


def _modelled(rows: Rows) -> set[str]:
    members = rows.kinds.members()
    return {kind for kind, own in members.items() if len(own) >= FEWEST_OF_A_KIND}


def targets_for_own_model(fitter: Fitter) -> int:
    policy, density = fitter.policy, find(fitter.method.calibration.density)
    needed = max(policy.own_model_targets, policy.own_model_targets_per_feature * len(fitter.features))
    return needed if density.needs_targets else 0


def fleet_rows(by_source: Mapping[str, Rows], capacity: int) -> Rows:
    """The rows of the fleet's own calibration, which serves the sources that have none."""
    return _joined(by_source, _shares(_living(by_source), capacity))


def _living(by_source: Mapping[str, Rows]) -> Mapping[str, Rows]:
    """Without the sources whose targets and non-targets are all one same row, as a dead logger's are.

    A source with only non-targets may fairly never move, as a count of errors does. Nor are the dead ever the majority.
    """
    living = {name: rows for name, rows in by_source.items() if not _is_dead(rows)}
    return living if 2 * len(living) > len(by_source) else by_source


def _is_dead(rows: Rows) -> bool:
    X, ends = rows.X, rows.X[:: max(len(rows) - 1, 1)]
    return 0 < int(np.count_nonzero(rows.y)) < len(rows) and all(
        np.array_equal(own[1:], own[:-1], equal_nan=True) for own in (ends, X)
    )


def default_levels(
    by_source: Mapping[str, Rows], levels: Collection[float], memory: int
) -> tuple[float, ...]:
    """Those of `levels` that the typical source supports, but never fewer than those down to 1%."""
    counts = [np.count_nonzero(~rows.y) for rows in _living(by_source).values()]
    typical, total = np.median(counts), sum(counts)
    return tuple(p for p in levels if nontargets_needed(p, memory) <= (total if p >= 0.01 else typical))


def _fit_source(
    shared: tuple[Fitter, _Lender | None], item: tuple[str, Rows, bool]
) -> Deployment | StreamdetError:
    (fitter, lender), (source, rows, borrows) = shared, item
    try:
        if not (borrows and lender) or _is_dead(rows):  # A borrowed model would claim the fleet's P_D for it.
            return fitter.fit(rows, source)
        borrow = partial(_borrow, source, lender, fitter)
        draft = repaired(
            Draft(rows, fitter.features, borrow, fitter.rolling, fitter.known_of(source), lender.targets),
            fitter.policy,
        )
        return fitter.deploy(draft)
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


def _joined(by_source: Mapping[str, Rows], shares: Mapping[str, Indexes]) -> Rows:
    pieces = [by_source[name][share] for name, share in shares.items()]
    return Rows.joined(pieces, pieces[0].X.shape[1])


def _centres(rows: Rows, quiet: Indexes, settings: CalibrationSettings) -> tuple[Floats, Indexes]:
    """Means of the `quiet` rows without each fold and, last, of all; and which of them each row is seen from.

    Memory would take a change of centre for a change in the samples, so with it they are all seen from the last.
    """
    size = fold_size(len(quiet), settings.k)
    starts = np.arange(0, len(quiet), size)
    sums = np.add.reduceat(rows.X.take(quiet, axis=0), starts)
    total, rest = sums.sum(axis=0), len(quiet) - np.diff(starts, append=len(quiet))
    which = np.full(len(rows), len(starts))
    if not settings.memory:
        which[quiet] = np.arange(len(quiet)) // size
    return np.vstack([(total - sums) / rest[:, None], total / len(quiet)]), which


def _lender(by_source: Mapping[str, Rows], fitter: Fitter) -> _Lender:
    # A glitch must not reach a source's centre, through which it would move all of that source's rows.
    fewest, usable, places = fitter.policy.fewest_to_centre, {}, {}
    for name, own in _living(by_source).items():
        if np.count_nonzero(~(sound := own[where := fitter.draft(own, name).sound]).y) >= fewest:
            usable[name], places[name] = sound, np.arange(len(own))[where]
    if not usable:
        raise NotEnoughData(f"No source has the {fewest} non-targets that its centre needs.")
    odd = _out_of_scale(usable, fitter.policy)
    usable = {name: own for name, own in usable.items() if name not in odd}
    shares = _shares(usable, fitter.method.buffer.rows)
    rows, cuts = _joined(usable, shares), np.cumsum([len(share) for share in shares.values()])[:-1]
    shifts = []
    for name, share in shares.items():
        centres, which = _centres(usable[name], np.flatnonzero(~usable[name].y), fitter.method.calibration)
        shifts.append(-centres[which[share]])
    draft = replace(fitter, known={}).draft(rows.moved(np.concatenate(shifts)))
    if odd:
        names = ", ".join(f'"{name}"' for name in odd[:5])
        note = (
            f"The lent model leaves out sources that vary far more than the rest; check their units: {names}."
        )
        draft = replace(draft, notes=(*draft.notes, note))
    calibration = draft.finished()
    moves = np.split(np.nan_to_num(calibration.held_out - draft.scores), cuts)
    seen = {
        name: (places[name][share], own) for (name, share), own in zip(shares.items(), moves, strict=True)
    }
    targets = calibration.target_scores
    return _Lender(
        replace(calibration, codes=None), seen, targets[:: 1 + len(targets) // fitter.policy.lent_targets]
    )


def _out_of_scale(by_source: Mapping[str, Rows], policy: Policy) -> list[str]:
    """The sources with a feature whose spread would swamp all the others'. They are never the majority."""
    few = (own.X[:: 1 + len(own) // 128][~own.y[:: 1 + len(own) // 128]] for own in by_source.values())
    spreads = np.array([X.std(axis=0) if len(X) else np.zeros(X.shape[1]) for X in few])
    typical = np.median(spreads, axis=0)
    odd = ((spreads > policy.most_spread_ratio * typical) & (typical > 0)).any(axis=1)
    return list(compress(by_source, odd)) if 2 * odd.sum() < len(odd) else []


def _borrow(source: str, lender: _Lender, fitter: Fitter, rows: Rows, glitches: Glitches) -> Calibration:
    settings, lent, policy = fitter.method.calibration, lender.calibration, fitter.policy
    sound, quiet = (np.flatnonzero(~rows.y & ~rest) for rest in (glitches.unfitted, glitches.left_out))
    require_nontargets(
        len(sound),
        min(*settings.pfa, 1 / (policy.fewest_to_centre + 1)),
        settings.memory,
        settings.extrapolate,
    )
    centres, which = _centres(rows, sound, settings)
    held_out = np.where(
        glitches.left_out, np.nan, lent.score(rows.moved(-centres.take(which, axis=0)).samples)
    )
    if source in lender.seen:
        fitted, moves = lender.seen[source]
        held_out[fitted] += moves
    model = centred(lent.model, centres[-1])
    scorer, borrowed = Scorer(model, lent.density), replace(lent, model=model, codes=glitches.codes)
    served, counted = borrowed.score(rows.samples), rows.y & np.isfinite(held_out)
    levels_with = partial(
        find_levels,
        held_out[quiet],
        served[quiet],
        pfa=settings.pfa,
        confidence=settings.confidence,
        recent=fitter.rolling,
        memory=settings.memory,
        extrapolate=settings.extrapolate,
        rounding=lambda i: scorer.rounding(rows.X[quiet[i]]),
    )
    levels, targets = levels_with(lender.targets), capped(held_out[counted], served[counted])
    lacking = ", or not of every kind," * (len(lent.kinds) > 1 + lent.unfamiliar)
    note = (
        f"With {len(targets)} targets of its own{lacking} it borrows the fleet's model; P_D is the fleet's."
    )
    own = levels_with(targets) if len(targets) else ()
    for of_own, of_fleet in zip(own, levels, strict=False):
        if of_own.pd_interval and of_own.pd_interval[1] < policy.least_claim_share * (of_fleet.pd or 0):
            note = (
                f"The fleet's model, which it borrows, detects {of_own.pd:.0%} of its own {len(targets)} targets, "
                f"and {of_fleet.pd:.0%} of the fleet's. Label {targets_for_own_model(fitter)} for a model of its own."
            )
            levels = own
            break
    k, notes = (fold_size(len(sound), settings.k), lent.k[1]), (note, *glitches.notes, *lent.notes)
    return replace(
        borrowed,
        classes=rows.classes,
        levels=levels,
        held_out=held_out,
        capped_targets=targets,
        labels=rows.y,
        k=k,
        notes=notes,
    )
