"""How a user's files are to be read: the DATA flags, and the [data] table of streamdet.toml.

Every field's default means "work it out from the file".
"""

from typing import Literal

import msgspec


class DataChoices(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    # What the columns are for. Names match in any letter case.
    label: str | None = None
    no_label: bool = False
    target: str | None = None
    time: str | None = None
    source_column: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    columns: int | None = None  # How many there were, if the file had no header and their names are places.

    # How the text is laid out, for files that do not show it.
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: int | None = None
    header: bool | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_unit: Literal["s", "ms", "us", "ns", "excel"] | None = None
