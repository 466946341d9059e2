"""Ordinary files, through the commands: each is read as its author meant it, or refused with the way round."""

import bz2
import csv
import gzip
import importlib.resources
import io
import json
import lzma
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import scipy.io

import streamdet
from tests.support import Server, command, run, run_json

N = 40
Y = np.arange(N) % 4 == 3
X = (np.random.default_rng(0).normal(size=(N, 2)) + 3 * Y[:, None] + [60, 20]).round(1)
TIMES = [datetime(2024, 3, 13, 8) + timedelta(hours=i) for i in range(N)]
T = [time.replace(tzinfo=UTC).timestamp() for time in TIMES]
COLUMNS = {"time": TIMES, "temp": X[:, 0].tolist(), "flow": X[:, 1].tolist(), "label": Y.astype(int).tolist()}
READINGS = {name: COLUMNS[name] for name in ("temp", "flow", "label")}


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def text(columns):
    return lines([columns, *zip(*columns.values(), strict=True)])


def spelt(form):
    return [time.strftime(form) for time in TIMES]


CLEAN = text(COLUMNS)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="data"):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def calibrate(content, *flags, status=0):
    return run(
        "calibrate", save(content), "--out", "d", "--overwrite", "--pfa", "10%", *flags, status=status
    ).output


def learnt():
    """What the detector was fitted to, by column."""
    rows = list(csv.DictReader(io.StringIO(run("export", "d").stdout)))
    parse = {
        "time": lambda cell: cell and datetime.fromisoformat(cell).timestamp(),
        "source": str,
        "label": str,
    }
    return {name: [parse.get(name, float)(row[name]) for row in rows] for name in rows[0]}


def assert_clean():
    assert learnt() == COLUMNS | {"time": T, "label": list(map(str, COLUMNS["label"]))}


def scored(content, *flags):
    return list(csv.DictReader(io.StringIO(run("score", "d", save(content, "next"), *flags).stdout)))


def levels(content, *flags):
    return [int(row["level"]) for row in scored(content, *flags)]


USED = (500 + np.random.default_rng(1).uniform(1, 6, N).cumsum()).round(1)


@pytest.mark.parametrize(
    "meter",
    [
        {"kwh": USED},
        {"kwh": 1000 - USED},
        {"kwh": USED % 600},
        {"kwh": USED + 900 * (np.arange(N) % 2), "source": ["a", "b"] * (N // 2)},
    ],
    ids=["rising", "falling", "reset", "fleet"],
)
def test_a_counter_is_left_out_aloud(meter):
    assert 'Not features: "kwh"' in calibrate(text(meter | COLUMNS))
    assert levels("temp,flow,kwh\n60,20,90000\n64,24,-90000\n") == [0, 1]
    calibrate(text(meter | COLUMNS), "--features", "temp,flow,kwh")
    assert "kwh" in learnt()


@pytest.mark.parametrize(
    "codes", [Y * (2 + np.arange(N) % 3), np.where(Y, 41 + np.arange(N), 7 + np.arange(N) % 2)]
)
def test_a_fault_code_gets_a_note(codes):
    assert '"code" alone gives the label away' in calibrate(text({"code": codes} | COLUMNS))
    assert "away" not in calibrate(CLEAN)


def test_a_rare_minus_one_is_asked_about_and_the_choice_is_printed():
    outliers = text(COLUMNS | {"label": 1 - 2 * Y})
    assert "--target=-1" in calibrate(outliers, status=1)
    assert 'Taken as targets: "-1"' in calibrate(outliers, "--target", "-1")
    assert levels("temp,flow\n60,20\n64,24\n") == [0, 1]
    shutil.rmtree("d")  # Or its choice of target is kept.
    assert 'Taken as targets: "1"' in calibrate(text(COLUMNS | {"label": 2 * Y - 1}))
    run("label", "d", save("temp,flow,label\n64,24,1\n63,23,1\n60,20,-1\n"))  # It was settled at calibration.


def test_each_target_that_is_named_is_one():
    faults = text(COLUMNS | {"label": ["ok", "ok", "ok", "leak", "ok", "ok", "ok", "bearing"] * (N // 8)})
    calibrate(faults, "--target", "leak", "--target", "bearing")
    assert [label != "0" for label in learnt()["label"]] == Y.tolist()
    run("label", "d", save("temp,flow,label\n64,24,bearing\n63,23,leak\n"))
    assert sum(label != "0" for label in learnt()["label"]) == Y.sum() + 2
    assert 'never holds the target "laek"' in calibrate(
        faults, "--target", "laek", "--target", "bearing", status=1
    )


def test_missing_takes_words_and_numbers_and_is_saved():
    temp = ["Bad", "I/O Timeout", "-200.0", *COLUMNS["temp"][3:]]
    assert '--missing "Bad,I/O Timeout"' in calibrate(text(COLUMNS | {"temp": temp}), status=1)
    calibrate(text(COLUMNS | {"temp": temp}), "--missing", "bad,I/O Timeout,-200")
    assert learnt()["temp"] == temp[3:]
    assert levels("temp,flow\n60,20\n-200,20\nBad,20\nOff,20\n", "--missing", "Off") == [0, -1, -1, -1]


@pytest.mark.parametrize(("sources", "heading"), [("a", 1), ("ab", 1), ("a", -1)])
def test_an_hourly_log_keeps_both_passes_of_the_repeated_hour(sources, heading):
    true = [datetime(2024, 10, 26, 20, tzinfo=UTC).timestamp() + 3600 * (i // len(sources)) for i in range(N)]
    local = [datetime.fromtimestamp(t, ZoneInfo("Europe/Paris")).replace(tzinfo=None) for t in true]
    columns = {"source": list(sources * N)[:N]} | COLUMNS | {"time": local}
    calibrate(text({name: cells[::heading] for name, cells in columns.items()}), "--timezone", "Europe/Paris")
    found = learnt()
    assert sorted(zip(found["time"], found["temp"], strict=True)) == sorted(zip(true, X[:, 0], strict=True))


def test_times_are_read_by_the_zone_rules_that_show_them(tmp_path):
    """Rules that no other database has: Vancouver on the clock of Tokyo."""
    (tmp_path / "America").mkdir()
    (tmp_path / "America/Vancouver").write_bytes(
        importlib.resources.files("tzdata.zoneinfo.Asia").joinpath("Tokyo").read_bytes()
    )
    words = command("calibrate", save(CLEAN), "--out", "d", "--pfa", "10%", "--timezone", "America/Vancouver")
    subprocess.run(words, env=os.environ | {"PYTHONTZPATH": str(tmp_path)}, check=True, capture_output=True)
    assert learnt()["time"] == [t - 9 * 3600 for t in T]


BYTES = 1_200_000_000 + (USED * 1000).astype(int)
TIME_COLUMNS = {
    "compact hour": {"time": spelt("%Y%m%d%H")},
    "compact second": {"stamp": spelt("%Y%m%d%H%M%S")},
    "hour only": {"time": spelt("%d/%m/%y %H")},
    "ctime": {"time": spelt("%a %b %d %H:%M:%S %Y")},
    "dotted clock": {"Date": spelt("%d/%m/%Y"), "Time": spelt("%H.%M.%S")},
    "dotted minutes": {"Time": spelt("%H.%M"), "Date": spelt("%d.%m.%Y")},
    "bare clock": {"date": spelt("%Y%m%d"), "time": [100 * time.hour for time in TIMES]},
    "date as midnight": {"date": spelt("%Y-%m-%d 00:00:00"), "time": spelt("%H:%M")},
    "hour ending": {
        "date": [(time - timedelta(hours=1)).date() for time in TIMES],
        "hour": [time.hour or 24 for time in TIMES],
    },
    "parts": {"year": spelt("%Y"), "month": spelt("%m"), "day": spelt("%d"), "hour": spelt("%H")},
    "after a byte count": {"bytes": BYTES, "timestamp": T},
    "after another time": {"serviced": spelt("2023-01-%d 10:00"), "time": TIMES},
}


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_a_spelling_of_the_time_is_read(name):
    calibrate(text(TIME_COLUMNS[name] | READINGS))
    assert_clean()


def test_another_spelling_is_read_with_the_format_that_the_message_names():
    content = text({"time": spelt("%Y day %j at %H")} | READINGS)
    assert "--time-format" in calibrate(content, status=1)
    calibrate(content, "--time-format", "%Y day %j at %H")
    assert_clean()
    run("export", "d", "exported.csv")
    run("label", "d", "exported.csv")
    assert_clean()


def test_a_column_of_large_numbers_is_no_time():
    calibrate(text({"bytes": BYTES} | READINGS))
    assert list(learnt()) == ["temp", "flow", "label"]


@pytest.mark.parametrize(
    ("times", "flags", "message"),
    [
        (T[:30] + [1000 * t for t in T[30:]], [], "line 32"),
        ([1000 * t for t in T[:30]] + T[30:], ["--time-unit", "ms"], "line 32"),
        ([*T[:30], 0, *T[31:]], ["--time", "time"], "line 32"),
        ([*TIMES[:-1], "9999-12-31 00:00:00"], [], "line 41"),
        (spelt("%y/%m/%d %H:%M"), [], "--date-order ymd"),
    ],
    ids=["s to ms", "ms to s", "zero", "year 9999", "year first"],
)
def test_an_implausible_time_is_refused(times, flags, message):
    assert message in calibrate(text(COLUMNS | {"time": times}), *flags, status=1)


def test_logs_and_bare_dates_label_all_that_they_cover(tmp_path):
    calibrate(CLEAN, "--timezone", "Europe/Paris")
    with Server(tmp_path / "d") as server:
        server.client.score(X + 0.01, t=np.array(T) + 7 * 86_400)
        for log, samples in [
            ("start,end\n2024-03-21,2024-03-21\n", 24),
            ("Start,Stop\n2024-03-20 09:00,2024-03-20 10:00\n", 2),
            ("Date,Start time,End time\n2024-03-20,11:00,13:00\n", 3),
            ("StartDate,StartTime,EndDate,EndTime\n20.03.2024,22.00,21.03.2024,01.00\n", 4),
        ]:
            assert run_json("label", "d", "--log", save(log), "--as", "0")["matched"] == samples
        assert (
            run_json("label", "d", "--from", "2024-03-20", "--to", "2024-03-20", "--as", "0")["matched"] == 15
        )


def workbook():
    import xlsxwriter  # Here, since the first release does not install it.

    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "d/m/yy h:mm"}) as book:
        book.add_worksheet("About").write(0, 0, "Pump trial")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 0, "March")
        for i, (name, cells) in enumerate(COLUMNS.items()):
            sheet.write_column(2, i, [name, *cells])
    return content.getvalue()


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", CLEAN)
    return content.getvalue()


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def mat():
    scipy.io.savemat(content := io.BytesIO(), {"X": X})
    return content.getvalue()


RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
LONG = [(r["time"], tag, r[tag], r["label"]) for r in RECORDS for tag in ("temp", "flow")]
FORMS = {
    "xlsx": workbook,
    "gz": lambda: gzip.compress(CLEAN.encode()),
    "bz2": lambda: bz2.compress(CLEAN.encode()),
    "xz": lambda: lzma.compress(CLEAN.encode()),
    "zip": zipped,
    "json lines": lambda: "".join(json.dumps(record, default=str) + "\n" for record in RECORDS),
    "json": lambda: json.dumps(RECORDS, default=str, indent=1),
    "npy with dates": lambda: npy(
        np.rec.fromarrays([np.array(TIMES, "M8[s]"), *X.T, Y], names=list(COLUMNS))
    ),
    "rows that start x^": lambda: text({"term": ["x^2"] * N} | COLUMNS),
    "ends in NULs": lambda: CLEAN + "\0" * 200_000,
    "cut by NULs": lambda: CLEAN + "2024-03-15 00:00:00,60.2,19.0,1" + "\0" * 4000,
    "goes on after NULs": lambda: CLEAN.replace("\n2024-03-14 00", "\n" + "\0" * 4000 + "2024-03-14 00"),
    "joined files": lambda: CLEAN.replace("\n2024-03-14 00", "\ntime,temp,flow,label\n2024-03-14 00"),
    "long": lambda: lines([("time", "tag", "value", "label"), *LONG]),
    "long, by tag": lambda: lines([("DateTime", "TagName", "Value", "label"), *LONG[::2], *LONG[1::2]]),
    "long, one tag marked": lambda: lines(
        [("time", "sensor", "reading", "fault"), *((*row[:3], row[3] * (row[1] == "flow")) for row in LONG)]
    ),
    "long, labels as a tag": lambda: lines(
        [("time", "variable", "value"), *((r["time"], tag, r[tag]) for tag in READINGS for r in RECORDS)]
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_of_the_table_is_read(name):
    calibrate(FORMS[name]())
    assert_clean()
    scores = [[float(row["score"]) for row in scored(content)] for content in (FORMS[name](), CLEAN)]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (mat, "MATLAB"),
        (lambda: npy(np.array([TIMES, X[:, 0]], object).T), "mixes dates"),
        (lambda: gzip.compress(CLEAN.encode())[:-30], "damaged"),
        (lambda: np.random.default_rng(0).bytes(5000), "not text"),
    ],
    ids=["mat", "objects", "cut gz", "binary"],
)
def test_a_file_that_is_not_read_gets_the_true_cause(content, cause):
    assert cause in calibrate(content(), status=1)


def test_long_form_under_other_names_is_not_pooled():
    content = lines([("Zeit", "Messstelle", "Wert", "label"), *LONG])
    assert '--tag-column "Messstelle" --value-column "Wert"' in calibrate(content, status=1)
    calibrate(content, "--tag-column", "Messstelle", "--value-column", "Wert")
    assert_clean()
    assert levels(content) == levels(CLEAN)


@pytest.mark.parametrize("between", [False, True])
def test_an_influxdb_export_has_a_column_for_each_field(between):
    head = (
        "#group,false,false,true,true,false,false,true,true\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string\n"
        "#default,_result,,,,,,,\n,result,table,_start,_stop,_time,_value,_field,_measurement\n"
    )
    span = "2024-03-13T00:00:00Z,2024-03-15T00:00:00Z"
    tables = [
        "".join(f",,{i},{span},{r['time'].isoformat()}Z,{r[tag]},{tag},pump\n" for r in RECORDS)
        for i, tag in enumerate(["temp", "flow"])
    ]
    calibrate(head + (f"\n{head}" * between).join(tables), "--no-label")
    assert learnt() == COLUMNS | {"time": T, "label": ["0"] * N}


def test_sensors_on_alternate_rows_are_joined_by_hold():
    apart = {
        name: [x if i % 2 == j else "" for i, x in enumerate(X[:, j])]
        for j, name in enumerate(["temp", "flow"])
    }
    assert "--hold" in calibrate(text(COLUMNS | apart), status=1)
    calibrate(text(COLUMNS | apart), "--hold", "1h")
    assert (learnt()["temp"], learnt()["flow"]) == (
        X[::2, 0].repeat(2)[1:].tolist(),
        X[1::2, 1].repeat(2)[:-1].tolist(),
    )
    later = "time,temp,flow\n2024-04-01 08:00,60,\n2024-04-01 09:00,,20\n2024-04-01 09:01,,20\n"
    assert levels(later) == [-1, 0, -1]


@pytest.mark.parametrize("x", [[f"{i / 10:.3f}" for i in range(N)], [""] * N], ids=["x", "no x"])
def test_a_labview_file_has_its_channels_as_features(x):
    head = (
        "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
        f"Samples\t{N}\t{N}\t\n***End_of_Header***\t\t\t\nX_Value\ttemp\tflow\tComment\n"
    )
    calibrate(head + lines(zip(x, *X.T, strict=True), "\t"), "--no-label")
    assert learnt() == READINGS | {"label": ["0"] * N}


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_a_ledgers_negative_numbers_are_read(form):
    calibrate(text(COLUMNS | {"flow": list(map(form.format, X[:, 1]))}))
    assert streamdet.load("d").features == ("temp", "flow")
    assert learnt()["flow"] == (-X[:, 1]).tolist()


def test_a_point_that_may_group_thousands_is_asked_about():
    rpm = [987, 1003, 995, 1240] * (N // 4)
    content = text({"rpm": [f"{n:,}".replace(",", ".") for n in rpm], "label": COLUMNS["label"]}).replace(
        ",", ";"
    )
    assert "--decimal" in calibrate(content, status=1)
    calibrate(content, "--decimal", ",")
    assert learnt()["rpm"] == rpm


OLD_PROCESSOR = """
import importlib.util, runpy, sys
home = importlib.util.find_spec("polars").submodule_search_locations[0]
spec = importlib.util.spec_from_file_location("polars._cpu_check", home + "/_cpu_check.py")
spec.loader.exec_module(check := sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec)))
flags = check._read_cpu_flags() | {"avx2": False}
check._read_cpu_flags = lambda: flags
runpy.run_module("streamdet", run_name="__main__")
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is of x86")
def test_a_processor_without_avx2_is_told_what_to_install():
    words = [sys.executable, "-c", OLD_PROCESSOR, "calibrate", save(CLEAN), "--out", "d"]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | {"POLARS_FORCE_PKG": "32"})
    assert (done.returncode, done.stderr[:6]) == (1, "Error:")
    assert 'pip install "polars[rtcompat]"' in done.stderr
