"""`connect`: a client of one server, found through its folder, a key file or its endpoints."""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
import zmq

from streamdet.client.bundling import BundlingLink
from streamdet.client.control import Control, Decisions
from streamdet.client.link import Address, Link, Unreachable, check_process
from streamdet.client.sender import Sender
from streamdet.client.subscription import Subscription
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.limits import MAX_UNANSWERED
from streamdet.model.replies import Greeting
from streamdet.wire import control as ops
from streamdet.wire.bundles import FIRST_REVISION
from streamdet.wire.keys import Key, read_key
from streamdet.wire.replies import HELLO, REVISION, raise_if_error

FileName = str | os.PathLike[str]


def connect(
    detector: FileName | None = None,
    *,
    request: str | None = None,
    control: str | None = None,
    publish: str | None = None,
    key: FileName | None = None,
    timeout_s: float = 10.0,
) -> Client:
    """Connect to a server. `detector` is its folder, or a key file, which holds its endpoints.

    Endpoints given here come before those in a key file.
    """
    if detector is not None and not Path(detector).is_file():
        folder = Folder(detector)
        deadline = time.monotonic() + timeout_s
        while folder.is_served():
            try:
                return Client({"control": Address(folder.control)}, timeout_s, folder)
            except Unreachable:  # It has the folder, and may be still starting.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        raise Unreachable(f"No server is running on {detector}. Start one: streamdet serve {detector}")
    file = detector or key
    found = read_key(file) if file else None
    given = {"request": request, "control": control, "publish": publish}
    endpoints = (found.endpoints if found else {}) | {name: at for name, at in given.items() if at}
    if not endpoints.keys() & given.keys():
        raise StreamdetError(
            f"{file} names no endpoint that its roles can use. Set server.control, and add it to that file."
            if file
            else "Say what to connect to: a detector's folder, a key file, or endpoints such as request=..."
        )
    return Client({name: Address(endpoint, found) for name, endpoint in endpoints.items()}, timeout_s)


class Client(Control):
    """For use by one thread at a time."""

    def __init__(self, addresses: dict[str, Address], timeout_s: float, folder: Folder | None = None) -> None:
        self._addresses, self._timeout_s, self._folder = addresses, timeout_s, folder
        self._context: zmq.Context[Any] = zmq.Context()
        self._owner = os.getpid()
        self._links: weakref.WeakSet[Link] = weakref.WeakSet()
        self._control: Link | None = None
        self._scorer: Sender | None = None
        try:
            if "control" in addresses or "request" in addresses:
                self.greeting = self._greet("control" if "control" in addresses else "request")
        except StreamdetError:
            self.close()
            raise

    def close(self) -> None:
        for link in self._links:
            link.close()
        self._control = self._scorer = None
        self._context.term()

    @property
    def timezone(self) -> str:
        """The detector's; UTC for a client that can only listen."""
        return str(vars(self).get("greeting", {}).get("timezone", "UTC"))

    def score(self, X: Any, source: str = "", t: Any = None) -> Decisions:
        """Send samples to be detected on like any others, and wait for their decisions."""
        if self._scorer is None:
            # Through a proxy: in a cycle, a client that is dropped unclosed would keep its connections.
            self._scorer = Client.sender(weakref.proxy(self), patience_s=self._timeout_s)
        parts: list[Decisions] = []
        self._scorer.on_decisions = parts.append
        try:
            self._scorer.send(X, source, t)
            self._scorer.flush()
        except BaseException:
            self._scorer.close()
            raise
        if len(parts) == 1:
            return parts[0]
        if not parts:
            version, pfa = self.greeting["version"], self.greeting["pfa"]
            return Decisions(np.empty(0), np.empty(0, np.int8), version, pfa, source)
        score, level = np.concatenate([p.score for p in parts]), np.concatenate([p.level for p in parts])
        earlier = tuple((p.version, len(p.score)) for p in parts if p.version != parts[-1].version)
        return Decisions(score, level, parts[-1].version, parts[-1].pfa, source, earlier)

    def sender(
        self,
        on_decisions: Callable[[Decisions], object] | None = None,
        patience_s: float = 600.0,
        on_refusal: Callable[[StreamdetError], object] | None = None,
    ) -> Sender:
        """A stream of samples that outlasts time-outs and restarts of the server, each up to `patience_s`.

        A message that the server refuses raises its error, unless there is an `on_refusal` to take it.
        """
        return Sender(
            lambda: self._open("request"),
            MAX_UNANSWERED if self._takes_bundles else MAX_UNANSWERED // 2,
            self.features,
            on_decisions,
            self._timeout_s,
            patience_s,
            on_refusal,
        )

    def watch(self, after: int | None = None, decisions: bool = False) -> Subscription:
        """Alarms and events, and decisions if asked, from now or from the alarm cursor `after`."""
        control = self if "control" in self._addresses or after is not None else None
        return Subscription(lambda: self._open("publish"), control, after, decisions, self._timeout_s)

    @property
    def _takes_bundles(self) -> bool:
        """A server that does not has half the window, too."""
        return bool(vars(self).get("greeting", {}).get("revision", 0) >= FIRST_REVISION)

    def _open(self, name: str) -> Link:
        check_process(self._owner)
        if self._context.closed:
            raise StreamdetError("This client is closed. Connect again.")
        if self._folder and name != "control":
            # Asked each time, since a server may come back on other ports.
            greeting = self.call(ops.Hello())
            key = msgspec.convert(greeting["key"], Key) if name in greeting["keyed"] else None
            self._addresses[name] = Address(greeting["endpoints"][name], key)
        if name not in self._addresses:
            raise StreamdetError(
                f"That needs the server's {name} endpoint, and none was given. Pass {name}=..., or add it to "
                f"the key file, which lacks it if the key's roles cannot use it or server.{name} was not set."
            )
        bundles = name == "request" and self._takes_bundles
        kind = zmq.SUB if name == "publish" else zmq.DEALER
        link = (BundlingLink if bundles else Link)(self._context, kind, self._addresses[name])
        self._links.add(link)
        return link

    def _greet(self, name: str) -> Greeting:
        """A refused client's sends succeed, so only an answer shows that it is let in."""
        with closing(self._open(name)) as link:
            return cast(Greeting, link.call(HELLO, self._timeout_s))

    def call[Reply](self, request: ops.Request[Reply]) -> Reply:
        if not isinstance(request, ops.Hello):
            self._check_revision()
        frame = ops.encode(request)
        try:
            link = self._live_control()
            link.send(frame)
            while not link.wait(self._timeout_s):
                if not isinstance(request, ops.Recalibrate | ops.Install):
                    raise link.timed_out(self._timeout_s)
                self._greet("control")  # A fit may take long, so wait for as long as the server lives.
            reply = link.receive()
        except BaseException as error:
            self._hang_up()  # Or a late reply would be taken for the next request's.
            if isinstance(error, Unreachable) and isinstance(request, ops.LabelRows) and request.id:
                raise Unreachable(
                    f'{error} Label again with id="{request.id}": it counts once.', error.code
                ) from None
            raise
        return cast(Reply, raise_if_error(reply))

    def _check_revision(self) -> None:
        if self.greeting.get("revision", 0) < REVISION:
            self.greeting = self.call(ops.Hello())  # It may have been restarted since.
        if self.greeting.get("revision", 0) < REVISION:
            raise StreamdetError(
                "The server runs an older streamdet than this one. Restart it, after upgrading streamdet "
                "there if it has an installation of its own.",
                "outdated",
            )

    def _live_control(self) -> Link:
        try:
            if self._control:
                self._control.wait(0)
        except Unreachable:  # The server went away while the link was idle, and may be back.
            self._hang_up()
        if self._control is None:
            self._control = self._open("control")
        return self._control

    def _hang_up(self) -> None:
        if self._control:
            self._control.close()
        self._control = None
