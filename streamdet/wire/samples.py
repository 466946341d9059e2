"""Decodes samples. A message is taken whole or refused whole, and a refusal costs its neighbours nothing."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from operator import itemgetter
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdet.calibration.times import LATEST_TIME
from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.model.limits import MAX_NAME_LENGTH
from streamdet.wire.doubles import DoubleLists

PROTOCOL_VERSION = 1
MAX_MESSAGE_BYTES = 1 << 20
MAX_ID_BYTES = 1024

type Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]
type Time = Annotated[float, msgspec.Meta(ge=0, lt=LATEST_TIME)]
type Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
type Values = tuple[float | list[float | None] | None, ...] | dict[str, float | None] | memoryview

DECODING_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)

_DTYPES: dict[str, np.dtype[Any]] = {"f4": np.dtype("<f4"), "f8": np.dtype("<f8")}
_NOTHING = memoryview(b"")
_BURST = 16  # Fewer messages are read sooner one by one.
_RETRY_AFTER = 32  # Bursts, once one was not all plain.
_HINTS = {
    "t": "t is Unix time in seconds, not milliseconds.",
    "v": f"This server speaks version {PROTOCOL_VERSION} of the protocol.",
    "x": "x is a list of numbers, a list of such lists, a map from feature name to number, or bin.",
}


class Message(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    x: Values
    dtype: Literal["f4", "f8"] | None = None
    features: int | tuple[str, ...] | None = None
    source: Name = ""
    seq: Whole | None = None
    run: Any = None
    t: Time | list[Time] | None = None
    id: msgspec.Raw = msgspec.Raw()  # Echoed without being decoded.
    v: Literal[1] = 1


class _Plain(Message):
    """The commonest message. These types leave nothing to check but its sizes, and that x is float64 values."""

    x: msgspec.Raw  # type: ignore[assignment]
    features: None = None
    run: int | Name | None = None
    t: Time | None = None


_decode_plain = msgspec.msgpack.Decoder(_Plain).decode


class _Identified(msgspec.Struct):
    id: msgspec.Raw = msgspec.Raw()


class Batch(NamedTuple):
    """Good messages, each with its samples: a float64 row's bytes, or an (n, d) array."""

    messages: list[Message]
    blocks: list[Any]
    single: bool  # Whether every block is one row's bytes, with at most one time.

    def without(self, indexes: set[int]) -> Batch:
        kept = [index for index in range(len(self.messages)) if index not in indexes]
        return Batch([self.messages[i] for i in kept], [self.blocks[i] for i in kept], self.single)

    def rows(self) -> list[int]:
        if self.single:
            return [1] * len(self.blocks)
        return [1 if type(block) is bytes else len(block) for block in self.blocks]

    def samples(self) -> NDArray[Any]:
        if self.single:
            return np.frombuffer(b"".join(self.blocks)).reshape(len(self.blocks), -1)
        arrays = [np.frombuffer(block)[None] if type(block) is bytes else block for block in self.blocks]
        return np.concatenate(arrays)  # Also aligns them, which a frame does not.

    def times(self, rows: list[int], now: float) -> tuple[Floats, Floats]:
        """Each message's first time, and each sample's."""
        given: list[Any] = [now if message.t is None else message.t for message in self.messages]
        if self.single:
            first = np.fromiter(given, float, len(given))
            return first, first
        first = np.array([t[0] if type(t) is list else t for t in given])
        each, start = first.repeat(rows), 0
        for t, count in zip(given, rows, strict=True):
            if type(t) is list:
                each[start : start + count] = t
            start += count
        return first, each


class Decoder:
    def __init__(self, features: Sequence[str], format: str = "msgpack") -> None:
        self._features = tuple(features)
        self._decode = (msgspec.json if format == "json" else msgspec.msgpack).Decoder(Message).decode
        self._json, self._doubles, self._plain_in = format == "json", DoubleLists(len(features)), 0
        self._pack = struct.Struct(f"{len(features)}d").pack  # Checks the count and the types as it converts.
        self._named = itemgetter(*features) if len(features) > 1 else lambda x: (x[features[0]],)
        self._columns = lru_cache(64)(self._columns_of)

    def decode(self, frames: Sequence[bytes]) -> tuple[Batch, dict[int, StreamdetError]]:
        """The good messages, and the error for each other frame by its index."""
        if len(frames) >= _BURST and not self._json:
            if not self._plain_in and (batch := self._all_plain(frames)):
                return batch, {}
            self._plain_in = (self._plain_in - 1) % _RETRY_AFTER
        return self._one_by_one(frames)

    def _all_plain(self, frames: Sequence[bytes]) -> Batch | None:
        if max(map(len, frames)) > min(self._doubles.size + MAX_ID_BYTES, MAX_MESSAGE_BYTES):
            return None
        try:
            messages: list[Any] = list(map(_decode_plain, frames))
        except DECODING_ERRORS:
            return None
        rows = self._doubles.rows([message.x for message in messages])
        return Batch(messages, rows, True) if rows else None

    def _one_by_one(self, frames: Sequence[bytes]) -> tuple[Batch, dict[int, StreamdetError]]:
        decode, pack, count = self._decode, self._pack, len(self._features)
        messages: list[Message] = []
        blocks: list[Any] = []
        errors: dict[int, StreamdetError] = {}
        single = True
        for frame in frames:
            try:
                if len(frame) > MAX_MESSAGE_BYTES:
                    raise too_large(len(frame))
                message = decode(frame)
                x: Any = message.x
                block: Any = None
                if message.features is None and type(message.t) is not list:
                    try:
                        if type(x) is tuple:
                            block = pack(*x)
                        elif type(x) is dict and len(x) == count:
                            block = pack(*self._named(x))
                    except struct.error, KeyError:
                        pass  # Several samples, a missing value or a mistake.
                if block is None:
                    block = self.block(message.x, message.dtype, message.features)
                    if isinstance(t := message.t, list) and len(t) != len(block):
                        raise bad_message(
                            f"There are {len(block)} samples and {len(t)} times. Give one, or one each."
                        )
                    single = False
                if len(message.id) > MAX_ID_BYTES:
                    raise StreamdetError(f"id is over the limit of {MAX_ID_BYTES} bytes.", "too_large")
                if message.run is not None and type(message.run) is not int:
                    _check_run(message.run)
            except StreamdetError as error:
                errors[len(messages) + len(errors)] = error.detached()
            except DECODING_ERRORS as error:
                errors[len(messages) + len(errors)] = explained(error)
            else:
                message.x = _NOTHING  # Free its floats while they are in the cache.
                messages.append(message)
                blocks.append(block)
        return Batch(messages, blocks, single), errors

    def block(self, x: Values, dtype: str | None, features: int | tuple[str, ...] | None) -> NDArray[Any]:
        """Any form of x as an (n, d) array in the detector's order of features, with NaN for what is missing."""
        count, columns = len(self._features), None if features is None else self._columns(features)
        if isinstance(x, dict):
            if unknown := [name for name in x if name not in self._features]:
                raise self._mismatch(f'x names the feature "{unknown[0][:MAX_NAME_LENGTH]}"')
            return np.array([[x.get(name) for name in self._features]], float)
        if not len(x):
            raise bad_message("x is empty. Send at least one sample.")
        if isinstance(x, memoryview):
            if dtype is None or features is None:
                raise bad_message('x is bin, so "dtype" and "features" are needed.')
            if len(x) % (size := count * _DTYPES[dtype].itemsize):
                raise bad_message(f"x has {len(x)} bytes, which is not a whole number of samples of {size}.")
            block = np.frombuffer(x, _DTYPES[dtype]).reshape(-1, count)
        else:
            rows: Sequence[Any] = x if type(x[0]) is list else [list(x)]
            try:
                block = np.frombuffer(b"".join(starmap(self._pack, rows))).reshape(-1, count)
            except struct.error, TypeError:
                block = self._with_gaps(rows)
        return block if columns is None else block.take(columns, axis=1)

    def _with_gaps(self, rows: Sequence[Any]) -> Floats:
        for row in rows:
            if type(row) is not list or list in map(type, row):
                raise bad_message(f"x mixes numbers and lists. {_HINTS['x']}")
            if len(row) != len(self._features):
                raise self._mismatch(f"A sample has {len(row)} values")
        return np.array(rows, float)

    def _columns_of(self, features: int | tuple[str, ...]) -> list[int] | None:
        """Where each of the detector's features is in the message, unless they are in order already."""
        if features in (len(self._features), self._features):
            return None
        if isinstance(features, int):
            raise self._mismatch(f"The message has {features} features")
        if sorted(features) != sorted(self._features):
            raise self._mismatch(f"The message's features are {_listed(features)}")
        place = {name: column for column, name in enumerate(features)}
        return [place[name] for name in self._features]

    def _mismatch(self, found: str) -> StreamdetError:
        expected = f"{len(self._features)} features: {_listed(self._features)}"
        return StreamdetError(f"{found}, and the detector has {expected}.", "wrong_features")


def bad_message(text: str) -> StreamdetError:
    return StreamdetError(text, "bad_message")


def too_large(size: int, limit: int = MAX_MESSAGE_BYTES) -> StreamdetError:
    return StreamdetError(f"The message has {size} bytes, and the limit is {limit}. Split it.", "too_large")


def explained(error: Exception) -> StreamdetError:
    """A decoder's complaint, cut short: it may quote any amount of the sender's text."""
    text = "It is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
    key = text.rpartition("at `$.")[2][:2]
    hint = _HINTS.get(key[0], "") if key[1:] in ("`", "[") else ""
    if text == "Expected `object`, got `int`":  # What "{" is in msgpack.
        hint = 'If it is JSON, send it to an input with format = "json".'
    if text.endswith("unknown field `messages`"):
        hint = "Send a bundle to the request endpoint, by a DEALER, with no empty frame and no bundle inside."
    return bad_message(f"The message cannot be read: {text.replace('$.', '')}. {hint}".strip())


def id_of(frame: bytes) -> msgspec.Raw:
    """The id of a message that may be wrong in any other way."""
    try:
        return msgspec.msgpack.decode(frame, type=_Identified).id
    except DECODING_ERRORS:
        return msgspec.Raw()


def _check_run(run: object) -> None:
    if not (isinstance(run, float) or (isinstance(run, str | bytes) and len(run) <= MAX_NAME_LENGTH)):
        raise bad_message(f"run is a number, or text or bin of up to {MAX_NAME_LENGTH}.")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:20]) + ("..." if len(names) > 20 else "")
