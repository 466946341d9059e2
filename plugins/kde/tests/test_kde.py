import tracemalloc

import numpy as np
from streamdet_kde import Kde

from streamdet.testing import parametrize_with_checks, run_check


@parametrize_with_checks("kde")
def test_contract(check):
    check()


def test_held_out_equals_refit_when_rows_outnumber_kernels():
    assert run_check("kde", "held_out_equals_refit", {"max_kernels": 25}).result == "passed"


def test_scores_equal_the_plain_sum_of_kernels():
    rng = np.random.default_rng(0)
    nontargets, targets, X = rng.normal(size=(300, 2)), rng.normal(1, size=(50, 2)), rng.normal(size=(500, 2))
    model = Kde().fit(nontargets, targets, rng=rng)

    def density(rows):
        return np.exp(-(((X[:, None] - rows) * model.gain) ** 2).sum(axis=2) / 2).mean(axis=1)

    np.testing.assert_allclose(model.score(X), np.log(density(targets) / density(nontargets)), atol=1e-9)


def test_memory_does_not_grow_with_rows_times_kernels():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100_000, 2))
    model = Kde().fit(rows, rows + 1, rng=rng)
    tracemalloc.start()
    model.score(rows[:2000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # All 2,000 x 4,000 kernel values would take 64 MB.
