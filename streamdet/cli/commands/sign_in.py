"""`streamdet sign-in`."""

import secrets
import socket
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from streamdet.cli.connection import control
from streamdet.cli.flags import detector_argument, roles_flag
from streamdet.cli.output import say, say_table
from streamdet.client.control import Control
from streamdet.errors import StreamdetError
from streamdet.text import duration, parse_duration, when
from streamdet.wire import control as ops
from streamdet.wire.keys import digest_of

_ROLES = "read", "label", "admin"


@click.command("sign-in")
@detector_argument
@click.argument("name", required=False)
@roles_flag(_ROLES, default=["label"], show_default=True)
@click.option(
    "--for",
    "lasting",
    metavar="DURATION",
    default="30d",
    show_default=True,
    help="How long the session lasts.",
)
@click.option("--url", metavar="URL", help="The console's address, if a proxy gives it another.")
@click.option("--list", "listing", is_flag=True, help="List who is signed in.")
@click.option("--revoke", is_flag=True, help="Sign NAME out everywhere.")
def sign_in(
    detector: Path,
    name: str | None,
    roles: frozenset[str],
    lasting: str,
    url: str | None,
    listing: bool,
    revoke: bool,
) -> None:
    """Print a link that signs one browser in to the console, as NAME or as you. Every role can also read."""
    if revoke and (listing or not name):
        raise click.UsageError("--revoke needs a NAME, and cannot be used with --list.")
    with control(detector, write=not listing) as client:
        if listing:
            _say_sign_ins(client, name)
        elif revoke and name:
            client.call(ops.EndSignIn(name))
            say(f'"{name}" is signed out.')
        else:
            name, duration_s = name or client.by, parse_duration(lasting)
            say(new_link(client, name, roles, duration_s, url))
            allowed = ", ".join(role for role in _ROLES if role in ("read", *roles))
            say(
                f'The link works once, within an hour. It signs in "{name}" ({allowed}) for {duration(duration_s)}.',
                err=True,
            )


def _say_sign_ins(client: Control, name: str | None) -> None:
    rows = []
    for own in client.call(ops.ListSignIns())["sign_ins"]:
        if name in (None, own["name"]):
            state = "signed in" if own["used"] else "link not used"
            rows.append([own["name"], ",".join(own["roles"]), state, when(own["expires"], client.timezone)])
    say_table(["name", "roles", "state", f"ends ({client.timezone})"], rows)


def new_link(
    client: Control, name: str, roles: Collection[Any], duration_s: float, url: str | None = None
) -> str:
    """Its secret is in the fragment, which a browser sends to no server and no proxy."""
    if not (url := url or client.status(sources=0)["endpoints"].get("http")):
        raise StreamdetError("No console is running. Serve with --http 8080, or give its address with --url.")
    if (parts := urlsplit(url)).hostname in ("0.0.0.0", "::"):
        url = parts._replace(netloc=f"{socket.gethostname()}:{parts.port}").geturl()
    secret = secrets.token_urlsafe(24)
    client.call(ops.AddSignIn(digest_of(secret), name, frozenset({"read", *roles}), duration_s))
    return f"{url.rstrip('/')}/sign-in#{secret}"
