"""The process that holds a server's bridges, each in its own thread, so that a dead one delays no other."""

import gc
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from streamdet.bridges.bridge import Bridge
from streamdet.bridges.mqtt_in import MqttInput
from streamdet.bridges.plan import Plan
from streamdet.bridges.relay import Relay
from streamdet.errors import StreamdetError
from streamdet.model.connectors import named_inputs, named_outputs
from streamdet.service import processes

_GRACE_S = 3.0


@contextmanager
def about(subject: str) -> Iterator[None]:
    try:
        yield
    except StreamdetError as error:
        raise StreamdetError(f"{subject} cannot be used. {error}") from None


def bridges_of(plan: Plan) -> Iterator[Bridge]:
    """Making one checks its settings, and reaches nothing."""
    for name, input in named_inputs(plan.settings.inputs).items():
        if input.is_mqtt:
            with about(f"MQTT {name}"):
                bridge: Bridge = MqttInput(name, input, plan)
            yield bridge
    for name, output in named_outputs(plan.settings.outputs).items():
        with about(f'The output "{name}"'):
            bridge = Relay(name, output, plan)
        yield bridge


def handed_over(plan: Plan) -> int:
    """A descriptor from which the process reads the plan. Its command line is public, and a URL may not be."""
    with tempfile.TemporaryFile() as file:
        file.write(msgspec.json.encode(plan))
        return os.dup(file.fileno())


def main() -> None:
    descriptor, stopping = int(processes.follow_parent()[0]), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    plan = msgspec.json.decode(os.pread(descriptor, os.fstat(descriptor).st_size, 0), type=Plan)
    try:
        bridges = list(bridges_of(plan))
    except StreamdetError as error:  # A secret's file has gone since the server checked it.
        raise SystemExit(str(error)) from None
    gc.freeze()
    gc.set_threshold(20_000)  # Above what a batch of messages holds, none of which is in a cycle.
    threads = [threading.Thread(target=bridge.run, name=bridge.name, daemon=True) for bridge in bridges]
    for thread in threads:
        thread.start()
    while all(thread.is_alive() for thread in threads) and not stopping.wait(0.5):
        pass
    for bridge in bridges:
        bridge.stopping.set()
    deadline = time.monotonic() + _GRACE_S
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    os._exit(0 if stopping.is_set() else 1)  # One may still be waiting for its other end.


if __name__ == "__main__":
    main()
