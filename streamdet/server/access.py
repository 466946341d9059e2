"""Which key may do what. Its roles are looked up for every message, so revoking works on open connections."""

from collections.abc import Mapping
from typing import get_args

import zmq

from streamdet.errors import StreamdetError
from streamdet.folder.keys import Keys
from streamdet.wire.keys import Role, server_key

ANY_ROLE = "any"


class Access:
    def __init__(self, keys: Keys) -> None:
        self.owner = server_key(keys)  # Whoever can read the folder may do anything.
        self.roles: Mapping[str, frozenset[str]] = {}
        self._keys, self._names = keys, dict[str, str]()
        self.reload()

    def reload(self) -> bool:
        """Return whether a key has lost the right to read."""
        before, listing = self.roles, self._keys.listing()
        stored = {key["public"]: frozenset(key["roles"]) for key in listing}
        self._names = {key["public"]: key["name"] for key in listing}
        self.roles = stored | {self.owner.public: frozenset(get_args(Role.__value__))}
        return any("read" in roles and not self.allows(public, "read") for public, roles in before.items())

    def allows(self, public: str, role: str | None) -> bool:
        roles = self.roles.get(public, frozenset())
        return role in roles or (role in (None, ANY_ROLE) and bool(roles))

    def check(self, frame: zmq.Frame, role: Role | None) -> str | None:
        """Return the key's name, unless it is the owner's."""
        try:
            public = str(frame.get("User-Id"))  # Set by the doorkeeper alone.
        except zmq.ZMQError:
            public = ""
        if not self.allows(public, role):
            lack = f'lacks the role "{role}"' if public in self.roles else "has been revoked"
            raise StreamdetError(f"This key {lack}. See `streamdet keys list`.", "forbidden")
        return self._names.get(public)
