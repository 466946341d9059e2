"""What inputs and outputs share: each works in its own thread, tries again for ever, and reports to the server."""

import math
import threading
import time
from contextlib import suppress

from streamdet.bridges.credentials import Credentials
from streamdet.client.client import Client, connect
from streamdet.client.link import Unreachable
from streamdet.errors import StreamdetError
from streamdet.model.replies import Progress
from streamdet.text import printable
from streamdet.wire import control as ops

_TIMEOUT_S = 30.0
_REPORT_S = 0.5
_FIRST_RETRY_S, LONGEST_RETRY_S = 0.25, 5.0


class Bridge:
    longest_retry_s = LONGEST_RETRY_S

    def __init__(self, name: str, folder: str, credentials: Credentials) -> None:
        self.name, self._folder, self._credentials = name, folder, credentials
        self.progress, self.stopping = Progress(), threading.Event()
        self._reported_at, self._failures = -math.inf, 0

    def step(self, client: Client) -> None:
        """Do what there is to do, or wait a moment. Call `works` when the other end has shown that it does."""
        raise NotImplementedError

    def finish(self, client: Client) -> None:
        """Before a clean stop."""

    def close(self) -> None: ...

    def works(self) -> None:
        self.progress.error, self._failures = None, 0

    def reject(self, reason: str) -> None:
        self.progress.rejected += 1
        self.progress.rejection = printable(reason)

    def run(self) -> None:
        with connect(self._folder, timeout_s=_TIMEOUT_S) as client:
            while not self.stopping.is_set():
                try:
                    self.step(client)
                except StreamdetError as error:
                    self._failed(client, str(error))
                except Exception as error:  # A fault of ours or a library's, which must not stop the others.
                    self.close()
                    cause = self._credentials.redact(error)
                    self._failed(client, f"It failed: {type(error).__name__}: {cause}")
                self.report(client)
            self.finish(client)
            self.report(client, now=True)
        self.close()

    def report(self, client: Client, now: bool = False) -> None:
        if now or time.monotonic() >= self._reported_at + _REPORT_S:
            with suppress(Unreachable):
                client.call(ops.Report(self.name, self.progress))
                self.progress = Progress(self.progress.error, place=self.progress.place)
            self._reported_at = time.monotonic()

    def _failed(self, client: Client, why: str) -> None:
        self.progress.error = why
        self.report(client, now=True)
        self.stopping.wait(min(_FIRST_RETRY_S * 2 ** min(self._failures, 20), self.longest_retry_s))
        self._failures += 1
