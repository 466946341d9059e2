"""The server's part: it opens the port, so that a wrong one stops it at once, and hands that to the console."""

import socket
from urllib.parse import urlsplit

import msgspec

from streamdet.errors import StreamdetError
from streamdet.model.settings import ServerSettings

MODULE = "streamdet.web.process"
MAX_CONNECTIONS = 256


class Plan(msgspec.Struct, frozen=True):
    """What the console's process is told. Flags may have overruled the folder's settings."""

    folder: str
    descriptor: int
    settings: ServerSettings


def listen(text: str) -> tuple[socket.socket, str]:
    """The socket, and the console's URL."""
    host, port = address(text)
    family = socket.AF_INET6 if (v6 := ":" in host) else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=MAX_CONNECTIONS, dualstack_ipv6=v6
        )
    except (OSError, TypeError, ValueError) as error:  # A name cannot be encoded, or there is no IPv6.
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StreamdetError(
            f"Cannot serve HTTP on {_joined(host, port)}: {cause}. "
            "Choose another address with --http or server.http; port 0 takes a free one."
        ) from None
    return listener, f"http://{_joined(host, listener.getsockname()[1])}/"


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    port = "0" if port == "*" else port
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 65_536) or "/" in host:
        raise StreamdetError(f'"{text}" is not an HTTP address. Write HOST:PORT, or just PORT for loopback.')
    return {"": "127.0.0.1", "*": "0.0.0.0"}.get(host, host.removeprefix("[").removesuffix("]")), int(port)


def name_in(authority: str) -> str:
    """In lower case and without its port; empty if it is malformed."""
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
