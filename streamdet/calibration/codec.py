"""A calibration as plain data: numbers, text and named arrays. Reading one never runs code that came with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.centred import Centred, centred
from streamdet.calibration.classes import MAX_KINDS, TARGET, UNFAMILIAR, Classes
from streamdet.calibration.composite import Composite
from streamdet.calibration.levels import MAX_LEVELS, Level
from streamdet.calibration.memory import MAX_SPAN
from streamdet.calibration.result import Calibration
from streamdet.calibration.scoring import blaming
from streamdet.densities.contract import Arrays, Floats, Model
from streamdet.densities.registry import find
from streamdet.errors import PluginError, StreamdetError


class Array(msgspec.Struct, array_like=True):
    dtype: Annotated[str, msgspec.Meta(pattern=r"^[<>|][biuf][1248]\Z")]
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=8)]
    data: bytes

    @classmethod
    def of(cls, values: Any) -> Self:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"an array holds {array.dtype}, and only numbers and booleans can be saved")
        return cls(array.dtype.str, array.shape, array.tobytes())

    def value(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class Record(msgspec.Struct):
    """All of a calibration but its model's arrays, which several calibrations may share."""

    density: str
    package: str
    options: dict[str, bool | int | float | str | list[float] | None]
    one_class: bool
    features: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    levels: Annotated[tuple[Level, ...], msgspec.Meta(min_length=1, max_length=MAX_LEVELS)]
    held_out: Array
    labels: Array
    k: tuple[int, int]
    confidence: float | None
    notes: tuple[str, ...]
    centre: Array | None
    codes: Array | None = None
    composite: bool = False
    kinds: Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_KINDS + 1)] = ()
    classes: tuple[Array, tuple[str, ...]] | None = None
    normal: str | None = None
    ignored: tuple[int, ...] = ()
    capped_targets: Array | None = None


_CONVERTED = (
    "options",
    "held_out",
    "labels",
    "centre",
    "codes",
    "composite",
    "kinds",
    "classes",
    "capped_targets",
)
_AS_THEY_ARE = [name for name in Record.__struct_fields__ if name not in _CONVERTED]


class MissingModel(NamedTuple):
    """Stands in for one whose density cannot be loaded here, so that all but scoring still works."""

    arrays: Arrays
    reason: str
    composite: bool

    def score(self, X: Floats, /) -> Floats:
        raise PluginError(self.reason)

    def to_arrays(self) -> Arrays:
        return self.arrays


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (msgspec.MsgspecError, ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise StreamdetError(f"{what} is damaged: {str(error)[:200]}.", "damaged") from None


def split(calibration: Calibration) -> tuple[Record, Model]:
    if not calibration.package:
        raise StreamdetError(
            f'The density "{calibration.density}" is not registered, so it could not be found again. '
            "Return it from a plugin's streamdet_densities(), and calibrate with its name."
        )
    model, centre = calibration.model, None
    if isinstance(model, Centred):
        centre, model = Array.of(model.centre), model.lent
    return Record(
        options=dict(calibration.options),
        held_out=Array.of(calibration.held_out),
        capped_targets=None if calibration.capped_targets is None else Array.of(calibration.capped_targets),
        labels=Array.of(calibration.labels),
        centre=centre,
        composite=isinstance(model, Composite) or (isinstance(model, MissingModel) and model.composite),
        kinds=calibration.kinds,
        classes=(Array.of(own.codes), own.kinds) if (own := calibration.classes) else None,
        codes=None if calibration.codes is None else Array.of(calibration.codes),
        **{name: getattr(calibration, name) for name in _AS_THEY_ARE},
    ), model


def join(record: Record, model: Model) -> Calibration:
    centre, codes, classes, capped = record.centre, record.codes, record.classes, record.capped_targets
    with reading("The calibration"):
        calibration = Calibration(
            model=model if centre is None else centred(model, centre.value().reshape(len(record.features))),
            options=record.options,
            kinds=record.kinds or (UNFAMILIAR if record.one_class else TARGET,),
            classes=classes and Classes(classes[0].value().astype(np.int16).ravel(), classes[1]),
            codes=codes.value().astype(float).reshape(-1, len(record.features)) if codes else None,
            held_out=record.held_out.value().astype(np.float64, copy=False).ravel(),
            capped_targets=capped.value().astype(np.float64, copy=False).ravel() if capped else None,
            labels=record.labels.value().astype(bool, copy=False).reshape(record.held_out.value().size),
            **{name: getattr(record, name) for name in _AS_THEY_ARE},
        )
        _check(calibration)
    return calibration


def dump_model(model: Model, density: str) -> bytes:
    with blaming(density, "save its model"):
        return msgspec.msgpack.encode({str(name): Array.of(a) for name, a in model.to_arrays().items()})


def load_model(data: bytes, record: Record) -> Model:
    with reading("The model"):
        arrays = {name: a.value() for name, a in msgspec.msgpack.decode(data, type=dict[str, Array]).items()}
    try:
        density = find(record.density, record.package).density
        with blaming(record.density, "load its model"):
            if record.composite:
                return Composite.from_arrays(arrays, record.density, density)
            return density.from_arrays(arrays)
    except PluginError as error:
        if record.package == "streamdet":
            raise
        return MissingModel(arrays, str(error), record.composite)


def dumps(calibration: Calibration) -> bytes:
    record, model = split(calibration)
    return msgspec.msgpack.encode((record, dump_model(model, record.density)))


def loads(data: bytes) -> Calibration:
    with reading("The calibration"):
        record, model = msgspec.msgpack.decode(data, type=tuple[Record, bytes])
    if isinstance(loaded := load_model(model, record), MissingModel):
        raise PluginError(loaded.reason)
    return join(record, loaded)


def _check(calibration: Calibration) -> None:
    thresholds = [level.threshold for level in calibration.levels]
    if not all(abs(value) < np.inf for value in thresholds) or thresholds != sorted(thresholds):
        raise ValueError("its thresholds are not finite and in order")
    for level in calibration.levels:
        rates = [level.pd or 0.0, *level.pfa_interval, *(level.pd_interval or ())]
        if not 0 < level.pfa < 1 or not all(0 <= rate <= 1 for rate in rates):
            raise ValueError("a rate is not between 0 and 1")
        for rate in filter(None, (level.false_alarms, level.detections)):
            if not (0 <= rate.count <= rate.total and 0 <= rate.effective_total < np.inf):
                raise ValueError("a rate's counts are impossible")
    if (capped := calibration.capped_targets) is not None and len(capped) != np.count_nonzero(
        calibration.labels & np.isfinite(calibration.held_out)
    ):
        raise ValueError("its targets' scores do not match its labels")
    options = calibration.options.values()
    numbers = [calibration.confidence, *(x for o in options for x in (o if isinstance(o, list) else [o]))]
    if any(isinstance(number, float) and not abs(number) < np.inf for number in numbers):
        raise ValueError("its confidence or an option is not finite")
    if len(set(calibration.features)) < len(calibration.features):
        raise ValueError("two features have one name")
    if (classes := calibration.classes) and not (
        np.array_equal(classes.codes != 0, calibration.labels)
        and 0 <= classes.codes.min() <= classes.codes.max() <= len(classes.kinds)
    ):
        raise ValueError("its kinds do not match its labels")
    if (composite := calibration.composite) and not (
        len(calibration.kinds) == len(composite.scale.centre) and 0 <= calibration.memory <= MAX_SPAN
    ):
        raise ValueError("its kinds or its memory do not match its model")
    if not all(0 <= feature < len(calibration.features) for feature in calibration.ignored):
        raise ValueError("it ignores a feature that it does not have")
    coefficients = getattr(calibration.model, "coefficients", None)
    if coefficients is not None and np.size(coefficients) != len(calibration.features):
        raise ValueError("its model is for another number of features")
