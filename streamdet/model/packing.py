"""A version as a small manifest and blobs named by their content, so that what is shared is stored once."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from streamdet.calibration import codec
from streamdet.densities.contract import Floats, Model
from streamdet.model.deployment import AlarmThreshold, Deployment
from streamdet.model.feature_limits import FeatureLimits
from streamdet.model.lift import Lift
from streamdet.model.settings import Method
from streamdet.model.version import Scope, Version

type Packed = tuple[bytes, dict[bytes, bytes]]


class _Record(msgspec.Struct, rename={"alarm": "point", "limits": "normal", "groups": "parts"}):
    calibration: codec.Record
    model: bytes
    alarm: AlarmThreshold
    limits: codec.Array
    period_s: float | None
    groups: codec.Array
    borrowed: bool
    made: int
    changes: int
    anchor: bytes | None
    probe: list[float] | None = None


_AS_THEY_ARE = "alarm", "period_s", "borrowed", "made", "changes"
_ROUNDING = 1e-4


class _Manifest(msgspec.Struct):
    number: int
    method: Method
    levels_since: int
    shared: bytes
    sources: dict[str, bytes]
    fitted: int | None = None
    lifts: list[tuple[str | None, Lift]] = []
    stand_ins: dict[str, bytes] = {}
    switched: list[tuple[str | None, int]] = []


class Served(NamedTuple):
    """How a version serves a source: by the deployment in that `blob`, with its thresholds lifted."""

    blob: bytes
    lift: float
    stand_in: bool


def pack(version: Version) -> Packed:
    """The manifest, and every blob that it needs by name."""
    packer = _Packer()
    sources = {
        source: packer.deployment(deployment)
        for source, deployment in version.deployments.items()
        if source is not None
    }
    shared = packer.deployment(version.deployments[None])
    stand_ins = {source: packer.deployment(own) for source, own in version.stand_ins.items()}
    return _manifest(version, shared, sources, stand_ins), packer.blobs


def adjusted(manifest: bytes, version: Version) -> bytes:
    """The manifest of a version that differs from another's only by its lifts, or by having fewer stand-ins."""
    old = msgspec.msgpack.decode(manifest, type=_Manifest)
    return _manifest(
        version, old.shared, old.sources, {source: old.stand_ins[source] for source in version.stand_ins}
    )


def _manifest(
    version: Version, shared: bytes, sources: dict[str, bytes], stand_ins: dict[str, bytes]
) -> bytes:
    first = version.number, version.method, version.levels_since
    return msgspec.msgpack.encode(
        _Manifest(
            *first,
            shared,
            sources,
            version.fitted,
            [*version.lifts.items()],
            stand_ins,
            [*version.switched.items()],
        )
    )


def unpack(manifest: bytes, blob_named: Callable[[bytes], bytes], anchors: bool = True) -> Version:
    """Only the gate needs the `anchors`."""
    unpacker = _Unpacker(blob_named, anchors)
    with codec.reading("The stored calibration"):
        read = msgspec.msgpack.decode(manifest, type=_Manifest)
        deployments = {
            scope: unpacker.deployment(name) for scope, name in ((None, read.shared), *read.sources.items())
        }
        stand_ins = {source: unpacker.deployment(name) for source, name in read.stand_ins.items()}
        if not all(
            scope in {*deployments, *stand_ins} and 0 < lift.amount < np.inf for scope, lift in read.lifts
        ):
            raise ValueError("a lift is not one of a threshold")
    fitted = read.fitted or read.number
    return Version(
        read.number,
        deployments,
        read.method,
        read.levels_since,
        fitted,
        dict(read.lifts),
        stand_ins,
        dict(read.switched),
    )


def served(manifest: bytes) -> dict[Scope, Served]:
    with codec.reading("The stored calibration"):
        read = msgspec.msgpack.decode(manifest, type=_Manifest)
    lifts = {scope: lift.amount for scope, lift in read.lifts}
    return {
        scope: Served(blob, lifts.get(scope, 0.0), scope in read.stand_ins)
        for scope, blob in ((None, read.shared), *read.sources.items(), *read.stand_ins.items())
    }


def unpack_one(blob: bytes, blob_named: Callable[[bytes], bytes]) -> Deployment:
    with codec.reading("The stored calibration"):
        return _Unpacker(blob_named, anchors=False).deployment(blob)


# These are classes because a closure that calls itself is a cycle, which would keep every old version in memory.
class _Packer:
    def __init__(self) -> None:
        self.blobs: dict[bytes, bytes] = {}
        self._models: dict[int, bytes] = {}
        self._deployments: dict[Deployment, bytes] = {}

    def deployment(self, deployment: Deployment) -> bytes:
        if deployment not in self._deployments:
            record, model = codec.split(deployment.calibration)
            if id(model) not in self._models:
                self._models[id(model)] = self._put(codec.dump_model(model, record.density))
            whole = _Record(
                record,
                self._models[id(model)],
                limits=codec.Array.of(deployment.limits),
                groups=codec.Array.of(deployment.groups),
                anchor=None if deployment.anchor is None else self.deployment(deployment.anchor),
                probe=None if deployment.probe is None else deployment.probe.tolist(),
                **{name: getattr(deployment, name) for name in _AS_THEY_ARE},
            )
            self._deployments[deployment] = self._put(msgspec.msgpack.encode(whole))
        return self._deployments[deployment]

    def _put(self, blob: bytes) -> bytes:
        self.blobs[name := _name(blob)] = blob
        return name


class _Unpacker:
    def __init__(self, blob_named: Callable[[bytes], bytes], anchors: bool) -> None:
        self._blob_named, self._anchors = blob_named, anchors
        self._models: dict[bytes, Model] = {}
        self._deployments: dict[bytes, Deployment] = {}

    def deployment(self, name: bytes) -> Deployment:
        if name not in self._deployments:
            self._deployments[name] = self._deployment_of(
                msgspec.msgpack.decode(self._get(name), type=_Record)
            )
        return self._deployments[name]

    def _deployment_of(self, record: _Record) -> Deployment:
        alarm = record.alarm
        if not (abs(alarm.threshold) < np.inf and 0 <= alarm.pfa <= 1 and 0 <= (alarm.pd or 0) <= 1):
            raise ValueError("its alarm threshold is not finite, or a rate there is not between 0 and 1")
        if record.model not in self._models:
            self._models[record.model] = codec.load_model(self._get(record.model), record.calibration)
        calibration = codec.join(record.calibration, model := self._models[record.model])
        stored = record.limits.value().astype(float).reshape(-1, len(calibration.features))
        lacking = len(FeatureLimits._fields) - len(stored)  # Format 1 has no `flicker`.
        limits = FeatureLimits(*stored, *np.zeros_like(stored[: min(lacking, 1)]))
        probe, unusable = None if record.probe is None else np.array(record.probe), ""
        if isinstance(model, codec.MissingModel):
            unusable = model.reason
        elif (
            probe is not None
            and calibration.package != "streamdet"
            and _differ(limits.probe(calibration), probe)
        ):
            unusable = (
                f'The density "{calibration.density}" no longer gives the scores that it gave for version '
                f"{record.made}, so those thresholds do not hold. Run `streamdet recalibrate DIR`, restarting "
                "any server first, or go back to the plugin's earlier release."
            )
        return Deployment(
            calibration,
            limits=limits,
            groups=record.groups.value().astype(np.int64).ravel(),
            anchor=self.deployment(record.anchor) if record.anchor and self._anchors else None,
            probe=probe,
            unusable=unusable,
            **{name: getattr(record, name) for name in _AS_THEY_ARE},
        )

    def _get(self, name: bytes) -> bytes:
        if _name(blob := self._blob_named(name)) != name:
            raise ValueError("a checksum is wrong")
        return blob


def _differ(scores: Floats, stored: Floats) -> bool:
    return not np.allclose(scores, stored, _ROUNDING, _ROUNDING, equal_nan=True)


def _name(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest()[:16]
