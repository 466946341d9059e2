"""The likelihood ratio straight from a classifier: LightGBM's log odds, less those of the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

import streamdet
from streamdet_boosted.forest import Forest


@dataclass(frozen=True)
class BoostedModel:
    text: str  # LightGBM's own model format.
    forest: Forest
    prior_log_odds: float
    min_leaf: int | None = None  # Not saved.

    def score(self, X: np.ndarray) -> np.ndarray:
        return self.forest.predict(X) - self.prior_log_odds

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "text": np.frombuffer(self.text.encode(), np.uint8),
            "prior_log_odds": np.array(self.prior_log_odds),
        }

    @property
    def fold_options(self) -> dict[str, int | None]:
        return {"min_leaf": self.min_leaf}


class Boosted:
    api_version = 1

    def fit(
        self,
        nontargets: np.ndarray,
        targets: np.ndarray,
        *,
        rng: np.random.Generator,
        trees: int = 100,
        leaves: int = 31,
        learning_rate: float = 0.1,
        min_leaf: int | None = None,
    ) -> BoostedModel:
        if min_leaf is None:
            min_leaf = max(1, min(20, len(nontargets) // 2, len(targets) // 2))
        if not (trees >= 1 and 2 <= leaves <= 1024 and 0 < learning_rate <= 1 and min_leaf >= 1):
            raise streamdet.StreamdetError(
                "boosted needs trees and min_leaf of at least 1, leaves from 2 to 1024, "
                "and a learning_rate above 0 and at most 1."
            )
        import lightgbm

        settings = {
            "objective": "binary",
            "num_leaves": leaves,
            "max_depth": leaves.bit_length() + 3,  # Scoring takes a step for each level of the deepest tree.
            "learning_rate": learning_rate,
            "min_data_in_leaf": min_leaf,
            "lambda_l2": 1.0,  # Without it, a leaf that holds only a rare class takes a huge value.
            "use_missing": False,
            "seed": int(rng.integers(2**31)),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,  # Folds run in parallel already.
            "verbosity": -1,
        }
        labels = np.repeat([0, 1], [len(nontargets), len(targets)])
        rows = lightgbm.Dataset(np.concatenate([nontargets, targets]), labels)
        text = lightgbm.train(settings, rows, trees).model_to_string()
        return BoostedModel(text, Forest.parse(text), float(np.log(len(targets) / len(nontargets))), min_leaf)

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> BoostedModel:
        try:
            text = arrays["text"].tobytes().decode()
            prior_log_odds = float(np.asarray_chkfinite(arrays["prior_log_odds"]).item())
            return BoostedModel(text, Forest.parse(text), prior_log_odds)
        except (KeyError, ValueError, OverflowError) as error:
            raise streamdet.StreamdetError(
                f"The saved trees are damaged ({error}). Calibrate again."
            ) from None


@streamdet.hookimpl
def streamdet_densities():
    return {"boosted": Boosted()}
