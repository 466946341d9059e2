"""What is where in a detector's folder, and who may write to it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from streamdet.detector.version import Version
from streamdet.errors import StreamdetError
from streamdet.folder import settings
from streamdet.folder.database import Database
from streamdet.folder.versions import Versions

SETTINGS, STORE, HISTORY, CONTROL = "streamdet.toml", "store.sqlite", "history.ring", "control.sock"
_LONGEST_SOCKET_PATH = 100  # The system's limit is 107 bytes, and 103 on macOS.


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        self.store, self.history = self.path / STORE, self.path / HISTORY
        if not self.store.is_file():
            raise StreamdetError(
                f"There is no detector in {path}. Make one with: streamdet calibrate FILE --out {path}"
            )

    def settings(self) -> settings.Settings:
        return settings.read(self.path / SETTINGS)

    def version(self, number: int | None = None) -> Version:
        with Database.read(self.store) as database:
            return Versions(database).get(number)

    @cached_property
    def control(self) -> str:
        """The endpoint of the control socket, which the folder's mode keeps private."""
        if len(os.fsencode(self.path / CONTROL)) <= _LONGEST_SOCKET_PATH:
            return f"ipc://{self.path / CONTROL}"
        return f"ipc:///proc/self/fd/{self._descriptor.number}/{CONTROL}"

    @cached_property
    def _descriptor(self) -> "_Descriptor":
        return _Descriptor(self.path)

    def make_private(self) -> bool:
        """Return whether it was not, as after a copy. Whoever reaches the control socket may do anything."""
        if was_open := bool(self.path.stat().st_mode & 0o077):
            self.path.chmod(0o700)
        return was_open

    def is_served(self) -> bool:
        if not (self.path / "server.lock").exists():  # Asking must work in a folder that cannot be written.
            return False
        with lock(self.path / "server.lock", fcntl.LOCK_SH | fcntl.LOCK_NB) as free:
            return not free

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Be the folder's one server, and its writer as soon as any command has finished with it."""
        for _ in range(10):  # `is_served` holds the lock for a moment.
            with lock(self.path / "server.lock", fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
                if held:
                    with lock(self.path / "write.lock", fcntl.LOCK_EX):
                        try:
                            yield
                        finally:  # libzmq leaves it, and it would trip up a copy of the folder.
                            (self.path / CONTROL).unlink(missing_ok=True)
                    return
            time.sleep(0.03)
        raise StreamdetError(f"A server is already running on {self.path}. Stop it first.")

    @contextmanager
    def reading(self) -> Iterator[bool]:
        """Yield whether to read the folder itself; a server knows more, so False if there is one."""
        yield not self.is_served()

    @contextmanager
    def writing(self) -> Iterator[bool]:
        """Wait to be the folder's writer; or yield False, because a server is."""
        while not self.is_served():
            with lock(self.path / "write.lock", fcntl.LOCK_EX | fcntl.LOCK_NB) as held:
                if held:
                    yield True
                    return
            time.sleep(0.05)
        yield False


class _Descriptor:
    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)

    def __del__(self) -> None:
        os.close(self.number)


@contextmanager
def lock(path: Path, how: int) -> Iterator[bool]:
    """Yield whether it was got. The system lets go of it when its holder dies."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, how)
            held = True
        except BlockingIOError:
            held = False
        yield held
    finally:
        os.close(descriptor)
