import json
from pathlib import Path

import numpy as np
import pytest

import streamdet

y = np.arange(1200) % 4 == 0
X = (np.random.default_rng(0).normal(size=(1200, 3)) * np.where(y, 3, 1)[:, None]).round(4)


@pytest.fixture(autouse=True)
def rows(tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.column_stack([X, y]), "%g", ",", header="a,b,c,label", comments="")


def test_the_ranking_holds_what_calibrate_finds_and_a_failure_stops_nothing(cli):
    wrong = Path(__file__).with_name("wrong.py")
    flags = ["--density", "lda,scores_each_row,kde", "--plugin", wrong, "--option", "bandwidth=0.8", "--json"]
    result = json.loads(cli("compare", "rows.csv", "--pfa", "0.2,2%", *flags).stdout)
    kde, lda = result["densities"]
    assert (result["ranked_at_pfa"], kde["density"], lda["density"]) == (0.02, "kde", "lda")
    expected = streamdet.calibrate(X, y, [0.2, 0.02], density="kde", options={"bandwidth": 0.8})
    assert [level["pd"] for level in kde["levels"]] == [level.pd for level in expected.levels]
    assert lda["samples_per_s"] > 0
    assert "shape" in result["failed"]["scores_each_row"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pfa", "0.0001"], "non-targets"),
        (["--option", "colour=red"], 'option "colour"'),
        (["--no-label"], "no row is labelled"),
        (["--density", "ldq"], "Installed: lda"),
    ],
)
def test_what_cannot_be_ranked_is_one_error(cli, flags, message):
    done = cli("compare", "rows.csv", *flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-1].count(message) >= 1
    assert "Traceback" not in done.stderr
