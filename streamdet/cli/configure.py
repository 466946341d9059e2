"""For the commands that start from labelled files: their settings, their rows and where they fit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from streamdet.calibration.choosing import Comparison, flags
from streamdet.calibration.cluster import open_executor
from streamdet.cli.flags import (
    Command,
    Given,
    alarm_flags,
    data_flags,
    files_argument,
    method_flags,
    plugin_flag,
)
from streamdet.cli.output import progress, say
from streamdet.cli.show import say_comparison
from streamdet.densities import registry
from streamdet.densities.contract import FastHeldOut
from streamdet.errors import StreamdetError
from streamdet.folder import settings as settings_file
from streamdet.learning.fitting import Fitter
from streamdet.model.limits import check_limits
from streamdet.model.overrides import with_data, with_method
from streamdet.model.rows import Rows
from streamdet.model.settings import Settings, changed
from streamdet.tables.read import Table, read_labelled


@dataclass(frozen=True)
class Asked:
    """The settings that a command was given. A flag beats the file given by --config."""

    config: Path | None
    timezone: str | None
    data: Given
    method: Given
    alarms: Given

    def over(self, base: Settings) -> Settings:
        base = settings_file.read(self.config, base) if self.config else base
        base = changed(base, timezone=self.timezone, data=with_data(base.data, self.data))
        return with_method(base, self.method, self.alarms)


def files_and_settings(command: Command) -> Command:
    """Add FILE..., and the flags that make up `asked`."""

    @files_argument
    @data_flags
    @method_flags()
    @plugin_flag
    @click.option("--config", metavar="FILE", type=Path, help="Start from the settings in this TOML file.")
    @click.option("--timezone", metavar="ZONE", help="The zone of times that name none.  [default: UTC]")
    @alarm_flags
    @wraps(command)
    def gathered(
        data: Any, method: Any, alarms: Any, config: Path | None, timezone: str | None, **rest: Any
    ) -> Any:
        alarms["pfa"] = alarms.pop("alarm_pfa", None)
        alarms["confirm"], alarms["window"] = alarms.get("confirm", (None, None))
        return command(asked=Asked(config, timezone, data, method, alarms), **rest)

    return gathered


def read_table(files: Sequence[Path], settings: Settings, err: bool) -> Table:
    """Read the files, and say how their columns were used: on standard error if `err`."""
    with progress("Reading") as report:
        table = read_labelled(files, settings.data, settings.timezone, progress=report)
    for note in table.notes:
        say(note, err=err)
    check_limits(table.features, table.source_names)
    if settings.calibration.per_source and table.source_codes is None:
        raise StreamdetError(
            "--per-source needs to know each row's source. Name its column with --source-column."
        )
    return table


@contextmanager
def fitter_for(features: Sequence[str], settings: Settings) -> Iterator[Fitter]:
    """Local processes are used only for a density that is refitted for each fold: others finish sooner."""
    scheduler = settings.recalibration.scheduler
    quick = isinstance(registry.find(settings.calibration.density).density, FastHeldOut)
    quick &= "density" not in settings.calibration.left_to_choose
    with open_executor(scheduler) as executor:
        yield Fitter.first(features, settings, None if quick and not scheduler else executor)


def settled(fitter: Fitter, rows: Rows, err: bool) -> tuple[Fitter, Comparison | None]:
    """Make the choices that `auto` leaves open, and show them."""
    if not fitter.method.calibration.auto:
        return fitter, None
    with progress("Walking forward") as report:
        comparison = replace(fitter, progress=report).compare(rows)
    say_comparison(comparison, err)
    say(f"Chose {flags(comparison.chosen.choice)}.", err=err)
    return fitter.settled_on(comparison.chosen.choice), comparison
