"""From labelled rows to an immutable Calibration: folds, thresholds and intervals."""

from streamdet.calibration.fitting import calibrate
from streamdet.calibration.folds import fold_size, refit_held_out
from streamdet.calibration.inputs import as_labels, as_samples
from streamdet.calibration.levels import DEFAULT_PFA, Level, find_levels, nontargets_needed
from streamdet.calibration.rates import Rate
from streamdet.calibration.result import Calibration
from streamdet.calibration.scoring import Scorer

__all__ = [
    "DEFAULT_PFA",
    "Calibration",
    "Level",
    "Rate",
    "Scorer",
    "as_labels",
    "as_samples",
    "calibrate",
    "find_levels",
    "fold_size",
    "nontargets_needed",
    "refit_held_out",
]
