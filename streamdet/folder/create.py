"""Makes a detector's folder. The store appears last and whole, so a failure leaves no half-made detector."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from streamdet.detector import packing
from streamdet.detector.history import MAX_NAME_LENGTH, MAX_SOURCES
from streamdet.detector.labels import that_fit, unserved
from streamdet.detector.rows import Rows
from streamdet.detector.version import Version
from streamdet.errors import StreamdetError
from streamdet.folder import settings as settings_file
from streamdet.folder.database import Database
from streamdet.folder.labels import Heading, Labels
from streamdet.folder.layout import HISTORY, SETTINGS, STORE, Folder
from streamdet.folder.settings import Settings
from streamdet.folder.versions import Versions, log_entry

MAX_FEATURES = 4096


def check_limits(features: tuple[str, ...], sources: set[str]) -> None:
    if len(features) > MAX_FEATURES:
        raise StreamdetError(
            f"There are {len(features)} features, and the limit is {MAX_FEATURES}. Choose some."
        )
    if len(sources) > MAX_SOURCES:
        raise StreamdetError(
            f"That makes {len(sources)} sources, and the limit is {MAX_SOURCES}. "
            "Check the source column, or split the fleet over several detectors.",
            "too_many_sources",
        )
    if len(name := max([*features, *sources], key=len, default="")) > MAX_NAME_LENGTH:
        raise StreamdetError(f'The name "{name[:40]}..." is over the limit of {MAX_NAME_LENGTH} characters.')


def check_vacant(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise StreamdetError(f"{path} is a file, and a detector is a folder. Choose another name.")
    if (path / STORE).exists():
        if not overwrite:
            raise StreamdetError(
                f"{path} already holds a detector. Choose another folder, recalibrate this one, "
                "or pass --overwrite to discard it with its labels and alarms."
            )
    elif path.exists() and any(path.iterdir()) and not overwrite:
        raise StreamdetError(
            f"{path} is not empty, and a detector's folder is made private to its owner. "
            "Choose a new folder, or pass --overwrite to use this one."
        )


def create(path: Path, settings: Settings, version: Version, rows: Rows, overwrite: bool = False) -> None:
    check_vacant(path, overwrite)
    check_limits(version.features, set(rows.source_names))
    settings = msgspec.structs.replace(settings, **msgspec.structs.asdict(version.method))
    with ExitStack() as stack:
        if (path / STORE).exists() and not stack.enter_context(Folder(path).writing()):
            raise StreamdetError(f"A server is running on {path}. Stop it before overwriting the detector.")
        if not path.exists():
            path.mkdir(parents=True)
            stack.callback(_remove_if_empty, path)
        path.chmod(0o700)
        fresh = path / f"{STORE}.{os.getpid()}"
        stack.callback(fresh.unlink, missing_ok=True)
        with Database.create(fresh) as database, database.transaction():
            _fill(database, version, rows)
        for old in (STORE, f"{STORE}-wal", f"{STORE}-shm", HISTORY):
            (path / old).unlink(missing_ok=True)
        (path / SETTINGS).touch(0o600)
        (path / SETTINGS).write_text(settings_file.text(settings), encoding="utf-8")
        fresh.replace(path / STORE)


def _remove_if_empty(path: Path) -> None:
    if not any(path.iterdir()):
        path.rmdir()


def _fill(database: Database, version: Version, rows: Rows) -> None:
    now, labels, versions = time.time(), Labels(database, len(version.features)), Versions(database)
    # Rows without a time count as older than any that come later.
    label = unserved(that_fit(rows, version.method, 0.0), 0.0)
    # Those with a time are recognised by it if they are labelled again; the others only as this very label.
    heading = Heading.of_rows(None, rows if np.isnan(rows.t).any() else label.rows)
    parts = labels.add(heading._replace(kind="calibration"), label, now)
    numbers: dict[str | None, list[int]] = {None: [part.number for part in parts]}
    for part in parts:
        numbers.setdefault(part.source, []).append(part.number)
    changes = labels.changes
    setups = {
        s: replace(setup, parts=np.array(numbers[s]), changes=changes) for s, setup in version.setups.items()
    }
    version = replace(version, setups=setups)
    versions.add(version, packing.pack(version), by_hand=True)
    summary = version.calibration().summary()
    versions.record(log_entry(now, "calibrate", True, 1, "The first calibration.", candidate=summary))
    database.set_fact("fitted_changes", changes)
    database.set_fact("fitted_at", now)
