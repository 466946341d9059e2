"""`streamdet calibrate`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec

from streamdet.calibration.choosing import left_out
from streamdet.calibration.walk import Choice
from streamdet.cli.configure import Asked, files_and_settings, fitter_for, settled
from streamdet.cli.flags import Sectioned, json_flag
from streamdet.cli.keeping import read_over
from streamdet.cli.output import progress, say, say_json
from streamdet.cli.show import SHOWN_SOURCES, say_alarm_rule, say_calibration, say_sources, warnings_on
from streamdet.folder.settings import not_default
from streamdet.folder.store import check_vacant, kept_settings
from streamdet.learning.recalibration import first_version
from streamdet.model.rows import Rows
from streamdet.model.settings import changed
from streamdet.model.version import Version
from streamdet.service.creating import in_folder
from streamdet.text import percent, poor_detection


@click.command(cls=Sectioned)
@click.option("--out", metavar="DIR", required=True, type=Path, help="The folder to make the detector in.")
@files_and_settings
@click.option("--overwrite", is_flag=True, help="Replace the detector in DIR. Keep its settings and keys.")
@json_flag
def calibrate(files: tuple[Path, ...], out: Path, asked: Asked, overwrite: bool, as_json: bool) -> None:
    """Make a detector from labelled files. Give them in time order: they are read as one table.

    \b
    Example: streamdet calibrate history.csv --out pump --pfa 1% --auto
    """
    check_vacant(out, overwrite)
    if names := not_default(kept := kept_settings(out, overwrite)):
        say(
            f"Keeping any keys, and these settings unless you override them: {', '.join(names)}.", err=as_json
        )
    settings, table = read_over(kept, files, asked, as_json)
    rows = table.rows()
    with fitter_for(table.features, settings) as fitter:
        fitter, comparison = settled(fitter, rows, as_json)
        with progress("Calibrating") as report:
            version = first_version(rows, replace(fitter, progress=report))
    # The version has the features. The setting holds only a user's own choice, which --overwrite must keep.
    data = msgspec.structs.replace(table.choices, features=settings.data.features)
    advice = [] if comparison else _left_out(version, rows)
    noted = _noting(version, [*warnings_on(table, comparison), *advice])
    in_folder(out, changed(settings, data=data), noted, rows, overwrite)

    summary: dict[str, Any] = {**version.calibration().summary(), "alarms": version.alarms(None)}
    if comparison:
        summary["walk"] = comparison.summary()
    summary["advice"] = advice
    if version.per_source:
        sources: list[dict[str, Any]] = [
            {"source": name, "served_by": version.served_by(name), "pd": version.deployment(name).alarm.pd}
            | {"levels": version.calibration(name).summary()["levels"]}
            for name in rows.source_names
        ]
        summary["sources"] = sorted(sources, key=lambda e: (e["served_by"] != "fleet", e["pd"] or 0))
    if as_json:
        say_json(summary)
        return
    say()
    say_calibration(version.calibration().summary())
    say_alarm_rule(summary["alarms"])
    for line in advice if advice or comparison else poor_detection(summary["alarms"]["pd"]):
        say(line)
    if listed := summary.get("sources", [])[:SHOWN_SOURCES]:
        say(
            "Those figures are the fleet's calibration. It serves sources that have too few labels for their own."
        )
        cells = [[e["source"], e["served_by"], percent(e["pd"])] for e in listed]
        say_sources(["P_D"], cells, len(rows.source_names))
    say(f"Saved. Start it with: streamdet serve {shlex.quote(str(out))}")


def _noting(version: Version, warnings: list[str]) -> Version:
    """With `warnings` among each calibration's notes, so that they reach whoever reads its status or its report."""
    deployments = {
        scope: replace(own, calibration=replace(own.calibration, notes=(*own.calibration.notes, *warnings)))
        for scope, own in version.deployments.items()
    }
    return replace(version, deployments=deployments)


def _left_out(version: Version, rows: Rows) -> list[str]:
    """Advice on what would detect more. Not for a plugin, which may be slow, nor for a fleet's shared calibration."""
    asked = version.method.calibration
    if version.per_source or version.calibration().package != "streamdet":
        return []
    used = Choice(asked.density, asked.memory, asked.unfamiliar)
    return list(
        left_out(rows.labelled(version.features), version.pfa[version.alarm_step], used, asked.options)
    )
