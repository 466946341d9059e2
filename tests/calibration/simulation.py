"""Many calibrations on simulated Gaussian rows, where the true rates of a linear score are known exactly.

`python -m tests.calibration.simulation` prints the table in docs/method.md.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from streamdet import calibrate


class Setting(NamedTuple):
    nontargets: int
    targets: int
    features: int
    pfa: float
    rho: float = 0.0
    confidence: float | None = None


class Outcome(NamedTuple):
    ratio: float  # The mean true P_FA, over the request.
    exceeded: float  # The share of calibrations whose true P_FA is above the request.
    pfa_covered: float
    pd_covered: float


SETTINGS = {
    "independent": Setting(1000, 300, 8, 0.01),
    "120 features on 700 rows": Setting(500, 200, 120, 0.01),
    "AR(1) at 0.9": Setting(4000, 1000, 8, 0.01, rho=0.9),
    "95 features on 100 rows": Setting(50, 50, 95, 0.05),
    "150 features on 100 rows": Setting(50, 50, 150, 0.05),
    "independent, confidence 0.95": Setting(1000, 300, 8, 0.01, confidence=0.95),
    "120 features, confidence 0.95": Setting(500, 200, 120, 0.05, confidence=0.95),
    "AR(1) at 0.9, confidence 0.95": Setting(4000, 1000, 8, 0.05, rho=0.9, confidence=0.95),
}


def noise(rng, n, d, rho):
    """Stationary AR(1) columns of unit variance."""
    shocks = rng.normal(size=(n, d))
    shocks[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks, axis=0)


def simulate(setting, runs):
    n0, n1, d, pfa, rho, confidence = setting
    shift, y, results = np.full(d, 2.5 / np.sqrt(d)), np.arange(n0 + n1) >= n0, []
    for seed in range(runs):
        X = noise(np.random.default_rng(seed), n0 + n1, d, rho) + y[:, None] * shift
        cal = calibrate(X, y, pfa, confidence=confidence)
        a, (level,) = cal.model.coefficients, cal.levels
        true_pfa, true_pd = ndtr(
            (np.array([0, a @ shift]) + cal.model.intercept - level.threshold) / np.sqrt(a @ a)
        )
        (low, high), (pd_low, pd_high) = level.pfa_interval, level.pd_interval
        results.append(
            (true_pfa / pfa, true_pfa > pfa, low <= true_pfa <= high, pd_low <= true_pd <= pd_high)
        )
    return Outcome(*np.mean(results, axis=0))


if __name__ == "__main__":
    for name, setting in SETTINGS.items():
        ratio, *shares = simulate(setting, 1000)
        rows = f"{setting.nontargets:,} + {setting.targets:,}"
        cells = [
            name,
            rows,
            setting.features,
            f"{setting.pfa:.0%}",
            f"{ratio:.2f}",
            *(f"{s:.1%}" for s in shares),
        ]
        print("|", " | ".join(map(str, cells)), "|")
