import numpy as np
import pytest

import streamdet
from tests.support import simulate


@pytest.mark.filterwarnings("error")
def test_a_float32_array_large_enough_for_two_threads_scores_as_float64_does():
    X, y = simulate(0, 300_001, d=16)
    calibration, X = streamdet.calibrate(X[:1000], y[:1000]), X.astype(np.float32)
    X[[5, -1], :2] = np.inf, -np.inf
    np.testing.assert_allclose(calibration.score(X), calibration.score(X.astype(np.float64)), atol=1e-9)
