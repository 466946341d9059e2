"""Decides from the settings which sockets there are, and whom each lets in."""

from dataclasses import dataclass, replace

import zmq

from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.connectors import InputSettings, named_inputs
from streamdet.model.limits import MAX_UNANSWERED
from streamdet.model.settings import Settings
from streamdet.server.access import ANY_ROLE
from streamdet.wire.control import MAX_CONTROL_BYTES
from streamdet.wire.endpoints import is_local
from streamdet.wire.samples import MAX_MESSAGE_BYTES
from streamdet.wire.users import Users

PRIVATE = "private"  # The control socket in the folder.
# Messages for each peer, in each direction. Those of control may be large.
_DATA_QUEUE, _PUBLISH_QUEUE, _CONTROL_QUEUE = 256, 2000, 16
# libzmq drops the link over a longer frame, and tells nobody. Up to here the sender gets our error instead.
LONGEST_FRAME = 8 * MAX_MESSAGE_BYTES


@dataclass(frozen=True)
class SocketSpec:
    """What a socket is to be. `role` is what a key needs to connect, and `users` are those who need none."""

    name: str
    kind: int
    endpoint: str
    role: str | None
    users: Users | None  # With neither, it is open to all.
    connect: bool = False
    longest_frame: int = LONGEST_FRAME
    queue: int = _DATA_QUEUE
    queue_out: int | None = None  # If it differs.


def inputs_of(settings: Settings) -> dict[str, InputSettings]:
    """Those that are ZeroMQ sockets."""
    numbered = {name: own for name, own in named_inputs(settings.inputs).items() if not own.is_mqtt}
    return {"ingest": InputSettings(settings.server.ingest), **numbered}


def socket_specs(folder: Folder, settings: Settings, has_keys: bool) -> dict[str, SocketSpec]:
    server, users = settings.server, Users(folder, settings.server.users)

    def guard(endpoint: str, role: str) -> tuple[str | None, Users | None]:
        return (role, None) if not is_local(endpoint) or server.keys else (None, users)

    def control(name: str, endpoint: str, role: str | None, users: Users | None) -> SocketSpec:
        longest = MAX_CONTROL_BYTES + 1024
        return SocketSpec(name, zmq.ROUTER, endpoint, role, users, False, longest, _CONTROL_QUEUE)

    specs = []
    for name, own in inputs_of(settings).items():
        kind = zmq.SUB if own.socket == "sub" else zmq.PULL
        guarded = (None, None) if own.insecure else guard(own.endpoint, "send")
        specs.append(SocketSpec(name, kind, own.endpoint, *guarded, own.connect))
    request = SocketSpec("request", zmq.ROUTER, server.request, *guard(server.request, "send"))
    publish = SocketSpec("publish", zmq.PUB, server.publish, *guard(server.publish, "read"))
    specs += [
        # ZeroMQ learns only at each half of a queue how much has left it. A whole window of replies must fit.
        replace(request, queue_out=2 * MAX_UNANSWERED),
        replace(publish, longest_frame=4096, queue=_PUBLISH_QUEUE),  # Subscribers send only their topics.
        control(PRIVATE, folder.control, None, Users(folder)),
        *([control("control", server.control, ANY_ROLE, None)] if server.control else []),
    ]
    for spec in specs:
        if spec.role and not has_keys:
            local = is_local(spec.endpoint)
            why = "is set to need keys" if local else "reaches beyond this machine, so it needs keys"
            other = " For a feed that cannot use CURVE, add an [[inputs]] table with insecure = true."
            raise StreamdetError(
                f"The {spec.name} endpoint {spec.endpoint} {why}, and there are none. Make one for each client: "
                f"`streamdet keys create {folder.path} NAME --role {'read' if spec.role == ANY_ROLE else spec.role}`. "
                f"Or keep to loopback, such as tcp://127.0.0.1:5555.{other if spec.kind in (zmq.PULL, zmq.SUB) else ''}"
            )
    return {spec.name: spec for spec in specs}
