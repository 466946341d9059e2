"""The times that callers give with samples, as Unix seconds."""

from datetime import datetime
from typing import Any

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError

LATEST_TIME = 1e11  # The year 5138 in seconds, and 1973 in milliseconds.


def as_times(t: Any, rows: int, allow_missing: bool = False) -> float | Floats | None:
    """One time for all rows, or one each. Numbers, datetimes with a zone, and datetime64 (as UTC) will do."""
    if t is None or (type(t) is float and 0 <= t < LATEST_TIME):
        return t
    values = np.asarray(t)
    try:
        if values.dtype.kind == "M":
            values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        elif values.dtype.kind == "O":
            values = np.vectorize(_seconds, [float])(values)
        times: Floats = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise StreamdetError(f"t is not Unix time in seconds: {error}.") from None
    if times.shape not in ((), (rows,)):
        raise StreamdetError(f"There are {rows} samples and {times.size} times. Give one, or one each.")
    wrong = ~((times >= 0) & (times < LATEST_TIME)) & ~(np.isnan(times) & allow_missing)
    if wrong.any():
        raise StreamdetError(
            f"t holds {times[wrong].flat[0]:g}. Give Unix time in seconds, not milliseconds."
        )
    return times.item() if times.size == 1 and not np.isnan(times).any() else times.reshape(-1)


def _seconds(value: Any) -> float:
    if isinstance(value, datetime) and value.tzinfo is None:
        raise ValueError("a datetime needs a zone")
    return value.timestamp() if isinstance(value, datetime) else float(value)
