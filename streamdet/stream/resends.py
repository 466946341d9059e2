"""Follows each sender's `seq`, so that a gap is counted and a resend is recognised.

A resend repeats a message's source, `run`, `seq` and contents. A `seq` that goes back in any other message begins a
new *lap*: the sender restarted, or its counter wrapped. Each message with a `run` leaves a receipt in the history:
its stream's key, its `seq`, a digest of its contents whose lowest bit says that it began a lap, and where it is.
"""

import hashlib
from array import array
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from streamdet.errors import StreamdetError
from streamdet.model.limits import MAX_UNANSWERED
from streamdet.stream.history import RECEIPT_SIZE, History, Receipts

_MAX_STREAMS = 65_536  # Past this they are all dropped, to be rebuilt from the history's receipts.
_MAX_HOLES = 1024
_MAX_GAP = 2**32  # A longer jump is a new start, not a loss.
_UNKNOWN = 0  # The digest of a receipt from format 1, or from before a power cut.

_encode = msgspec.msgpack.Encoder().encode


class Numbered(Protocol):
    source: str
    run: Any
    seq: int | None
    t: Any


@dataclass(slots=True)
class _Stream:
    code: int
    key: int = 0  # A hash of (source, run); 0 without a run.
    next: int = -1
    # A `seq` that is new whatever it holds: `next`, unless the sender may still be resending.
    fresh: int = -1
    top: int = 0  # Above every `seq` of the earlier laps.
    holes: list[range] = field(default_factory=list)  # The seqs below `next` that have not come in this lap.
    # Half of each of its last digests, which outlast its receipts if other senders fill the ring.
    recent: array[int] = field(default_factory=lambda: array("I"))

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


def _key(message: Numbered) -> int:
    hashed = hashlib.blake2b(repr((message.source, message.run)).encode(), digest_size=8).digest()
    return int.from_bytes(hashed) | 1


class Resends:
    def __init__(self, history: History, code_of: Callable[[str, Sequence[int]], int]) -> None:
        """`code_of` is given a source, and the codes that the batch already uses."""
        self._history, self._code_of = history, code_of
        self._streams: dict[Any, _Stream] = {}
        # Other senders may fill the ring before a slow one gets to resend what the last server took.
        self._inherited = np.concatenate(history.receipts(), axis=1)

    def forget(self, codes: Container[int]) -> None:
        for name in [name for name, stream in self._streams.items() if stream.code in codes]:
            del self._streams[name]

    def admit(self, messages: Sequence[Numbered], blocks: Sequence[Any]) -> Admission:
        """`blocks` has each message's samples, as an array or as the bytes of one float64 row."""
        streams = self._streams
        if len(streams) > _MAX_STREAMS:
            streams.clear()
        codes: list[int] = []
        receipts: list[int] = []
        admission = Admission(codes, receipts, set(), {})
        for message in messages:
            name = message.source if message.run is None else (message.source, message.run)
            try:
                stream = streams[name]
            except KeyError:
                try:
                    stream = streams[name] = self._open(self._code_of(message.source, codes), message)
                except StreamdetError as error:
                    admission.refused[len(codes)] = error.detached()
                    codes.append(0)
                    continue
            seq = message.seq
            if seq is None:
                pass
            elif not stream.key:
                if seq != stream.next:
                    self._count_gap(stream, seq)
                stream.next = seq + 1
            else:
                block, t = blocks[len(codes)], message.t
                digest = (
                    xxh3_64_intdigest(block, seq if t is None else xxh3_64_intdigest(_encode(t), seq)) & -2
                )
                if seq == stream.fresh:
                    stream.next = stream.fresh = seq + 1
                elif self._is_repeat(stream, seq, digest, block, t, receipts):
                    stream.fresh = stream.fresh if t is None else -1
                    admission.resent.add(len(codes))
                    codes.append(stream.code)
                    continue
                else:
                    digest |= self._begins_lap(stream, seq)
                stream.recent[seq % MAX_UNANSWERED] = digest >> 32
                receipts += stream.key, seq, digest, len(codes)
            codes.append(stream.code)
        if receipts:
            rows = [1 if type(block) is bytes else len(block) for block in blocks]
            for index in (*admission.resent, *admission.refused):
                rows[index] = 0
            firsts = [0, *accumulate(rows)]
            receipts[3::RECEIPT_SIZE] = [firsts[index] for index in receipts[3::RECEIPT_SIZE]]
        return admission

    def position_of(self, message: Numbered) -> int:
        """Where in the history a message that has been resent began; -1 if that is not known."""
        key = _key(message)
        for keys, seqs, _, places in self._receipts()[::-1]:
            if len(found := places[(seqs == message.seq) & (keys == key)]):
                return int(found[-1]) - 1
        return -1

    def _open(self, code: int, message: Numbered) -> _Stream:
        if message.run is None:
            return _Stream(code)
        stream = _Stream(code, _key(message), recent=array("I", bytes(4 * MAX_UNANSWERED)))
        known = [own[1:3, np.flatnonzero(own[0] == stream.key)] for own in self._receipts()]
        seqs, digests = np.concatenate(known, axis=1)
        if len(seqs):
            seen = np.unique(seqs[np.flatnonzero(digests & 1).max(initial=0) :])
            gaps = np.flatnonzero(np.diff(seen) > 1)[-_MAX_HOLES:]
            stream.holes = [range(seen[0]), *(range(seen[i] + 1, seen[i + 1]) for i in gaps)]
            stream.next = stream.fresh = int(seen[-1]) + 1
            stream.top = int(seqs.max()) + 1
        return stream

    def _receipts(self) -> list[Receipts]:
        return [self._inherited, *self._history.receipts()]

    def _is_repeat(
        self, stream: _Stream, seq: int, digest: int, block: Any, t: Any, pending: list[int]
    ) -> bool:
        """Samples with their times come only once. Without times, a lap may well hold what an earlier one held."""
        if seq >= max(stream.next, stream.top):
            return False
        if stream.recent[seq % MAX_UNANSWERED] == digest >> 32:
            return True
        for keys, seqs, digests, _ in (
            np.array(pending, np.uint64).reshape(-1, RECEIPT_SIZE).T,
            *self._receipts()[::-1],
        ):
            if len(known := digests[(seqs == seq) & (keys == stream.key)] >> 1 << 1):
                known = known[-1:] if t is None else known
                if digest in known or (known[-1] == _UNKNOWN and self._was_recorded(stream.code, block, t)):
                    return True
                if t is None:
                    break
        return False

    def _was_recorded(self, code: int, block: Any, t: Any) -> bool:
        """Whether the history has the message's last sample."""
        history, x = self._history, np.frombuffer(block) if type(block) is bytes else block[-1].astype(float)
        found = history.tail + np.flatnonzero(history.column("code", history.tail, history.head) == code)
        if t is not None:
            found = found[history.values("t", found) == np.ravel(t)[-1]]
        for feature, bits in enumerate(x.view(np.uint64)):
            found = found[history.feature(feature, found).view(np.uint64) == bits]
        return len(found) > 0

    def _begins_lap(self, stream: _Stream, seq: int) -> bool:
        """Account for a new message that did not come in its turn."""
        went_back = seq < stream.next
        if went_back and (hole := stream.fill(seq)):
            if hole.start > 0 and self._history.missed_by_code[stream.code] > 0:
                self._history.count_missed(stream.code, -1)
            return False
        self._count_gap(stream, seq)
        if went_back:
            stream.top, stream.holes, stream.next = max(stream.top, stream.next), [], 0
        if hole := range(max(stream.next, 0), seq):
            stream.holes.append(hole)
            del stream.holes[:-_MAX_HOLES]
        stream.next = stream.fresh = seq + 1
        return went_back

    def _count_gap(self, stream: _Stream, seq: int) -> None:
        if stream.next >= 0 and 0 < seq - stream.next < _MAX_GAP:
            self._history.count_missed(stream.code, seq - stream.next)
