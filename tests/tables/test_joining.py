"""Readings that come apart, joined into samples: long form and --hold, across the edges of blocks."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import streamdet
from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.stream.hold import Hold
from streamdet.tables.read import read_chunks

T0 = 1_729_983_600  # Two hours before the clocks went back in Paris.


def test_hold_matches_the_obvious_loop_however_the_rows_are_split():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((300, 3)) < 0.3, rng.normal(size=(300, 3)), np.nan)
    t = np.where(rng.random(300) < 0.05, np.nan, rng.integers(-1, 4, 300).cumsum())
    expected, last = X.copy(), {}
    for (row, column), x in np.ndenumerate(X):
        if not np.isnan(x + t[row]):
            last[column] = x, t[row]
        elif column in last and 0 <= t[row] - last[column][1] <= 4:
            expected[row, column] = last[column][0]
    hold, cuts = Hold(3, 4.0), [1, 2, 2, 50, 170]
    found = [hold.fill(*piece) for piece in zip(np.split(X, cuts), np.split(t, cuts), strict=True)]
    np.testing.assert_array_equal(np.concatenate(found), expected)


def test_a_source_holds_only_its_own_readings(save):
    path = save("time,source,a,b\n0,p,1.5,\n1,q,,2.5\n2,p,,3.5\n3,q,4.5,\n")
    table = streamdet.read(path, no_label=True, hold="10s")
    assert (table.X.tolist(), table.lines.tolist()) == ([[1.5, 3.5], [4.5, 2.5]], [4, 5])


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0)], ids=["time", "source", "tag"])
def test_long_form_gives_the_same_samples_in_any_order(save, small_blocks, order):
    values = np.random.default_rng(1).normal(size=(8, 2, 3)).round(3)
    rows = ["time,source,tag,value"]
    for at in sorted(np.ndindex(values.shape), key=lambda at: [at[i] for i in order]):
        shown = datetime.fromtimestamp(T0 + 1800 * at[0], ZoneInfo("Europe/Paris"))
        rows.append(f"{shown:%F %T},{'pq'[at[1]]},{'abc'[at[2]]},{values[at]}")
    chunks = list(read_chunks(save("\n".join(rows)), DataChoices(), ["C", "a"], "Europe/Paris"))
    found = [row for c in chunks for row in zip(c.t, c.source, c.X.tolist(), strict=True)]
    assert sorted(found) == [
        (T0 + 1800 * i, "pq"[j], values[i, j, [2, 0]].tolist()) for i, j in np.ndindex(8, 2)
    ]


def test_long_form_in_time_order_flows_before_the_file_ends(save, small_blocks):
    path = save("time,tag,value\n" + "".join(f"{T0 + i // 2},{'ab'[i % 2]},{i}.5\n" for i in range(9000)))
    done = []
    chunk = next(read_chunks(path, DataChoices(), ["a", "b"], "UTC", lambda *report: done.append(report)))
    assert chunk.X[0].tolist() == [0.5, 1.5]
    assert len(done) < 3


def test_a_fault_in_long_form_is_placed_on_its_own_line(read):
    with pytest.raises(StreamdetError, match='line 5, column "b": "x" is not a number'):
        read("time,tag,value\n0,a,1.5\n1,a,2.5\n0,b,3.5\n1,b,x\n", no_label=True)


def test_two_machines_readings_of_one_tag_are_not_merged(read):
    content = "time,host,tag,value\n0,p,a,1.5\n0,q,a,2.5\n"
    with pytest.raises(StreamdetError, match=r'differ in "host".*--source-column'):
        read(content, no_label=True)
    assert read(content, no_label=True, source_column="host").X.tolist() == [[1.5], [2.5]]
    assert read(content, no_label=True, tag_column=("host", "tag")).features == ("p.a", "q.a")


def test_tags_are_chosen_as_columns_are(read):
    content = "time,tag,value,quality\n0,a,1.5,192\n0,b,2.5,192\n5,c,3.5,192\n"
    for choice in ({"ignore": ("c",)}, {"features": ("a", "b")}):
        table = read(content, no_label=True, **choice)
        assert (table.X.tolist(), "Left out" in " ".join(table.notes)) == ([[1.5, 2.5]], False)


def test_a_wide_table_with_a_name_and_a_value_stays_wide(read):
    assert read("time,name,value,flow,label\n0,p,1.5,2.5,0\n1,p,2.5,1.5,1\n").features == ("value", "flow")
