"""A feed gives what its finished file would, however its bytes arrive. The readings are simulated."""

import gzip
import json
import os
from datetime import datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.feed import Feed
from streamdet.tables.read import read_chunks, read_feed

FEATURES = ("a", "b")
ZONE = "Europe/Oslo"


class Writer:
    """Takes one step whenever the reader has read all that there is."""

    def __init__(self, path, steps, **choices):
        self.steps, self.bad, self.rows, self.rows_at_step = list(steps), [], [], []
        self.feed = Feed(str(path), lambda error, n: self.bad.extend([str(error)] * n), self.goes_on)
        for table in read_feed(self.feed, DataChoices(**choices), FEATURES, ZONE):
            self.rows += rows_of(table)
        self.values = [row[2:] for row in self.rows]

    def goes_on(self, idle):
        if idle and self.steps:
            self.rows_at_step.append(len(self.rows))
            self.steps.pop(0)()
            return True
        return not idle or self.feed.path.startswith("/dev/fd")


def rows_of(table):
    rows = table.rows()
    names = [rows.source_names[code] for code in rows.source]
    return list(zip(names, np.nan_to_num(rows.t), *np.nan_to_num(rows.X, nan=-1).T, strict=True))


def piped(*pieces, **choices):
    out, into = os.pipe()
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
    steps = [lambda piece=piece: os.write(into, piece) for piece in pieces]
    try:
        return Writer(f"/dev/fd/{out}", [*steps, lambda: os.close(into)], **choices)
    finally:
        os.close(out)


def adding(path, text):
    def add():
        with path.open("a") as file:
            file.write(text)

    return add


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("streamdet.tables.growing._WAIT_S", 0)
    monkeypatch.setattr("streamdet.tables.growing._LULL_S", 0)


def log(head, line, n=14):
    """It runs through the hour that Oslo's clocks repeat."""
    rng = np.random.default_rng(0)
    walls = [datetime(2024, 10, 27, 1) + timedelta(minutes=20 * (i - 3 * (i > 5))) for i in range(n)]
    return head + "".join(line(i, t, *rng.normal(20, 5, 2).round(2).tolist()) for i, t in enumerate(walls))


def german(i, t, a, b):
    return f"{t:%d.%m.%Y};{t:%H:%M};{'Süd' if i > 2 else 'Nord'};{a};{b}\r\n".replace(
        f"{a};{b}", commas(a, b)
    )


def commas(a, b):
    return f"{a};{b}".replace(".", ",")


def record(i, t, a, b):
    return json.dumps({"time": str(t), "a": a} | ({"b": b} if i % 3 else {})) + "\n"


PLAIN = log("time,b,a\n", lambda i, t, a, b: f"{t},{a},{b}\n")
GERMAN = log("Anlage 7\r\n\r\nDatum;Zeit;source;a;b\r\n;;;bar;°C\r\n", german)
LONG = log("time,tag,value\n", lambda i, t, a, b: f"{t}Z,a,{a}\n" + f"{t}Z,b,{b}\n" * (i % 3 != 1), 6)
LOGS = {
    "plain": (PLAIN.encode(), {}),
    "no last line end": (PLAIN.rstrip().encode(), {}),
    "units": (PLAIN.replace("\n", "\n,-,-\n", 1).encode(), {}),
    "returns": (PLAIN.replace("\n", "\r").encode(), {}),
    "twice": ((PLAIN.replace(":00,", ":00Z,") * 2).encode(), {}),
    "german": (GERMAN.encode("utf-8-sig"), {}),
    "cp1252": (GERMAN.encode("cp1252"), {}),
    "utf-16": (GERMAN.encode("utf-16"), {}),
    "skipped": (("1,2\n3,4\n" + PLAIN).encode(), {"skip_rows": 2}),
    "no header": (log("", lambda i, t, a, b: f"{a}\t{b}\n").encode(), {}),
    "quoted": (log("a,note,b\n", lambda i, t, a, b: f'{a},"one,\n""two""\n",{b}\n').encode(), {}),
    "unix": (log("ts a b\n", lambda i, t, a, b: f"{1.7e12 + i:.0f}  {a} {b}\n").encode(), {}),
    "held": (
        log("time,a,b\n", lambda i, t, a, b: f"{t},{a},{'' if i % 3 else b}\n").encode(),
        {"hold": 1500},
    ),
    "json": (log("", record).encode(), {"hold": 1500}),
    "long": (LONG.encode(), {}),
    "long, held": (LONG.encode(), {"hold": 1500}),
}


@pytest.mark.parametrize("name", LOGS)
def test_any_split_gives_the_rows_of_the_finished_file(name, save):
    content, choices = LOGS[name]
    tables = read_chunks(save(content), DataChoices(**choices), FEATURES, ZONE)
    expected = [row for table in tables for row in rows_of(table)]
    rng = np.random.default_rng(15)
    assert piped(*content.splitlines(keepends=True), **choices).rows == expected
    for cuts in (0, 4, 50):
        edges = [0, *np.sort(rng.choice(np.arange(1, len(content)), cuts, replace=False)), len(content)]
        got = piped(*(content[start:end] for start, end in pairwise(edges)), **choices)
        assert (got.rows, got.bad) == (expected, [])


@pytest.mark.parametrize(
    ("pieces", "rows"),
    [
        (["a,b\n", "1,2\n", "3,4", "5\n"], [0, 0, 1, 1, 2]),
        (["a;b\r", "1,5;2\r"], [0, 0, 1]),
        (['{"a": 1, "b": 2}\n', '{"a": 3,', '"b": 4}\n'], [0, 1, 1, 2]),
        (["time,tag,value\n", "2024-01-31 08:00,a,1\n", "2024-01-31 08:00,b,2\n"], [0, 0, 0, 1]),
    ],
)
def test_a_row_comes_as_soon_as_it_is_whole(pieces, rows):
    assert piped(*pieces).rows_at_step == rows


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "bad",
    [
        b"2024-01-31 08:01,x,2",
        b"2024-01-31 08:01,1",
        b"2024-01-31 08:01,1,2,3",
        b'2024-01-31 08:01,"1,2',
        b"2024-01-31 08:01,1\0\0\0\x002,2",
        b"2024-03-31 02:30,1,2",
        b"12,1,2",
        b"soon,1,2",
        b"sensor a timed out",
    ],
)
def test_a_bad_line_costs_its_neighbours_nothing(bad, together):
    lines = [b"time,a,b\n", b"2024-01-31 08:00,1,2\n", bad + b"\n", *[b"2024-01-31 08:02,3,4\n"] * 2]
    got = piped(*[b"".join(lines)] if together else lines)
    assert got.values == [(1, 2), (3, 4), (3, 4)]
    assert len(got.bad) == 1 and "line 3" in got.bad[0]


def test_bad_records_and_readings_are_left_out_alone():
    got = piped('1}\n{"a": 1, "b": 2}\n[3]\n', '{"a": "x", "b": 2}\n', '{"b": 4, "a": 3}\n')
    assert (got.values, len(got.bad)) == ([(1, 2), (3, 4)], 3)
    got = piped("time,tag,value\n2024-01-31,a,1\n", "soon,a,1\n", "2024-01-31,b,x\n")
    assert (got.values, len(got.bad)) == ([(1, -1)], 2)


@pytest.mark.parametrize("together", [True, False])
def test_a_new_header_may_move_and_add_columns(together):
    lines = [
        "a,b,c\n",
        "1,2,0\n",
        "b,a,c\n",
        "a,c,b\n",
        "3,0,4\n",
        "7,0.",
        "b,c,a\n",
        "6,0,5\n",
        "n;B;A\n",
        "0;8;7\n",
    ]
    got = piped(*["".join(lines)] if together else lines)
    assert got.values == [(1, 2), (3, 4), (5, 6), (7, 8)]
    assert got.bad == [f"{got.feed.path}, line 6 was half written when a header came."]


def test_what_the_first_lines_cannot_show_is_not_guessed():
    with pytest.raises(StreamdetError, match="--date-order"):
        piped("time,a,b\n", "01/02/2024 08:00,1,2\n")
    with pytest.raises(StreamdetError, match='no column "a"'):
        piped("time,a,b\n", "2024-01-31,1,2\n", "time,x,y\n", "2024-01-31,1,2\n")
    assert piped("a;b\n", "2;1.650\n", usual_decimal=",").values == [(2, 1650)]
    got = piped("a;b\n", "2;1.650\n", "2,5;3\n")
    assert len(got.rows) == 1 and "--decimal" in got.bad[0]
    got = piped("time,ms,a,b\n", *(f"2024-01-31 08:00:00,{ms},1,2\n" for ms in (0, 250, 500)))
    assert [row[1] % 1 for row in got.rows] == [0, 0.25, 0.5] and "did not show" in got.feed.notes[-1]


def test_the_rest_of_a_line_that_a_rotation_cut_is_no_sample(save):
    path = save("a,b\n1,2\n1")
    got = Writer(path, [lambda: path.write_text("9.5,2\n3,4\n")])
    assert (got.values, len(got.bad)) == ([(1, 2), (3, 4)], 2)


def test_other_formats_still_come_through_a_pipe(tmp_path):
    pl.DataFrame({"a": [1], "b": [2]}).write_parquet(tmp_path / "log")
    for content in ((tmp_path / "log").read_bytes(), gzip.compress(b"a,b\n1,2\n"), b'[\n{"a":1,\n"b":2}]'):
        out, into = os.pipe()
        os.write(into, content)
        os.close(into)
        assert Writer(f"/dev/fd/{out}", []).values == [(1, 2)]
        os.close(out)


def test_a_log_is_followed_through_every_kind_of_rotation(tmp_path):
    path, old = tmp_path / "log.csv", tmp_path / "log.csv.1"
    steps = [
        adding(path, "Pump 7\na,b\n1,1.5\n2,"),
        lambda: path.rename(old),
        path.touch,
        lambda: (adding(old, "2.5\n")(), adding(path, "Pump 7\nb,a\n3.5,3\n")()),
        lambda: path.write_text("4.5,4\n5.5,5\n6.5,6\n7.5,7\n9.5,9"),  # Emptied, and longer than before.
        path.unlink,
        adding(path, "a,b\n8,8.5\n"),
    ]
    got = Writer(path, steps)
    assert got.values == [(n, n + 0.5) for n in range(1, 9)]
    assert got.bad == [f"{path}, line 5 was half written when the file was rotated."]


@pytest.mark.parametrize("pause_s", [0, 3600])
def test_a_rotation_during_a_pause_is_said_to_be_a_possible_loss(tmp_path, monkeypatch, pause_s):
    path, clock = tmp_path / "log.csv", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: None)
    monkeypatch.setattr("streamdet.tables.growing.time", clock)

    def rotate_twice():
        for n in (2, 3):
            path.rename(tmp_path / f"log.csv.{n}")
            path.write_text(f"a,b\n{n},0\n")
        clock.monotonic = lambda: pause_s

    path.write_text("a,b\n1,0\n")
    got = Writer(path, [rotate_twice])
    assert got.values == [(1, 0), (3, 0)]
    assert ("Rows may be missing" in got.feed.notes[-1]) == bool(pause_s)


def test_a_sample_that_lacks_a_tag_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr("streamdet.tables.widening._WAIT_S", 0)
    assert piped("time,tag,value\n2024-01-31 08:00,a,1\n").rows_at_step == [0, 1]


def test_a_longer_copy_in_the_file_s_place_is_the_same_log(tmp_path):
    def save(rows):
        (copy := tmp_path / "copy").write_text("a,b\n" + "".join(f"{i},{i}.5\n" for i in range(rows)))
        copy.replace(tmp_path / "log.csv")

    save(3)
    assert Writer(tmp_path / "log.csv", [lambda: save(4), lambda: save(6)]).values == [
        (i, i + 0.5) for i in range(6)
    ]
