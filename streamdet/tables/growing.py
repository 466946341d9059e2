"""Bytes as they are written to a pipe or a log. Each wait is short, and gives b"" if nothing came."""

import os
import select
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from streamdet.text import duration

BLOCK_BYTES = 1 << 22
_WAIT_S = 0.05
_LULL_S = 0.002
_KEPT_BYTES = 4096
_UNWATCHED_S = 2.0  # In a longer pause, a log may have been rotated twice.


@dataclass(frozen=True)
class Rotated:
    """What follows is the start of a file."""

    note: str


def is_pipe(path: str) -> bool:
    """Also a socket, a terminal or a serial port. "-" is standard input."""
    with suppress(OSError):
        mode = os.fstat(sys.stdin.fileno()).st_mode if path == "-" else Path(path).stat().st_mode
        return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return False


def piped(pipe: BinaryIO) -> Iterator[bytes]:
    """Until the pipe closes. What comes in a rush is gathered, since large blocks are read faster."""
    while True:
        block, deadline = bytearray(), time.monotonic() + _WAIT_S
        while select.select([pipe], [], [], _LULL_S if block else _WAIT_S)[0]:
            if not (more := os.read(pipe.fileno(), 1 << 16)):
                yield bytes(block)
                return
            block += more
            if len(block) >= BLOCK_BYTES or time.monotonic() > deadline:
                break
        yield bytes(block)


def followed(path: str, notes: list[str]) -> Iterator[bytes | Rotated]:
    """From the start of the file, and then of each file that takes its name, without end."""
    if not Path(path).exists():
        notes.append(f"{path} does not exist. Waiting for it.")
    place = _Place()
    while True:
        try:
            file = Path(path).open("rb", buffering=0)  # noqa: SIM115
        except FileNotFoundError:
            yield b""
            time.sleep(_WAIT_S)
            continue
        with file:
            if not place.is_in(file.fileno()):  # A longer copy, as rsync makes, is the same log.
                yield Rotated(_rotation_note(path, time.monotonic() - place.checked_at))
                place = _Place()
            yield from _until_changed(path, file.fileno(), place)


@dataclass
class _Place:
    """How far a log has been read."""

    done: int = 0  # In bytes.
    last: bytes = b""  # The end of those bytes.
    checked_at: float = field(default_factory=time.monotonic)  # When it was last seen not to be replaced.

    def is_in(self, file: int) -> bool:
        """The bytes are compared, because a file that was emptied may have grown to its old size again."""
        return os.pread(file, len(self.last), self.done - len(self.last)) == self.last

    def advance(self, block: bytes) -> None:
        self.done, self.last = self.done + len(block), (self.last + block[-_KEPT_BYTES:])[-_KEPT_BYTES:]


def _until_changed(path: str, file: int, place: _Place) -> Iterator[bytes]:
    while True:
        replaced = _is_replaced(path, file)  # Asked first, so that the read below has the writer's last word.
        block = os.pread(file, BLOCK_BYTES, place.done)
        if not place.is_in(file) or (replaced and not block):
            return
        place.advance(block)
        if not replaced:
            place.checked_at = time.monotonic()
        yield block
        if not block:
            time.sleep(_WAIT_S)


def _rotation_note(path: str, unwatched_s: float) -> str:
    note = f"{path} is a new file, or was emptied. Reading it from its start."
    if unwatched_s < _UNWATCHED_S:
        return note
    return (
        f"{note} Rows may be missing, because the log was not watched for {duration(unwatched_s)}. "
        "Look for rows from that time in its rotated files, and send them with streamdet replay."
    )


def _is_replaced(path: str, file: int) -> bool:
    """While the new file is empty, the writer may still have the old one."""
    try:
        named = Path(path).stat()
    except FileNotFoundError:
        return False
    return named.st_size > 0 and not os.path.samestat(named, os.fstat(file))
