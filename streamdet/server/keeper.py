"""The thread that owns the store: it commits alarms, answers control requests and runs recalibrations."""

import time
import traceback
from collections.abc import Mapping
from functools import partial
from typing import Any

import zmq

from streamdet.errors import StreamdetError
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.alarm_writer import BUSY_S, AlarmWriter
from streamdet.server.dispatch import dispatch
from streamdet.server.mailbox import Mailbox
from streamdet.server.recalibrator import Recalibrator
from streamdet.server.state import Reply, State
from streamdet.server.status import stale_labels
from streamdet.wire import control as ops
from streamdet.wire.replies import encode, error_reply
from streamdet.wire.samples import id_of

_CHORES_S = 0.25
_STALE_CHECK_S, _STALE_REPEAT_S = 5.0, 86_400.0


class Keeper:
    def __init__(
        self,
        state: State,
        private: sockets.Socket,
        keyed: sockets.Socket | None,
        access: Access,
        alarms: AlarmWriter,
        mailbox: Mailbox,
        for_owner: Mapping[str, object],
    ) -> None:
        """`for_owner` is added to the greeting on the `private` socket, which only the folder's owner reaches."""
        self._state, self._private, self._access, self._alarms = state, private, access, alarms
        self._sockets = [private, *([keyed] if keyed else [])]
        self._mailbox, self._for_owner = mailbox, for_owner
        self._recalibrator = Recalibrator(state, mailbox.wake)
        self._chores_at = self._stale_at = 0.0
        self.stopping = False

    def run(self) -> None:
        watched: list[Any] = [(socket, zmq.POLLIN) for socket in (*self._sockets, self._mailbox.fileno())]
        try:
            while not self.stopping:
                ready = dict(zmq.zmq_poll(watched, int(1000 * (BUSY_S if self._alarms.busy else _CHORES_S))))
                self._mailbox.run()
                self._alarms.write()
                for socket in self._sockets:
                    if socket in ready:
                        self._handle(socket)
                self._recalibrator.advance()
                if (now := time.monotonic()) >= self._chores_at:
                    self._chores_at = now + _CHORES_S
                    self._chores(now)
            self._alarms.write()
        finally:
            self._alarms.abandoned = True
            self._recalibrator.stop()

    def _chores(self, now: float) -> None:
        state = self._state
        try:
            self._recalibrator.keep_time()
            if now >= self._stale_at:
                received = state.labels.newest_fair(None)
                warning = stale_labels(state, None if received is None else time.time() - received)
                self._stale_at = now + (_STALE_REPEAT_S if warning else _STALE_CHECK_S)
                if warning:
                    state.on_event({"kind": "labels_stale", "t": time.time(), "message": warning})
        except StreamdetError as error:
            state.on_event({"kind": "storage", "t": time.time(), "message": str(error)})

    def _handle(self, socket: sockets.Socket) -> None:
        envelope, frame = sockets.receive_request(socket)
        try:
            if socket is not self._private:
                self._access.check(frame, None)  # Before spending anything on decoding it.
            request = ops.decode(frame.bytes)
            if socket is not self._private:
                self._access.check(frame, request.role)
            extra = self._for_owner if socket is self._private and isinstance(request, ops.Hello) else {}
            dispatch(self._state, self._recalibrator, request, partial(self._answer, socket, envelope, extra))
        except StreamdetError as error:
            sockets.send(socket, envelope, error_reply(error, id_of(frame.bytes)))
        except Exception as error:  # A fault of ours, which must not stop the detector.
            message = f"The server failed on a request: {type(error).__name__}: {str(error)[:200]}"
            self._state.on_event(
                {"kind": "fault", "t": time.time(), "message": message, "at": traceback.format_exc()}
            )
            sockets.send(socket, envelope, error_reply(StreamdetError(message, "internal")))

    def _answer(
        self,
        socket: sockets.Socket,
        envelope: list[bytes],
        extra: Mapping[str, object],
        reply: Reply | StreamdetError,
    ) -> None:
        frame = error_reply(reply) if isinstance(reply, StreamdetError) else encode({**reply, **extra})
        sockets.send(socket, envelope, frame)
