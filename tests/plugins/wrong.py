"""A plugin of deliberately wrong densities. Each is named after the check that it must fail."""

import numpy as np

import streamdet


class Right:
    """Linear, with independent features. It is both density and model, so a fault is one override."""

    api_version = 1

    def fit(self, nontargets, targets, *, rng):
        gap = targets.mean(axis=0) - nontargets.mean(axis=0)
        return self.from_arrays({"weights": gap / (nontargets.var(axis=0) + 1e-12)})

    def from_arrays(self, arrays):
        model = type(self)()
        model.weights = arrays["weights"]
        return model

    def to_arrays(self):
        return {"weights": self.weights}

    def score(self, X):
        return X @ self.weights


class Column(Right):
    def score(self, X):
        return super().score(X)[:, None]


class Reversed(Right):
    def score(self, X):
        return -super().score(X)


class CentresTheBatch(Right):
    def score(self, X):
        return super().score(X - X.mean(axis=0))


class SavesRounded(Right):
    def to_arrays(self):
        return {"weights": self.weights.round(2)}


class SortsInPlace(Right):
    def fit(self, nontargets, targets, *, rng):
        if targets.flags.writeable:
            targets.sort(axis=0)
        return super().fit(nontargets, targets, rng=rng)


class OwnRandomness(Right):
    def fit(self, nontargets, targets, *, rng):
        return super().fit(nontargets, targets[np.random.default_rng().random(len(targets)) < 0.9], rng=rng)


class LeavesLogSpace(Right):
    def score(self, X):
        return np.log(np.exp(super().score(X)))


class DividesBySpread(Right):
    def fit(self, nontargets, targets, *, rng):
        return self.from_arrays(
            {"weights": (targets.mean(axis=0) - nontargets.mean(axis=0)) / nontargets.var(axis=0)}
        )


class HoldsALambda(Right):
    def from_arrays(self, arrays):
        model = super().from_arrays(arrays)
        model.score = lambda X: X @ model.weights
        return model


class WrongIntercept(Right):
    intercept = 1.0
    coefficients = property(lambda self: self.weights)


class HoldsNothingOut(Right):
    def held_out(self, model, nontargets, targets, k):
        return model.score(nontargets), model.score(targets)


class LeaksIntoFolds(Right):
    """Scores remembered non-targets low, and hands that memory to the folds as if it were a bandwidth."""

    seen = ()
    fold_options = property(lambda self: {"seen": self.seen})

    def fit(self, nontargets, targets, seen=None, *, rng):
        model = super().fit(nontargets, targets, rng=rng)
        model.seen = nontargets[:, 0] if seen is None else seen
        return model

    def score(self, X):
        return super().score(X) - 2 * np.isin(X[:, 0], self.seen)


@streamdet.hookimpl
def streamdet_densities():
    return {
        "right": Right(),
        "scores_each_row": Column(),
        "targets_score_higher": Reversed(),
        "batch_equals_single": CentresTheBatch(),
        "saving_round_trips": SavesRounded(),
        "inputs_are_not_modified": SortsInPlace(),
        "seeded_fits_repeat": OwnRandomness(),
        "finite_in_the_tails": LeavesLogSpace(),
        "copes_with_a_constant_feature": DividesBySpread(),
        "can_be_sent_to_workers": HoldsALambda(),
        "coefficients_give_the_score": WrongIntercept(),
        "held_out_equals_refit": HoldsNothingOut(),
        "pfa_holds": LeaksIntoFolds(),
    }
