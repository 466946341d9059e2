"""The console's addresses, and what each asks of a viewer."""

import asyncio
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamdet.client.client import connect
from streamdet.errors import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.settings import ServerSettings
from streamdet.web import metrics
from streamdet.web.access import Access, Viewer
from streamdet.web.changes import CHANGES, Acting, Said, label_log
from streamdet.web.fields import Fields
from streamdet.web.readings import Readings
from streamdet.web.rendering import render
from streamdet.web.views import VIEWS, Shown, Visit
from streamdet.wire import control as ops
from streamdet.wire.keys import digest_of

_MAX_BODY_BYTES = 1 << 20
_CHANGE_TIMEOUT_S, _SIGN_IN_S, _REPORT_S = 30.0, 0.2, 300.0
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_STATUS = {
    "forbidden": HTTPStatus.FORBIDDEN,
    "no_match": HTTPStatus.NOT_FOUND,
    **dict.fromkeys(
        ("unreachable", "timeout", "internal", "busy", "stopped"), HTTPStatus.SERVICE_UNAVAILABLE
    ),
}


def application(folder: Folder, settings: ServerSettings) -> ASGIApp:
    console = _Console(folder, settings)
    routes = [
        *(Route(path, partial(console.view, view)) for path, view in VIEWS.items()),
        Route("/metrics", console.metrics),
        Route("/health", console.health),
        Route("/healthz", console.health),
        Route("/report", console.report),
        Route("/sign-in", console.sign_in_page),
        Route("/sign-in", _in_turn(_posted(console.sign_in)), methods=["POST"]),
        Route("/sign-out", _posted(console.sign_out), methods=["POST"]),
        Route("/change/{name}", _posted(console.change), methods=["POST"]),
        Mount("/static", StaticFiles(packages=[("streamdet.web", "static")])),
    ]
    app = Starlette(
        routes=routes, exception_handlers={StreamdetError: _refusal}, max_body_size=_MAX_BODY_BYTES
    )
    app.router.redirect_slashes = False
    return partial(_guarded, app, console.access)


async def _guarded(app: ASGIApp, access: Access, scope: Scope, receive: Receive, send: Send) -> None:
    async def with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
        await send(message)

    headers = Headers(scope=scope)
    # Browsers always send a Host; a load balancer's check may not.
    if not all(map(access.answers_to, headers.getlist("Host"))):
        app = PlainTextResponse("Unknown host name. Add it to server.http_hosts.\n", HTTPStatus.FORBIDDEN)
    elif scope["method"] == "POST" and headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        app = PlainTextResponse("Only the console's own pages may change anything.\n", HTTPStatus.FORBIDDEN)
    await app(scope, receive, with_headers)


def _posted(answer: Callable[[Request, bytes], dict[str, str]]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            return JSONResponse(await run_in_threadpool(answer, request, await request.body()))
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)

    return endpoint


def _in_turn(answer: Callable[[Request], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
    """Anyone may try to sign in, and each try takes the server's time. Those who wait hold no thread."""
    turn = asyncio.Lock()

    async def endpoint(request: Request) -> Response:
        async with turn:
            await asyncio.sleep(_SIGN_IN_S)
        return await answer(request)

    return endpoint


def _refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, StreamdetError)
    return JSONResponse(Said(str(error), "bad")._asdict(), _STATUS.get(error.code, HTTPStatus.BAD_REQUEST))


class _Console:
    def __init__(self, folder: Folder, settings: ServerSettings) -> None:
        self._folder, self._readings = folder, Readings(folder)
        self._connect = partial(connect, folder.path, timeout_s=_CHANGE_TIMEOUT_S)
        self._render = partial(render, detector=folder.path.resolve().name)
        self._reporting = threading.Lock()
        self.access = Access(self._readings, settings)

    def view(self, view: Callable[[Visit], Shown], request: Request) -> Response:
        viewer, visit = Viewer(), None
        try:
            (viewer := self.access.viewer(request)).require("read")
            template, values = view(visit := Visit(self._readings, Fields(request.url.query)))
            status = HTTPStatus.NOT_FOUND if template == "no_source" else HTTPStatus.OK
        except StreamdetError as error:
            template = "sign_in" if error.code == "forbidden" else "problem"
            values, status = {"message": str(error)}, _STATUS.get(error.code, HTTPStatus.BAD_REQUEST)
        as_of = time.time() - (visit.age_s if visit else 0)
        return HTMLResponse(self._render(template, viewer=viewer, visit=visit, as_of=as_of, **values), status)

    def health(self, _: Request) -> Response:
        try:
            fleet = self._readings.fleet()[0]
        except StreamdetError as error:
            verdict = {"scoring": False, "reason": f"The detector does not answer. {error}"}
            return JSONResponse(verdict, HTTPStatus.SERVICE_UNAVAILABLE)
        status, trouble = fleet.status, fleet.trouble
        verdict = {"scoring": not trouble, "reason": trouble, "version": status["calibration"]["version"]}
        facts = {key: status.get(key) for key in ("loop_lag_s", "samples", "health_counts")}
        return JSONResponse(verdict | facts, HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK)

    def metrics(self, _: Request) -> Response:
        fleet = self._readings.fleet()[0]
        return Response(metrics.exposition(fleet.status, not fleet.trouble), media_type=metrics.CONTENT_TYPE)

    def report(self, request: Request) -> Response:
        """The command writes it, so that it costs the console neither memory nor time."""
        self.access.viewer(request).require("read")
        folder, sources = str(self._folder.path.resolve()), request.query_params.getlist("source")
        words = [sys.executable, "-P", "-m", "streamdet", "report", folder, "--out=-"]
        words += [f"--source={name}" for name in sources[:1] if "\0" not in name]
        if not self._reporting.acquire(blocking=False):
            raise StreamdetError("Another report is being written. Try again in a moment.", "busy")
        try:
            done = subprocess.run(words, capture_output=True, check=False, timeout=_REPORT_S)
        except subprocess.TimeoutExpired:
            raise StreamdetError(
                f"The report took over {_REPORT_S:g} s. Run `streamdet report`.", "timeout"
            ) from None
        finally:
            self._reporting.release()
        if done.returncode:
            raise StreamdetError(done.stderr.decode(errors="replace").removeprefix("Error: "))
        return HTMLResponse(done.stdout, headers={"Content-Disposition": "attachment; filename=report.html"})

    def sign_in_page(self, _: Request) -> Response:
        return HTMLResponse(self._render("sign_in", viewer=Viewer(), visit=None, message=None))

    def sign_in(self, request: Request, body: bytes) -> dict[str, str]:
        link, session = digest_of(Fields(body).text("link")), secrets.token_urlsafe(32)
        with self._connect() as client:
            client.call(ops.UseSignIn(link, digest_of(session), request.state.user))
        self._readings.forget()
        return {"session": session}

    def sign_out(self, request: Request, _: bytes) -> dict[str, str]:
        if (viewer := self.access.viewer(request)).name is not None:
            with self._connect() as client:
                client.call(ops.EndSignIn(viewer.name, viewer.digest))
            self._readings.forget()
        return Said("You are signed out.")._asdict()

    def change(self, request: Request, body: bytes) -> dict[str, str]:
        viewer, name = self.access.viewer(request), request.path_params["name"]
        if viewer.name is None or name == "log":  # Check first, so that no stranger's file is read.
            viewer.require("label")
        if name != "log" and name not in CHANGES:
            raise StreamdetError(f"There is no such change. There are log, {', '.join(CHANGES)}.", "no_match")
        with self._connect() as client:
            if viewer.digest not in [own["digest"] for own in client.call(ops.ListSignIns())["sign_ins"]]:
                Viewer().require("label")  # It was revoked within the last moments.
            try:
                if name == "log":
                    return label_log(Acting(client, viewer), Fields(request.url.query), body)._asdict()
                return CHANGES[name](Acting(client, viewer), Fields(body))._asdict()
            finally:
                self._readings.forget()
