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
    """Copy the settings and the store to the folder OUT, while serving or not. It replaces an earlier backup."""
    back_up(Folder(detector), out)
    say(f"Backed up to {out}. It holds the server's secret key. To restore it, copy it to where DIR was.")
