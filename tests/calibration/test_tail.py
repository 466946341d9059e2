import numpy as np
import pytest
from scipy import stats

import streamdet
from streamdet import StreamdetError
from streamdet.calibration import find_levels
from tests.support import run, run_json, simulate, write_csv

TAILS = {
    "Gaussian": stats.norm(),
    "chi-squared": stats.chi2(4),
    "t": stats.t(5),
    "log-normal": stats.lognorm(1),
}


@pytest.mark.parametrize("n", [200, 5000])
@pytest.mark.parametrize("truth", TAILS.values(), ids=TAILS)
def test_twenty_times_beyond_the_data_the_true_rate_is_at_most_twice_the_request(truth, n):
    pfa, draws = 1 / (20 * n), truth.rvs((300, n), random_state=np.random.default_rng(n))
    thresholds = [find_levels(own, own, own[:0], pfa, extrapolate=True)[0].threshold for own in draws]
    assert truth.sf(thresholds).mean() <= 2 * pfa
    assert np.median(thresholds) < 3 * truth.isf(pfa)


def test_it_changes_no_level_that_the_rows_can_show_and_goes_no_further():
    X, y = simulate(0, 2500)
    levels = streamdet.calibrate(X, y, [0.01, 1e-4], extrapolate=True).levels
    assert (levels[0], levels[1].extrapolated) == (streamdet.calibrate(X, y, 0.01).levels[0], True)
    with pytest.raises(StreamdetError, match="estimate it with --extrapolate"):
        streamdet.calibrate(X, y, 1e-4)
    with pytest.raises(StreamdetError, match="needs at least 5000"):
        streamdet.calibrate(X, y, 1e-5, extrapolate=True)
    with pytest.raises(StreamdetError, match="with confidence"):
        streamdet.calibrate(X, y, 1e-4, confidence=0.9, extrapolate=True)


def test_tied_scores_get_a_threshold_above_them_all():
    scores = np.repeat([0.0, 1.0], 500)
    assert find_levels(scores, scores, scores[:0], 1e-4, extrapolate=True)[0].threshold > 1


@pytest.mark.parametrize(
    "asked", [["--pfa", "0.005%"], ["--pfa", "1%", "--budget", "30d"]], ids=["level", "budget"]
)
def test_it_is_marked_wherever_it_is_shown_and_outlasts_a_recalibration(tmp_path, asked):
    file = write_csv(
        tmp_path / "week.csv", *simulate(0, 10_080, separation=4), time=1.7e9 + 60 * np.arange(10_080)
    )
    path = tmp_path / "d"
    assert "--extrapolate" in run("calibrate", file, "--out", path, *asked, status=1).output
    for words in (
        ["calibrate", file, "--out", path, *asked, "--extrapolate"],
        ["backtest", file, *asked, "--extrapolate", "--warmup", "50%", "--every", "20%"],
        ["recalibrate", path, "--force"],
        ["status", path],
        ["report", path, "--out", "-"],
    ):
        assert "(extrapolated)" in run(*words).output or (words[0] == "recalibrate" and "--budget" in asked)
    alarms = run_json("status", path)["alarms"]
    assert (alarms["extrapolated"], alarms["pd"] > 0.95) == (True, True)
    X = simulate(1, 400_000, share=0)[0]
    assert np.mean(streamdet.load(path).score(X) > alarms["threshold"]) <= 2 * alarms["pfa"]
