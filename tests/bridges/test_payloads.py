"""Payloads as devices send them."""

import json
import math

import numpy as np
import pytest

import streamdet
from streamdet.bridges.payloads import Payloads, Reading
from streamdet.model.connectors import InputSettings
from streamdet.model.settings import DataChoices, Settings

T = 1_800_000_000.0  # 2027-01-15 08:00 UTC


def reader(topic="plant/{source}/readings", features=("temp", "flow"), timezone="UTC", **keys):
    settings = Settings(timezone, DataChoices(missing=("BAD",)))
    return Payloads(InputSettings("mqtt://127.0.0.1", topic=topic, **keys), settings, features)


def read(body, now=T, **keys):
    text = body if isinstance(body, bytes) else json.dumps(body).encode()
    return reader(**keys).read("plant/p1/readings", text, now)


@pytest.mark.parametrize(
    "body",
    [
        {"flow": 2, "temp": 1.5, "rssi": -60, "note": "hello", "tags": [1, {"x": None}]},
        {"Temp": "1.5", "FLOW": " 2 "},
        {"device": {"id": 7}, "data": {"temp": 1.5, "flow": 2}},
        {"temp": {"value": 1.5, "unit": "C"}, "flow": {"v": 2, "q": True}},
        {"temp": 1.5, "flow": 2, "limits": {"temp": 90, "flow": 9}},
        b'\xef\xbb\xbf{"temp": 1.5, "flow": 2}\r\n\0',
    ],
)
def test_the_features_are_found_among_other_keys(body):
    assert read(body) == [Reading("p1", None, (0, 1), [1.5, 2.0])]


def test_keys_give_paths_and_the_source():
    body = {"in": {"t": 1}, "out": {"t": 2}, "q": [5, 6], "id": 17, "meta": {"at": T}}
    keys = {"keys": {"temp": "out.t", "flow": "q.1"}, "source_key": "id", "time_key": "meta.at"}
    assert read(body, **keys) == [Reading("17", T, (0, 1), [2.0, 6.0])]


@pytest.mark.parametrize("gap", [b"null", b"NaN", b'""', b'"bad"'])
def test_no_reading_is_missing(gap):
    [reading] = read(b'{"temp": %s, "flow": true}' % gap)
    assert math.isnan(reading.values[0]) and reading.values[1] == 1


@pytest.mark.parametrize(
    "stamp",
    [T, int(T), int(T) * 1000, T * 1e6, int(T) * 10**9, str(int(T) * 1000), "2027-01-15T08:00:00Z",
     "2027-01-15T03:00:00.000000000-05:00", "2027-01-15 09:00:00"],
)  # fmt: skip
@pytest.mark.parametrize("key", ["time", "Timestamp", "ts", "t"])
def test_every_spelling_of_a_time_is_the_same_moment(key, stamp):
    assert read({"temp": 1, key: stamp}, timezone="Europe/Oslo")[0].t == T


def test_an_hour_that_comes_twice_is_the_nearer_one():
    first = 1_792_888_200.0  # 2026-10-25 00:30 UTC
    for now in first, first + 3600:
        assert read({"temp": 1, "time": "2026-10-25T02:30:00"}, now + 1, timezone="Europe/Oslo")[0].t == now


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ({"temp": 1, "time": 86_400}, {}),
        ({"temp": 1, "firmware": {"time": T - 1e7}}, {}),
        ({"t": T}, {"features": ("t",)}),
        ({"temp": 1, "time": "noon"}, {"time_key": False}),
    ],
)
def test_what_is_not_the_reading_s_time_is_not_taken_for_it(body, keys):
    assert read(body, **keys)[0].t is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 200_000, "not JSON"),
        (b"21.5", "put {feature} in the topic"),
        (b" " * 2_000_000, "the limit"),
        ({"temp": 1, "wave": [0] * 30_000}, "the limit"),
        ({"pressure": 1}, 'It has "pressure", and none of "temp", "flow"'),
        ({"temp": "hot"}, '"temp" is "hot", which is not a number'),
        ({"temp": 10**400}, "not a number"),
        ({"in": {"temp": 1}, "out": {"temp": 2}}, 'any of "in.temp", "out.temp"'),
        ({"temp": 1, "time": "15/01/2027"}, "neither ISO 8601 nor Unix time"),
        ({"temp": 1, "time": 20270115080000}, "neither ISO 8601 nor Unix time"),
        ([{"temp": 1}, {"temp": "x"}], "not a number"),
        ([{"temp": 1}] * 30_000, "the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_payload_is_refused_with_its_cause(body, cause):
    with pytest.raises(streamdet.StreamdetError) as refusal:
        read(body)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("body", "t"),
    [(b"2.5", None), (b'"2.5"', None), (b"+2.5\n", None), (b'{"value": 2.5, "ts": 1800000000000}', T)],
)
def test_a_tag_is_a_number_or_an_object_with_one(body, t):
    tags = reader("site/+/{source}/{source}/{feature}")
    assert tags.subscription == "site/+/+/+/+"
    assert tags.read("site/x/hall/p1/flow", body, T) == [Reading("hall/p1", t, (1,), [2.5])]
    assert tags.read("site/x/hall/p1/status", b"online", T) == []


@pytest.mark.parametrize("topic", ["", "a/pump-{source}", "a/#/b", "a/{sauce}", "$share/all/a"])
def test_a_topic_that_cannot_work_is_refused(topic):
    with pytest.raises(streamdet.StreamdetError):
        reader(topic)


def test_a_value_of_bad_quality_is_missing():
    [reading] = read({"temp": {"value": 1, "quality": "BadTimeout"}, "flow": {"v": 2, "q": False}})
    assert np.isnan(reading.values).all()


def test_a_namesake_does_not_stand_in_for_a_feature_that_is_left_out():
    payloads = reader()
    for body in b'{"temp": 1, "flow": 2, "limits": {"temp": 99}}', b'{"flow": 2, "limits": {"temp": 99}}':
        [reading] = payloads.read("plant/p1/readings", body, T)
    assert reading.columns == (1,)


def test_a_subscription_that_the_broker_kept_from_before_feeds_nothing():
    with pytest.raises(streamdet.StreamdetError, match="earlier `topic`"):
        reader().read("test/p1/readings", b'{"temp": 1}', T)
