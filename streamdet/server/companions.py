"""Processes that work beside the server, away from its GIL. One that dies is reported and started again."""

import subprocess
import threading
from collections.abc import Callable, Sequence
from functools import partial

from streamdet.service import processes

_RESTART_S, _GRACE_S = 1.0, 5.0


class Companion:
    def __init__(
        self,
        name: str,
        module: str,
        arguments: Sequence[str],
        on_death: Callable[[str], None],
        descriptors: Sequence[int] = (),
    ) -> None:
        """`module` ends its work on SIGTERM. It inherits the file `descriptors`, under the same numbers."""
        self._name, self._on_death, self._stopping = name, on_death, threading.Event()
        self._start = partial(
            processes.start, module, *arguments, stdin=subprocess.DEVNULL, pass_fds=descriptors
        )
        self._thread = threading.Thread(target=self._watch, name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        self._thread.join()

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                fate = f"ended with status {self._outlive(self._start())}"
            except OSError as error:
                fate = f"could not start ({error})"
            if not self._stopping.wait(_RESTART_S):
                self._on_death(f"The process for {self._name} {fate}, and is being started again.")

    def _outlive(self, process: subprocess.Popen[bytes]) -> int:
        while process.poll() is None and not self._stopping.wait(0.2):
            pass
        process.terminate()
        try:
            return process.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()
