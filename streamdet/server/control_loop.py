"""The thread that owns the store: it commits alarms, answers control requests and adopts new versions."""

import time
import traceback
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import zmq

from streamdet.errors import StreamdetError
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.mailbox import Mailbox
from streamdet.service.alarm_writer import BUSY_S
from streamdet.service.detector import Detector
from streamdet.wire import control as ops
from streamdet.wire.dispatch import dispatch
from streamdet.wire.replies import encode, error_reply
from streamdet.wire.samples import id_of

_CHORES_S = 0.25


class ControlLoop:
    def __init__(
        self,
        detector: Detector,
        private: sockets.Socket,
        keyed: sockets.Socket | None,
        access: Access,
        mailbox: Mailbox,
        for_owner: Mapping[str, object],
    ) -> None:
        """`for_owner` is added to the greeting on the `private` socket, which only the folder's owner reaches."""
        self._detector, self._private, self._access = detector, private, access
        self._sockets = [private, *([keyed] if keyed else [])]
        self._mailbox, self._for_owner = mailbox, for_owner
        self.stopping = False

    def run(self) -> None:
        watched: list[Any] = [(socket, zmq.POLLIN) for socket in (*self._sockets, self._mailbox.fileno())]
        detector, alarms, chores_at = self._detector, self._detector.alarm_writer, 0.0
        try:
            while not self.stopping:
                ready = dict(zmq.zmq_poll(watched, int(1000 * (BUSY_S if alarms.busy else _CHORES_S))))
                self._mailbox.run()
                detector.advance()
                for socket in self._sockets:
                    if socket in ready:
                        self._handle(socket)
                if (now := time.monotonic()) >= chores_at:
                    chores_at = now + _CHORES_S
                    self._keep_time()
            detector.close()
        finally:
            alarms.abandoned = True
            detector.recalibrator.stop()

    def _keep_time(self) -> None:
        try:
            self._detector.keep_time()
        except Exception as error:  # A fault of ours, which must not stop the detector.
            self._failed("in its upkeep", error)

    def _failed(self, where: str, error: Exception) -> str:
        message = f"The server failed {where}: {type(error).__name__}: {str(error)[:200]}"
        self._detector.tell("fault", message, at=traceback.format_exc())
        return message

    def _handle(self, socket: sockets.Socket) -> None:
        envelope, frame = sockets.receive_request(socket)

        def answer(done: Future[Any]) -> None:
            error = done.exception()
            reply = error_reply(error) if isinstance(error, StreamdetError) else encode(done.result())
            sockets.send(socket, envelope, reply)

        try:
            if socket is not self._private:
                self._access.check(frame, None)  # Before spending anything on decoding it.
            request = ops.decode(frame.bytes)
            if socket is not self._private:
                name = self._access.check(frame, request.role)
                if name is not None and isinstance(request, ops.Signed):
                    request.by = name
            reply: Any = dispatch(self._detector, request)
            if isinstance(reply, Future):
                reply.add_done_callback(answer)
            else:
                for_owner = socket is self._private and isinstance(request, ops.Hello)
                sockets.send(socket, envelope, encode(reply | self._for_owner if for_owner else reply))
        except StreamdetError as error:
            sockets.send(socket, envelope, error_reply(error, id_of(frame.bytes)))
        except Exception as error:  # A fault of ours, which must not stop the detector.
            message = self._failed("on a request", error)
            sockets.send(socket, envelope, error_reply(StreamdetError(message, "internal")))
