"""Finds a source, a time and the features' values in an MQTT message, as devices write them."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from streamdet.errors import StreamdetError
from streamdet.model.connectors import InputSettings
from streamdet.model.limits import MAX_NAME_LENGTH
from streamdet.model.settings import Settings
from streamdet.text import fold, quoted
from streamdet.wire.samples import MAX_MESSAGE_BYTES

type Path = tuple[str, ...]

_TIME_KEYS = "timestamp", "time", "ts", "t", "datetime", "@timestamp", "sourcetimestamp"
_VALUE_KEYS = "value", "val", "v"
_QUALITY_KEYS = "quality", "q"
_LATEST = 7e9  # The year 2191. Digits that spell out a date are later, as milliseconds.
_CLOCK_SET = 1e9  # The year 2001. An earlier time is a device's uptime, or a clock that was never set.
_DEEPEST, _MOST_VALUES = 8, 20_000


class Reading(NamedTuple):
    source: str
    t: float | None  # Its own.
    columns: tuple[int, ...]  # Which of the features it has, in order.
    values: list[float]


class _Layout(NamedTuple):
    """Places among a payload's values."""

    columns: tuple[int, ...]
    features: list[int]
    qualities: list[tuple[int, int]]  # Each with the value that it is of.
    time: int | None
    source: int | None


class Payloads:
    def __init__(self, own: InputSettings, settings: Settings, features: Sequence[str]) -> None:
        levels = own.topic.split("/")
        plain = ["+" if level in ("{source}", "{feature}") else level for level in levels]
        self.subscription = "/".join(plain)
        if not own.topic or not re.fullmatch(r"((\+|[^/+#{}\0]*)/)*(\+|#|[^/+#{}\0]*)", self.subscription):
            raise StreamdetError(
                f'"{own.topic}" is not a topic such as "plant/{{source}}/readings". {{source}}, {{feature}} and + '
                "each stand for a whole level, and # for all the last ones."
            )
        if own.topic.startswith("$share/"):
            raise StreamdetError("A shared subscription would split a source's readings. Remove $share.")
        if unknown := own.keys.keys() - set(features):
            raise StreamdetError(
                f"`keys` names {quoted(sorted(unknown))}, and the features are {quoted(features)}."
            )
        self._source_levels = [index for index, level in enumerate(levels) if level == "{source}"]
        self._tag_levels = [index for index, level in enumerate(levels) if level == "{feature}"]
        self._keys = [own.keys.get(name, name) for name in features]
        self._tags = set(map(fold, self._keys))
        self._own, self._zone = own, ZoneInfo(settings.timezone)
        self._missing = {"", *map(fold, settings.data.missing)}
        usual = [settings.data.time or "", *_TIME_KEYS] if own.time_key is True else []
        self._time_keys = [key for key in map(fold, usual) if key and key not in self._tags]
        named = self._source_levels or own.source
        self._source_key = own.source_key or ("" if named else settings.data.source_column or "source")
        self._outranked: set[Path] = set()  # Named like a feature, in a payload that had the feature too.
        self._layout, self._topic = lru_cache(256)(self._layout_of), lru_cache(65_536)(self._read_topic)

    def read(self, topic: str, payload: bytes | bytearray, now: float) -> list[Reading]:
        """Empty if the tag is not a feature. A message is taken whole or refused whole."""
        source, tag = self._topic(topic)
        if tag is not None and fold(tag) not in self._tags:
            return []
        if len(payload) > MAX_MESSAGE_BYTES:
            raise StreamdetError(f"It has {len(payload)} bytes, and the limit is {MAX_MESSAGE_BYTES}.")
        try:
            document = _decoded(payload)
        except (ValueError, RecursionError) as error:
            if tag is None:
                raise StreamdetError(f"It is not JSON ({str(error)[:100]}).") from None
            document = payload.decode(errors="replace")
        if type(document) is list and len(document) > _MOST_VALUES:
            raise StreamdetError(f"It has more than {_MOST_VALUES:,} samples, which is the limit.")
        if tag is not None:
            return [self._reading({tag: document}, source, now)]
        return [
            self._reading(one, source, now) for one in (document if type(document) is list else [document])
        ]

    def _read_topic(self, topic: str) -> tuple[str, str | None]:
        from paho.mqtt.client import topic_matches_sub

        if not topic_matches_sub(self.subscription, topic):
            raise StreamdetError(
                "The broker keeps an earlier `topic` under this `client_id`. Choose a new `client_id`."
            )
        levels = topic.split("/")
        source, tag = (
            "/".join(levels[i] for i in own if i < len(levels))
            for own in (self._source_levels, self._tag_levels)
        )
        return source or self._own.source, tag if self._tag_levels else None

    def _reading(self, document: Any, source: str, now: float) -> Reading:
        if type(document) is not dict:
            raise StreamdetError(
                "It is not a JSON object. For one number a message, put {feature} in the topic."
            )
        paths: list[Path] = []
        values: list[Any] = []
        _flatten(document.items(), (), paths, values)
        layout = self._layout(tuple(paths))
        for quality, at in layout.qualities:
            if values[quality] is False or fold(str(values[quality])).startswith("bad"):
                values[at] = None
        numbers = [
            v if type(v := values[at]) is float else self._number(v, paths[at]) for at in layout.features
        ]
        t = None if layout.time is None else self._time(values[layout.time], paths[layout.time], now)
        if layout.source is not None:
            source = _name(values[layout.source])
        if len(source) > MAX_NAME_LENGTH:
            raise StreamdetError(f"Its source's name is longer than {MAX_NAME_LENGTH} characters.")
        return Reading(source, t, layout.columns, numbers)

    def _layout_of(self, paths: tuple[Path, ...]) -> _Layout:
        """A key is a whole path, such as "motor.temp", or the end of just one."""
        exact = {".".join(path): at for at, path in enumerate(paths)}
        ends: dict[str, list[tuple[bool, int]]] = defaultdict(list)
        for at, path in enumerate(paths):
            for own in [path, path[:-1]] if fold(path[-1]) in _VALUE_KEYS else [path]:
                for start in range(len(own)):
                    ends[fold(".".join(own[start:]))].append((start > 0, at))

        def find(key: str) -> int | None:
            found = [
                (partial, at) for partial, at in ends.get(fold(key), ()) if paths[at] not in self._outranked
            ]
            lesser = {paths[at] for partial, at in found if partial}
            if lesser and (key in exact or len(lesser) < len(found)) and len(self._outranked) < _MOST_VALUES:
                self._outranked |= lesser
                self._layout.cache_clear()
            if key in exact or not found:
                return exact.get(key)
            best = [at for partial, at in found if not partial] or [at for _, at in found]
            if len(best) > 1:
                rivals = quoted(".".join(paths[at]) for at in best)
                raise StreamdetError(
                    f'"{key}" could be any of {rivals}. If it is just one of them, give its whole path in `keys`.'
                )
            return best[0]

        def named(key: str, setting: str) -> int:
            if (at := find(key)) is None:
                raise StreamdetError(f'It has no "{key}", which `{setting}` names. It has {quoted(exact)}.')
            return at

        features = {column: at for column, at in enumerate(map(find, self._keys)) if at is not None}
        if not features:
            raise StreamdetError(
                f"It has {quoted(exact) or 'no values'}, and none of {quoted(self._keys)}. Map them with `keys`."
            )
        # A time that is not named must stand beside a feature, or above it: others may be of anything.
        above = {paths[at][:depth] for at in features.values() for depth in range(len(paths[at]))}
        times = [
            (len(path), self._time_keys.index(key), at)
            for at, path in enumerate(paths)
            if (key := fold(path[-1])) in self._time_keys
            and path[:-1] in above
            and at not in features.values()
        ]
        time_key, source_key = self._own.time_key, self._own.source_key
        time = named(time_key, "time_key") if isinstance(time_key, str) else min(times)[2] if times else None
        source = named(source_key, "source_key") if source_key else exact.get(self._source_key or "\0")
        flags = {path[:-1]: at for at, path in enumerate(paths) if fold(path[-1]) in _QUALITY_KEYS}
        wrapped = [at for at in features.values() if paths[at][1:] and fold(paths[at][-1]) in _VALUE_KEYS]
        qualities = [(flags[paths[at][:-1]], at) for at in wrapped if paths[at][:-1] in flags]
        return _Layout(tuple(features), list(features.values()), qualities, time, source)

    def _number(self, value: Any, path: Path) -> float:
        if value is None or (type(value) is str and fold(value) in self._missing):
            return math.nan
        try:
            return float(value)
        except ValueError, OverflowError:
            raise StreamdetError(
                f'"{".".join(path)}" is {quoted([str(value)])}, which is not a number. '
                "Send numbers with a decimal point, and list any words for no reading in data.missing."
            ) from None

    def _time(self, value: Any, path: Path, now: float) -> float | None:
        if value is None:
            return None
        try:
            if type(value) is str and not re.fullmatch(r"\d+(\.\d*)?", value):
                moment = datetime.fromisoformat(value)
                zone = moment.tzinfo or self._zone  # An hour that comes twice is taken as the nearer one.
                t = min(
                    (moment.replace(tzinfo=zone, fold=f).timestamp() for f in (0, 1)),
                    key=lambda t: abs(t - now),
                )
            else:
                t = float(value)
                t /= 1 if t < 1e11 else 1e3 if t < 1e14 else 1e6 if t < 1e17 else 1e9
        except ValueError, OverflowError:
            t = math.nan
        if not t < _LATEST:
            raise StreamdetError(
                f'"{".".join(path)}" is {quoted([str(value)])}, which is neither ISO 8601 nor Unix time. '
                "Name another `time_key`, or set it to false for the time of arrival."
            )
        return t if t >= _CLOCK_SET else None


def _decoded(payload: bytes | bytearray) -> Any:
    """Some devices write NaN, or end with a NUL. Only the slower parser takes those."""
    try:
        return msgspec.json.decode(payload)
    except ValueError:
        return json.loads(payload.rstrip(b"\0"))


def _flatten(items: Any, above: Path, paths: list[Path], values: list[Any]) -> None:
    for key, value in items:
        if len(key) > MAX_NAME_LENGTH:
            continue
        if (kind := type(value)) is not dict and kind is not list:
            paths.append((*above, key))
            values.append(value)
        elif len(above) < _DEEPEST:
            inner = value.items() if kind is dict else zip(map(str, range(len(value))), value, strict=True)
            _flatten(inner, (*above, key), paths, values)
        if len(paths) > _MOST_VALUES:
            raise StreamdetError(f"It has more than {_MOST_VALUES:,} values, which is the limit.")


def _name(value: Any) -> str:
    if type(value) not in (str, int):
        raise StreamdetError(f"Its source is {value}, and a name is text or a whole number.")
    return str(value).encode(errors="replace").decode()  # JSON can hold half of a character.
