"""Each check holds a density to one promise, on seeded simulated data, and says how it was broken."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdet.calibration import calibrate
from streamdet.calibration.scoring import read_only
from streamdet.densities.contract import Density, FastHeldOut, Floats, Linear, Model, Tuned

_MIXING = np.array([[1.0, 0.5, 0.0], [0.0, 1.0, -0.3], [0.0, 0.0, 1.0]])
_UNITS, _OFFSETS = np.array([1.0, 50.0, 0.02]), np.array([0.0, 1000.0, -1.0])


class NotApplicable(Exception):
    """The check is of an optional member that this density does not have."""


@dataclass(frozen=True)
class Subject:
    density: Density
    options: Mapping[str, Any]

    def fit(self, nontargets: Floats, targets: Floats, **kept: Any) -> Model:
        options = {**self.options, **kept}
        return self.density.fit(nontargets, targets, rng=np.random.default_rng(0), **options)


def scores_each_row(subject: Subject) -> None:
    """The score of n rows is n finite float64 numbers."""
    model = subject.fit(*_simulated())
    for rows in (1, 3, 40):
        scores = model.score(_probes()[:rows])
        _require(isinstance(scores, np.ndarray), f"score returned a {type(scores).__name__}, not an array")
        _require(scores.shape == (rows,), f"{rows} rows gave scores of shape {scores.shape}, not ({rows},)")
        _require(scores.dtype == np.float64, f"the scores are {scores.dtype}, not float64")
        _require(np.isfinite(scores).all(), "ordinary rows have scores that are NaN or infinite")


def targets_score_higher(subject: Subject) -> None:
    """Of a new target and a new non-target, the target usually scores higher."""
    model = subject.fit(*_simulated())
    nontargets, targets = map(model.score, _simulated(seed=1))
    share = np.mean(targets[:, None] > nontargets)
    _require(share > 0.6, f"the target scored higher in only {share:.0%} of pairs; is the sign reversed?")


def batch_equals_single(subject: Subject) -> None:
    """A row's score does not depend on the rows that it comes with."""
    model, X = subject.fit(*_simulated()), _probes()
    alone = np.concatenate([model.score(X[i : i + 1]) for i in range(len(X))])
    _require_same(model.score(X), alone, "in a batch and alone")


def saving_round_trips(subject: Subject) -> None:
    """`to_arrays` gives named numeric arrays, from which `from_arrays` makes the same model."""
    model = subject.fit(*_simulated())
    arrays = {}
    for name, value in model.to_arrays().items():
        array = arrays[name] = np.array(value)
        _require(isinstance(name, str), f"the array name {name!r} is not text")
        _require(array.dtype.kind in "biuf", f'"{name}" is {array.dtype}; save numbers, and text as uint8')
        array.setflags(write=False)
    loaded = subject.density.from_arrays(arrays)
    _require_same(model.score(_probes()), loaded.score(_probes()), "before and after saving")


def inputs_are_not_modified(subject: Subject) -> None:
    """`fit` and `score` leave their arrays as they were."""
    originals = (*_simulated(), _probes())
    nontargets, targets, X = copies = [array.copy() for array in originals]
    subject.fit(nontargets, targets).score(X)
    for name, original, copy in zip(("nontargets", "targets", "X"), originals, copies, strict=True):
        _require(np.array_equal(original, copy), f"{name} was changed in place; work on a copy")


def seeded_fits_repeat(subject: Subject) -> None:
    """All of a fit's randomness comes from `rng`."""
    first, second = (subject.fit(*_simulated()).score(_probes()) for _ in range(2))
    _require_same(first, second, "in two fits with the same rng")


def finite_in_the_tails(subject: Subject) -> None:
    """A wild sample still has a finite score: it is the one that most needs judging."""
    model = subject.fit(*_simulated())
    directions = np.concatenate([np.eye(3), -np.eye(3), np.ones((1, 3))]) * _UNITS
    for distance in (10, 1e3, 1e6, 1e12):
        scores = model.score(read_only(_OFFSETS + distance * directions))
        problem = f"a score {distance:g} standard deviations out is not finite; stay in log space"
        _require(np.isfinite(scores).all(), problem)


def copes_with_a_constant_feature(subject: Subject) -> None:
    """A stuck sensor does not stop the fit or spoil the scores."""
    nontargets, targets, X = (read_only(np.insert(A, 1, 7.0, axis=1)) for A in (*_simulated(), _probes()))
    scores = subject.fit(nontargets, targets).score(X)
    _require(np.isfinite(scores).all(), "the scores are not finite; is a spread of 0 being divided by?")


def can_be_sent_to_workers(subject: Subject) -> None:
    """The density and its model can be pickled, as parallel folds need."""
    model = subject.fit(*_simulated())
    try:
        _, copy = pickle.loads(pickle.dumps((subject.density, model)))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(f"{error}; define classes and functions at the top of the module") from None
    _require_same(model.score(_probes()), copy.score(_probes()), "before and after pickling")


def coefficients_give_the_score(subject: Subject) -> None:
    """A model with `coefficients` and `intercept` scores as they say."""
    model, X = subject.fit(*_simulated()), _probes()
    if not isinstance(model, Linear):
        raise NotApplicable("the model is not linear")
    _require_same(model.score(X), X @ model.coefficients + model.intercept, "from score and the coefficients")


def held_out_equals_refit(subject: Subject) -> None:
    """A fast `held_out` gives what refitting without each fold gives."""
    if not isinstance(subject.density, FastHeldOut):
        raise NotApplicable("the density has no held_out, so each fold is refitted")
    classes = _simulated(60, 40)
    model = subject.fit(*classes)
    kept = model.fold_options if isinstance(model, Tuned) else {}
    for k in ((1, 1), (7, 3), (30, 20)):
        fast = subject.density.held_out(model, *classes, k)
        for label, rows in enumerate(classes):
            slow = []
            for start in range(0, len(rows), k[label]):
                fold, rest = slice(start, start + k[label]), list(classes)
                rest[label] = read_only(np.delete(rows, fold, axis=0))
                slow.append(subject.fit(*rest, **kept).score(rows[fold]))
            where = f"from held_out and refits at k = {k[label]}"
            _require_same(fast[label], np.concatenate(slow), where, 1e-6)


def pfa_holds(subject: Subject) -> None:
    """Calibrated for 5% false alarms, the density gives no more than chance allows on new non-targets."""
    classes = _simulated(1500, 300)
    X, y = np.concatenate(classes), np.repeat([0, 1], [len(rows) for rows in classes])
    calibration = calibrate(X, y, [0.05], density=subject.density, options=subject.options)
    achieved = calibration.detect(_simulated(10_000, 0, seed=1)[0], pfa=0.05).mean()
    # The threshold's and the count's sampling errors come to 0.6%; the limit is four of those above 5%.
    problem = f"asked for 5% false alarms and got {achieved:.1%}; do the folds learn from the rows left out?"
    _require(achieved <= 0.074, problem)


CHECKS: Mapping[str, Callable[[Subject], None]] = {
    check.__name__: check
    for check in (
        scores_each_row,
        targets_score_higher,
        batch_equals_single,
        saving_round_trips,
        inputs_are_not_modified,
        seeded_fits_repeat,
        finite_in_the_tails,
        copes_with_a_constant_feature,
        can_be_sent_to_workers,
        coefficients_give_the_score,
        held_out_equals_refit,
        pfa_holds,
    )
}


def _simulated(nontargets: int = 300, targets: int = 150, seed: int = 0) -> tuple[Floats, Floats]:
    """Correlated Gaussians in unlike units. The targets are shifted and wider."""
    rng = np.random.default_rng(seed)
    z0, z1 = rng.normal(size=(nontargets, 3)), rng.normal(1.5, 1.5, size=(targets, 3))
    return read_only(z0 @ _MIXING * _UNITS + _OFFSETS), read_only(z1 @ _MIXING * _UNITS + _OFFSETS)


def _probes() -> Floats:
    return read_only(np.concatenate(_simulated(20, 20, seed=2)))


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)


def _require_same(a: Floats, b: Floats, where: str, tolerance: float = 1e-8) -> None:
    _require(np.shape(a) == np.shape(b), f"the scores {where} have shapes {np.shape(a)} and {np.shape(b)}")
    same = np.allclose(a, b, rtol=tolerance, atol=tolerance)
    _require(same, f"the scores {where} differ by up to {np.abs(np.subtract(a, b)).max():.3g}")
