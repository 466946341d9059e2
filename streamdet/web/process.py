"""The console's process. Its connections are bounded in number and in time, and each knows its local user."""

import asyncio
import gc
import ipaddress
import os
import socket
from typing import Any

import msgspec
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamdet.folder.layout import Folder
from streamdet.service import processes
from streamdet.web.app import application
from streamdet.web.listening import MAX_CONNECTIONS, Plan
from streamdet.web.rendering import compile_templates
from streamdet.wire.users import peer_of

PATIENCE_S = 15.0  # For a whole request to come, or a reply to be taken.
_NICENESS = 5  # Scoring comes first.


class _Connection(H11Protocol):
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait()
        try:
            local = self.client and ipaddress.ip_address(self.client[0]).is_loopback
            self.app_state = {"user": peer_of(transport.get_extra_info("socket")) if local else None}
        except OSError:  # It has gone already.
            transport.abort()
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def on_response_complete(self) -> None:
        self._wait()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(PATIENCE_S, self._expire)

    def _expire(self) -> None:
        """Only our own work, such as a recalibration, may take longer."""
        cycle = self.cycle
        if cycle and not (cycle.response_complete or cycle.more_body or self.flow.write_paused):
            self._wait()
        else:
            self.transport.abort()


def server_of(plan: Plan) -> uvicorn.Server:
    quiet: dict[str, Any] = {"log_level": "error", "access_log": False, "server_header": False}
    config = uvicorn.Config(
        application(Folder(plan.folder), plan.settings),
        http=_Connection,
        loop="asyncio",
        ws="none",
        lifespan="off",
        workers=1,
        proxy_headers=False,
        backlog=MAX_CONNECTIONS,
        timeout_graceful_shutdown=None,
        **quiet,
    )
    return uvicorn.Server(config)


def main() -> None:
    plan = msgspec.json.decode(processes.follow_parent()[0], type=Plan)
    server = server_of(plan)
    compile_templates()
    gc.freeze()
    os.nice(_NICENESS)
    server.run([socket.socket(fileno=plan.descriptor)])


if __name__ == "__main__":
    main()
