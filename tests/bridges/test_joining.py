"""Tags become samples by their own times, however they are bunched on the way."""

import numpy as np
import pytest

import streamdet
from streamdet.bridges.joining import Joiner
from streamdet.bridges.payloads import Reading

T = 1_800_000_000.0


def join(arrivals, features=3, period_s=1.0, hold_s=3.0):
    """Each arrival is (seconds after T, its own time, column, value). Gives rows of (t, *values), and the refusals."""
    joiner, joined = Joiner(features, period_s, hold_s, 2.0, (refusals := []).append), []
    for now, t, column, value in arrivals:
        joined += joiner.due(T + now, now)
        joined += joiner.add(Reading("p", t, (column,), [value]), T + now, now)
    for later in range(100):
        joined += joiner.due(T + now + later * period_s, now + later * period_s)
    assert joiner.finish() == []
    return [[sample.t, *sample.values] for sample in joined], refusals


def steady(seconds, own_time=lambda second, column: second):
    return [(s, T + own_time(s, column), column, s) for s in range(seconds) for column in range(3)]


@pytest.mark.parametrize("period_s", [0.1, 1.0, 60.0])
@pytest.mark.parametrize("way", ["live", "backlog", "bunched", "bunched by tag"])
def test_a_sample_has_each_tag_s_last_value_unless_it_is_too_old(period_s, way):
    rng, hold_s = np.random.default_rng(3), 8 * period_s
    steps = np.cumsum(rng.choice([0, 0.5, 1, 7], 300, p=[0.4, 0.3, 0.28, 0.02]))
    times = np.round(T + steps * period_s, 6).tolist()
    readings = list(
        zip(times, rng.integers(3, size=300).tolist(), rng.normal(size=300).tolist(), strict=True)
    )
    arrive = {"live": steps, "backlog": 0 * steps + 1000}.get(way, np.ceil(steps / 5) * 5) * period_s
    arrivals = [(now, *reading) for now, reading in zip(arrive.tolist(), readings, strict=True)]
    arrivals = list({own[1:3]: own for own in arrivals}.values())  # A tag has one value at a time.
    readings = [own[1:] for own in arrivals]
    if way == "bunched by tag":
        arrivals.sort(key=lambda own: (own[0], own[2]))

    expected = []
    for step in range(int(np.ceil(steps[0])), int(np.ceil(steps[-1])) + 1):
        at = round(T + step * period_s, 6)
        if fresh := {column: value for t, column, value in readings if 0 <= at - t <= hold_s + 1e-6}:
            expected.append([at, *(fresh.get(column, np.nan) for column in range(3))])
    joined, refusals = join(arrivals, 3, period_s, hold_s)
    np.testing.assert_array_equal(joined, expected)
    assert not refusals


def test_tags_give_what_a_file_read_with_hold_gives(tmp_path):
    rng = np.random.default_rng(5)
    rows = [
        (i, tag, round(rng.normal(), 3))
        for i in range(200)
        for tag in "abc"
        if tag == "a" or rng.random() < 0.3
    ]
    (file := tmp_path / "long.csv").write_text(
        "time,tag,value\n" + "".join(f"{T + i},{g},{v}\n" for i, g, v in rows)
    )
    table = streamdet.read(file, hold=4.0, no_label=True, features=list("abc"))
    by_time = {t: x for t, *x in join([(i, T + i, "abc".index(g), v) for i, g, v in rows], hold_s=4.0)[0]}
    assert len(table.X) > 100
    np.testing.assert_array_equal(table.X, [by_time[t] for t in table.t])


def test_a_sample_is_made_as_soon_as_it_has_every_tag():
    joiner = Joiner(2, 1.0, 3.0, 2.0, pytest.fail)
    assert [joiner.add(Reading("p", T, (i,), [i]), T, 0) for i in (0, 1)] == [
        [],
        [Reading("p", T, (0, 1), [0, 1])],
    ]


def test_one_wild_time_costs_one_reading():
    joined, refusals = join(steady(20, lambda s, column: s + 86_400 * ((s, column) == (5, 2))), hold_s=60)
    assert joined == [[T + s, s, s, s - (s == 5)] for s in range(20)]
    assert len(refusals) == 1 and "in the future" in refusals[0]


@pytest.mark.parametrize("jump_s", [-3600, -5, 3600])
def test_a_clock_that_is_set_costs_one_sample_at_most(jump_s):
    joined, _ = join(steady(20, lambda s, _: s + jump_s * (s >= 10)), hold_s=60)
    assert {s for _, s, b, c in joined if s == b == c} >= set(range(20)) - {10}
    assert joined[-1] == [T + 19 + jump_s, 19, 19, 19]


def test_a_tag_whose_clock_lags_is_not_used_late_in_silence():
    _, refusals = join(steady(60, lambda s, column: s - 20 * (column == 2)), hold_s=30)
    assert len(refusals) > 30 and "share one clock" in refusals[-1]


def test_tags_without_times_are_held_by_the_clock():
    joined, _ = join([(0.5, None, 0, 7.0), (2.5, None, 1, 8.0)], features=2)
    np.testing.assert_array_equal(
        joined, [[T + s, 7 if s < 4 else np.nan, 8 if s > 2 else np.nan] for s in range(1, 6)]
    )
