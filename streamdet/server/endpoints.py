"""Decides from the settings which sockets there are, and which of them ask for keys."""

from dataclasses import replace

import zmq

from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.settings import InputSettings, Settings
from streamdet.server import publisher
from streamdet.server.access import ANY_ROLE
from streamdet.server.sockets import SocketSpec
from streamdet.wire.control import MAX_CONTROL_BYTES
from streamdet.wire.endpoints import is_local

_CONTROL_QUEUE = 16  # Its messages may be large.


def inputs_of(settings: Settings) -> dict[str, InputSettings]:
    numbered = {f"input {number}": own for number, own in enumerate(settings.inputs, 1)}
    return {"ingest": InputSettings(settings.server.ingest), **numbered}


def socket_specs(folder: Folder, settings: Settings, has_keys: bool) -> dict[str, SocketSpec]:
    server = settings.server

    def role(endpoint: str, needed: str) -> str | None:
        return needed if not is_local(endpoint) or server.keys else None

    def control(name: str, endpoint: str, needed: str | None) -> SocketSpec:
        return SocketSpec(name, zmq.ROUTER, endpoint, needed, False, MAX_CONTROL_BYTES + 1024, _CONTROL_QUEUE)

    specs = []
    for name, own in inputs_of(settings).items():
        kind = zmq.SUB if own.socket == "sub" else zmq.PULL
        needed = None if own.insecure else role(own.endpoint, "send")
        specs.append(SocketSpec(name, kind, own.endpoint, needed, own.connect))
    specs.append(SocketSpec("request", zmq.ROUTER, server.request, role(server.request, "send")))
    publish = SocketSpec("publish", zmq.PUB, server.publish, role(server.publish, "read"))
    specs += [
        # Subscribers send nothing but their topics.
        replace(publish, longest_frame=4096, queue=publisher.QUEUE_MESSAGES),
        control("private", folder.control, None),
        *([control("control", server.control, ANY_ROLE)] if server.control else []),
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
