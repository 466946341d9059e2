"""What is fuzzed. A target takes any bytes, and raises only on a fault; its seeds are good inputs."""

import gzip
import json
import re
import tempfile
from contextlib import suppress
from functools import cache

import msgpack
import numpy as np

import streamdet
from streamdet.bridges.payloads import Payloads
from streamdet.calibration import codec
from streamdet.calibration.times import LATEST_TIME
from streamdet.errors import StreamdetError
from streamdet.learning.fitting import Fitter
from streamdet.learning.recalibration import version_of
from streamdet.model import packing
from streamdet.model.connectors import InputSettings
from streamdet.model.rows import Rows
from streamdet.model.settings import DataChoices, Method, Settings
from streamdet.stream.recall import Recall
from streamdet.stream.scorer import VersionScorer
from streamdet.tables.feed import Feed
from streamdet.tables.read import read_feed
from streamdet.wire import control as ops
from streamdet.wire.bundles import unbundled
from streamdet.wire.raw import RawDecoder
from streamdet.wire.replies import error_reply
from streamdet.wire.samples import Decoder, id_of

FEATURES = ("a", "b")
MESSAGES = [
    {"x": [1.5, 2], "source": "pump", "seq": 7, "run": "boot", "t": 1.7e9, "id": [1, {"k": None}], "v": 1},
    {"x": {"a": 1.5, "b": None}, "run": 5},
    {"x": [[1, 2], [None, 4.5]], "t": [1.0, 2.0], "features": ["b", "a"]},
    {"x": [1, 2]},
    {"x": [1.5, -2.0], "source": "pump", "seq": 7, "run": 5, "t": 1.7e9, "id": 1},
]
BINARY = [{"x": bytes(16), "dtype": dtype, "features": 2} for dtype in ("f4", "f8")]
REQUESTS = [
    {"op": "hello"},
    {"op": "status", "source": "", "sources": 5, "log": 2},
    {"op": "version", "version": 1},
    {"op": "alarms", "after": 0, "most": 5},
    {"op": "explain", "alarm": 1, "around": 2},
    {"op": "recent", "source": "", "most": 3},
    {"op": "buffer", "source": "", "set_aside": True},
    {"op": "labels", "set_aside": True, "most": 3},
    {"op": "label", "x": [[1, 2], [3, None]], "y": [0, 1], "t": [1, 2], "source": ["p", "q"], "id": "l"},
    {"op": "label", **BINARY[0], "y": b"\0\1", "t": bytes(16), "selected": True},
    {"op": "label", "x": {"a": 1, "b": 2}, "y": True},
    {"op": "label_interval", "start": 0, "end": 2e9, "y": 0, "source": "", "id": "i"},
    {"op": "verdict", "alarm": 1, "y": 1},
    {"op": "withdraw", "id": "l"},
    {"op": "restore", "id": "l"},
    {"op": "recalibrate", "source": "", "force": True},
    {"op": "install", "calibration": b"", "base": 1},
    {"op": "rollback", "to": 1},
    {"op": "keys"},
    {"op": "add_key", "name": "k", "public": "0" * 40, "roles": ["send", "read"]},
    {"op": "revoke_key", "name": "k"},
    {"op": "acknowledge", "alarm": 1, "remind_s": 60, "by": "ann"},
    {"op": "shelve", "source": "", "duration_s": 60},
    {"op": "recorded", "x": bytes(16), "t": bytes(8), "source": ""},
    {"op": "letters", "after": [0, 0], "most": 3, "firing": True},
    {"op": "report", "name": "webhook", "progress": {"messages": 1}},
    {"op": "find_alarms", "where": {"sources": [""], "open": True, "verdict": "none", "start": 0}, "most": 3},
    {"op": "alarm", "alarm": 1},
    {"op": "timeline", "source": "", "start": 0, "end": 2e9, "last_s": 60, "features": ["a"]},
    {"op": "record", "source": "", "labels": 3},
    {"op": "versions", "source": "", "before": 9, "most": 3},
    {"op": "sign_ins"},
    {"op": "add_sign_in", "link": "0" * 64, "name": "ann", "roles": ["read"], "duration_s": 60},
    {"op": "use_sign_in", "link": "0" * 64, "session": "1" * 64, "user": 0},
    {"op": "end_sign_in", "name": "ann"},
]
TABLES = [
    b"time,tag,value,label\n2024-10-27 02:00,a,1.5,0\n",
    b'{"x": [1.5, 2], "label": 0}\n',
    b"date;time;a;label\n20240313;08.00.00;(1,5);0\n\0",
    gzip.compress(b"a,label\n1.5,0\n", mtime=0),
]
_MSGPACK, _JSON = Decoder(FEATURES), Decoder(FEATURES, "json")
_PAYLOADS = {
    topic: Payloads(InputSettings("mqtt://127.0.0.1", topic=pattern), Settings("Europe/Paris"), FEATURES)
    for topic, pattern in {"pump/whole": "+/whole", "pump/a": "{source}/{feature}"}.items()
}
_NAMES = b"deployment: name", b"the model's name"
ODD = [
    *(None, True, 0, 1, -1, 2, 3, 2**31, 2**63 - 1, 2**64 - 1, -(2**63)),
    *(0.5, -0.5, 1e11 - 1, 1e308, 5e-324, float("inf"), float("-inf"), float("nan")),
    *("", "a", "\0\x1b\N{SNOWMAN}", "x" * 300, "<f2", "|b1", ">f8", "<i8", "<f1", "lda", "qda", "novelty"),
    *(b"", b"\1", bytes(8), b"\xff" * 16, np.full(2, 1e308).tobytes(), [], [[]], [0], [1, 2], ["a", "a"], {}),
    *({"a": 1}, ["<f8", [], bytes(8)], ["<f8", [0], b""], ["<f8", [3], bytes(24)], msgpack.ExtType(1, b"")),
]


def mutated(data, chance):
    """msgpack with one value changed, dropped or doubled, even inside msgpack that it holds as bin."""
    pieces = data.split(b"|||")
    index = chance.randrange(len(pieces))
    pieces[index] = msgpack.packb(_changed(msgpack.unpackb(pieces[index]), chance))
    return b"|||".join(pieces)


def _changed(value, chance):
    if isinstance(value, bytes) and len(value) > 200:
        with suppress(ValueError):
            return mutated(value, chance)
    if not (isinstance(value, list | dict) and value) or chance.random() < 0.08:
        return chance.choice(ODD)
    key, how = chance.choice(list(value) if isinstance(value, dict) else range(len(value))), chance.random()
    if how < 0.05:
        del value[key]
    elif how < 0.1 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = _changed(value[key], chance)
    return value


def _check_batch(batch, errors):
    assert all(0 < len(str(error)) < 2000 for error in errors.values())
    if batch.messages:
        rows = batch.rows()
        _, t = batch.times(rows, 1.0)
        assert min(rows) > 0 and batch.samples().shape == (sum(rows), len(FEATURES)) == (len(t), 2)
        assert t.min() >= 0 and t.max() < LATEST_TIME


def samples_msgpack(data):
    batch, errors = _MSGPACK.decode([data])
    assert len(batch.messages) + len(errors) == 1
    _check_batch(batch, errors)
    if errors:
        error_reply(errors[0], id_of(data))
    if burst := _MSGPACK._all_plain([data, data]):
        assert not errors or len(re.findall(rb"[\xa1\x01]x", data)) > 1  # A burst reads only the last "x".
        assert errors or burst.blocks == batch.blocks * 2


def bundles(data):
    with suppress(StreamdetError):
        for frame in unbundled(data):
            samples_msgpack(frame)


def samples_json(data):
    batch, errors = _JSON.decode([data])
    assert len(batch.messages) + len(errors) == 1
    _check_batch(batch, errors)
    if errors:
        error_reply(errors[0])


def raw(data):
    frames = data.split(b"|")
    batch, errors = RawDecoder(len(FEATURES), "f4", "").decode(frames, 0.0)
    assert len(batch.blocks) + len(errors) <= len(frames)
    assert all(block.tobytes() in frames and block.shape[1] == len(FEATURES) for block in batch.blocks)


def control(data):
    try:
        request = ops.decode(data)
        if isinstance(request, ops.LabelRows):
            assert _MSGPACK.block(request.values(), request.dtype, request.features).shape[1:] == (2,)
    except StreamdetError as error:
        assert len(error_reply(error, id_of(data))) < 10_000


def _use(calibration):
    """What loads can be shown, and it scores or says why not."""
    X = np.ones((3, len(calibration.features)))
    with suppress(StreamdetError):
        assert calibration.level(calibration.score(X)).shape == (3,)
    json.dumps(calibration.summary(), allow_nan=False)
    return X


def calibration(data):
    try:
        loaded = codec.loads(data)
    except StreamdetError:
        return
    _use(loaded)


def version(data):
    """The checksums are put right, or nothing but the seeds would get past them."""
    if len(pieces := data.split(b"|||")) != 3:
        return
    manifest, record, model = pieces
    record = record.replace(_NAMES[1], packing._name(model))
    blobs = {packing._name(blob): blob for blob in (record, model)}
    try:
        loaded = packing.unpack(manifest.replace(_NAMES[0], packing._name(record)), blobs.get)
    except StreamdetError:
        return
    if loaded.unusable:  # It opens, so that it can be recalibrated, and refuses to score.
        return
    X = _use(loaded.calibration())
    *_, detected = VersionScorer(loaded)(X, np.zeros(3), np.zeros(3, int), np.zeros(1, int), Recall())
    assert detected.shape == (3,)
    json.dumps(loaded.alarms(None), allow_nan=False)


def table(data):
    with tempfile.NamedTemporaryFile() as file, suppress(StreamdetError):
        file.write(data)
        file.flush()
        read = streamdet.read(file.name, timezone="Europe/Paris", missing="Bad,-200", hold="1h")
        assert np.isfinite(read.X).all() and read.X.shape == (len(read.lines), len(read.features))


def feed(data):
    """As a log that is followed to its end."""
    with tempfile.NamedTemporaryFile() as file, suppress(StreamdetError):
        file.write(data)
        file.flush()
        for read in read_feed(
            Feed(file.name, lambda *_: None, lambda idle: not idle), DataChoices(), FEATURES, "UTC"
        ):
            assert read.rows().X.shape[1] == len(FEATURES)


def payload(data):
    for topic in "pump/whole", "pump/a":
        with suppress(StreamdetError):
            for source, t, columns, values in _PAYLOADS[topic].read(topic, data, 1.8e9):
                assert source.encode() is not None and (t is None or 0 <= t < LATEST_TIME)
                assert len(columns) == len(values) > 0 and all(type(value) is float for value in values)


@cache
def _fitted():
    y = np.arange(30) >= 20
    rows = Rows.of(np.random.default_rng(0).normal(size=(30, 2)) + 3 * y[:, None], y)
    densities = "lda", "qda", "novelty"
    composite = streamdet.calibrate(
        rows.X, y * np.arange(1, 3).repeat(15), 0.3, normal=0, memory=2, unfamiliar=True
    )
    return rows, [
        *(streamdet.calibrate(rows.X, y, [0.3, 0.1], density=name) for name in densities),
        composite,
    ]


def _versions():
    rows, calibrations = _fitted()
    for fitted in calibrations:
        manifest, blobs = packing.pack(
            version_of({None: Fitter(fitted.features, Method()).adopt(fitted, rows)}, Method())
        )
        (model_name, model), (name, record) = blobs.items()
        yield b"|||".join([manifest.replace(name, _NAMES[0]), record.replace(model_name, _NAMES[1]), model])


SEEDS = {
    samples_msgpack: lambda: [msgpack.packb(message) for message in MESSAGES + BINARY],
    bundles: lambda: [msgpack.packb({"messages": MESSAGES + BINARY})],
    samples_json: lambda: [json.dumps(message).encode() for message in MESSAGES],
    raw: lambda: [bytes(12) + b"|" + bytes(4), b"\xf0\x5f\x01" + bytes(17)],
    control: lambda: [msgpack.packb(request) for request in REQUESTS],
    calibration: lambda: [codec.dumps(fitted) for fitted in _fitted()[1]],
    version: lambda: list(_versions()),
    table: lambda: TABLES,
    feed: lambda: [b'time,a,b\n1700000000,1.5,"2"\ntime,b,a\n1700000001,3,4\n', b'{"a": 1.5, "b": null}\n'],
    payload: lambda: [
        b'[{"a": {"v": "1"}, "x": {"b": [2]}, "ts": "2027-01-15T08:00", "source": 7}]',
        b'{"value": 1e3, "t": 18e11}',
    ],
}
NOT_MSGPACK = raw, samples_json, table, feed, payload
