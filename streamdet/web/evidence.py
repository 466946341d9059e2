"""What a calibration's held-out scores show. A card's size does not grow with the rows or the features."""

import numpy as np

from streamdet.calibration import Calibration
from streamdet.calibration.centred import Centred
from streamdet.densities.contract import Floats, Linear
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.settings import DEFAULT_ALARM_PFA
from streamdet.model.version import nearest_level
from streamdet.text import level_name, normal_range, percent, percent_range, reading
from streamdet.web import scales
from streamdet.web.markup import Html, card, muted, name, notices, table
from streamdet.web.plot import Plot, gauge

_CURVE_POINTS, _MOST_BINS, _FEATURES = 300, 70, 20
_TRIMMED = 0.001  # The share of each class, at each end, that the score axis need not hold.


def evidence(calibration: Calibration, normal: FeatureLimits | None) -> list[Html]:
    held_out, labels = calibration.held_out, calibration.labels
    nontargets, targets = (np.sort(held_out[rows & ~np.isnan(held_out)]) for rows in (~labels, labels))
    shown = []
    for scores in (nontargets, targets):
        cut = int(_TRIMMED * len(scores))
        shown.append(scores[cut : len(scores) - cut])
    axis = scales.scores(nontargets, np.concatenate(shown), calibration.thresholds)
    return [
        _roc(calibration, nontargets, targets)
        if calibration.targets
        else _tail(calibration, nontargets, axis),
        _histograms(calibration, nontargets, targets, axis),
        _levels(calibration),
        *([_kinds(calibration)] if calibration.classes and calibration.classes.members() else []),
        *([_features(calibration, normal)] if normal else []),
    ]


def share_above(ordered: Floats, thresholds: Floats) -> Floats:
    return 1 - ordered.searchsorted(thresholds, "right") / len(ordered)


def _sweep(nontargets: Floats) -> tuple[Floats, Floats]:
    """Thresholds evenly spread in log P_FA, falling, and the P_FA of each."""
    ranks = np.unique(np.geomspace(1, len(nontargets), _CURVE_POINTS).round().astype(int))
    thresholds = nontargets[-ranks]
    return thresholds, share_above(nontargets, thresholds)


def _pfa_axis(calibration: Calibration) -> scales.Scale:
    return scales.rates(min(2 / calibration.nontargets, calibration.levels[-1].pfa / 2))


def _roc(calibration: Calibration, nontargets: Floats, targets: Floats) -> Html:
    axis, pd_axis = _pfa_axis(calibration), scales.linear(0, 1, scales.as_percent)
    plot = Plot(axis, "false-alarm probability", pd_axis, "detection probability")
    chance = np.geomspace(axis.low, 1, 60)
    plot.line("faint", chance, chance)
    note = "Bars are 95% intervals. A level is under the curve where its threshold leaves a margin."
    if isinstance(calibration.model, Centred):
        note = (
            "This source has too few targets for a curve. Its levels show the fleet's detection probability."
        )
    else:
        thresholds, pfa = _sweep(nontargets)
        pfa, pd = np.append(pfa, 1), np.append(share_above(targets, thresholds), 1)
        plot.line("nontarget curve", pfa[pfa >= axis.low], pd[pfa >= axis.low])
        plot.key("nontarget", "every threshold")
    for level in calibration.levels:
        assert level.pd is not None and level.pd_interval
        plot.line("ink", level.pfa_interval, [level.pd] * 2)
        plot.line("ink", [level.pfa] * 2, level.pd_interval)
        plot.mark(level.pfa, level.pd, level_name(vars(level)), f"detects {percent(level.pd)}")
    plot.key("ink", "levels")
    plot.key("faint", "chance")
    return card("ROC curve", plot.html(), note=note, half=True)


def _tail(calibration: Calibration, nontargets: Floats, axis: scales.Scale) -> Html:
    plot = Plot(axis, axis.label("threshold"), _pfa_axis(calibration), "false-alarm probability")
    thresholds, pfa = _sweep(nontargets)
    within = (axis.low <= thresholds) & (thresholds <= axis.high) & (pfa > 0)
    plot.line("nontarget curve", thresholds[within], pfa[within])
    for level in calibration.levels:
        plot.line("ink", [level.threshold] * 2, level.pfa_interval)
        tip = f"threshold {level.threshold:.4g}"
        plot.mark(level.threshold, level.pfa, level_name(vars(level)), tip, above=True)
    plot.key("nontarget", "every threshold")
    plot.key("ink", "levels")
    note = "With no labelled targets there is no ROC curve, and the detection probability is unknown."
    return card("False alarms by threshold", plot.html(), note=note, half=True)


def _histograms(calibration: Calibration, nontargets: Floats, targets: Floats, axis: scales.Scale) -> Html:
    classes = {kind: own for kind, own in (("nontarget", nontargets), ("target", targets)) if len(own)}
    bins = int(np.clip(2 * np.sqrt(min(map(len, classes.values()))), 30, _MOST_BINS))
    shares = {kind: np.histogram(axis(own), bins, (0, 1))[0] / len(own) for kind, own in classes.items()}
    height = scales.linear(0, 1.05 * max(own.max() for own in shares.values()), scales.as_percent)
    plot = Plot(axis, axis.label("score"), height, "share of the class")
    for kind, own in classes.items():
        plot.histogram(kind, shares[kind])
        plot.key(kind, f"{len(own):,} {'targets' if kind == 'target' else 'non-targets'}")
    plot.verticals("ink dashed", [(level.threshold, level_name(vars(level))) for level in calibration.levels])
    plot.key("ink", "thresholds")
    note = "Each row was scored by a model fitted without it and its neighbours."
    if beyond := sum(np.count_nonzero((own < axis.low) | (own > axis.high)) for own in classes.values()):
        note += f" The end bars include {beyond:,} beyond the axis."
    return card("Held-out scores", plot.html(), note=note, half=True)


def _levels(calibration: Calibration) -> Html:
    rows = []
    for number, level in enumerate(calibration.levels, 1):
        pfa = level_name(vars(level)), muted(percent_range(level.pfa_interval))
        pd = percent(level.pd), muted(percent_range(level.pd_interval))
        rows.append([number, *pfa, f"{level.threshold:.4g}", *pd])
    quiet = calibration.levels[0].false_alarms
    note = f"Folds hold {calibration.k[0]:,} consecutive non-targets."
    if quiet.effective_total < 0.95 * quiet.total:
        note += (
            f" Neighbouring rows are alike, so the intervals count the {quiet.total:,} non-targets "
            f"as {quiet.effective_total:,.0f} independent ones."
        )
    if calibration.confidence:
        note += f" Each threshold holds its rate with {percent(calibration.confidence)} confidence."
    header = ["level", ">P_FA", "95% interval", ">threshold", ">P_D", "95% interval"]
    return card("Levels", table(header, rows), notices(calibration.notes), note=note)


def _kinds(calibration: Calibration) -> Html:
    level = nearest_level(calibration, DEFAULT_ALARM_PFA)
    rows = [
        [name(kind), f"{rate.total:,}", percent(rate.value), muted(percent_range(rate.interval))]
        for kind, rate in calibration.detections_by_kind(level.threshold).items()
    ]
    note = (
        f"Held out, at P_FA {level_name(vars(level))}. They say nothing of kinds that have not been labelled."
    )
    return card("Kinds", table(["kind", ">targets", ">P_D", "95% interval"], rows), note=note)


def _features(calibration: Calibration, normal: FeatureLimits) -> Html:
    names, count = calibration.features, len(calibration.features)
    ranges = list(zip(normal.low.tolist(), normal.high.tolist(), strict=True))
    note = "A normal range holds 99% of the non-targets. "
    if not isinstance(calibration.model, Linear):
        rows = [
            [name(names[i]), reading(normal.centre[i], *ranges[i]), normal_range(*ranges[i])]
            for i in range(min(count, _FEATURES))
        ]
        note += (
            "This model has no one coefficient for each feature; each alarm names the features that drove it."
        )
        heading = "Features" if count <= _FEATURES else f"Features: the first {_FEATURES} of {count:,}"
        return card(heading, table(["feature", ">median", "normal range"], rows), note=note)

    coefficients, flat = np.ravel(calibration.model.coefficients), normal.low == normal.high
    # A feature that moves only in targets may be the best of all. Its limits are three of its ranges apart.
    widths = np.where(flat, (normal.ceiling - normal.floor) / 3, normal.high - normal.low)
    effects = coefficients * widths + 0.0
    order = np.argsort(-abs(effects), kind="stable")[:_FEATURES]
    largest = abs(effects[order[0]]) or 1.0
    rows = []
    for i in order:
        bar = gauge("target" if effects[i] > 0 else "nontarget", 0.5, 0.5 + effects[i] / largest / 2)
        figures = f"{effects[i]:+.3g}", f"{coefficients[i]:.4g}"
        rows.append([name(names[i]), bar, *figures, muted(normal_range(*ranges[i]))])
    note += "The effect is how far the score moves as a feature rises through that range, whatever its units."
    if flat[order].any():
        note += " Where the range is one value, that of all the rows stands in."
    heading = "Coefficients" + (f": the {_FEATURES} strongest of {count:,}" if count > _FEATURES else "")
    return card(heading, table(["feature", "", ">effect", ">coefficient", "normal range"], rows), note=note)
