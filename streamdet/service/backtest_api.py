"""`streamdet.backtest`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamdet.calibration.classes import as_name
from streamdet.calibration.labelled import Labelled
from streamdet.calibration.levels import requested
from streamdet.folder import settings as settings_file
from streamdet.learning.fitting import Fitter
from streamdet.model.limits import check_limits
from streamdet.model.overrides import with_method
from streamdet.model.rows import Rows
from streamdet.model.settings import AlarmSettings, DataChoices, Settings, changed
from streamdet.service.backtest import Timing, replay
from streamdet.service.scorecard import Figures, scorecard


def backtest(
    X: Any,
    y: Any,
    t: Any = None,
    sources: Any = None,
    pfa: float | Sequence[float] | None = None,
    warmup: int | str = "25%",
    every: int | str = "1%",
    delay: int | str = "1%",
    *,
    features: Sequence[str] | None = None,
    labels: str = "all",
    reviewed: float | str | None = None,
    wrong: float | str | None = None,
    normal: object = None,
    source: str | None = None,
    config: str | Path | None = None,
    alarm_pfa: float | None = None,
    executor: Executor | None = None,
    **method: Any,
) -> Figures:
    """What a detector would have done on a recording: the mapping that `streamdet backtest --json` prints.

    With a `y` of None every row is a non-target. `pfa` is 0.01 unless it is given here or in the settings file
    `config`. Each further keyword is a setting of [calibration] or [alarms], such as `memory` or `budget_hours`.
    """
    data = Labelled.of(X, y, features, None, None, normal)
    X, features = data.X.astype(float, copy=False), data.features
    rows = replace(Rows.given(X, data.y, t, sources), classes=data.classes)
    check_limits(features, rows.source_names)
    base = settings_file.read(Path(config)) if config else Settings()
    base = changed(
        base,
        data=DataChoices(
            no_label=y is None, missing=base.data.missing, normal=as_name(normal) if data.classes else None
        ),
    )
    method["pfa"] = base.calibration.pfa or (0.01,) if pfa is None else requested(pfa)
    alarms = {name: method.pop(name, None) for name in AlarmSettings.__struct_fields__ if name != "pfa"}
    settings = with_method(base, method, alarms | {"pfa": alarm_pfa})
    fitter = Fitter.first(features, settings, executor)
    return scorecard(
        replay(rows, fitter, settings, Timing.of(rows, warmup, every, delay, labels, reviewed, wrong)), source
    )
