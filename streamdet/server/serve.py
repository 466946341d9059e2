"""Puts a server together, runs it until it is told to stop, and takes it apart in the right order."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import zmq
from threadpoolctl import threadpool_limits

from streamdet.calibration import Rate
from streamdet.detector.judge import Judge
from streamdet.detector.live import Detector, Event
from streamdet.folder import ring
from streamdet.folder.alarms import AlarmLog
from streamdet.folder.database import Database
from streamdet.folder.layout import Folder
from streamdet.folder.settings import Settings
from streamdet.server import sockets
from streamdet.server.access import Access
from streamdet.server.alarm_writer import AlarmWriter
from streamdet.server.inputs import Input
from streamdet.server.keeper import Keeper
from streamdet.server.log import Log
from streamdet.server.loop import HotLoop
from streamdet.server.mailbox import Mailbox
from streamdet.server.plans import inputs_of, plans
from streamdet.server.publisher import Publisher
from streamdet.server.state import State

# The hot loop lets go of the GIL at every receive, and waits this long for it whenever the keeper is busy.
_SWITCH_INTERVAL_S = 0.0005


def serve(folder: Folder, settings: Settings, on_ready: Callable[[State], None]) -> None:
    """Run in the main thread until SIGTERM or SIGINT."""
    with ExitStack() as stack:
        stack.enter_context(folder.serving())
        was_open = folder.make_private()
        server = _Server(_open(folder, settings, stack), stack)
        if was_open:
            server.tell("folder", f"{folder.path} was open to other users, and is now private to its owner.")
        for number in (signal.SIGTERM, signal.SIGINT):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: server.stop()))
        if settings.server.http:
            from streamdet.server.http import serving

            server.state.endpoints["http"] = stack.enter_context(serving(folder, settings.server))
        _ = Rate(1, 2, 2).interval  # Imports scipy now, rather than under the first request for status.
        threadpool_limits(1)  # Batches are small, and BLAS threads that spin would starve the sockets.
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()
        gc.set_threshold(2000)  # Commands raise it to start sooner, and here a cycle may hold megabytes.
        on_ready(server.state)
        server.run()


def _open(folder: Folder, settings: Settings, stack: ExitStack) -> State:
    version = folder.version()  # First, so that a store with a damaged calibration is never opened to write.
    database = stack.enter_context(Database.write(folder.store, settings.storage.store_megabytes))
    megabytes, settled = settings.storage.history_megabytes, AlarmLog(database).settled
    state = State(
        folder,
        settings,
        database,
        version,
        ring.write(folder.history, len(version.features), megabytes, settled),
    )
    state.detector = Detector(Judge(version), state.history, settings.server.silence_s, time.monotonic())
    return state


class _Server:
    """Wires the two threads together. Each reaches the other only through its mailbox."""

    def __init__(self, state: State, stack: ExitStack) -> None:
        assert state.detector
        self.state, database, features = state, state.database, state.version.features
        planned = plans(state.folder, state.settings, has_keys=bool(database.run("SELECT 1 FROM keys")))
        self._log, self._to_loop, self._to_keeper = Log(), Mailbox(), Mailbox()
        context: zmq.Context[Any] = zmq.Context()
        for close in (self._log.close, self._to_loop.close, self._to_keeper.close, context.term):
            stack.callback(close)
        self._access = access = Access(context, database, partial(self.tell, "refused"))

        opened = {
            name: stack.enter_context(sockets.open_socket(context, plan, access))
            for name, plan in planned.items()
            if name != "publish"
        }
        alarms = AlarmWriter(state, self._to_keeper.wake, self._publish_alarms)
        self._publisher = Publisher(context, planned["publish"], access, self._log, alarms.episodes.cursor)
        stack.callback(self._publisher.close)
        keys = {name: access if plan.role else None for name, plan in planned.items()}
        inputs = [
            Input(opened[name], own, features, keys[name]) for name, own in inputs_of(state.settings).items()
        ]
        for source in inputs:
            stack.callback(source.close)

        endpoints = {name: sockets.bound(socket) for name, socket in opened.items() if name != "private"}
        state.endpoints = endpoints | {"publish": self._publisher.endpoint}
        state.on_event = self._event
        state.on_version = lambda version: self._in_loop(partial(self._loop.swap, Judge(version)))
        state.on_keys = self._reload_keys
        for_owner = {
            "endpoints": {name: sockets.from_here(endpoint) for name, endpoint in state.endpoints.items()},
            "keyed": [name for name in planned if keys[name]],
            "key": access.owner,
        }
        self._loop = HotLoop(
            state.detector,
            inputs,
            opened["request"],
            keys["request"],
            self._publisher,
            alarms,
            self._to_loop,
            state.settings,
        )
        self._keeper = Keeper(
            state, opened["private"], opened.get("control"), access, alarms, self._to_keeper, for_owner
        )
        for changes in state.detector.replay(state.alarms.settled, alarms.episodes.open):
            alarms.put(changes)
        alarms.put(state.detector.checkpoint())
        alarms.write()
        self._alarms = alarms

    def stop(self) -> None:
        self._loop.stopping = True

    def run(self) -> None:
        failures: list[BaseException] = []

        def keep() -> None:
            try:
                self._keeper.run()
            except BaseException as error:  # Serving on without a store would lose alarms in silence.
                failures.append(error)
                self.stop()

        thread = threading.Thread(target=keep, name="keeper")
        thread.start()
        self.tell("started", f"Serving version {self.state.version.number}.")
        try:
            self._loop.run()
        finally:
            self._keeper.stopping = True
            self._to_keeper.wake()
            while thread.is_alive():
                self._to_loop.run()
                thread.join(0.01)
            self.tell("stopped", "Stopped.")
            self._to_loop.run()
        if failures:
            raise failures[0]

    def _reload_keys(self) -> None:
        if self._access.reload(self.state.database):
            self._in_loop(self._publisher.reopen)

    def tell(self, kind: str, message: str) -> None:
        self._event({"kind": kind, "t": time.time(), "message": message})

    def _event(self, event: Event) -> None:
        self._to_loop.post(lambda: self._publisher.event(event))

    def _publish_alarms(self, packed: list[bytes], cursor: int) -> None:
        self._to_loop.post(lambda: self._publisher.alarms(packed, cursor))

    def _in_loop(self, call: Callable[[], None]) -> None:
        """Have the hot loop do it between two batches, and return once it has."""
        done = threading.Event()
        self._to_loop.post(call)
        self._to_loop.post(done.set)
        while not done.wait(0.002):
            self._alarms.write()  # The hot loop may be waiting for just that.
