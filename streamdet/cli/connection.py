"""Reaches a detector: through its server if one is running, here or by a key file, and else in its folder."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from streamdet.client.control import Control
from streamdet.folder.layout import Folder
from streamdet.model.overrides import with_data
from streamdet.model.settings import DataChoices

_TIMEOUT_S = 30.0


@contextmanager
def control(detector: Path, write: bool = False) -> Iterator[Control]:
    if not detector.is_file():
        folder = Folder(detector)
        with folder.writing() if write else nullcontext(not folder.is_served()) as unserved:
            if unserved:
                from streamdet.client.local import DirectControl
                from streamdet.service.worker import in_folder

                with in_folder(folder, write) as here:
                    yield DirectControl(here)
                return
    from streamdet.client.client import connect

    with connect(detector, timeout_s=_TIMEOUT_S) as client:
        yield client


def choices_of(client: Control, data: dict[str, Any] | None = None) -> DataChoices:
    """How the files were read at calibration, overruled by the flags in `data`."""
    return with_data(msgspec.convert(client.greeting["data"], DataChoices), data or {})
