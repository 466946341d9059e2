"""A density's options are its `fit`'s keyword-only parameters. No value of the wrong type reaches `fit`."""

import inspect
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from streamdet.densities.registry import Entry
from streamdet.errors import PluginError, StreamdetError

_signature = lru_cache(inspect.signature)  # A fleet asks a thousand times.


def declared(entry: Entry) -> dict[str, inspect.Parameter]:
    parameters = _signature(entry.density.fit).parameters
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY and name != "rng"}


def validated(entry: Entry, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The given options, each as the type that `fit` declares. Text is converted, as a command line needs."""
    options = options or {}
    known = declared(entry)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in _signature(entry.density.fit).parameters.values())
    for name in options:
        if name not in known and (name == "rng" or not takes_any):
            choices = f"Its options are: {', '.join(known)}." if known else "It takes none."
            raise StreamdetError(f'The density "{entry.name}" has no option "{name}". {choices}')
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in options:
            raise StreamdetError(f'The density "{entry.name}" needs an option: add --option {name}=VALUE.')
    return {name: _converted(entry, name, value) for name, value in options.items()}


def _type_of(entry: Entry, name: str) -> Any:
    try:
        parameter = inspect.signature(entry.density.fit, eval_str=True).parameters.get(name)
    except NameError:  # Some annotation names a type that is imported only for type checkers.
        parameter = declared(entry).get(name)
    if parameter is None:
        return Any
    if parameter.annotation is not parameter.empty and not isinstance(parameter.annotation, str):
        return parameter.annotation
    return type(parameter.default) if isinstance(parameter.default, bool | int | float | str) else Any


def _readings(value: Any) -> list[Any]:
    """What `value` may mean: text that spells a number, a truth value, a list or nothing is that first."""
    if not isinstance(value, str):
        return [value.tolist() if isinstance(value, np.generic | np.ndarray) else value]
    for parse in (int, float, json.loads):
        with suppress(ValueError):
            return [parse(value), value]
    words = {"true": True, "false": False, "none": None}
    return [words.get(value.lower(), value), value]


def _converted(entry: Entry, name: str, value: Any) -> Any:
    import msgspec

    reasons = []
    for reading in _readings(value):
        if isinstance(reading, float) and not math.isfinite(reading):
            reasons.append("Expected a finite number")
            continue
        try:
            return msgspec.convert(reading, _type_of(entry, name))
        except msgspec.ValidationError as error:
            reasons.append(str(error))
        except TypeError as error:
            raise PluginError(
                f'The density "{entry.name}" gives "{name}" an unusable type: {error}'
            ) from None
    raise StreamdetError(
        f'The option "{name}" of the density "{entry.name}" cannot be {value!r}. {reasons[0]}.'
    )
