import re

import lightgbm
import numpy as np
import pytest
from streamdet_boosted import Boosted

import streamdet
from streamdet.testing import parametrize_with_checks


@parametrize_with_checks("boosted", trees=30)
def test_contract(check):
    check()


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    return Boosted().fit(
        rng.normal(size=(4000, 2)), rng.normal(1, size=(400, 2)), rng=rng, trees=40, leaves=8
    )


def test_the_trees_score_as_lightgbm_does(model):
    on_the_splits = np.repeat(model.forest.threshold, 2).reshape(-1, 2)
    X = np.vstack([np.random.default_rng(1).normal(scale=2, size=(2000, 2)), on_the_splits])
    expected = lightgbm.Booster(model_str=model.text).predict(X, raw_score=True, num_threads=1)
    np.testing.assert_allclose(model.score(X), expected - np.log(0.1), atol=1e-12)


def test_the_score_is_the_likelihood_ratio_whatever_the_class_sizes(model):
    X = np.random.default_rng(1).normal(0.5, 0.5, size=(2000, 2))
    assert abs(np.mean(model.score(X) - (X.sum(axis=1) - 1))) < 0.3  # The prior's log odds are -2.3.


def test_rows_that_allow_no_split_score_zero():
    model = Boosted().fit(np.ones((30, 2)), np.ones((10, 2)), rng=np.random.default_rng(0))
    np.testing.assert_allclose(model.score(np.eye(2)), 0, atol=1e-9)


@pytest.mark.parametrize(
    ("field", "first_value"),
    [
        ("left_child", "0"),
        ("left_child", "99"),
        ("right_child", "-99"),
        ("right_child", "9" * 30),
        ("split_feature", "2"),
        ("split_feature", "-1"),
        ("num_leaves", "1000000000000"),
        ("num_leaves", "0"),
        ("leaf_value", "nan"),
        ("decision_type", "1"),
    ],
)
def test_a_damaged_tree_is_refused(model, field, first_value):
    text = re.sub(rf"\n{field}=\S+", f"\n{field}={first_value}", model.text, count=1)
    with pytest.raises(streamdet.StreamdetError, match="damaged"):
        Boosted().from_arrays(model.to_arrays() | {"text": np.frombuffer(text.encode(), np.uint8)})
