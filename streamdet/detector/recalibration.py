"""Makes the next version: fits each buffer, and adopts only what passes the gate."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamdet.calibration import DEFAULT_PFA, Calibration, nontargets_needed
from streamdet.calibration.inputs import numbered
from streamdet.densities.contract import Floats
from streamdet.detector import gate
from streamdet.detector.fitting import Fitter, setup_for
from streamdet.detector.fleet import default_levels, fit_fleet, pool
from streamdet.detector.method import Method
from streamdet.detector.rows import Rows
from streamdet.detector.version import Scope, Setup, Version
from streamdet.errors import NotEnoughData, StreamdetError

_NAMED = 3  # Sources that a reason names; the evidence holds more.
_IN_EVIDENCE = 100


@dataclass(frozen=True)
class Outcome:
    """`version` is None when the incumbent serves on."""

    version: Version | None
    reason: str
    evidence: dict[str, Any] = field(default_factory=dict)


def first_version(rows: Rows, fitter: Fitter) -> Version:
    if not fitter.method.calibration.per_source:
        return version_of({None: fitter.setup(rows)}, fitter.method)
    by_source = {
        name: replace(rows[members], source_names=(name,)) for name, members in rows.indexes_by_source()
    }
    for own in by_source.values():
        own.source[:] = 0
    if not fitter.method.calibration.pfa:
        pfa = default_levels(by_source, DEFAULT_PFA) or DEFAULT_PFA[:1]
        fitter = replace(fitter, method=_with_levels(fitter.method, pfa))
    setups = {}
    pooled = pool(by_source, fitter.method.buffer.rows)
    for scope, result in fit_fleet(by_source, pooled, {None, *by_source}, fitter).items():
        if isinstance(result, Setup):
            setups[scope] = result
        elif not isinstance(result, NotEnoughData):
            raise type(result)(f'Source "{scope}": {result}')
    return version_of(setups, fitter.method)


def version_of(setups: Mapping[Scope, Setup], method: Method) -> Version:
    """Version 1. The levels that were left to the data are fixed from here on."""
    shared, alarms = setups[None], method.alarms
    method = _with_levels(method, tuple(level.pfa for level in shared.calibration.levels))
    if not (alarms.budget_hours or alarms.prior):
        method = msgspec.structs.replace(method, alarms=msgspec.structs.replace(alarms, pfa=shared.point.pfa))
    return Version(1, setups, method)


def recalibrate(
    serving: Version,
    rows: Mapping[Scope, Rows],
    scopes: Collection[Scope],
    fitter: Fitter,
    force: bool = False,
    changes: int = 0,
    unlabelled: Callable[[Scope], Floats] | None = None,
) -> Outcome:
    """Refit `scopes`. `rows` holds the fair rows of the shared buffer, or of every source's.

    `unlabelled` gives the newest samples of a feed that have no label.
    """
    method = fitter.method
    if not method.calibration.pfa:
        fitter = replace(fitter, method=_with_levels(method, tuple(serving.pfa)))
    by_source = {source: own for source, own in rows.items() if source is not None}
    try:
        if not any(map(len, rows.values())):
            raise NotEnoughData("The buffer holds no fair labels.")
        if fitter.method.calibration.per_source:
            rows = {**rows, None: pool(by_source, fitter.method.buffer.rows)}
            fitted = fit_fleet(by_source, rows[None], scopes, fitter)
        else:
            fitted = {None: fitter.setup(rows[None])}
    except NotEnoughData as error:
        return Outcome(None, str(error))
    return _through_gate(serving, fitted, rows, method, force, changes, unlabelled)


def install(
    serving: Version,
    calibration: Calibration,
    scope: Scope,
    rows: Rows,
    force: bool = False,
    changes: int = 0,
) -> Outcome:
    """Put a calibration made elsewhere through the gate."""
    if calibration.features == numbered(len(serving.features)):
        calibration = replace(calibration, features=serving.features)
    if calibration.features != serving.features:
        raise StreamdetError(
            f"The calibration's features are {', '.join(calibration.features)}, "
            f"and the detector's are {', '.join(serving.features)}."
        )
    if (pfa := [level.pfa for level in calibration.levels]) != serving.pfa:
        raise StreamdetError(
            f"The calibration's levels are {pfa}, and `level` must keep its meaning. Calibrate with pfa={serving.pfa}."
        )
    if rows.y.all():
        raise NotEnoughData("The buffer holds no fair non-targets to check the calibration on.")
    if not force and (reason := gate.misfit(calibration, rows)):
        return Outcome(None, reason, {"candidate": calibration.summary()})
    fitted = {scope: setup_for(calibration, rows, serving.method)}
    return _through_gate(serving, fitted, {scope: rows}, serving.method, force, changes)


def _through_gate(
    serving: Version,
    fitted: Mapping[Scope, Setup | StreamdetError],
    rows: Mapping[Scope, Rows],
    method: Method,
    force: bool,
    changes: int,
    unlabelled: Callable[[Scope], Floats] | None = None,
) -> Outcome:
    adopted: dict[Scope, Setup] = {}
    held: dict[Scope, str] = {}
    same_rule = method.alarms.aims_as(serving.method.alarms)
    emptied: set[Scope] = set()  # Sources that no longer have the labels for a calibration of their own.

    def objection(scope: Scope, candidate: Setup) -> str | None:
        incumbent = serving.setup(scope)
        found = gate.objection(candidate, incumbent, rows[scope], same_rule)
        if found or not (unlabelled and same_rule and scope in serving.setups):
            return found
        return gate.flood(candidate, incumbent, rows[scope], partial(unlabelled, scope))

    for scope, candidate in fitted.items():
        incumbent = serving.setup(scope)
        if isinstance(candidate, StreamdetError):
            too_few = np.count_nonzero(~rows[scope].y) < nontargets_needed(serving.pfa[-1])
            if too_few and scope in serving.setups:
                emptied.add(scope)
            # A source that never had enough labels is no news, unless it is all that was asked for.
            elif scope in serving.setups or len(fitted) == 1 or not isinstance(candidate, NotEnoughData):
                held[scope] = str(candidate)
        elif not force and (reason := objection(scope, candidate)):
            held[scope] = reason
        else:
            by_hand = force or not same_rule or scope not in serving.setups
            anchor = None if by_hand else incumbent.anchor or incumbent
            adopted[scope] = replace(candidate, made=serving.number + 1, changes=changes, anchor=anchor)

    first = fitted.get(None) or next(iter(fitted.values()), None)
    evidence: dict[str, Any] = {"candidate": first.calibration.summary()} if isinstance(first, Setup) else {}
    if not method.calibration.per_source:
        if held:
            return Outcome(None, held[None], evidence)
        return Outcome(
            serving.succeeded_by(adopted, method), "Forced." if force else "It passed the gate.", evidence
        )

    refusals = [f"{_name(scope)}: {reason}" for scope, reason in held.items()]
    evidence |= {"held_back": refusals[:_IN_EVIDENCE]} if held else {}
    reason = " ".join([f"{len(adopted)} calibrations adopted, {len(held)} held back.", *refusals[:_NAMED]])
    if emptied:
        reason += f" {len(emptied)} now have too few labels, so the fleet's calibration serves them."
    # One block of decisions has one list of levels, so a source that cannot follow an edit joins the fleet.
    setups = {scope: setup for scope, setup in {**serving.setups, **adopted}.items() if scope not in emptied}
    levels = {scope: [level.pfa for level in setup.calibration.levels] for scope, setup in setups.items()}
    if not (adopted or emptied):
        return Outcome(None, reason if held else "That source has no fair labels.", evidence)
    if any(levels[scope] != levels[None] for scope in adopted):
        return Outcome(None, f"The levels were edited, and the fleet's must follow first. {reason}", evidence)
    setups = {scope: setup for scope, setup in setups.items() if levels[scope] == levels[None]}
    return Outcome(serving.succeeded_by(setups, method), reason, evidence)


def _name(scope: Scope) -> str:
    return "The fleet's" if scope is None else f'Source "{scope}"'


def _with_levels(method: Method, pfa: tuple[float, ...]) -> Method:
    return msgspec.structs.replace(method, calibration=msgspec.structs.replace(method.calibration, pfa=pfa))
