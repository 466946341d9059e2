"""A version as a small manifest and blobs named by their content, so that what is shared is stored once."""

import hashlib
from collections.abc import Callable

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
    packer = _Packer()
    sources = {source: packer.setup(setup) for source, setup in version.setups.items() if source is not None}
    shared = packer.setup(version.setups[None])
    manifest = _Manifest(version.number, version.method, version.levels_since, shared, sources)
    return msgspec.msgpack.encode(manifest), packer.blobs


def unpack(manifest: bytes, blob_named: Callable[[bytes], bytes], anchors: bool = True) -> Version:
    """Only the gate needs the `anchors`."""
    unpacker = _Unpacker(blob_named, anchors)
    with codec.reading("The stored calibration"):
        read = msgspec.msgpack.decode(manifest, type=_Manifest)
        setups = {scope: unpacker.setup(name) for scope, name in ((None, read.shared), *read.sources.items())}
    return Version(read.number, setups, read.method, read.levels_since)


# These are classes because a closure that calls itself is a cycle, which would keep every old version in memory.
class _Packer:
    def __init__(self) -> None:
        self.blobs: dict[bytes, bytes] = {}
        self._models: dict[int, bytes] = {}
        self._setups: dict[Setup, bytes] = {}

    def setup(self, setup: Setup) -> bytes:
        if setup not in self._setups:
            record, model = codec.split(setup.calibration)
            if id(model) not in self._models:
                self._models[id(model)] = self._put(codec.dump_model(model, record.density))
            anchor = None if setup.anchor is None else self.setup(setup.anchor)
            normal, parts = codec.Array.of(setup.normal), codec.Array.of(setup.parts)
            rest = setup.period_s, parts, setup.borrowed, setup.made, setup.changes, anchor
            whole = _Record(record, self._models[id(model)], setup.point, normal, *rest)
            self._setups[setup] = self._put(msgspec.msgpack.encode(whole))
        return self._setups[setup]

    def _put(self, blob: bytes) -> bytes:
        self.blobs[name := _name(blob)] = blob
        return name


class _Unpacker:
    def __init__(self, blob_named: Callable[[bytes], bytes], anchors: bool) -> None:
        self._blob_named, self._anchors = blob_named, anchors
        self._models: dict[bytes, Model] = {}
        self._setups: dict[bytes, Setup] = {}

    def setup(self, name: bytes) -> Setup:
        if name not in self._setups:
            self._setups[name] = self._setup_of(msgspec.msgpack.decode(self._get(name), type=_Record))
        return self._setups[name]

    def _setup_of(self, record: _Record) -> Setup:
        point = record.point
        if not (abs(point.threshold) < np.inf and 0 <= point.pfa <= 1 and 0 <= (point.pd or 0) <= 1):
            raise ValueError("its alarm threshold is not finite, or a rate there is not between 0 and 1")
        if record.model not in self._models:
            self._models[record.model] = codec.load_model(self._get(record.model), record.calibration)
        return Setup(
            codec.join(record.calibration, self._models[record.model]),
            point,
            Normal(*record.normal.value().astype(float).reshape(-1, len(record.calibration.features))),
            record.period_s,
            record.parts.value().astype(np.int64).ravel(),
            record.borrowed,
            record.made,
            record.changes,
            self.setup(record.anchor) if record.anchor and self._anchors else None,
        )

    def _get(self, name: bytes) -> bytes:
        if _name(blob := self._blob_named(name)) != name:
            raise ValueError("a checksum is wrong")
        return blob


def _name(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest()[:16]
