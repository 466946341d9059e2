"""The files that commands write for users. One replaces only its own kind, and only once it is whole."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamdet.errors import StreamdetError
from streamdet.folder.layout import check_unreserved

KEY_HEADING = b"# A streamdet key."
_DIGEST = "user.streamdet.export"


def check_destination(path: Path, replaceable: Callable[[Path], bool], otherwise: str) -> None:
    """Refuse to overwrite a file with contents unless it is `replaceable`. `otherwise` ends that error."""
    check_unreserved(path)
    if not path.resolve().parent.is_dir():
        raise StreamdetError(f"There is no folder {path.parent} to write {path.name} in.")
    if path.is_file() and path.stat().st_size:
        if _head(path).startswith(KEY_HEADING):
            raise StreamdetError(f"That would overwrite {path}, which is a key. Choose another name.")
        if not replaceable(path):
            raise StreamdetError(f"That would overwrite {path}, {otherwise}")


def check_report(path: Path) -> None:
    def is_report(path: Path) -> bool:
        head = _head(path)
        return head.startswith(b"<!doctype html>") and " · streamdet</title>".encode() in head

    check_destination(path, is_report, "which is not a streamdet report. Choose another name, or delete it.")


def check_export(path: Path, overwrite: bool) -> None:
    """An export looks like the user's own data, so it is known by its mark. An edited one is not replaced."""

    def is_export(path: Path) -> bool:
        with suppress(OSError, AttributeError):  # Not every system keeps such attributes.
            return os.getxattr(path, _DIGEST) == _digest(path)
        return False

    advice = "which is not known to be an unedited export. Choose another name, or pass --overwrite."
    check_destination(path, lambda path: overwrite or is_export(path), advice)


def mark_export(path: Path) -> None:
    if path.is_file():
        with suppress(OSError, AttributeError):
            os.setxattr(path, _DIGEST, _digest(path))


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that was there keeps its mode, and a new one gets `mode` less the umask."""
    if path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as stream:
            yield stream
        return
    real = path.resolve()
    partial = real.with_name(f".{real.name}.{os.getpid()}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            if real.exists():
                shutil.copymode(real, partial)
            yield stream
        put_in_place(partial, real)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(whole: Path, path: Path) -> None:
    """Synced first, so that a power cut leaves the old file or the new."""
    with whole.open("rb") as file:
        os.fsync(file.fileno())
    whole.replace(path)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8192)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
