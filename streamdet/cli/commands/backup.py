"""`streamdet backup`."""

from pathlib import Path

import click

from streamdet.cli.flags import detector_argument
from streamdet.cli.output import say
from streamdet.folder.backup import back_up
from streamdet.folder.layout import Folder


@click.command()
@detector_argument
@click.argument("out", type=Path)
def backup(detector: Path, out: Path) -> None:
    """Copy the settings and the store to the folder OUT, even while serving. An earlier backup is replaced."""
    back_up(Folder(detector), out)
    say(f"Backed up to {out}. Keep it private, because it holds the server's secret key.")
    say(f"To restore it, stop the server and put a copy in the place of {detector}.")
