"""What is where in a detector's folder, and who may write to it."""

import fcntl
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from streamdet.calibration import Calibration
from streamdet.errors import StreamdetError
from streamdet.folder import settings
from streamdet.folder.database import Database
from streamdet.folder.versions import Versions
from streamdet.model.settings import Settings
from streamdet.model.version import Version

SETTINGS, STORE, HISTORY, CONTROL = "streamdet.toml", "store.sqlite", "history.ring", "control.sock"
UNSERVED = "unserved"  # Marks a new detector, whose history is missing because it has not begun.
_SERVER, _PROGRAM, WRITE_LOCK = "server.lock", "program.lock", "write.lock"
BACKUP_OF = "backup-of.txt"  # In a backup: the folder that it was made from, and that detector's mark.
_LONGEST_SOCKET_PATH = 100  # The system's limit is 107 bytes, and 103 on macOS.


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self.store, self.history = self.path / STORE, self.path / HISTORY
        if not self.store.is_file():
            raise StreamdetError(
                f"There is no detector in {path}. Make one with: streamdet calibrate FILE --out {path}"
            )

    def settings(self) -> Settings:
        return settings.read(self.path / SETTINGS)

    def version(self, number: int | None = None) -> Version:
        with Database.read(self.store) as database:
            return Versions(database).get(number)

    @cached_property
    def control(self) -> str:
        """The endpoint of the control socket, which the folder's mode keeps private."""
        if len(os.fsencode(self.path / CONTROL)) <= _LONGEST_SOCKET_PATH:
            return f"ipc://{self.path / CONTROL}"
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return f"ipc:///proc/self/fd/{descriptor}/{CONTROL}"

    def make_private(self) -> bool:
        """Shut other users out, since whoever reaches the control socket may do anything.

        Return whether they had access, as they may after a copy.
        """
        if was_open := bool(self.path.stat().st_mode & 0o077):
            self.path.chmod(0o700)
        return was_open

    def is_served(self) -> bool:
        return self._is_locked(_SERVER)

    @contextmanager
    def occupied(self, by_server: bool) -> Iterator[None]:
        """Be the one server or program that scores, and the folder's writer once any command has finished."""
        deadline = time.monotonic() + 0.3  # Whoever asks about a lock holds it for a moment.
        own, rival = (_SERVER, _PROGRAM) if by_server else (_PROGRAM, _SERVER)
        while True:
            with lock(self.path / own, fcntl.LOCK_EX) as held:
                if held and self._write_lock(stack := ExitStack(), rival):
                    with stack:
                        # libzmq leaves it, and it would trip up a copy of the folder.
                        stack.callback((self.path / CONTROL).unlink, missing_ok=True)
                        yield
                    return
            if time.monotonic() > deadline:
                raise self._in_use()
            time.sleep(0.03)

    @contextmanager
    def writing(self) -> Iterator[bool]:
        """Wait to be the folder's writer; or yield False, because a server is."""
        with ExitStack() as stack:
            if not (held := self._write_lock(stack, _SERVER, _PROGRAM)) and self._is_locked(_PROGRAM):
                raise self._in_use()
            yield held

    def _write_lock(self, stack: ExitStack, *rivals: str) -> bool:
        """Wait for the write lock while a command holds it. Give up if one of the `rivals` is running."""
        while not any(map(self._is_locked, rivals)):
            if stack.enter_context(lock(self.path / WRITE_LOCK, fcntl.LOCK_EX)):
                return True
            stack.close()
            time.sleep(0.05)
        return False

    def _is_locked(self, name: str) -> bool:
        if not (self.path / name).exists():  # Asking must work in a folder that cannot be written.
            return False
        with lock(self.path / name, fcntl.LOCK_SH) as free:
            return not free

    def _in_use(self) -> StreamdetError:
        if self.is_served():
            return StreamdetError(
                f"A server is already running on {self.path}. Stop it first, or use it through streamdet.connect."
            )
        return StreamdetError(
            f"A program has {self.path} open, by streamdet.open. Close it there first.", "busy"
        )


def check_unreserved(path: Path) -> None:
    """Refuse a place where a detector has a file, or may come to have one."""
    own = SETTINGS, STORE, HISTORY, CONTROL, _SERVER, _PROGRAM, WRITE_LOCK, BACKUP_OF
    for place in path.absolute(), path.resolve():
        if place.name.startswith(own) and place.with_name(STORE).exists():
            raise StreamdetError(f"That would overwrite {path}, a detector's own file. Choose another name.")


def load(
    directory: str | os.PathLike[str], source: str | None = None, version: int | None = None
) -> Calibration:
    """The calibration that a detector serves, or served as `version`. A per-source detector needs `source`."""
    stored = Folder(directory).version(version).usable()
    if stored.per_source and source is None:
        raise StreamdetError(f"{directory} has a calibration for each source. Say which, with source=NAME.")
    return stored.calibration(source)


@contextmanager
def lock(path: Path, how: int) -> Iterator[bool]:
    """Yield whether it was got, without waiting. The system lets go of it when its holder dies."""
    descriptor, held = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600), False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
            held = True
        yield held
    finally:
        os.close(descriptor)
