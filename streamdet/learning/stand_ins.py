"""Calibrations that do without a source's dead sensors, and serve it until they recover.

Sources that share a calibration and have lost the same sensors share one stand-in.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from streamdet.calibration import nontargets_needed
from streamdet.calibration.glitches import is_evidence
from streamdet.errors import StreamdetError
from streamdet.learning import gate, wording
from streamdet.learning.fitting import Fitter
from streamdet.learning.fleet import fit_fleet, fleet_rows
from streamdet.model.deployment import Deployment
from streamdet.model.rows import Rows
from streamdet.model.version import Scope, Version
from streamdet.text import quoted

# Each dead feature, with the value that it is stuck at, or None if it is missing.
Outage = Mapping[int, float | None]


@dataclass(frozen=True)
class StandingIn:
    serving: Version
    rows: Mapping[Scope, Rows]  # As for a recalibration.
    fitter: Fitter

    def cover(self, outages: Mapping[str, Outage]) -> tuple[dict[str, Deployment], dict[str, str]]:
        """Each source's stand-in; and for those that get none, or keep an older one, why."""
        serving, policy = self.serving, self.fitter.policy
        sources: dict[tuple[int, ...], list[str]] = defaultdict(list)
        found, reasons = dict[str, Deployment](), dict[str, str]()
        for source, outage in outages.items():
            if reason := self._against(source, outage):
                reasons[source] = reason
            else:
                sources[tuple(sorted({*outage, *serving.regular(source).calibration.ignored}))].append(source)
        for rank, dead in enumerate(sorted(sources, key=lambda dead: -len(sources[dead]))):
            if rank >= policy.most_stand_ins:
                reason = f"There are stand-ins for {rank} other sets of sensors, which is the limit."
                reasons |= dict.fromkeys(sources[dead], reason)
            else:
                self._cover(dead, sources[dead], found, reasons)
        return found, reasons

    def _against(self, source: str, outage: Outage) -> str:
        features, rows = self.serving.features, self.rows.get(self.serving.scope(source))
        if 2 * len(outage) > len(features):
            return "More than half of its sensors are dead."
        flicker = self.serving.regular(source).limits.flicker
        for feature, value in outage.items():
            if value is None or not rows:
                continue
            if is_evidence(
                np.abs(np.float32(rows.X[:, feature]) - np.float32(value)) <= flicker[feature], rows.y
            ):
                return (
                    f"Labelled faults hold {quoted([features[feature]])} at that value, so it may be a fault."
                )
        return ""

    def _cover(
        self, dead: tuple[int, ...], sources: list[str], found: dict[str, Deployment], reasons: dict[str, str]
    ) -> None:
        serving, scopes = self.serving, {self.serving.scope(source) for source in sources}
        old = {
            serving.scope(name): own
            for name, own in serving.stand_ins.items()
            if own.calibration.ignored == dead
        }
        rows = {scope: self._rows(scope, scope in old) for scope in scopes}
        stale = {
            s
            for s in scopes
            if s not in old
            or not np.array_equal(old[s].groups, rows[s].groups())
            or old[s].made < serving.deployments[s].made
        }
        fitted = self._fit(dead, {scope: rows[scope] for scope in stale}) if stale else {}
        made = {scope: self._vetted(scope, own, old.get(scope), rows[scope]) for scope, own in fitted.items()}
        for source in sources:
            scope = serving.scope(source)
            if isinstance(new := made.get(scope) or old[scope], str):
                reasons[source] = new
            if own := old.get(scope) if isinstance(new, str) else new:
                found[source] = own

    def _rows(self, scope: Scope, renewing: bool) -> Rows:
        """A first stand-in has nothing to be tried against, so it is given only rows that have passed the gate."""
        method, rows = self.fitter.method, self.rows.get(scope)
        if scope is None and self.serving.per_source:
            rows = fleet_rows({s: own for s, own in self.rows.items() if s is not None}, method.buffer.rows)
        if rows is None:
            return Rows.joined([], len(self.serving.features))
        if (
            not renewing
            and rows.group is not None
            and (passed := np.isin(rows.group, self.serving.deployments[scope].groups)).any()
        ):
            rows = rows[passed]
        most = max(
            self.fitter.policy.stand_in_rows,
            2 * nontargets_needed(self.serving.pfa[-1], method.calibration.memory),
        )
        if method.alarms.budget_hours or len(rows) <= most:
            return rows
        kinds = rows.class_codes
        return rows[
            np.sort(np.concatenate([np.flatnonzero(kinds == code)[-most:] for code in np.unique(kinds)]))
        ]

    def _fit(
        self, dead: tuple[int, ...], rows: dict[Scope, Rows]
    ) -> dict[Scope, Deployment | StreamdetError]:
        fitter = replace(self.fitter, dead=dead)
        try:
            if not self.serving.per_source:
                return {None: fitter.fit(rows[None])}
            by_source = {name: own for name, own in (dict(self.rows) | rows).items() if name is not None}
            return fit_fleet(by_source, fleet_rows(by_source, fitter.method.buffer.rows), rows, fitter)
        except StreamdetError as error:
            return dict.fromkeys(rows, error)

    def _vetted(
        self, scope: Scope, new: Deployment | StreamdetError, old: Deployment | None, rows: Rows
    ) -> Deployment | str:
        if isinstance(new, StreamdetError):
            return str(new)
        # It keeps the health limits of all the sensors, which show when one recovers.
        limits, policy = self.serving.deployments[scope].limits, self.fitter.policy
        new = replace(new, limits=limits, probe=limits.probe(new.calibration), made=self.serving.number + 1)
        same_rule = self.fitter.method.alarms.aims_as(self.serving.method.alarms)
        trials = gate.trials(new, rows, old, same_rule, None) if old else []
        if objection := gate.first_objection(gate.CHECKS, trials, policy):
            return wording.explain(objection, policy)
        return replace(new, anchor=old and (old.anchor or old))
