"""Reaches a detector: through its server if one is running, here or by a key file, and else in its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

from streamdet.client import Control, connect
from streamdet.folder.data_choices import DataChoices
from streamdet.folder.layout import Folder

detector_argument = click.argument("detector", metavar="DIR", type=click.Path(path_type=Path))

_TIMEOUT_S = 30.0


@contextmanager
def control(detector: Path, write: bool = False) -> Iterator[Control]:
    if not detector.is_file():
        folder = Folder(detector)
        with folder.writing() if write else folder.reading() as serverless_here:
            if serverless_here:
                from streamdet.server.dispatch import serverless

                with serverless(folder, write) as call:
                    yield Control(call)
                return
    with connect(detector, timeout_s=_TIMEOUT_S) as client:
        yield client


def saved_choices(client: Control) -> DataChoices:
    """How the files were read at calibration."""
    return msgspec.convert(client.greeting["data"], DataChoices)
