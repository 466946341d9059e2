"""Makes a two-class density from one class's: fit it to each class, and subtract the log densities."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdet.densities.contract import API_VERSION, Arrays, Density, Floats, Tuned
from streamdet.errors import PluginError

_CLASSES = ("nontarget", "target")


def per_class(cls: type) -> Density:
    """A density from a dataclass of arrays with a class method `fit(samples)` and `log_density(samples)`.

    `fit` may also take `rng`. Its other keyword-only parameters are the density's options.
    """
    if not (dataclasses.is_dataclass(cls) and hasattr(cls, "fit") and hasattr(cls, "log_density")):
        raise PluginError(
            f"per_class needs a dataclass with `fit` and `log_density`, and {cls!r} is not one."
        )
    return _PerClass(cls)


@dataclass(frozen=True)
class _Pair:
    nontarget: Any
    target: Any

    def score(self, X: Floats, /) -> Floats:
        return np.asarray(self.target.log_density(X) - self.nontarget.log_density(X), dtype=np.float64)

    def to_arrays(self) -> Arrays:
        return {
            f"{label}.{name}": np.asarray(getattr(getattr(self, label), name))
            for label in _CLASSES
            for name in _saved_fields(self.target)
        }


class _TunedPair(_Pair):
    @property
    def fold_options(self) -> Mapping[str, Any]:
        return {"chosen": (self.nontarget.fold_options, self.target.fold_options)}


@dataclass(frozen=True)
class _PerClass:
    cls: Any
    api_version = API_VERSION

    @property
    def __name__(self) -> str:
        return str(self.cls.__name__)

    @property
    def fit(self) -> Callable[..., _Pair]:
        parameters = inspect.signature(self.cls.fit).parameters

        def fit(
            nontargets: Floats,
            targets: Floats,
            chosen: Any = ({}, {}),
            *,
            rng: np.random.Generator,
            **options: Any,
        ) -> _Pair:
            if "rng" in parameters:
                options["rng"] = rng
            parts = [
                self.cls.fit(samples, **{**options, **kept})
                for samples, kept in zip((nontargets, targets), chosen, strict=True)
            ]
            return _TunedPair(*parts) if isinstance(parts[0], Tuned) else _Pair(*parts)

        fit.__wrapped__ = self.cls.fit  # type: ignore[attr-defined]  # Where `inspect` finds the options.
        return fit

    def from_arrays(self, arrays: Arrays, /) -> _Pair:
        def part(label: str) -> Any:
            values = {name: arrays[f"{label}.{name}"] for name in _saved_fields(self.cls)}
            return self.cls(**{name: value if value.ndim else value.item() for name, value in values.items()})

        return _Pair(*map(part, _CLASSES))


def _saved_fields(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.init]
