"""Which user of this machine is at the other end of a connection. One that Linux cannot name is not let in."""

import os
import pwd
import socket
import struct
from collections.abc import Collection

from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder

EVERYONE = "*"

# From sock_diag(7): a header, then inet_diag_req_v2 in the question and inet_diag_msg in the answer.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST, _ALL = 4, 20, 1, 0xFFFFFFFF
_QUESTION = struct.Struct("=IHH8x BB2xI 36s4xII")
_TYPE = struct.Struct("=4xH")
_ANSWER = struct.Struct("=20x 4s 56x II")  # The two ports, the user and the inode.


class Users:
    """The folder's owner, the server's own user, root and those `named`."""

    def __init__(self, folder: Folder, named: Collection[str | int] = ()) -> None:
        self._everyone = EVERYONE in named
        self._ids = {0, os.geteuid(), folder.path.stat().st_uid}
        self._ids |= {_id_of(name) for name in named if name != EVERYONE}

    def lets_in(self, user: int) -> bool:
        return self._everyone or user in self._ids

    def objection(self, connection: socket.socket) -> str | None:
        """Why its other end is not let in, with the remedy. Raises OSError if that end has gone."""
        if self._everyone or (user := peer_of(connection)) in self._ids:
            return None
        if user is None:
            return (
                "the system does not say which user it is. Turn server.keys on, or let every local user in "
                f'with users = ["{EVERYONE}"] under [server] in streamdet.toml, and restart.'
            )
        name = _name_of(user)
        return (
            f'the local user "{name}" does not own the detector. To let that user in, set users = ["{name}"] '
            "under [server] in streamdet.toml and restart, or turn server.keys on and give it a key."
        )


def peer_of(connection: socket.socket) -> int | None:
    if connection.family == socket.AF_UNIX:
        _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        return int(user)
    family, theirs, ours = connection.family, connection.getpeername(), connection.getsockname()
    hosts = (socket.inet_pton(family, end[0]) for end in (theirs, ours))
    ends = struct.pack("!HH16s16s", theirs[1], ours[1], *hosts)
    header = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _REQUEST
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_QUESTION.pack(*header, family, socket.IPPROTO_TCP, _ALL, ends, _ALL, _ALL))
            answer = kernel.recv(4096)
    except OSError:
        return None
    if _TYPE.unpack_from(answer) != (_SOCK_DIAG_BY_FAMILY,):  # An error, and after a reset this raises.
        connection.getpeername()
        return None
    ports, user, inode = _ANSWER.unpack_from(answer)
    # A closed socket is listed as root's, with no inode. For one that is gone, a listener may be given.
    if not inode or ports != ends[:4]:
        raise ConnectionResetError
    return int(user)


def _id_of(name: str | int) -> int:
    try:
        return int(name) if str(name).isdecimal() else pwd.getpwnam(str(name)).pw_uid
    except KeyError, ValueError:
        raise StreamdetError(
            f'server.users names "{name}", and this machine has no such user. Correct it, or give the number.'
        ) from None


def this_user() -> str:
    """The person who runs this program, even through sudo."""
    return os.environ.get("SUDO_USER") or _name_of(os.geteuid())


def _name_of(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return str(user)
