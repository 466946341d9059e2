import numpy as np

from streamdet.densities.spread import clip_outliers, spread_within


def test_only_a_glitch_is_clipped_and_to_one_range_beyond_the_rest():
    samples = np.column_stack([np.arange(100.0), np.arange(100.0)])
    samples[0, 1] = -9999
    clipped = clip_outliers(samples)
    assert clipped[0, 1] == 1 - (98 - 1)
    assert np.count_nonzero(clipped != samples) == 1


def test_a_feature_with_no_spread_in_either_class_is_given_the_gap_between_them():
    nontargets, targets = np.array([[0.1, 1, -1], [0.1, 1, 1]]), np.array([[0.1, 4, 9], [0.1, 4, 11]])
    assert spread_within(nontargets, targets).tolist() == [0, 3, 1]
