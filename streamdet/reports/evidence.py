"""What a calibration's held-out scores show. Its size does not grow with the rows or the features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdet.calibration import Calibration
from streamdet.calibration.centred import Centred
from streamdet.densities.contract import Floats, Linear
from streamdet.model.deployment import Deployment
from streamdet.model.feature_limits import FeatureLimits
from streamdet.reports import scales
from streamdet.reports.plot import Plot
from streamdet.text import normal_range, percent, reading

_CURVE_POINTS, _MOST_BINS, _FEATURES = 300, 70, 20
_TRIMMED = 0.001  # The share of each class, at each end, that the score axis need not hold.


class Feature(NamedTuple):
    name: str
    median: str
    normal: str
    flat: bool  # Whether its normal range is one value.
    coefficient: float | None = None
    effect: float | None = None


@dataclass(frozen=True)
class Evidence:
    """For templates/evidence.html."""

    deployment: Deployment
    curve: Plot
    scores: Plot
    off_axis: int
    features: list[Feature]

    @property
    def has_curve(self) -> bool:
        return not isinstance(self.deployment.calibration.model, Centred)

    @classmethod
    def of(cls, deployment: Deployment) -> Evidence:
        calibration = deployment.calibration
        held_out, labels = calibration.held_out, calibration.labels
        classes = [np.sort(held_out[rows & ~np.isnan(held_out)]) for rows in (~labels, labels)]
        shown = [own[(cut := int(_TRIMMED * len(own))) : len(own) - cut] for own in classes]
        nontargets, targets = classes
        thresholds = [*calibration.thresholds, deployment.alarm.threshold]
        axis = scales.scores(nontargets, np.concatenate(shown), thresholds)
        curve = (
            _roc(deployment, nontargets, np.sort(calibration.target_scores))
            if calibration.targets
            else _tail(deployment, nontargets, axis)
        )
        return cls(
            deployment,
            curve,
            _histograms(deployment, nontargets, targets, axis),
            int(np.count_nonzero((held_out < axis.low) | (held_out > axis.high))),
            _features(calibration, deployment.limits),
        )


def _share_above(ordered: Floats, thresholds: Floats) -> Floats:
    return 1 - ordered.searchsorted(thresholds, "right") / len(ordered)


def _sweep(nontargets: Floats) -> tuple[Floats, Floats]:
    """Thresholds evenly spread in log P_FA, falling, and the P_FA of each."""
    ranks = np.unique(np.geomspace(1, len(nontargets), _CURVE_POINTS).round().astype(int))
    thresholds = nontargets[-ranks]
    return thresholds, _share_above(nontargets, thresholds)


def _pfa_axis(deployment: Deployment) -> scales.Scale:
    strictest = min(deployment.calibration.levels[-1].pfa, deployment.alarm.pfa)
    return scales.rates(min(2 / deployment.calibration.nontargets, strictest / 2))


def _roc(deployment: Deployment, nontargets: Floats, targets: Floats) -> Plot:
    calibration, alarm, axis = deployment.calibration, deployment.alarm, _pfa_axis(deployment)
    plot = Plot(axis, "false-alarm rate", scales.linear(0, 1, scales.as_percent), "detection rate")
    chance = np.geomspace(axis.low, 1, 60)
    plot.line("faint", chance, chance)
    if not isinstance(calibration.model, Centred):
        thresholds, pfa = _sweep(nontargets)
        pfa, pd = np.append(pfa, 1), np.append(_share_above(targets, thresholds), 1)
        plot.line("nontarget curve", pfa[pfa >= axis.low], pd[pfa >= axis.low])
        plot.keys["nontarget curve"] = "every threshold"
    for level in calibration.levels:
        assert level.pd is not None and level.pd_interval
        plot.line("unsure", level.pfa_interval, level.pd)
        plot.line("unsure", level.pfa, level.pd_interval)
        plot.point("ink", level.pfa, level.pd, percent(level.pfa))
    plot.keys |= {"faint": "chance", "ink point": "levels"}
    if alarm.pd is not None:
        plot.point("alarm", alarm.pfa, alarm.pd, percent(alarm.pfa))
        plot.keys["alarm point"] = "alarm threshold"
    return plot


def _tail(deployment: Deployment, nontargets: Floats, axis: scales.Scale) -> Plot:
    plot = Plot(axis, axis.label("threshold"), _pfa_axis(deployment), "false-alarm rate")
    thresholds, pfa = _sweep(nontargets)
    if (within := (axis.low <= thresholds) & (thresholds <= axis.high) & (pfa > 0)).any():
        plot.line("nontarget curve", thresholds[within], pfa[within])
    for level in deployment.calibration.levels:
        plot.line("unsure", level.threshold, level.pfa_interval)
        plot.point("ink", level.threshold, level.pfa, percent(level.pfa))
    plot.point("alarm", deployment.alarm.threshold, deployment.alarm.pfa, percent(deployment.alarm.pfa))
    plot.keys |= {
        "nontarget curve": "every threshold",
        "ink point": "levels",
        "alarm point": "alarm threshold",
    }
    return plot


def _histograms(deployment: Deployment, nontargets: Floats, targets: Floats, axis: scales.Scale) -> Plot:
    classes = {kind: own for kind, own in (("nontarget", nontargets), ("target", targets)) if len(own)}
    bins = int(np.clip(2 * np.sqrt(min(map(len, classes.values()))), 30, _MOST_BINS))
    shares = {kind: np.histogram(axis(own), bins, (0, 1))[0] / len(own) for kind, own in classes.items()}
    height = scales.linear(0, 1.05 * max(own.max() for own in shares.values()), scales.as_percent)
    plot = Plot(axis, axis.label("score"), height, "share of the class")
    for kind, own in classes.items():
        plot.bars(kind, shares[kind])
        plot.keys[f"area {kind}"] = f"{len(own):,} {'targets' if kind == 'target' else 'non-targets'}"
    for level in deployment.calibration.levels:
        plot.vertical("ink dashed", level.threshold, percent(level.pfa))
    plot.vertical("alarm curve", deployment.alarm.threshold, percent(deployment.alarm.pfa))
    plot.keys |= {"ink dashed": "levels", "alarm curve": "alarm threshold"}
    return plot


def _features(calibration: Calibration, normal: FeatureLimits) -> list[Feature]:
    """The first few or, of a linear model, the strongest."""
    flat = normal.low == normal.high

    def feature(i: int, *weights: float) -> Feature:
        ends = float(normal.low[i]), float(normal.high[i])
        median = reading(normal.centre[i], *ends)
        return Feature(calibration.features[i], median, normal_range(*ends), flat[i], *weights)

    if not isinstance(calibration.model, Linear):
        return list(map(feature, range(min(len(flat), _FEATURES))))
    coefficients = np.ravel(calibration.model.coefficients)
    # A feature that moves only in targets may be the best of all. Its limits are three of its ranges apart.
    ranges = np.where(flat, (normal.ceiling - normal.floor) / 3, normal.high - normal.low)
    effects = coefficients * ranges + 0.0  # Adding 0 turns -0 into 0.
    strongest = np.argsort(-abs(effects), kind="stable")[:_FEATURES].tolist()
    return [feature(i, coefficients[i], effects[i]) for i in strongest]
