"""How rates are judged, the same in `status`, in a backtest and on a page."""

import math
from collections.abc import Sequence
from typing import Literal

type Verdict = Literal["kept", "uncertain", "too high", "outdated"]


def verdict(asked: float, interval: Sequence[float]) -> Verdict:
    if interval[0] > asked:
        return "too high"
    return "uncertain" if interval[1] > 2 * asked else "kept"


def harm(pfa_ratio: float, pd: float) -> float:
    """For ranking sources. Missing every target counts 1, and so do a hundred times the false alarms asked for."""
    return 1 - pd + math.log10(max(pfa_ratio, 1)) / 2
