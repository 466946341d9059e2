import numpy as np
import pytest

from streamdet.model.settings import AlarmSettings
from streamdet.stream.alarms import Alarms


def slowly(codes, levels, detected, rule):
    """The rule as the docs state it, one sample at a time."""
    window, quiet, is_open, changes = {}, {}, {}, []
    for row, (code, level, hit) in enumerate(zip(codes.tolist(), levels, detected, strict=True)):
        if level < 0:
            continue
        window[code] = [*window.get(code, []), hit][-rule.window :]
        quiet[code] = 0 if hit else quiet.get(code, 0) + 1
        if not is_open.get(code) and hit and sum(window[code]) >= rule.confirm:
            is_open[code] = True
            changes.append((row, True))
        elif is_open.get(code) and quiet[code] >= rule.clear:
            is_open[code], window[code] = False, []
            changes.append((row, False))
    return changes


@pytest.mark.parametrize("seed", range(60))
def test_alarms_do_not_depend_on_batches_or_on_other_sources(seed):
    rng = np.random.default_rng(seed)
    window = int(rng.integers(1, 12))
    rule = AlarmSettings(
        confirm=int(rng.integers(1, min(window, 3) + 1)), window=window, clear=int(rng.integers(1, 9))
    )
    n = 2000
    codes = rng.integers(0, rng.integers(1, 6), n).astype(np.int16)
    levels = np.where(rng.random(n) < 0.05, -1, 0).astype(np.int8)
    detected = (rng.random(n) < rng.uniform(0.1, 0.4)) & (levels >= 0)
    alarms, found = Alarms(), []
    for rows in np.split(np.arange(n), np.unique(rng.integers(1, n, rng.choice([1, 30, 3000])))):
        changes = alarms.advance(codes[rows], levels[rows], detected[rows], rule)
        found += [(rows[row], raised) for row, raised in changes]
    assert found
    assert found == slowly(codes, levels, detected, rule)
