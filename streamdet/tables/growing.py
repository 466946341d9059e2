"""Bytes as they are written to a pipe or a log. Each wait is short, and gives b"" if nothing came."""

import os
import select
import stat
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

BLOCK_BYTES = 1 << 22
_WAIT_S = 0.05
_LULL_S = 0.002
_KEPT_BYTES = 4096


@dataclass(frozen=True)
class Rotated:
    """What follows is the start of a file."""

    note: str


def is_pipe(path: str) -> bool:
    """Also a socket, a terminal or a serial port. "-" is standard input."""
    with suppress(OSError):
        mode = os.fstat(sys.stdin.fileno()).st_mode if path == "-" else os.stat(path).st_mode  # noqa: PTH116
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
    if not os.path.exists(path):  # noqa: PTH110
        notes.append(f"{path} does not exist. Waiting for it.")
    done, last = 0, b""
    while True:
        try:
            file = open(path, "rb", buffering=0)  # noqa: PTH123, SIM115
        except FileNotFoundError:
            yield b""
            time.sleep(_WAIT_S)
            continue
        with file:
            if not _holds(file.fileno(), done, last):  # A longer copy, as rsync makes, is the same log.
                yield Rotated(f"{path} is a new file, or was emptied. Reading it from its start.")
                done, last = 0, b""
            done, last = yield from _until_changed(path, file.fileno(), done, last)


def _holds(file: int, done: int, last: bytes) -> bool:
    """Its size would not show a file that was emptied and has grown again."""
    return os.pread(file, len(last), done - len(last)) == last


def _until_changed(path: str, file: int, done: int, last: bytes) -> Generator[bytes, None, tuple[int, bytes]]:
    """`last` is the end of the `done` bytes that have been read."""
    while True:
        replaced = _is_replaced(path, file)  # Asked first, so that the read below has the writer's last word.
        block = os.pread(file, BLOCK_BYTES, done)
        if not _holds(file, done, last) or (replaced and not block):
            return done, last
        done, last = done + len(block), (last + block[-_KEPT_BYTES:])[-_KEPT_BYTES:]
        yield block
        if not block:
            time.sleep(_WAIT_S)


def _is_replaced(path: str, file: int) -> bool:
    """While the new file is empty, the writer may still have the old one."""
    try:
        named = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return False
    return named.st_size > 0 and not os.path.samestat(named, os.fstat(file))
