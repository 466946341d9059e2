"""Parquet, .npy, pipes and the public data sets; and what is written reads back."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import streamdet
from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.read import read_labelled
from streamdet.tables.write import write_table

ODD_NAMES = ["=1+1", "'=1", "@x", "-a", "<script>", 'a"b,c', "two\nlines", "\x1b[31m", "NA", "007", ""]


@pytest.mark.parametrize("name", ["out.csv", "out[1].parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, small_blocks, name):
    rng = np.random.default_rng(1)
    n = len(ODD_NAMES)
    X = rng.normal(size=(n, 2)) * [1e-300, 1e17]
    y, t = np.arange(n) % 2 == 0, 1.7e9 + rng.random(n)
    columns = {"time": t, "source": np.array(ODD_NAMES, object), "=a": X[:, 0], "2": X[:, 1], "label": y}
    write_table(tmp_path / name, columns)
    table = read_labelled([tmp_path / name], DataChoices(), "Asia/Tokyo")
    assert (table.features, table.source_names) == (("=a", "2"), tuple(ODD_NAMES))
    assert (table.X.tolist(), table.y.tolist(), table.t.tolist()) == (X.tolist(), y.tolist(), t.tolist())
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_written_times_read_back_in_any_zone(tmp_path, name):
    times = np.array([1706711400_250000, 1706711401_000000], "datetime64[us]")
    write_table(tmp_path / name, {"time": times, "x": np.array([1.5, 2.5]), "label": np.array([False, True])})
    table = read_labelled([tmp_path / name], DataChoices(), "Asia/Tokyo")
    assert table.t.tolist() == [1706711400.25, 1706711401]


def test_no_written_cell_is_a_formula(tmp_path):
    write_table(
        tmp_path / "out.csv", {"=name": np.array(["=1+1", "+A1", "@x", "\t=1"]), "x": np.full(4, -1.5)}
    )
    with (tmp_path / "out.csv").open(newline="") as file:
        names, numbers = zip(*csv.reader(file), strict=True)
    assert names == ("'=name", "'=1+1", "'+A1", "'@x", "'\t=1")
    assert numbers[1] == "-1.5"


def test_a_failed_write_says_why(tmp_path):
    with pytest.raises(StreamdetError, match=r"Cannot write .*No such file"):
        write_table(tmp_path / "absent" / "out.csv", {"x": np.zeros(1)})


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_parquet_keeps_its_types(tmp_path, zone):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-31 15:30", "2024-01-31 15:31"]).tz_localize(zone),
            "source": pd.Categorical(["a", "b"]),
            "x": np.float32([0.1, 0.2]),
            "wait": pd.to_timedelta([1, 2], "s"),
            "tags": [[1], [2]],
            "fault": [False, True],
        },
        index=[9, 4],
    )
    frame.to_parquet(tmp_path / "log")
    table = read_labelled([tmp_path / "log"], DataChoices(), "Europe/Paris")
    assert table.X.tolist() == frame[["x"]].to_numpy(float).tolist()
    assert (table.t.tolist(), table.y.tolist()) == ([1706711400, 1706711460], [False, True])
    assert table.source_names == ("a", "b")


ROWS = np.array([[1.5, 2.5, 0], [3.5, 0.25, 1]] * 9)


@pytest.mark.parametrize(
    "array",
    [ROWS, np.asfortranarray(ROWS), ROWS.astype(">f4"), np.rec.fromarrays(ROWS.T, names="a,b,label")],
)
def test_npy(tmp_path, small_blocks, array):
    np.save(tmp_path / "a.npy", array)
    table = read_labelled([tmp_path / "a.npy"], DataChoices(), "UTC")
    assert np.c_[table.X, table.y].tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    "array", [np.array([{}]), np.zeros((2, 2, 2)), np.zeros((2, 2), complex), np.zeros((0, 2))]
)
def test_an_npy_that_is_no_table_is_refused(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(StreamdetError, match=r"a\.npy"):
        read_labelled([tmp_path / "a.npy"], DataChoices(), "UTC")


def test_a_cut_parquet_file_is_refused(tmp_path, read):
    pl.DataFrame(ROWS).write_parquet(tmp_path / "whole")
    with pytest.raises(StreamdetError, match="damaged"):
        read((tmp_path / "whole").read_bytes()[:-20])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npy"])
def test_any_format_comes_through_a_pipe(tmp_path, name):
    np.save(tmp_path / "a.npy", ROWS)
    if name != "a.npy":
        write_table(tmp_path / name, dict(zip("abc", ROWS.T, strict=True)))
    program = "import streamdet; print(streamdet.read('-').X.tolist())"
    content = (tmp_path / name).read_bytes()
    done = subprocess.run([sys.executable, "-c", program], input=content, capture_output=True, check=True)
    assert done.stdout.decode().strip() == str(ROWS[:, :2].tolist())


SKAB = DataChoices(label="anomaly", ignore=("changepoint",))


@pytest.mark.parametrize(
    ("pattern", "choices", "shape", "options", "target"),
    [
        ("occupancy/*.txt", DataChoices(), (20560, 5), {}, ("Occupancy", 1)),
        ("skab/[vo]*/*.csv", SKAB, (37401, 8), {"sep": ";"}, ("anomaly", 1)),
        ("skab/anomaly-free/*.csv", DataChoices(no_label=True), (9405, 8), {"sep": ";"}, None),
        ("magic/*.data", DataChoices(target="g"), (19020, 10), {"header": None}, (10, "g")),
        ("htru2/*.csv", DataChoices(), (17898, 8), {"header": None}, (8, 1)),
        ("ionosphere/*.csv", DataChoices(target="g"), (351, 34), {"header": None}, (34, "g")),
        ("sonar/*.csv", DataChoices(target="M"), (208, 60), {"header": None}, (60, "M")),
        ("textbook/Pima*", DataChoices(), (532, 7), {}, ("type", "Yes")),
        (
            "textbook/bank*",
            DataChoices(label="Status", target="genuine"),
            (200, 6),
            {"sep": " "},
            ("Status", "genuine"),
        ),
    ],
)
def test_the_public_data_read_as_pandas_reads_them_when_told_how(
    data, pattern, choices, shape, options, target
):
    paths = sorted(data.glob(pattern))
    table = read_labelled(paths, choices, "UTC")
    frame = pd.concat(pd.read_csv(path, **options) for path in paths)
    if target:
        np.testing.assert_array_equal(table.y, frame.pop(target[0]) == target[1])
    if table.choices.time or "date" in frame or "datetime" in frame:
        stamps = pd.to_datetime(frame.pop(table.choices.time)).to_numpy("datetime64[s]")
        np.testing.assert_array_equal(table.t, stamps.astype(float))
    assert table.X.shape == shape
    np.testing.assert_allclose(table.X, frame.drop(columns=list(choices.ignore)), rtol=1e-12)


def test_a_workbook_keeps_its_digits_its_words_and_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("Old").write_column(0, 0, ["y", 1, 2])
        sheet = book.add_worksheet("New")
        sheet.write_column(1, 0, ["x", *[1e-12, 250, 1.234] * 500, "Bad"])
        sheet.write_column(1, 1, ["source", *["007", 101, "a\tb"] * 500, "c"])
    with pytest.raises(StreamdetError, match='row 1503, column "x": "Bad"'):
        streamdet.read(tmp_path / "a.xlsx", no_label=True, sheet="new")
    table = streamdet.read(tmp_path / "a.xlsx", no_label=True, sheet="new", missing="Bad", decimal=",")
    assert table.X[:3, 0].tolist() == [1e-12, 250, 1.234]
    assert table.source[:3].tolist() == ["007", "101", "a\tb"]
    assert 'not "New"' in " ".join(streamdet.read(tmp_path / "a.xlsx", no_label=True).notes)


def test_json_lines_may_nest_lack_keys_and_be_cut_short(read, small_blocks):
    whole = '{"x": [1.5, 2], "env": {"hot": true}, "label": 1}\n'
    table = read(whole + '{"x": [NaN, 2], "label": 0}\n' + whole * 20 + whole[:9])
    assert (table.features, table.X.tolist()) == (("x.1", "x.2", "env.hot"), [[1.5, 2, 1]] * 21)
    assert "line 23 is not a whole JSON object" in " ".join(table.notes)
