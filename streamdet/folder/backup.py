"""A backup is a detector's folder without its history. It replaces only an earlier backup of the same detector."""

import fcntl
import os
from pathlib import Path

from streamdet.errors import StreamdetError
from streamdet.folder.database import Database
from streamdet.folder.layout import BACKUP_OF, SETTINGS, STORE, WRITE_LOCK, Folder, check_unreserved, lock
from streamdet.folder.outputs import put_in_place, replacing
from streamdet.folder.store import open_store


def back_up(folder: Folder, out: Path) -> None:
    """Copy the store as of one commit. This takes none of the folder's locks, so a server may be running."""
    with open_store(folder, write=False) as store:  # What cannot be read must not replace what can.
        origin = f"{folder.path}\n{store.identity.mark:x}"
    _check(folder, origin, out)
    settings = (folder.path / SETTINGS).read_bytes()
    out.mkdir(0o700, parents=True, exist_ok=True)
    out.chmod(0o700)
    if not (out / BACKUP_OF).exists():  # First, so that a backup that was cut short can be run again.
        with replacing(out / BACKUP_OF, 0o600) as file:
            file.write(os.fsencode(origin))
    fresh = out / f"{STORE}.partial"
    with lock(out / BACKUP_OF, fcntl.LOCK_EX) as held:
        if not held:
            raise StreamdetError(f"Another backup is being written to {out}. Wait for it to end.", "busy")
        try:
            for leftover in out.glob(f"{fresh.name}*"):
                leftover.unlink()
            Database.copy(folder.store, fresh)
            with replacing(out / SETTINGS, 0o600) as file:
                file.write(settings)
                file.flush()
                put_in_place(fresh, out / STORE)
        finally:
            fresh.unlink(missing_ok=True)


def _check(folder: Folder, origin: str, out: Path) -> None:
    check_unreserved(out)
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / BACKUP_OF).is_file():
        found = (
            "holds a detector" if (out / STORE).exists() else "is not an empty folder or an earlier backup"
        )
    elif (out / WRITE_LOCK).exists() or out.samefile(folder.path):
        found = "was a backup, and is now in use as a detector"
    elif (original := os.fsdecode((out / BACKUP_OF).read_bytes())) != origin:
        place = original.rpartition("\n")[0]
        found = f"holds the backup of another detector, which was in {place}"
    else:
        return
    raise StreamdetError(f"{out} {found}, and was left as it is. Choose a new folder.")
