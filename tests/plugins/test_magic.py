import numpy as np

import streamdet
from streamdet.calibration.cluster import open_executor


def test_every_density_holds_the_rate_and_the_best_finds_a_quarter(data):
    [file] = (data / "magic").glob("*.data")
    table = np.random.default_rng(0).permutation(np.loadtxt(file, delimiter=",", dtype=str))
    X, y, third = table[:, :-1].astype(float), table[:, -1] == "g", len(table) // 3
    pfa, pd = {}, {}
    with open_executor(None, 2) as executor:
        for name in ("lda", "qda", "novelty", "mixture", "kde", "boosted"):
            calibration = streamdet.calibrate(X[third:], y[third:], [0.01], density=name, executor=executor)
            detected = calibration.detect(X[:third], pfa=0.01)
            pfa[name], pd[name] = detected[~y[:third]].mean(), detected[y[:third]].mean()
    assert max(pfa.values()) < 0.015, pfa
    assert max(pd.values()) >= 0.25, pd
