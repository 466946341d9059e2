"""How many connections the server can afford. libzmq aborts if it accepts on ipc with no descriptor left.

The system always gives out the lowest free number. So refusing the connections with high numbers keeps those
free, with nothing to count.
"""

import os
import resource
from typing import NamedTuple

_RESERVED_SHARE, _LEAST_RESERVE = 8, 32


class Room(NamedTuple):
    ceiling: int  # The first number that a connection may not have.
    # Connections that may wait to be accepted. They come in even once there is no room, so the reserve must
    # hold them. With far fewer, a fleet that connects all at once takes minutes to get in.
    backlog: int

    def is_left(self) -> bool:
        try:
            os.close(lowest := os.open(os.devnull, os.O_RDONLY))
        except OSError:
            return False
        return lowest < self.ceiling


def raise_limit() -> int:
    """To all that the system allows: systemd and most shells start a program with 1,024 of far more."""
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return limit


def room_under(limit: int, for_owner: bool) -> Room:
    """The store and the worker need the reserve. The owner's commands may use half of it."""
    reserve = max(limit // _RESERVED_SHARE, _LEAST_RESERVE)
    return Room(limit - (reserve // 2 if for_owner else reserve), reserve * 3 // 4)
