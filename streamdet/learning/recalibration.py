"""Makes the next version: from fits that pass the gate, or from an earlier version."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from streamdet.calibration import DEFAULT_PFA, Calibration, nontargets_needed
from streamdet.calibration.inputs import numbered
from streamdet.calibration.runs import Series
from streamdet.calibration.walk import Choice
from streamdet.densities.contract import Floats
from streamdet.errors import NotEnoughData, StreamdetError
from streamdet.learning import gate, wording
from streamdet.learning.fitting import Fitter
from streamdet.learning.fleet import default_levels, fit_fleet, fleet_rows, targets_for_own_model
from streamdet.model.deployment import Deployment
from streamdet.model.events import Evidence, Refusal
from streamdet.model.rows import Rows
from streamdet.model.settings import Method
from streamdet.model.version import Scope, Version

_NAMED = 3  # Sources that a reason names; the evidence holds more.
_IN_EVIDENCE = 100


@dataclass(frozen=True)
class Proposal:
    """`version` is None when the incumbent serves on. With no `reason`, there was nothing to do."""

    version: Version | None
    reason: str
    evidence: Evidence = field(default_factory=Evidence)


def first_version(rows: Rows, fitter: Fitter) -> Version:
    if fitter.method.calibration.auto:
        fitter = fitter.settled_on(fitter.compare(rows).chosen.choice)
    if not fitter.method.calibration.per_source:
        return version_of({None: fitter.fit(rows)}, fitter.method)
    by_source = {
        name: fitter.with_lead_in(
            replace(rows[members], source=np.zeros(len(members), np.int32), source_names=(name,))
        )
        for name, members in rows.indexes_by_source()
    }
    if not fitter.method.calibration.pfa:
        pfa = default_levels(by_source, DEFAULT_PFA, fitter.method.calibration.memory) or DEFAULT_PFA[:1]
        fitter = replace(fitter, method=fitter.method.with_levels(pfa))
    fitted = fit_fleet(
        by_source, fleet_rows(by_source, fitter.method.buffer.rows), {None, *by_source}, fitter
    )
    for scope, result in fitted.items():
        if not isinstance(result, Deployment | NotEnoughData):
            raise type(result)(f'Source "{scope}": {result}')
    return version_of({scope: d for scope, d in fitted.items() if isinstance(d, Deployment)}, fitter.method)


def version_of(deployments: Mapping[Scope, Deployment], method: Method) -> Version:
    """Version 1. The levels that were left to the data are fixed from here on."""
    shared, alarms = deployments[None], method.alarms
    if alarms.follows_a_level:
        method = msgspec.structs.replace(method, alarms=msgspec.structs.replace(alarms, pfa=shared.alarm.pfa))
    return Version(1, deployments, method.with_levels(shared.calibration.pfa))


@dataclass(frozen=True)
class Recalibration:
    serving: Version
    rows: Mapping[Scope, Rows]  # The fair rows of the shared buffer, or of every source's.
    fitter: Fitter
    force: bool = False
    changes: int = 0  # The store's count of label changes when the rows were read.
    # The newest samples of a feed that have no label.
    unlabelled: Callable[[Scope], Floats | Series] | None = None

    def refit(self, scopes: Collection[Scope]) -> Proposal:
        method, rows = self.fitter.method, self.rows
        fitter = replace(self.fitter, method=method.with_levels(method.calibration.pfa or self.serving.pfa))
        try:
            if not any(map(len, rows.values())):
                raise NotEnoughData("The buffer holds no fair labels.")
            if method.calibration.auto:
                fitter = fitter.settled_on(self._choice())
            if not method.calibration.per_source:
                return self._through(gate.CHECKS, {None: fitter.fit(rows[None])})
            whole = self._with_fleet_rows()
            return whole._through(gate.CHECKS, fit_fleet(self._by_source, whole.rows[None], scopes, fitter))
        except NotEnoughData as error:
            return Proposal(None, str(error))

    def _choice(self) -> Choice:
        """It is made when `auto` is new or a fit is forced, and then stands."""
        if self.fitter.method == self.serving.method and not self.force:
            made = self.serving.regular(None).calibration
            return Choice(made.density, made.memory, made.unfamiliar)
        whole = self._with_fleet_rows() if self.fitter.method.calibration.per_source else self
        return self.fitter.compare(whole.rows[None]).chosen.choice

    def install(self, calibration: Calibration, scope: Scope) -> Proposal:
        """Put a calibration made elsewhere through the gate."""
        if scope is None and self.serving.per_source and self.rows:
            return self._with_fleet_rows()._install(calibration, scope)
        return self._install(calibration, scope)

    def _install(self, calibration: Calibration, scope: Scope) -> Proposal:
        features, pfa, enough = self.serving.features, self.serving.pfa, targets_for_own_model(self.fitter)
        if scope not in self.rows or self.rows[scope].y.all():
            raise NotEnoughData("The buffer holds no fair non-targets to check the calibration on.")
        if scope is not None and not (calibration.one_class or self.force) and calibration.targets < enough:
            return Proposal(
                None,
                f'Source "{scope}" needs {enough} targets for a model of its own, and the calibration has '
                f"{calibration.targets}. Until then it borrows the fleet's.",
            )
        if calibration.features not in (features, numbered(len(features))):
            raise StreamdetError(
                f"The calibration's features are {', '.join(calibration.features)}, "
                f"and the detector's are {', '.join(features)}."
            )
        if calibration.pfa != pfa:
            raise StreamdetError(
                f"The calibration's levels are {calibration.pfa}, and `level` must keep its meaning. "
                f"Calibrate with pfa={pfa}."
            )
        rows = self.rows[scope]
        candidate = self.fitter.adopt(replace(calibration, features=features), rows, scope)
        if scope is None and self.serving.per_source:
            candidate = replace(
                candidate, groups=np.concatenate([own.groups() for own in self.rows.values()])
            )
        return self._through((gate.does_as_it_claims, *gate.CHECKS), {scope: candidate})

    @property
    def _by_source(self) -> dict[str, Rows]:
        return {source: own for source, own in self.rows.items() if source is not None}

    def _with_fleet_rows(self) -> Recalibration:
        shared = fleet_rows(self._by_source, self.fitter.method.buffer.rows)
        return replace(self, rows={**self.rows, None: shared})

    def _same_rule(self, incumbent: Deployment, candidate: Deployment) -> bool:
        """A source that was held back when the alarms' level was edited is still at the old one."""
        rule = self.fitter.method.alarms
        behind = rule.follows_a_level and incumbent.alarm.pfa != candidate.alarm.pfa
        return rule.aims_as(self.serving.method.alarms) and not behind

    def _through(
        self, checks: Collection[gate.Check], fitted: Mapping[Scope, Deployment | StreamdetError]
    ) -> Proposal:
        serving, policy = self.serving, self.fitter.policy
        adopted: dict[Scope, Deployment] = {}
        refusals: list[Refusal] = []
        emptied: set[Scope] = set()  # Sources that no longer have the labels for a calibration of their own.
        for scope, candidate in fitted.items():
            had_own, incumbent = scope in serving.deployments, serving.regular(scope)
            if isinstance(candidate, StreamdetError):
                needed = nontargets_needed(
                    serving.pfa[-1], incumbent.calibration.memory, serving.method.calibration.extrapolate
                )
                if had_own and np.count_nonzero(~self.rows[scope].y) < needed:
                    emptied.add(scope)
                # A source that never had enough labels is no news, unless it is all that was asked for.
                elif had_own or len(fitted) == 1 or not isinstance(candidate, NotEnoughData):
                    refusals.append({"source": scope, "check": "no_fit", "message": str(candidate)})
            elif not self.force and (
                found := gate.first_objection(checks, self._trials(scope, candidate), policy)
            ):
                refusals.append(
                    {"source": scope, "check": found.check, "message": wording.explain(found, policy)}
                )
            else:
                anchored = had_own and self._same_rule(incumbent, candidate) and not self.force
                anchor = (incumbent.anchor or incumbent) if anchored else None
                adopted[scope] = replace(
                    candidate, made=serving.number + 1, changes=self.changes, anchor=anchor
                )

        first = fitted.get(None) or next(iter(fitted.values()), None)
        evidence = (
            Evidence(candidate=first.calibration.summary()) if isinstance(first, Deployment) else Evidence()
        )
        if refusals:
            evidence["refusals"] = refusals[:_IN_EVIDENCE]
        if self.fitter.method.calibration.per_source:
            return self._for_fleet(adopted, refusals, emptied, evidence)
        if refusals:
            return Proposal(None, refusals[0]["message"], evidence)
        reason = "Forced." if self.force else "It passed the gate."
        return Proposal(serving.succeeded_by(adopted, self.fitter.method), reason, evidence)

    def _trials(self, scope: Scope, candidate: Deployment) -> list[gate.Trial]:
        incumbent = self.serving.regular(scope)
        feed = partial(self.unlabelled, scope) if self.unlabelled else None
        return gate.trials(
            candidate, self.rows[scope], incumbent, self._same_rule(incumbent, candidate), feed
        )

    def _for_fleet(
        self,
        adopted: dict[Scope, Deployment],
        refusals: list[Refusal],
        emptied: set[Scope],
        evidence: Evidence,
    ) -> Proposal:
        sentences = list(map(wording.naming_source, refusals[:_IN_EVIDENCE]))
        if sentences:
            evidence["held_back"] = sentences
        reason = " ".join(
            [f"{len(adopted)} calibrations adopted, {len(refusals)} held back.", *sentences[:_NAMED]]
        )
        if emptied:
            reason += f" {len(emptied)} now have too few labels, so the fleet's calibration serves them."
        if not (adopted or emptied):
            return Proposal(None, reason if refusals else "That source has no fair labels.", evidence)
        # One block of decisions has one list of levels, so a source that cannot follow an edit joins the fleet.
        after = {**self.serving.deployments, **adopted}
        pfa = after[None].calibration.pfa
        after = {scope: d for scope, d in after.items() if scope not in emptied and d.calibration.pfa == pfa}
        if adopted.keys() - after.keys():
            return Proposal(
                None, f"The levels were edited, and the fleet's must follow first. {reason}", evidence
            )
        return Proposal(self.serving.succeeded_by(after, self.fitter.method), reason, evidence)


def replaced(serving: Version, source: Scope) -> int:
    """The version that served before the present calibration, of one source or of any, was first adopted."""
    current = serving.deployments.values() if source is None else [serving.regular(source)]
    if number := max(deployment.made for deployment in current) - 1:
        return number
    advice = " To end its lift, roll back --to 1." * bool(serving.lifts)
    raise StreamdetError(
        f"This is the first calibration, so there is none to go back to.{advice}", "no_match"
    )


def rolled_back(serving: Version, target: Version, source: Scope) -> Version:
    """A person chose it, so what it restores is an anchor for the gate."""
    restored = {scope: replace(deployment, anchor=None) for scope, deployment in target.deployments.items()}
    if source is None:
        return serving.succeeded_by(restored, target.method, ending=serving.stand_ins)
    if target.pfa != serving.pfa:
        raise StreamdetError(
            f"Version {target.number} has other levels, so only all sources can go back to it."
        )
    others = {scope: deployment for scope, deployment in serving.deployments.items() if scope != source}
    own = {scope: deployment for scope, deployment in restored.items() if scope == source}
    return serving.succeeded_by(others | own, serving.method, ending=[source])
