"""Follows each sender's `seq`, so that a gap is counted and a resend is recognised.

Only a repeat of (source, run, seq) is a resend. Without a `run`, a `seq` that goes back is a new start.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from streamdet.errors import StreamdetError
from streamdet.stream.history import History

_MAX_STREAMS = 65_536  # Past this they are all dropped, to be rebuilt from the history's receipts.
_MAX_HOLES = 1024
_MAX_GAP = 2**32  # A longer jump is a new start, not a loss.


class Numbered(Protocol):
    source: str
    run: Any
    seq: int | None


@dataclass(slots=True)
class _Stream:
    code: int
    key: int = 0  # A hash of (source, run); 0 without a run.
    next: int = -1
    holes: list[range] = field(default_factory=list)  # The seqs below `next` that have not come.

    def fill(self, seq: int) -> range | None:
        """Take `seq` out of the hole that it is in, if any, and return that hole."""
        for index, hole in enumerate(self.holes):
            if seq in hole:
                sides = range(hole.start, seq), range(seq + 1, hole.stop)
                self.holes[index : index + 1] = filter(None, sides)
                del self.holes[:-_MAX_HOLES]
                return hole
        return None


@dataclass(slots=True)
class Admission:
    """What became of a batch of messages. The indexes are into that batch."""

    codes: list[int]
    receipts: list[int]
    resent: set[int]
    refused: dict[int, StreamdetError]


class Resends:
    def __init__(self, history: History, code_of: Callable[[str], int]) -> None:
        self._history, self._code_of = history, code_of
        self._streams: dict[Any, _Stream] = {}
        # Other senders may fill the ring before a slow one gets to resend what the last server took.
        self._inherited = history.receipts().copy()

    def forget(self) -> None:
        self._streams.clear()

    def admit(self, messages: Sequence[Numbered]) -> Admission:
        streams = self._streams
        if len(streams) > _MAX_STREAMS:
            self.forget()
        codes: list[int] = []
        receipts: list[int] = []
        admission = Admission(codes, receipts, set(), {})
        for message in messages:
            name = message.source if message.run is None else (message.source, message.run)
            try:
                stream = streams[name]
            except KeyError:
                try:
                    stream = streams[name] = self._open(message.source, message.run)
                except StreamdetError as error:
                    admission.refused[len(codes)] = error.detached()
                    codes.append(0)
                    continue
            seq = message.seq
            if seq is not None:
                if seq == stream.next:
                    stream.next = seq + 1
                elif not self._out_of_turn(stream, seq):
                    admission.resent.add(len(codes))
                    codes.append(stream.code)
                    continue
                if stream.key:
                    receipts += stream.key, seq
            codes.append(stream.code)
        return admission

    def _open(self, source: str, run: object) -> _Stream:
        stream = _Stream(self._code_of(source))
        if run is None:
            return stream
        digest = hashlib.blake2b(repr((source, run)).encode(), digest_size=8).digest()
        stream.key = int.from_bytes(digest, signed=True) | 1
        known = [seqs[keys == stream.key] for keys, seqs in (self._inherited, self._history.receipts())]
        if any(map(len, known)):
            seen = np.unique(np.concatenate(known))
            gaps = np.flatnonzero(np.diff(seen) > 1)[-_MAX_HOLES:]
            stream.holes = [range(seen[0]), *(range(seen[i] + 1, seen[i + 1]) for i in gaps)]
            stream.next = int(seen[-1]) + 1
        return stream

    def _out_of_turn(self, stream: _Stream, seq: int) -> bool:
        """Account for an unexpected `seq`, and say whether the message is new."""
        if seq < stream.next and stream.key:
            hole = stream.fill(seq)
            if hole and hole.start > 0 and self._history.missed_by_code[stream.code] > 0:
                self._history.count_missed(stream.code, -1)
            return hole is not None
        if stream.next >= 0 and 0 < seq - stream.next < _MAX_GAP:
            self._history.count_missed(stream.code, seq - stream.next)
        if stream.key:
            stream.holes.append(range(max(stream.next, 0), seq))
            del stream.holes[:-_MAX_HOLES]
        stream.next = seq + 1
        return True
