"""`streamdet serve`."""

from pathlib import Path

import click
from msgspec.structs import replace

from streamdet.cli.method import plugin_option
from streamdet.cli.output import say
from streamdet.folder.layout import Folder
from streamdet.folder.settings import changed
from streamdet.server import serve as server
from streamdet.server.state import State


@click.command()
@click.argument("directory", metavar="DIR", type=Path)
@click.option("--ingest", metavar="EP", help="PULL, for samples.  [default: tcp://127.0.0.1:5555]")
@click.option(
    "--publish", metavar="EP", help="PUB, for decisions and alarms.  [default: tcp://127.0.0.1:5556]"
)
@click.option(
    "--request", metavar="EP", help="ROUTER, for samples with replies.  [default: tcp://127.0.0.1:5557]"
)
@click.option("--control", metavar="EP", help="A second control socket, for clients with keys.")
@click.option("--keys/--no-keys", default=None, help="Ask for keys on loopback endpoints too.")
@click.option(
    "--http", metavar="HOST:PORT", help="Serve the live page and metrics; on loopback without HOST."
)
@plugin_option
def serve(directory: Path, **flags: str | bool | None) -> None:
    """Detect on live feeds until SIGTERM or Ctrl-C. A port of * takes a free one."""
    folder = Folder(directory)
    settings = folder.settings()
    server.serve(folder, replace(settings, server=changed(settings.server, **flags)), _announce)


def _announce(state: State) -> None:
    for name, endpoint in state.endpoints.items():
        say(f"  {name:8} {endpoint}")
    say(f"Serving version {state.version.number} of {state.folder.path}. Stop with Ctrl-C.")
