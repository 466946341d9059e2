"""`streamdet keys`."""

import re
import socket
from pathlib import Path
from typing import Any, get_args

import click
import zmq

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag
from streamdet.cli.output import say, say_json, say_table
from streamdet.folder.outputs import check_destination
from streamdet.wire import control as ops
from streamdet.wire.endpoints import at_host
from streamdet.wire.keys import Key, Role


@click.group()
def keys() -> None:
    """Create, list and revoke clients' keys, with or without a server running."""


@keys.command()
@detector_argument
@click.argument("name")
@click.option(
    "--role", "roles", metavar="A,B", multiple=True, required=True, help="send, read, label or admin."
)
@click.option("--out", metavar="FILE", type=Path, help="[default: NAME.key]")
@click.option("--host", default=socket.gethostname, help="The server's name, as the client reaches it.")
def create(detector: Path, name: str, roles: tuple[str, ...], out: Path | None, host: str) -> None:
    """Write a key file for one client. The server keeps only its public half."""
    wanted: Any = frozenset(role.strip().lower() for role in ",".join(roles).split(","))
    if not wanted <= set(get_args(Role.__value__)):
        raise click.BadParameter(f"The roles are {', '.join(get_args(Role.__value__))}.", param_hint="--role")
    out = out or Path(re.sub(r"[^\w.-]", "_", name) + ".key")
    check_destination(out, lambda _: False, "which exists already. Choose another file with --out.")
    public, secret = (half.decode() for half in zmq.curve_keypair())
    with control(detector, write=True) as client:
        reply = client.call(ops.AddKey(name, public, wanted))
        try:
            endpoints = {which: at_host(at, host) for which, at in reply["endpoints"].items()}
            Key(public, secret, reply["server"], endpoints).write(out)
        except OSError:
            client.call(ops.RevokeKey(name))
            raise
    say(f"Wrote {out}. Keep it secret: on the client's machine, it takes the place of DIR.")
    if "control" not in reply["endpoints"] and wanted != {"send"}:
        say("It has no control endpoint, which labels, status and stored alarms need: see server.control.")


@keys.command("list")
@detector_argument
@json_flag
def list_keys(detector: Path, as_json: bool) -> None:
    """List the keys and their roles."""
    with control(detector) as client:
        reply = client.call(ops.ListKeys())
    if as_json:
        say_json(reply)
    else:
        rows = [[key["name"], ",".join(key["roles"]), key["public"]] for key in reply["keys"]]
        say_table(["name", "roles", "public key"], rows)


@keys.command()
@detector_argument
@click.argument("name")
def revoke(detector: Path, name: str) -> None:
    """Revoke a key at once, on open connections too."""
    with control(detector, write=True) as client:
        client.call(ops.RevokeKey(name))
    say(f'Revoked "{name}".')
