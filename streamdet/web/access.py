"""Who is looking, and what they may do.

A session's secret travels in a header that only our own script adds, and never in a cookie. So another site cannot
use it, and a server on another port of this host is never sent it.
"""

import ipaddress
import socket
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import Request

from streamdet.errors import StreamdetError
from streamdet.model.settings import ServerSettings
from streamdet.web.listening import address, name_in
from streamdet.web.readings import Readings
from streamdet.wire.endpoints import is_local
from streamdet.wire.keys import digest_of
from streamdet.wire.users import Users


@dataclass(frozen=True)
class Viewer:
    name: str | None = None  # None unless signed in.
    roles: frozenset[str] = frozenset()
    digest: str | None = None

    def require(self, role: str | None) -> None:
        if role and role not in self.roles:
            lack = f'"{self.name}" lacks the role "{role}".' if self.name else "You are not signed in."
            raise StreamdetError(
                f"{lack} The detector's owner can print a link: streamdet sign-in DIR NAME --role {role}",
                "forbidden",
            )


class Access:
    def __init__(self, readings: Readings, settings: ServerSettings) -> None:
        self._readings, self._users = readings, Users(readings.folder, settings.users)
        self._keyless = is_local(settings.publish) and not settings.keys
        names = "localhost", socket.gethostname(), address(settings.http)[0], *settings.http_hosts
        self._names = set(map(name_in, names)) - {""}

    def answers_to(self, authority: str) -> bool:
        """A web page can point a name of its own at this server and then read it. It cannot do so with an address."""
        name = name_in(authority)
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return name in self._names

    def viewer(self, request: Request) -> Viewer:
        """Without a session, only one who could subscribe without a key may read."""
        user = request.state.user
        secret = request.headers.get("Streamdet-Session", "")
        if secret:
            digest = digest_of(secret)
            for own in self._readings.sign_ins():
                if own["used"] and (own["digest"], own["user"]) == (digest, user):
                    return Viewer(own["name"], frozenset({"read", *own["roles"]}), digest)
        may_read = self._keyless and user is not None and self._users.lets_in(user)
        return Viewer(roles=frozenset({"read"} if may_read else ()))
