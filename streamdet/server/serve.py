"""Puts sockets and two threads around a detector, and takes them apart in the right order."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import zmq
from threadpoolctl import threadpool_limits

from streamdet.calibration import Rate
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.folder.store import Store, open_store
from streamdet.model.events import Alarm, Event
from streamdet.model.settings import Settings
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.companions import Companion
from streamdet.server.control_loop import ControlLoop
from streamdet.server.doorkeeper import Doorkeeper
from streamdet.server.endpoints import PRIVATE, inputs_of, socket_specs
from streamdet.server.inputs import Input
from streamdet.server.log import Log
from streamdet.server.mailbox import Mailbox
from streamdet.server.publisher import Publisher
from streamdet.server.scoring_loop import ScoringLoop
from streamdet.service.detector import Detector
from streamdet.service.host import Host
from streamdet.service.worker import Worker
from streamdet.wire.samples import bad_message

# The scoring loop lets go of the GIL at every receive, and waits this long for it when the control loop is busy.
_SWITCH_INTERVAL_S = 0.0005


@contextmanager
def serving(folder: Folder, settings: Settings) -> Iterator[Server]:
    """A server with its sockets open, to be `run` in the main thread."""
    if sys.platform != "linux":
        raise StreamdetError(
            f"The server runs only on Linux, and this is {sys.platform}: elsewhere it cannot keep other users of "
            "the machine out. Run it in a Linux container or virtual machine, or use streamdet.open in Python."
        )
    with ExitStack() as stack:
        stack.enter_context(folder.occupied(by_server=True))
        was_open = folder.make_private()
        server = Server(folder, stack.enter_context(open_store(folder, write=True)), settings, stack)
        if was_open:
            message = f"{folder.path} was open to other users, and is now private to its owner."
            server.detector.tell("folder", message)
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: server.stop()))
        _ = Rate(1, 2, 2).interval  # Imports scipy now, rather than under the first request for status.
        threadpool_limits(1)  # Batches are small, and BLAS threads that spin would starve the sockets.
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()
        gc.set_threshold(2000)  # Commands raise it to start sooner, and here a cycle may hold megabytes.
        yield server


class Server(Host):
    """Each of the two threads reaches the other only through its mailbox."""

    endpoints: dict[str, str]

    def __init__(self, folder: Folder, store: Store, settings: Settings, stack: ExitStack) -> None:
        specs = socket_specs(folder, settings, has_keys=bool(store.keys.listing()))
        log, self._to_scoring, self._to_control, to_keeper = Log(), Mailbox(), Mailbox(), Mailbox()
        for close in (log.close, self._to_scoring.close, self._to_control.close, to_keeper.close):
            stack.callback(close)
        self.detector = detector = Detector(store, Worker, time, self)
        pipeline = detector.start()
        detector.connectors.start()
        self._companions: list[Companion] = []
        stack.callback(self._end_companions)
        context: zmq.Context[Any] = zmq.Context()
        stack.callback(context.term)
        self._access = access = Access(store.keys)
        self._keeper = keeper = Doorkeeper(context, access, to_keeper, partial(detector.tell, "refused"))
        cursor = detector.alarm_writer.episodes.cursor
        publisher = Publisher(context, specs.pop("publish"), keeper, log, cursor, detector.outbox)
        self._publisher = stack.enter_context(closing(publisher))
        opened, doors = {}, {}
        for name, spec in specs.items():
            opened[name], doors[name] = sockets.open_socket(context, spec, keeper)
            stack.enter_context(opened[name])
        stack.callback(keeper.stop_admitting)
        keys = {name: access for name, spec in (specs | {"publish": publisher.spec}).items() if spec.role}
        inputs = [
            Input(opened[name], doors[name], own, store.version.features, keys.get(name))
            for name, own in inputs_of(settings).items()
        ]
        self.endpoints = {name: sockets.bound(socket) for name, socket in opened.items() if name != PRIVATE}
        self.endpoints["publish"] = publisher.spec.endpoint
        for_owner = {
            "endpoints": {name: sockets.from_here(endpoint) for name, endpoint in self.endpoints.items()},
            "keyed": list(keys),
            "key": access.owner,
        }
        self._scoring = ScoringLoop(
            detector, pipeline, inputs, opened["request"], keys.get("request"), publisher, self._to_scoring
        )
        self._control = ControlLoop(
            detector, opened[PRIVATE], opened.get("control"), access, self._to_control, for_owner
        )

    def accompany(self, name: str, module: str, *arguments: str, descriptors: Sequence[int] = ()) -> None:
        """Keep a `Companion` running for as long as the server does."""
        on_death = partial(self.detector.tell, "fault")
        self._companions.append(Companion(name, module, arguments, on_death, descriptors))

    def stop(self) -> None:
        """The companions go first, so that what they have begun is still answered."""
        threading.Thread(target=self._end, name="ending").start()

    def _end(self) -> None:
        self._end_companions()
        self._scoring.stopping = True

    def _end_companions(self) -> None:
        for companion in self._companions:
            companion.stop()
        for companion in self._companions:
            companion.join()

    def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        failures: list[BaseException] = []

        def control() -> None:
            try:
                self._control.run()
            except BaseException as error:  # Serving on without a store would lose alarms in silence.
                failures.append(error)
                self._scoring.stopping = True

        thread = threading.Thread(target=control, name="control")
        thread.start()
        self.detector.tell("started", f"Serving version {self.detector.version.number}.")
        try:
            self._scoring.run()
        finally:
            self._control.stopping = True
            self.wake()
            while thread.is_alive():
                self._to_scoring.run()
                thread.join(0.01)
            self.detector.tell("stopped", "Stopped.")
            self._to_scoring.run()
        if failures:
            raise failures[0]

    def rejecting(self) -> str | None:
        return self._scoring.rejections.trouble(self.detector.store.history.head)

    def turned_away(self) -> list[str]:
        return self._keeper.refusals()

    def on_event(self, event: Event) -> None:
        self._to_scoring.post(lambda: self._publisher.event(event))

    def on_alarms(self, alarms: Sequence[Alarm], packed: Sequence[bytes]) -> None:
        cursor = alarms[-1]["cursor"]
        self._to_scoring.post(lambda: self._publisher.alarms(packed, cursor))

    def on_rejected(self, reason: str, messages: int) -> None:
        self._to_scoring.post(lambda: self._scoring.reject(bad_message(reason), messages))

    def on_keys(self) -> None:
        if self._access.reload():
            self.between_batches(self._publisher.reopen)

    def wake(self) -> None:
        self._to_control.wake()

    def between_batches(self, call: Callable[[], None]) -> None:
        done = threading.Event()
        self._to_scoring.post(call)
        self._to_scoring.post(done.set)
        while not done.wait(0.002):
            self.detector.alarm_writer.write()  # The scoring loop may be waiting for just that.
