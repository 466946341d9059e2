"""Makes a detector's folder. The store appears last and whole, so a failure leaves no half-made detector."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from streamdet.errors import StreamdetError
from streamdet.folder import settings as settings_file
from streamdet.folder.database import Database
from streamdet.folder.layout import HISTORY, SETTINGS, STORE, Folder
from streamdet.model.settings import Settings


def check_vacant(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise StreamdetError(f"{path} is a file, and a detector is a folder. Choose another name.")
    if (path / STORE).exists():
        if not overwrite:
            raise StreamdetError(
                f"{path} already holds a detector. Choose another folder, recalibrate this one, "
                "or pass --overwrite to discard it with its labels and alarms."
            )
    elif path.exists() and any(path.iterdir()) and not overwrite:
        raise StreamdetError(
            f"{path} is not empty, and a detector's folder is made private to its owner. "
            "Choose a new folder, or pass --overwrite to use this one."
        )


@contextmanager
def creating(path: Path, settings: Settings, overwrite: bool) -> Iterator[Database]:
    """Yield the new store, to be filled."""
    check_vacant(path, overwrite)
    with ExitStack() as stack:
        if (path / STORE).exists() and not stack.enter_context(Folder(path).writing()):
            raise StreamdetError(f"A server is running on {path}. Stop it before overwriting the detector.")
        if not path.exists():
            path.mkdir(parents=True)
            stack.callback(_remove_if_empty, path)
        path.chmod(0o700)
        fresh = path / f"{STORE}.{os.getpid()}"
        stack.callback(fresh.unlink, missing_ok=True)
        with Database.create(fresh) as database, database.transaction():
            yield database
        for old in (STORE, f"{STORE}-wal", f"{STORE}-shm", HISTORY):
            (path / old).unlink(missing_ok=True)
        (path / SETTINGS).touch(0o600)
        (path / SETTINGS).write_text(settings_file.text(settings), encoding="utf-8")
        fresh.replace(path / STORE)


def _remove_if_empty(path: Path) -> None:
    if not any(path.iterdir()):
        path.rmdir()
