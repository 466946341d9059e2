"""Who may do what. A key's roles are looked up for every message, so revoking works on open connections."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, get_args

import zmq
from zmq.utils import z85

from streamdet.errors import StreamdetError
from streamdet.folder.keys import Keys
from streamdet.wire.keys import Role, server_key

PLAIN_DOMAIN = b"plain"
ANY_ROLE = "any"


class Access:
    """Answers libzmq's question, through ZAP, of whether to let a connection in."""

    def __init__(self, context: zmq.Context[Any], keys: Keys, on_refusal: Callable[[str], None]) -> None:
        self.owner = server_key(keys)  # Whoever can read the folder may do anything.
        self.roles: Mapping[str, frozenset[str]] = {}
        self._keys, self._on_refusal = keys, on_refusal
        self.reload()
        self._socket: zmq.Socket[bytes] = context.socket(zmq.REP)
        self._socket.bind("inproc://zeromq.zap.01")
        threading.Thread(target=self._authenticate, name="authenticator", daemon=True).start()

    def reload(self) -> bool:
        """Return whether a key has lost the right to read."""
        before = self.roles
        stored = {key["public"]: frozenset(key["roles"]) for key in self._keys.listing()}
        self.roles = stored | {self.owner.public: frozenset(get_args(Role))}
        return any("read" in roles and not self.allows(public, "read") for public, roles in before.items())

    def allows(self, public: str, role: str | None) -> bool:
        roles = self.roles.get(public, frozenset())
        return role in roles or (role in (None, ANY_ROLE) and bool(roles))

    def check(self, frame: zmq.Frame, role: Role | None) -> None:
        try:
            public = str(frame.get("User-Id"))  # Set by `_authenticate` alone.
        except zmq.ZMQError:
            public = ""
        if not self.allows(public, role):
            lack = f'lacks the role "{role}"' if public in self.roles else "has been revoked"
            raise StreamdetError(f"This key {lack}. See `streamdet keys list`.", "forbidden")

    def _authenticate(self) -> None:
        try:
            while True:
                version, request, domain, address, _, mechanism, *credentials = self._socket.recv_multipart()
                public = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
                allowed = domain == PLAIN_DOMAIN or self.allows(public.decode(), domain.decode())
                status = b"200" if allowed else b"400"
                self._socket.send_multipart([version, request, status, b"", public, b""])
                if not allowed:
                    self._on_refusal(
                        f"Refused a connection from {address.decode()}: its key is unknown, revoked or "
                        f"lacks the role ({domain.decode()})."
                    )
        except zmq.ContextTerminated:
            pass
        except Exception as error:
            self._on_refusal(f"The authenticator failed ({error!r}), so no key gets in. Restart the server.")
        finally:
            self._socket.close(0)
