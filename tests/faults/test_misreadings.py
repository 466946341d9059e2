"""Files and logs that could be misread in silence: each gives the right value, or a refusal with the way round."""

import io
import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import xlsxwriter

import streamdet
from tests.faults.test_files import (
    CLEAN,
    COLUMNS,
    LONG,
    READINGS,
    N,
    T,
    X,
    Y,
    assert_clean,
    calibrate,
    here,  # noqa: F401
    learnt,
    lines,
    save,
    scored,
    text,
)
from tests.support import run, run_json

UNLABELLED = {name: COLUMNS[name] for name in ("time", "temp", "flow")}


def read(content, **flags):
    return streamdet.read(save(content), **flags)


def refused(message):
    return pytest.raises(streamdet.StreamdetError, match=re.escape(message))


def test_an_old_no_label_gives_way_to_labels():
    calibrate(text(UNLABELLED), "--no-label")
    calibrate(text(UNLABELLED))
    assert '"fault" may hold labels' in calibrate(text(UNLABELLED | {"fault": 1 * Y}), status=1)
    assert "Version 1: lda" in calibrate(CLEAN)
    assert_clean()


def test_an_old_target_is_not_applied_to_other_labels():
    calibrate(text(COLUMNS | {"label": np.where(Y, "leak", "ok")}), "--target", "leak", "--missing", "-200")
    assert '"worn"' in calibrate(text(COLUMNS | {"label": ["ok", "ok", "worn", "leak"] * 10}), status=1)
    assert "Dropped the old data.target" in calibrate(text(COLUMNS | {"label": 2 * Y - 1}))
    assert "marks most rows" in calibrate(text(COLUMNS | {"label": 1 - 2 * Y}), status=1)
    assert scored("temp,flow\n-200,20\n")[0]["level"] == "-1"


def test_an_old_layout_is_not_applied_to_other_files():
    config = save('[data]\ndecimal = ","\nignore = ["gone", "spare"]\n', "c.toml")
    spare = {"spare": X[::-1, 0]}
    calibrate(german(text({"gone": X[::-1, 1]} | spare | COLUMNS)), "--config", config)
    with open("d/streamdet.toml", "r+") as file:  # noqa: PTH123
        settings = file.read().replace("[data]\n", "[data]\nskip_rows = 3\n")
        file.seek(0)
        file.write(settings)
    assert "data.skip_rows from" in calibrate(text(spare | COLUMNS))
    assert_clean()


@pytest.mark.parametrize(("target", "normal"), [(-1, 1), (2, 1), (0, 5)])
def test_a_saved_target_is_not_applied_to_another_convention(target, normal):
    calibrate(text(COLUMNS | {"label": np.where(Y, target, normal)}), f"--target={target}")
    later = save(f"temp,flow,label\n64,24,1\n60,20,{0 if target else -1}\n", "later")
    assert "--target" in run("label", "d", later, status=1).stderr
    assert run_json("label", "d", later, "--target", "1")["labels"][0]["targets"] == 1
    run("label", "d", save(f"temp,flow,label\n61,20,{normal}\n", "later"))


@pytest.mark.parametrize("marks", [('"', '"'), ('"noisy', 'pipe 6"')])
@pytest.mark.parametrize("rows", [(3, 4), (150, 190), (150, 5000)])
def test_stray_quotes_swallow_no_rows(marks, rows):
    comments = dict(zip(rows, marks, strict=True))
    body = [(1.7e9 + i, *X[i % N], i % 2, comments.get(i, "ok")) for i in range(rows[1] + 30)]
    with refused(f"line {rows[0] + 2}: a quote is never closed"):
        read(lines([(*COLUMNS, "comment"), *body]))


def test_a_comment_may_have_several_lines():
    comments = ["ok"] * (N - 1) + ['"seal, valve, pipe, pump\nchanged, 2, in all"']
    assert read(text(COLUMNS | {"comment": comments})).X.tolist() == X.tolist()


def german(content):
    return content.replace(",", ";").replace(".", ",").replace("'", ".")


def test_a_decimal_comma_is_remembered_and_gives_way_to_points():
    content = german(text(COLUMNS | {"flow": [f"1'{10 * x:.0f}" for x in X[:, 1]]}))
    for flags in (), ("--decimal", ","):
        assert "was read as thousands" in calibrate(content, *flags)
        assert scored("temp;flow\n60;1.650\n") == scored("temp,flow\n60.0,1650\n")
        run("export", "d", "e.csv")
        assert run_json("label", "d", "e.csv")["labels"][0]["resent"]
    calibrate(content)
    assert "--decimal" in run("score", "d", save("temp,flow\n60.084,1.650\n"), status=1).stderr


def test_the_files_of_one_table_share_a_decimal_comma():
    shown, unsure = save("a;b;label\n2,5;1.650;0\n", "1"), save("a;b;label\n2;1.650;1\n", "2")
    assert streamdet.read(shown, unsure).X[:, 1].tolist() == [1650, 1650]
    with refused("--decimal"):
        streamdet.read(unsure, shown)
    with refused("--decimal"):  # One slip does not make thousands of the rest.
        read("a;label\n" + "60.084;0\n" * 50 + "60,1;1\n")


def long(header, code=False, beside=()):
    rows = ((t, int(tag == "flow") if code else tag, x, *beside, y) for t, tag, x, y in LONG)
    return lines([("time", *header.split(","), "label"), *rows])


def test_a_historians_long_form_is_not_pooled():
    for content in long("VarName,VarValue,Validity", beside=[1]), long("TagIndex,Val", code=True):
        assert read(content).X.tolist() == X.tolist()
    for content in long("Kanal,Wert,Guete", beside=[192]), long("Kanal,Wert", code=True):
        with refused('--tag-column "Kanal" --value-column "Wert"'):
            read(content)


def timed(header, form, step_s=600):
    times = [datetime(2024, 3, 13, 11, tzinfo=UTC) + timedelta(seconds=step_s * i) for i in range(N)]
    cells = [form(t) if callable(form) else t.strftime(form) for t in times]
    return text({header: cells} | READINGS), [t.timestamp() for t in times]


@pytest.mark.parametrize(
    ("header", "form", "step_s"),
    [
        ("Date,Runtime,Time", "%F,00:05:00,%T", 600),
        ("Date,Time", "%F,1899-12-30 %T", 3600),
        ("Date,Time", "%m/%d/%Y 0:00,%T", 600),
        ("Date,Time,AM/PM", "%F,%I:%M:%S,%p", 600),
        ("Date,Hour,Minute,Sec", "%F,%H,%M,%S", 605),
        ("Date,Time,Millitm", lambda t: f"{t:%F,%T},{t.microsecond // 1000}", 0.137),
        ("Date,Hour", lambda t: f"{t:%F},{t.hour + t.minute / 60:.2f}", 1800),
        ("Date,Hour", "%F,%H.%M", 1800),
        ("Year,Day,Time", "%Y,%j,%H%M", 7200),
        ("Date,Time,Shift", "%F,%T,PM", 600),
        ("Year,Month,Day,Time", "%Y,%m,%d,%T", 600),
    ],
)
def test_every_part_of_a_time_is_read(header, form, step_s):
    content, t = timed(header, form, step_s)
    table = read(content)
    assert (table.features, table.t) == (("temp", "flow"), pytest.approx(t, abs=1e-4, rel=0))


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        ("%y%m%d%H%M", {"time_format": "%y%m%d%H%M"}),
        ("%d%m%y%H%M", {"time_format": "%d%m%y%H%M"}),
        (lambda t: t.timestamp() + 2_082_844_800, {"time_unit": "labview"}),
        (lambda t: int(t.timestamp() + 62_135_596_800) * 10**7, {"time_unit": "dotnet"}),
    ],
)
def test_a_number_that_only_looks_like_a_unix_time_is_asked_about(form, flags):
    content, t = timed("time", form)
    with refused("unlikely as a Unix time"):
        read(content)
    assert read(content, **flags).t.tolist() == t


@pytest.mark.parametrize(
    ("header", "beside", "hours"),
    [
        ("Time (UTC)", "", 0),
        ('"Date Time, GMT-05:00"', "", -5),
        ("Time (CET)", "", 1),
        ("mgmt_time", "", 1),
        ("time,tz", ",+05:30", 5.5),
        ("time,timezone", ",Asia/Tokyo", 9),
    ],
)
def test_a_zone_in_a_header_or_a_column_is_used(header, beside, hours):
    content, t = timed(header, f"%F %T{beside}")
    assert (read(content, timezone="Europe/Paris").t + 3600 * hours).tolist() == t


def test_a_torque_is_no_zone_and_a_day_of_the_year_is_a_date():
    table = read(text({"Year": [2024] * N, "DOY": range(73, 73 + N), "Tz": X[::-1, 1] - 20} | READINGS))
    assert (table.features, table.t[0]) == (("Tz", "temp", "flow"), T[0] - 8 * 3600)


@pytest.mark.parametrize(("header", "beside"), [("Time (CST)", ""), ("time,utc_offset", ",-300")])
def test_an_uncertain_zone_is_refused(header, beside):
    with refused("not one certain zone"):
        read(timed(header, f"%F %T{beside}")[0])


@pytest.mark.parametrize("cuts", [(0, 6, 18), (0, 3, 9, 11, 18), (6, 18)])
def test_files_may_split_in_the_repeated_hour(cuts):
    true = datetime(2024, 10, 27, tzinfo=UTC).timestamp() + 600 * np.arange(18)
    rows = [(f"{datetime.fromtimestamp(t, ZoneInfo('Europe/Paris')):%F %R}", 1.5, 0) for t in true]
    files = [save(lines([("time", "x", "label"), *rows[a:b]]), str(a)) for a, b in pairwise(cuts)]
    assert streamdet.read(*files, timezone="Europe/Paris").t.tolist() == true[cuts[0] :].tolist()


@pytest.fixture
def history():
    """A sample every ten minutes, from 20 to 23 March."""
    calibrate(CLEAN)
    with streamdet.open("d") as detector:
        quiet = np.random.default_rng(2).normal([60, 20], 0.1, (576, 2))
        detector.score(quiet, source="p", t=T[0] + 160 * 3600 + 600 * np.arange(576))


def logged(content, *flags):
    receipts = run_json("label", "d", "--log", save(content), "--source", "p", *flags)["labels"]
    return [receipt["targets"] or -receipt["nontargets"] for receipt in receipts]


def sheet(*rows):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "d/m/yy h:mm"}) as book:
        page = book.add_worksheet()
        for i, row in enumerate([("start", "end"), *([datetime(2024, 3, *t) for t in r] for r in rows)]):
            page.write_row(i, 0, row)
    return content.getvalue()


def test_a_log_labels_the_span_that_it_means(history):
    for content, samples in [
        (sheet([(20, 22), (21,)]), [13]),
        (sheet([(21,), (21,)], [(20, 8), (20, 9)]), [144, 7]),
        (sheet([(21,), (22,)]), [288]),
        ("Start date,Start hour,End date,End hour\n2024-03-20,08:00,2024-03-20,09:00\n", [7]),
        ("From,Time,To,Time\n2024-03-20,08:00,2024-03-20,09:00\n2024-03-21,,2024-03-21,\n", [7, 144]),
        ("Start date,Start time,End time\n2024-03-20,08:00,09:00\n", [7]),
        ("date,start,end\n2024-03-20,0800,0930\n", [10]),
        ("start,end (UTC-1)\n2024-03-19 22:00,2024-03-19 23:30\n", [4]),
    ]:
        assert logged(content, "--as", "target") == samples
    for content, message in [
        (sheet([(21,), (22,)], [(20, 8), (20, 9)]), "23:59"),
        ("From,Uhr,To,Uhr\n2024-03-20,08:00,2024-03-20,09:00\n", '"Uhr"'),
        ("date,start,end\n2024-03-20,08:00,\n", "needs its end"),
    ]:
        assert message in run("label", "d", "--log", save(content), "--as", "1", status=1).stderr


def test_a_fault_stands_inside_a_normal_day_that_is_logged_later(history):
    fault = "start,end,label\n2024-03-21 08:00,2024-03-21 09:00,target\n"
    assert logged(fault) == [7]
    assert logged(fault + "2024-03-21,2024-03-21,non-target\n") == [7, -48, -89]
    assert learnt()["label"].count("1") == Y.sum() + 7


def test_a_flag_that_a_log_contradicts_is_not_dropped(history):
    log = "start,end,label,source\n2024-03-21 08:00,2024-03-21 09:00,1,q\n"
    for flag, value in ("--as", "non-target"), ("--source", "p"):
        assert f"agree with {flag}" in run("label", "d", "--log", save(log), flag, value, status=1).stderr
    assert logged(log, "--as", "non-target", "--no-label", "--ignore", "source") == [-7]
