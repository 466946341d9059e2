"""Users' files, in and out. A file is read as its author meant it, or refused with the cause and the place.

The readers and writers load on first use, so that a command which reads no file does not pay for polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from streamdet.cli.tables.options import data_options, with_flags
from streamdet.folder.data_choices import DataChoices

if TYPE_CHECKING:
    from streamdet.cli.tables.intervals import Interval, read_intervals
    from streamdet.cli.tables.read import Table, read_chunks, read_labelled
    from streamdet.cli.tables.times import parse_time
    from streamdet.cli.tables.write import write_table

__all__ = [
    "DataChoices",
    "Interval",
    "Table",
    "data_options",
    "parse_time",
    "read_chunks",
    "read_intervals",
    "read_labelled",
    "with_flags",
    "write_table",
]

_MODULES = {
    "Interval": "intervals",
    "Table": "read",
    "parse_time": "times",
    "read_chunks": "read",
    "read_intervals": "intervals",
    "read_labelled": "read",
    "write_table": "write",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
