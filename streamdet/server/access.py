"""Who may do what. A key's roles are looked up for every message, so revoking works on open connections."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, get_args

import zmq
from zmq.utils import z85

from streamdet.errors import StreamdetError
from streamdet.folder.database import Database
from streamdet.server.state import Reply, State
from streamdet.wire import control as ops
from streamdet.wire.keys import Key, Role

PLAIN_DOMAIN = b"plain"
ANY_ROLE = "any"


class Access:
    """Answers libzmq's question, through ZAP, of whether to let a connection in."""

    def __init__(
        self, context: zmq.Context[Any], database: Database, on_refusal: Callable[[str], None]
    ) -> None:
        self.owner = server_key(database)  # Whoever can read the folder may do anything.
        self.roles: Mapping[str, frozenset[str]] = {}
        self._on_refusal = on_refusal
        self.reload(database)
        self._socket: zmq.Socket[bytes] = context.socket(zmq.REP)
        self._socket.bind("inproc://zeromq.zap.01")
        threading.Thread(target=self._authenticate, name="authenticator", daemon=True).start()

    def reload(self, database: Database) -> bool:
        """Return whether a key has lost the right to read."""
        before = self.roles
        stored = {
            public: frozenset(roles.split())
            for public, roles in database.run("SELECT public, roles FROM keys")
        }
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
                self._socket.send_multipart(
                    [version, request, b"200" if allowed else b"400", b"", public, b""]
                )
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


def server_key(database: Database) -> Key:
    if not (secret := database.fact("secret_key", "")):
        database.set_fact("secret_key", secret := zmq.curve_keypair()[1].decode())
    public = zmq.curve_public(secret.encode()).decode()
    return Key(public, secret, public)


def list_keys(state: State, request: ops.ListKeys) -> Reply:
    rows = state.database.run("SELECT name, public, roles FROM keys ORDER BY name")
    return {
        "keys": [{"name": name, "public": public, "roles": roles.split()} for name, public, roles in rows]
    }


def add_key(state: State, request: ops.AddKey) -> Reply:
    database, server = state.database, state.settings.server
    if database.run("SELECT 1 FROM keys WHERE name = ? OR public = ?", request.name, request.public):
        raise StreamdetError(f'There is a key "{request.name}" already. Revoke it, or choose another name.')
    with database.transaction():
        database.run(
            "INSERT INTO keys VALUES (?, ?, ?)", request.name, request.public, " ".join(sorted(request.roles))
        )
        public = server_key(database).public
    state.on_keys()
    needs = {"ingest": "send", "request": "send", "publish": "read"}
    names = [*(name for name, role in needs.items() if role in request.roles), "control"]
    endpoints = state.endpoints or {name: getattr(server, name) for name in names}
    return {"server": public, "endpoints": {name: endpoints[name] for name in names if endpoints.get(name)}}


def revoke_key(state: State, request: ops.RevokeKey) -> Reply:
    with state.database.transaction():
        if not state.database.run("DELETE FROM keys WHERE name = ? RETURNING name", request.name):
            raise StreamdetError(f'There is no key "{request.name}". See `streamdet keys list`.', "no_match")
    state.on_keys()
    return {}
