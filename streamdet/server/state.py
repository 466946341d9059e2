"""An open detector: its store, its history and the version that serves. One thread owns it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streamdet.detector.history import History
from streamdet.detector.live import Detector, Event
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError
from streamdet.folder.alarms import AlarmLog
from streamdet.folder.database import Database
from streamdet.folder.labels import Labels
from streamdet.folder.layout import Folder
from streamdet.folder.settings import Settings
from streamdet.folder.versions import Versions

Reply = dict[str, Any]


def _nobody(*_: object) -> None:
    """With no server running there is nobody to tell."""


@dataclass
class State:
    folder: Folder
    settings: Settings
    database: Database
    version: Version
    history: History

    # A server fills these in.
    detector: Detector | None = None  # It belongs to the hot loop, and is only read from here.
    endpoints: dict[str, str] = field(default_factory=dict)
    on_event: Callable[[Event], None] = _nobody
    on_version: Callable[[Version], None] = _nobody
    on_keys: Callable[[], None] = _nobody

    figures: tuple[object, Any] = (
        None,
        None,
    )  # What status last worked out from the labels, and for which state.

    def __post_init__(self) -> None:
        self.versions, self.alarms = Versions(self.database), AlarmLog(self.database)
        self.labels = Labels(self.database, len(self.version.features))

    def scope(self, source: str | None) -> str | None:
        """Check that `source` can have a calibration of its own."""
        if source is not None and not self.version.per_source:
            raise StreamdetError(
                "All of this detector's sources share one calibration. Leave the source out, "
                "or set calibration.per_source."
            )
        return self.known(source)

    def known(self, source: str | None) -> str | None:
        if source is not None and source not in (names := {*self.labels.sources(), *self.history.sources()}):
            some = ", ".join(f'"{name}"' for name in sorted(names)[:10])
            raise StreamdetError(
                f'There is no source "{source}". There are {len(names)}: {some}.', "no_match"
            )
        return source
