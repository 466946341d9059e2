"""`streamdet keys`."""

import re
import socket
from pathlib import Path
from typing import get_args

import click
import zmq

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, json_flag, roles_flag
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
@roles_flag(get_args(Role.__value__), required=True)
@click.option("--out", metavar="FILE", type=Path, help="Where to write the key.  [default: NAME.key]")
@click.option(
    "--host",
    metavar="HOST",
    default=socket.gethostname,
    help="The server's address, as the client sees it.  [default: this machine's name]",
)
def create(detector: Path, name: str, roles: frozenset[Role], out: Path | None, host: str) -> None:
    """Write a key file for the client NAME. The server keeps only the public half."""
    out = out or Path(re.sub(r"[^\w.-]", "_", name) + ".key")
    check_destination(out, lambda _: False, "which exists already. Choose another file with --out.")
    public, secret = (half.decode() for half in zmq.curve_keypair())
    with control(detector, write=True) as client:
        reply = client.call(ops.AddKey(name, public, roles))
        try:
            endpoints = {which: at_host(at, host) for which, at in reply["endpoints"].items()}
            Key(public, secret, reply["server"], endpoints).write(out)
        except OSError:
            client.call(ops.RevokeKey(name))
            raise
    say(f"Wrote {out}. Keep it secret. On the client's machine, give it to commands in place of DIR.")
    if "control" not in reply["endpoints"] and roles != {"send"}:
        say(
            "This key cannot reach labels, status or stored alarms, because the server has no control endpoint. "
            "For those, set server.control, restart the server, and create a new key."
        )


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
    """Revoke the key NAME at once, also on open connections."""
    with control(detector, write=True) as client:
        client.call(ops.RevokeKey(name))
    say(f'Revoked "{name}".')
