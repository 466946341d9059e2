"""A version as a small manifest and blobs named by their content, so that what is shared is stored once."""

import hashlib
from collections.abc import Callable
from functools import cache

import msgspec
import numpy as np

from streamdet.calibration import codec
from streamdet.densities.contract import Model
from streamdet.detector.method import Method
from streamdet.detector.normal import Normal
from streamdet.detector.operating import OperatingPoint
from streamdet.detector.version import Setup, Version


class _Record(msgspec.Struct):
    calibration: codec.Record
    model: bytes
    point: OperatingPoint
    normal: codec.Array
    period_s: float | None
    parts: codec.Array
    borrowed: bool
    made: int
    changes: int
    anchor: bytes | None


class _Manifest(msgspec.Struct):
    number: int
    method: Method
    levels_since: int
    shared: bytes
    sources: dict[str, bytes]


def pack(version: Version) -> tuple[bytes, dict[bytes, bytes]]:
    """The manifest, and every blob that it needs by name."""
    blobs: dict[bytes, bytes] = {}
    models: dict[int, bytes] = {}

    def put(blob: bytes) -> bytes:
        blobs[name := _name(blob)] = blob
        return name

    @cache
    def put_setup(setup: Setup) -> bytes:
        record, model = codec.split(setup.calibration)
        if id(model) not in models:
            models[id(model)] = put(codec.dump_model(model, record.density))
        anchor = None if setup.anchor is None else put_setup(setup.anchor)
        normal, parts = codec.Array.of(setup.normal), codec.Array.of(setup.parts)
        rest = setup.period_s, parts, setup.borrowed, setup.made, setup.changes, anchor
        return put(msgspec.msgpack.encode(_Record(record, models[id(model)], setup.point, normal, *rest)))

    sources = {source: put_setup(setup) for source, setup in version.setups.items() if source is not None}
    shared = put_setup(version.setups[None])
    manifest = _Manifest(version.number, version.method, version.levels_since, shared, sources)
    return msgspec.msgpack.encode(manifest), blobs


def unpack(manifest: bytes, blob_named: Callable[[bytes], bytes], anchors: bool = True) -> Version:
    """Only the gate needs the `anchors`."""
    models: dict[bytes, Model] = {}
    decode = msgspec.msgpack.Decoder(_Record).decode

    def get(name: bytes) -> bytes:
        if _name(blob := blob_named(name)) != name:
            raise ValueError("a checksum is wrong")
        return blob

    @cache
    def get_setup(name: bytes) -> Setup:
        record = decode(get(name))
        point = record.point
        if not (abs(point.threshold) < np.inf and 0 <= point.pfa <= 1 and 0 <= (point.pd or 0) <= 1):
            raise ValueError("its alarm threshold is not finite, or a rate there is not between 0 and 1")
        if record.model not in models:
            models[record.model] = codec.load_model(get(record.model), record.calibration)
        return Setup(
            codec.join(record.calibration, models[record.model]),
            point,
            Normal(*record.normal.value().astype(float).reshape(-1, len(record.calibration.features))),
            record.period_s,
            record.parts.value().astype(np.int64).ravel(),
            record.borrowed,
            record.made,
            record.changes,
            get_setup(record.anchor) if record.anchor and anchors else None,
        )

    with codec.reading("The stored calibration"):
        read = msgspec.msgpack.decode(manifest, type=_Manifest)
        setups = {scope: get_setup(name) for scope, name in ((None, read.shared), *read.sources.items())}
    return Version(read.number, setups, read.method, read.levels_since)


def _name(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest()[:16]
