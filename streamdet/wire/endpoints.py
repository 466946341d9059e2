"""ZeroMQ endpoints, as far as safety depends on them."""

import ipaddress
import re

from streamdet.errors import StreamdetError


def host_of(endpoint: str) -> str | None:
    """The host of a tcp endpoint; None for ipc."""
    if endpoint.startswith("ipc://") and len(endpoint) > len("ipc://"):
        return None
    host, _, port = endpoint.removeprefix("tcp://").rpartition(":")
    is_port = port == "*" or (re.fullmatch("[0-9]{1,5}", port) and int(port) < 65_536)
    if not (endpoint.startswith("tcp://") and host and is_port):
        raise StreamdetError(f'"{endpoint}" is not an endpoint. Write tcp://HOST:PORT or ipc://PATH.')
    return host.removeprefix("[").removesuffix("]")


def is_local(endpoint: str) -> bool:
    """Whether only this machine can reach it. A name other than localhost is not trusted to be."""
    host = host_of(endpoint)
    try:
        return host is None or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def at_host(endpoint: str, host: str) -> str:
    """Where a client finds an endpoint that the server bound on every interface."""
    if host_of(endpoint) not in ("*", "0.0.0.0", "::"):
        return endpoint
    return f"tcp://{f'[{host}]' if ':' in host else host}:{endpoint.rpartition(':')[2]}"
