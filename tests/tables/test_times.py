from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.intervals import Interval, read_intervals
from streamdet.tables.times import parse_time
from streamdet.text import when


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def timed(*times):
    return "time;x;label\n" + "".join(f"{time};1.5;0\n" for time in times)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 15:30",
        "2024-01-31T15:30:00",
        "2024-01-31 15:30:00,000",
        "2024-01-31T14:30:00Z",
        "2024-01-31 14:30:00 UTC",
        "2024-01-31 09:30:00-0500",
        "20240131T153000",
        "31.01.2024 15:30",
        "31-Jan-24 15:30",
        "Jan 31, 2024, 3:30 PM",
        "1/31/2024 3:30 pm",
        "202401311530",
        "20240131 153000",
        "2024-01-31_15-30-00",
        "31/01/2024 15.30.00",
        "31.01.2024 15.30",
        "31.01.2024 - 15h30",
        "31JAN2024:15:30:00",
        "31/Jan/2024:14:30:00 +0000",
        "Wed Jan 31 15:30:00 2024",
        "Wed, 31 Jan 2024 14:30:00 GMT",
        "2024-01-31T15:30:00+01:00[Europe/Paris]",
        "2024年1月31日 15:30",
        "1706711400",
        "1706711400000",
    ],
)
def test_a_typed_time_is_in_the_detectors_zone_unless_it_has_its_own(text):
    assert parse_time(text, "Europe/Paris") == utc(2024, 1, 31, 14, 30)


@pytest.mark.parametrize("text", ["", "soon", "15:30", "1530", "20241331", "01/02/2024", "2024-03-31 02:30"])
def test_an_uncertain_typed_time_is_refused(text):
    with pytest.raises(StreamdetError, match="Write it like"):
        parse_time(text, "Europe/Paris")


def test_day_and_month_are_never_guessed(read):
    content = timed("01/02/2024", "02/02/2024")
    with pytest.raises(StreamdetError, match=r'line 2, column "time": "01/02/2024".*--date-order'):
        read(content)
    assert read(content, date_order="dmy").t[0] == utc(2024, 2, 1)
    assert read(content, date_order="mdy").t[0] == utc(2024, 1, 2)
    assert read(timed("24/01/02"), date_order="ymd").t[0] == utc(2024, 1, 2)
    with pytest.raises(StreamdetError, match="line 3"):
        read(timed("13/01/2024", "01/13/2024"))


def test_the_order_that_one_block_shows_holds_for_the_next(read, small_blocks):
    assert read(timed("31/01/2024", *["01/02/2024"] * 40)).t[-1] == utc(2024, 2, 1)


def test_the_hour_that_the_clocks_repeat_stays_in_order(read, small_blocks):
    true = [utc(2024, 10, 26, 23) + 300 * i for i in range(48)]
    local = [datetime.fromtimestamp(t, ZoneInfo("Europe/Paris")).replace(tzinfo=None) for t in true]
    assert read(timed(*local), "Europe/Paris").t.tolist() == true


def test_a_time_that_the_clocks_skipped_is_refused(read):
    with pytest.raises(StreamdetError, match=r"line 2.*never happened in Europe/Paris"):
        read(timed("2024-03-31 02:30"), "Europe/Paris")


def test_numbers_are_times_only_when_their_unit_is_known(read):
    serial = timed(45362.25, 45362.5)
    assert read(serial).t is None
    assert "--time-unit" in " ".join(read(serial).notes)
    with pytest.raises(StreamdetError, match="--time-unit"):
        read(serial, time="time")
    assert read(serial, "Europe/Paris", time_unit="excel").t[0] == utc(2024, 3, 11, 5)
    assert read(timed(0, 0.5), time="time").t.tolist() == [0, 0.5]
    assert read(timed(1706711400250)).t.tolist() == [1706711400.25]


def test_a_row_with_no_time_is_kept_and_counted(read):
    table = read(timed("2024-01-01", "", "NaT", "2024-01-02"))
    np.testing.assert_array_equal(table.t, [utc(2024, 1, 1), np.nan, np.nan, utc(2024, 1, 2)])
    assert "2 rows with no time" in table.notes[-1]


def test_a_maintenance_log(save):
    log = (
        "Work orders\n"
        "Source;From;To;Label;Remark\n"
        "pump;12/01/2024 23:00;13/01/2024 01:00;Yes;seal\n"
        ";01/02/2024 10:00;01/02/2024 11:00;no;\n"
        "fan;02/02/2024 10:00;02/02/2024 11:00;;not sure\n"
    )
    notes = []
    assert read_intervals(save(log), "Europe/Paris", DataChoices(), notes) == [
        Interval(utc(2024, 1, 12, 22), utc(2024, 1, 13), True, "pump", 3),
        Interval(utc(2024, 2, 1, 9), utc(2024, 2, 1, 10), False, "", 4),
        Interval(utc(2024, 2, 2, 9), utc(2024, 2, 2, 10), None, "fan", 5),
    ]
    assert "1 interval with no label" in notes[-1]
    bare = save("start,end\n1706711400,1706711460\n")
    assert read_intervals(bare, "UTC", DataChoices(), [], True) == [
        Interval(1706711400, 1706711460, True, "", 2)
    ]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("start,end\n2024-01-02,2024-01-01\n", 'line 2, column "end".*before the start'),
        ("start,end\n2024-01-01,2024-01-02\n2024-01-03,\n", "line 3.*needs its end"),
        ("start,end\n2024-01-01,2024-01-02\n2024-01-03,later\n", 'line 3.*"later" is not a time'),
        ("start,later\n2024-01-01,2024-01-02\n", 'needs the columns "start" and "end"'),
    ],
)
def test_a_faulty_log_is_refused(save, log, message):
    with pytest.raises(StreamdetError, match=message):
        read_intervals(save(log), "UTC", DataChoices(), [])


def test_a_typed_time_in_the_hour_that_comes_twice_needs_its_offset():
    with pytest.raises(StreamdetError, match=r"02:50:00\+02:00 or 2026-10-25 02:50:00\+01:00"):
        parse_time("2026-10-25 02:50", "Europe/Oslo")
    for written in "2026-10-25 02:50:00+02:00", "2026-10-25 02:50:00+01:00", "2026-10-25 03:00:00":
        assert when(parse_time(written, "Europe/Oslo"), "Europe/Oslo") == written
