"""From labelled rows to a deployment that is ready to serve."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamdet.calibration import DEFAULT_PFA, Calibration, calibrate
from streamdet.calibration.choosing import Comparison, compare
from streamdet.calibration.glitches import Glitches, code_table
from streamdet.calibration.levels import affordable, nearest
from streamdet.calibration.walk import Choice
from streamdet.densities.registry import installed
from streamdet.errors import StreamdetError
from streamdet.learning.alarm_threshold import alarm_threshold
from streamdet.learning.repairs import Draft, Known, repaired
from streamdet.model.deployment import Deployment, targets_behind_pd
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.rows import Rows
from streamdet.model.settings import Method, Settings, changed
from streamdet.model.version import Scope
from streamdet.policy import POLICY, Policy
from streamdet.text import quoted

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Fitter:
    features: Sequence[str]
    method: Method
    rolling: bool = False  # Whether the rows come from the buffer, whose newest say most about tomorrow.
    executor: Executor | None = None
    progress: Callable[[int, int], None] | None = None
    policy: Policy = POLICY
    known: Mapping[Scope, Known] = field(default_factory=dict)
    normal: str | None = None  # The name of the non-targets, if the targets have kinds.
    dead: tuple[int, ...] = ()  # Features to do without, besides the retired ones.
    forked_map: Mapper | None = None  # If this process may fork, to share a fleet's fits between the cores.

    @cached_property
    def ignored(self) -> tuple[int, ...]:
        retired = self.method.calibration.retired
        if strangers := [name for name in retired if name not in self.features]:
            raise StreamdetError(
                f"calibration.retired names {quoted(strangers)}. The features are {quoted(self.features, 30)}."
            )
        if len(ignored := {*self.dead, *map(list(self.features).index, retired)}) == len(self.features):
            raise StreamdetError("calibration.retired leaves no feature.")
        return tuple(sorted(ignored))

    @classmethod
    def first(cls, features: Sequence[str], settings: Settings, executor: Executor | None = None) -> Self:
        """For version 1."""
        known: dict[Scope, Known] = {None: Known(missing=settings.data.missing)}
        return cls(features, settings.method, executor=executor, known=known, normal=settings.data.normal)

    def fit(self, rows: Rows, scope: Scope = None) -> Deployment:
        return self.deploy(self.draft(rows, scope))

    def adopt(self, calibration: Calibration, rows: Rows, scope: Scope = None) -> Deployment:
        """A calibration made elsewhere. It is given the known codes, and its limits are learnt from sound rows."""
        known = self.known_of(scope)
        if tables := [own for own in (calibration.codes, known.codes_in(rows)) if own is not None]:
            calibration = replace(calibration, codes=code_table(list(np.vstack(tables))))
        rows = rows.with_lead_in() if calibration.memory else rows
        draft = repaired(
            Draft(rows.without(self.ignored), self.features, lambda *_: calibration, known=known), self.policy
        )
        if draft.frozen and calibration.nontargets > np.count_nonzero(~rows.y[draft.sound]):
            raise StreamdetError(
                f"The calibration was fitted to rows in which {', '.join(draft.frozen)} stuck. Withdraw those "
                "labels or, if it is meant to hold still that long, install it by force."
            )
        return self.deploy(replace(draft, notes=()))

    def compare(self, rows: Rows) -> Comparison:
        """Of the choices that `auto` leaves open."""
        rows = rows.without(self.ignored)
        asked, counts = self.method.calibration, [int(np.count_nonzero(~rows.y))]
        if asked.per_source:  # Each will have its own centre, and thresholds from its own non-targets.
            shifts, counts = np.zeros(rows.X.shape), []
            for _, own in rows.indexes_by_source():
                counts.append(len(quiet := own[~rows.y[own]]))
                shifts[own] = -np.nanmedian(rows.X[quiet], axis=0) if len(quiet) else 0
            rows = rows.moved(shifts)
        data = rows.labelled(self.features)
        affords = affordable(int(np.median(counts)), asked.pfa, asked.extrapolate)
        given, pfa = Choice(asked.density, asked.memory, asked.unfamiliar), self.method.alarms.pfa
        pfa, options = pfa or nearest(asked.pfa or DEFAULT_PFA), {asked.density: asked.options}
        free, densities = {*asked.left_to_choose}, []
        if self.method.alarms.prior:  # Bayes' rule needs one likelihood ratio.
            free, densities = free - {"unfamiliar"}, [own.name for own in installed()[0] if own.needs_targets]
        return compare(data, pfa, given, free, options, self.executor, self.progress, densities, affords)

    def settled_on(self, choice: Choice) -> Self:
        asked = self.method.calibration
        options = asked.options if choice.density == asked.density else {}
        settled = changed(asked, **choice._asdict(), options=options, auto=False)
        return replace(self, method=changed(self.method, calibration=settled))

    def with_lead_in(self, rows: Rows) -> Rows:
        return rows.with_lead_in() if self.method.calibration.memory else rows

    def draft(self, rows: Rows, scope: Scope = None) -> Draft:
        rows = self.with_lead_in(rows).without(self.ignored)
        return repaired(
            Draft(rows, self.features, self._calibrate, self.rolling, self.known_of(scope)), self.policy
        )

    def known_of(self, scope: Scope) -> Known:
        known = self.known.get(scope) or self.known.get(None) or Known()
        if known.stuck_after is None or not self.ignored:
            return known
        ignored = np.isin(np.arange(len(self.features)), self.ignored)
        return known._replace(stuck_after=np.where(ignored, np.inf, known.stuck_after))

    def deploy(self, draft: Draft) -> Deployment:
        calibration, rows, period_s = draft.finished(), draft.rows, draft.rows.period_s()
        calibration = replace(calibration, ignored=self.ignored) if self.ignored else calibration
        targets = targets_behind_pd(calibration, draft.lent_targets)
        alarm = alarm_threshold(calibration, rows, period_s, self.method, targets, self.rolling)
        limits = FeatureLimits.learn(rows[draft.sound], draft.known.stuck_after)
        if memory := calibration.composite and calibration.composite.memory:
            limits = limits.free_to_drift(memory.wandering)
        probe = limits.probe(calibration)
        return Deployment(
            calibration, alarm, limits, period_s, rows.groups(), draft.lent_targets is not None, probe
        )

    def _calibrate(self, rows: Rows, glitches: Glitches) -> Calibration:
        settings = self.method.calibration
        return calibrate(
            rows.samples,
            rows.y if self.normal is None and not rows.classes else rows.kinds,
            settings.pfa or None,
            settings.k,
            settings.confidence,
            settings.density,
            options=settings.options,
            features=self.features,
            sources=rows.source if len(rows.source_names) > 1 else None,
            normal=self.normal,
            memory=settings.memory,
            unfamiliar=settings.unfamiliar,
            extrapolate=settings.extrapolate,
            recent=self.rolling,
            glitches=glitches,
            executor=self.executor,
            progress=self.progress,
        )
