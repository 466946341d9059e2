"""A read-only HTTP server, bounded in connections, in their time and in how fast it accepts them."""

import ipaddress
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.settings import ServerSettings
from streamdet.web.markup import LIVE_POLICY
from streamdet.web.views import Response, Views
from streamdet.wire.users import Users

MAX_CONNECTIONS = 64
CONNECTION_S = 15.0
_ACCEPT_EVERY_S = 0.02  # Even a kept answer takes the GIL from the hot loop, for its headers.

_HEADERS = {
    "Content-Security-Policy": f"{LIVE_POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Allow": "GET, HEAD",
}


@contextmanager
def serving(folder: Folder, settings: ServerSettings) -> Iterator[str]:
    """Serve in threads of its own, and yield the page's URL."""
    host, port = address(settings.http)
    names = {"localhost", *map(_name_in, (host, *settings.http_hosts))} - {""}
    views, users = Views(folder), Users(folder, settings.users)
    try:
        server = _Server(host, port, names, views, users)
    except (OSError, TypeError) as error:  # The second is for a name that cannot be encoded.
        raise StreamdetError(
            f"Cannot serve HTTP on {_joined(host, port)}: {getattr(error, 'strerror', error)}. "
            "Choose another address with --http or server.http; port 0 takes a free one."
        ) from None
    with server, closing(views):
        threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
        try:
            yield f"http://{_joined(host, server.server_address[1])}/"
        finally:
            server.shutdown()


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    port = "0" if port == "*" else port
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 65_536) or "/" in host:
        raise StreamdetError(f'"{text}" is not an HTTP address. Write HOST:PORT, or just PORT for loopback.')
    return {"": "127.0.0.1", "*": "0.0.0.0"}.get(host, host.removeprefix("[").removesuffix("]")), int(port)


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _name_in(authority: str) -> str:
    """In lower case and without its port; empty if it is malformed."""
    try:
        return (urlsplit(f"//{authority}").hostname or "").removesuffix(".")
    except ValueError:
        return ""


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, host: str, port: int, names: set[str], views: Views, users: Users) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._names, self.views = names, views
        self._deadlines: dict[socket.socket, float] = {}
        super().__init__((host, port), _Handler)
        self._users = users if ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback else None

    def objection(self, connection: socket.socket) -> str | None:
        """Why that viewer may not see the pages. Beyond loopback, whoever reaches the port may."""
        return self._users.objection(connection) if self._users else None

    def answers_to(self, authority: str) -> bool:
        """A web page can point a name of its own at this server and then read it. It cannot do so with an address."""
        name = _name_in(authority)
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return name in self._names

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(self._deadlines) >= MAX_CONNECTIONS:
            return False
        self._deadlines[request] = time.monotonic() + CONNECTION_S
        return True

    def shutdown_request(self, request: Any) -> None:
        self._deadlines.pop(request, None)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        """Runs after each accept. A socket's own time-out would start again with every byte."""
        time.sleep(_ACCEPT_EVERY_S)
        for request, deadline in self._deadlines.copy().items():
            if time.monotonic() > deadline:
                with suppress(OSError):
                    request.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A viewer that leaves is no news.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        response = self._response()
        self.send_response_only(response.status)
        described = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (described | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes would drown the server's log."""

    def _response(self) -> Response:
        # Browsers always send a Host; a load balancer's check may not.
        if not all(map(self.server.answers_to, self.headers.get_all("Host", ()))):
            return Response(HTTPStatus.FORBIDDEN, b"Unknown host name. Add it to server.http_hosts.\n")
        if self.command not in ("GET", "HEAD"):
            return Response(HTTPStatus.METHOD_NOT_ALLOWED, b"This server is read-only.\n")
        path, _, query = self.path.partition("?")
        if path == "/":
            if objection := self.server.objection(self.connection):
                return Response(HTTPStatus.FORBIDDEN, f"Refused: {objection}\n".encode())
            sources = parse_qs(query, keep_blank_values=True).get("source")
            return self.server.views.page(sources[0] if sources else None)
        if path == "/metrics":
            return self.server.views.reading().metrics
        if path in ("/health", "/healthz"):
            return self.server.views.reading().health
        return Response(HTTPStatus.NOT_FOUND, b"There are only /, /metrics and /health.\n")
