"""`streamdet serve`."""

import shlex
from contextlib import ExitStack
from pathlib import Path

import click
import msgspec

from streamdet.cli.flags import detector_argument
from streamdet.cli.output import say
from streamdet.folder.layout import Folder
from streamdet.model.settings import changed
from streamdet.server.serve import Server, serving
from streamdet.web import listening


@click.command()
@detector_argument
@click.option("--ingest", metavar="EP", help="Takes samples (PULL).  [default: tcp://127.0.0.1:5555]")
@click.option(
    "--publish",
    metavar="EP",
    help="Publishes decisions, alarms and events (PUB).  [default: tcp://127.0.0.1:5556]",
)
@click.option(
    "--request",
    metavar="EP",
    help="Takes samples and replies to them (ROUTER).  [default: tcp://127.0.0.1:5557]",
)
@click.option("--control", metavar="EP", help="A second control socket, for clients with keys.")
@click.option("--keys/--no-keys", default=None, help="Require keys on loopback endpoints too.")
@click.option("--http", metavar="HOST:PORT", help="Serve the console and metrics. HOST defaults to loopback.")
def serve(detector: Path, **flags: str | bool | None) -> None:
    """Run the detector on live feeds, until SIGTERM or Ctrl-C.

    EP is a ZeroMQ endpoint: tcp://HOST:PORT or ipc://PATH. A port of * picks a free one.
    """
    folder = Folder(detector)
    settings = changed(saved := folder.settings(), server=changed(saved.server, **flags))
    with serving(folder, settings) as server, ExitStack() as stack:
        if settings.outputs or any(own.is_mqtt for own in settings.inputs):
            _start_bridges(server)
        if settings.server.http:
            listener, server.endpoints["http"] = listening.listen(settings.server.http)
            descriptor = stack.enter_context(listener).fileno()
            plan = msgspec.json.encode(listening.Plan(str(folder.path), descriptor, settings.server)).decode()
            server.accompany("the console", listening.MODULE, plan, descriptors=[descriptor])
        for name, endpoint in server.endpoints.items():
            say(f"  {name:8} {endpoint}")
        say(f"Serving version {server.detector.version.number} of {folder.path}. Stop with Ctrl-C.")
        if settings.server.http:
            say(f"To sign in to the console: streamdet sign-in {shlex.quote(str(folder.path))}")
        server.run()


def _start_bridges(server: Server) -> None:
    from streamdet.bridges import process
    from streamdet.bridges.plan import Plan

    plan = Plan.of(server.detector.store)
    say(f"Starting {', '.join(bridge.name for bridge in process.bridges_of(plan))}.")
    descriptor = process.handed_over(plan)
    server.accompany("the inputs and outputs", process.__name__, str(descriptor), descriptors=[descriptor])
