"""One table, saved in the ways that people and their programs save it."""

import csv
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.layout import Layout
from streamdet.tables.read import read_chunks, read_labelled
from streamdet.tables.text import _split_carefully, split_quickly

HEADER = "time,source,Temp °C,flow,label\n"
BODY = """\
2024-03-11T08:00:00,pump,20.25,822.3,0
2024-03-12T09:30:00,Kühler,-0.633,1654.2,1
2024-03-13T13:00:00,pump,21.5,1603,0
2024-03-14T00:00:00,Kühler,19.125,934.4,1
"""
CLEAN = HEADER + BODY
X = [[20.25, 822.3], [-0.633, 1654.2], [21.5, 1603], [19.125, 934.4]]
T = [1710144000, 1710235800, 1710334800, 1710374400]
COMMAS = CLEAN.replace(",", ";").replace(".", ",")


def dates(form):
    return re.sub(r"2024-03-(\d\d)T", form, CLEAN)


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": 'time source "Temp °C" flow label\n' + BODY.replace(",", " "),
    "aligned": ' time  source "Temp °C"  flow label\n' + BODY.replace(",", "   ").replace("\n", " \n"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted and padded": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "decimal commas": COMMAS,
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("1654.2", '"1,654.2"').replace("1603", '"1,603"'),
    "thousands points": COMMAS.replace("1654", "1.654").replace("1603", "1.603"),
    "thousands spaces": COMMAS.replace("1654", "1\u00a0654").replace("1603", "1\u202f603"),
    "exponents": CLEAN.replace("822.3", "8.223E+02"),
    "minus sign": CLEAN.replace("-0.633", "\u22120.633"),
    "full-width digits": CLEAN.replace("21.5", "\uff12\uff11.5"),
    "title": "Pump report\n\n" + CLEAN,
    "padded title": "Pump report,,,,\n,,,,\n" + CLEAN,
    "export details": "# Exported: 2024-03-15\nRate,100\nSite,North,Bay,7\n" + CLEAN,
    "padded details": "Exported: 2024-03-15,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + COMMAS,
    "title as wide as the table": "Pumps,March,hall 2,rig 4,draft\n\n" + CLEAN,
    "group names": "Where,,Readings,,\n" + CLEAN,
    "units": HEADER + ",,°C,l/min,-\n" + BODY,
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace(",1\n", ",1\n\n,,,,\n   \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "notes left off": HEADER.replace("\n", ",note\n") + BODY.replace(",1\n", ",1,checked\n", 1),
    "header case": CLEAN.replace("time,source", "TIME ,Source").replace("label", "Label"),
    "pandas index": "," + HEADER + "".join(f"{i * i},{row}\n" for i, row in enumerate(BODY.splitlines())),
    "R row names": HEADER + "".join(f'"{i}",{row}\n' for i, row in enumerate(BODY.splitlines())),
    "day first": dates(r"\1/03/2024 "),
    "month first": dates(r"3/\1/2024 "),
    "short year": dates(r"3/\1/24 "),
    "dots": dates(r"\1.03.2024 "),
    "year first": dates(r"2024/03/\1 "),
    "month name": dates(r"\1 Mar 2024 "),
    "month name first": dates(r"March \1 2024 "),
    "date and time apart": dates(r"2024-03-\1,").replace("time", "date,time"),
    "twelve hours": dates(r"3/\1/2024 ")
    .replace("13:00:00", "1:00:00 PM")
    .replace("00:00:00", "12:00 AM")
    .replace(":00,", ":00 AM,"),
    "bare midnight": CLEAN.replace("T00:00:00", ""),
    "zones": CLEAN.replace("08:00:00", "09:00:00+01:00").replace("30:00", "30:00.000Z"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_gives_the_clean_result(read, name):
    table = read(SAME[name])
    assert table.features == ("Temp °C", "flow")
    assert table.X.tolist() == X
    assert table.X.flags.c_contiguous
    assert table.y.tolist() == [False, True, False, True]
    assert table.t.tolist() == T
    assert table.source.tolist() == ["pump", "Kühler"] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("21.5", "2l.5"), 'line 4, column "Temp °C": "2l.5" is not a number'),
        (CLEAN.replace("20.25", "about 20"), 'line 2, column "Temp °C": "about 20" is not a number'),
        ("Title\n\n" + CLEAN.replace("pump", '"a\nb"', 1).replace("21.5", "x"), "line 7, column"),
        (CLEAN.replace("21.5", '"21,5"'), r'line 4.*"21,5" is not a number.*--decimal'),
        (CLEAN.replace("21.5,", ""), "line 4 has 4 fields, and the table has 5"),
        (CLEAN.replace("21.5", "21,5"), "line 4 has 6 fields, and the table has 5"),
        (CLEAN.replace("1654.2,1", '1654.2,"1'), "line 3: a quote is never closed"),
        (CLEAN + "Total,,60.2,5013.9,2\n", 'line 6, column "time": "Total" is not a time'),
        (CLEAN.replace("03-13", "02-30"), 'line 4, column "time".*is not a time'),
        ('a,label\n"1,234",0\n"2,500",1\n', r'line 2, column "a": "1,234".*--decimal'),
        ("a,b\n1.5,2.5,0\n3.5,1.5,1\n", "line 1: the header has 2 names, and the rows below have 3"),
        ("1.5,2l.5,0\n1.5,2.5,1\n3.5,0.5,0\n", "may be the header.*--header"),
        ("a,a,label\n1,2,0\n3,5,1\n", 'columns 1 and 2 are both named "a"'),
        (HEADER, "has no rows of data"),
        ("", "is empty"),
        (" \n,,\n", "is empty"),
        (b"PK\x03\x04....", "is damaged"),
        ((CLEAN + BODY * 9).encode("utf-16")[:-1], "--encoding"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place(read, content, message):
    with pytest.raises(StreamdetError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "choices", "features", "rows"),
    [
        ("a;label\n1,234;0\n2,500;1\n", {"decimal": ","}, ("a",), [[1.234], [2.5]]),
        ("a;label\n1,234;0\n2,500;1\n", {"decimal": "."}, ("a",), [[1234], [2500]]),
        ("a;label\n1.234;0\n2.500;1\n", {"decimal": ","}, ("a",), [[1234], [2500]]),
        ("Расход,label\n5,0\n7,1\n".encode("cp1251"), {"encoding": "cp1251"}, ("Расход",), [[5], [7]]),
        ("a:label\n5:0\n7:1\n", {"delimiter": ":"}, ("a",), [[5], [7]]),
        ("9,9\na,label\n5,0\n7,1\n", {"skip_rows": 1}, ("a",), [[5], [7]]),
        ("400.5,9\n5,0\n7,1\n", {"header": True}, ("400.5",), [[5], [7]]),
        ("x,y\n5,0\n7,1\n", {"header": False}, ("1",), [[5], [7]]),
        ("1,2,label\n5,6,0\n7,9,1\n", {}, ("1", "2"), [[5, 6], [7, 9]]),
        ("# a b label\n5 6 0\n7 9 1\n", {}, ("a", "b"), [[5, 6], [7, 9]]),
        ("1,5;2,5;0\n3,5;4,25;1\n", {}, ("1", "2"), [[1.5, 2.5], [3.5, 4.25]]),
        ("NA,6,0\n7,9,1\n8,2,0\n", {}, ("1", "2"), [[7, 9], [8, 2]]),
        ("Rig 4\n5,6,0\n7,9,1\n", {}, ("1", "2"), [[5, 6], [7, 9]]),
        ("€,é,label\n5,6,0\n7,9,1\n", {}, ("€", "é"), [[5, 6], [7, 9]]),
        ("# logger v2\na b y\n5 6 0\n7 9 1\n", {}, ("a", "b"), [[5, 6], [7, 9]]),
        ("x\n1.5\n2.5\n", {"no_label": True}, ("x",), [[1.5], [2.5]]),
        ("x,on,label\n5,True,0\n7,false,1\n", {}, ("x", "on"), [[5, 1], [7, 0]]),
    ],
)
def test_layouts_and_the_flags_that_settle_them(read, content, choices, features, rows):
    table = read(content, **choices)
    assert (table.features, table.X.tolist()) == (features, rows)


@pytest.mark.parametrize(
    "cell", ["", " ", "NA", "n/a", "NaN", "null", "?", "-", "#DIV/0!", "inf", "-Infinity"]
)
def test_a_row_with_a_missing_value_is_left_out_aloud(read, cell):
    table = read(CLEAN.replace("21.5", cell))
    assert table.X.tolist() == X[:2] + X[3:]
    assert re.search(r'Left out 1 row .* "Temp °C" \(first: .*line 4\)', " ".join(table.notes))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (SAME["title"], "skipped 1 line above"),
        (SAME["cp1252"], "Windows-1252"),
        (SAME["empty rows"], "Skipped 3 empty rows"),
        (SAME["day first"], "order dmy"),
        (CLEAN + "2024-03-15T00:00:00,pu", "line 6 has 2 fields.*left out"),
        (CLEAN.replace("pump", "PUMP", 1), '"PUMP", "pump" are taken as two sources'),
    ],
)
def test_what_is_guessed_or_skipped_is_said(read, content, note):
    assert re.search(note, "\n".join(read(content).notes))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_the_encoding_sample_may_end_inside_a_character(read, monkeypatch, encoding, shift):
    monkeypatch.setattr("streamdet.tables.formats.HEAD_BYTES", 2000 + 2 * shift)
    assert read(("source,x,label\n" + "水泵水泵水泵水泵,1.5,0\n" * 200).encode(encoding)).source_names == (
        "水泵" * 4,
    )


def test_text_that_begins_as_ascii_goes_on_as_utf8(read, monkeypatch):
    monkeypatch.setattr("streamdet.tables.formats.HEAD_BYTES", 100)
    table = read("source,x,label\n" + "pump,1.5,0\n" * 200 + "Kühler,2,1\n")
    assert table.source_names == ("pump", "Kühler")
    assert "1252" not in " ".join(table.notes)


def test_a_late_byte_of_another_encoding_is_refused_with_its_line(read, monkeypatch):
    monkeypatch.setattr("streamdet.tables.formats.HEAD_BYTES", 100)
    with pytest.raises(StreamdetError, match=r"line 202: byte 0xfc .*--encoding"):
        read(("source,x,label\n" + "pump,1.5,0\n" * 200 + "Kühler,2,1\n").encode("cp1252"))


def test_blocks_join_up_whatever_falls_on_their_boundaries(save, small_blocks):
    rng = np.random.default_rng(0)
    names = rng.choice(["plain", "a,b", "two\nlines", 'say "x"', "a\n\nb,c,d"], 200, p=[0.8] + [0.05] * 4)
    x = rng.normal(size=200)
    text = io.StringIO()
    csv.writer(text).writerows([("x", "source"), *zip(x, names, strict=True)])
    chunks = list(read_chunks(save(text.getvalue()), DataChoices(), ["x"], "UTC"))
    assert len(chunks) > 20
    assert np.concatenate([c.X[:, 0] for c in chunks]).tolist() == x.tolist()
    assert [name for c in chunks for name in c.source] == names.tolist()


def test_a_decimal_comma_may_first_show_in_a_late_block(read, small_blocks):
    table = read("x;label\n" + "7;0\n" * 50 + "7,5;1\n" + "1.250;1\n" * 50)
    assert table.X[:, 0].tolist() == [7] * 50 + [7.5] + [1250] * 50


def test_a_name_is_never_a_pattern(save):
    save("x,label\n9,0\n", "a1.csv")
    path = save("x,label\n5,0\n", "a[1].csv")
    assert read_labelled([path], DataChoices(), "UTC").X.tolist() == [[5]]


CELLS = st.sampled_from(
    ["1", "2.5", "", " ", "a b", '"q"', '"a,b"', '"a\nb"', '"x""y"', '5"', '""', ' "a,b"', "#"]
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(CELLS, min_size=2, max_size=4) | st.lists(CELLS, min_size=3, max_size=3),
        min_size=1,
        max_size=3,
    )
)
def test_the_quick_split_agrees_with_the_csv_module(rows):
    layout = Layout(",", ("a", "b", "c"), named=True, least=3, above=0)
    block = "".join(",".join(row) + "\n" for row in rows)
    quick = split_quickly(block.encode(), layout)
    if quick is not None:
        careful, _ = _split_carefully("f", block, iter([]), 0, layout, [], [])

        def filled(frame):
            stripped = ([(cell or "").strip() for cell in row] for row in frame.rows())
            return [row for row in stripped if any(row)]

        assert filled(quick) == filled(careful.frame)
