"""Writes a simulated week of a pump's readings, one a second, for the tutorial."""

from pathlib import Path

import numpy as np

FEATURES = ["vibration", "current", "pressure", "flow"]
NORMAL, NOISE = np.array([0.20, 2.40, 1.10, 32.0]), np.array([0.02, 0.10, 0.05, 0.5])
FAULT, WEAR = np.array([2.5, 1.0, -1.5, -2.0]), np.array([1.2, 0.8, 0.0, -0.6])  # In standard deviations.
FAULT_HOURS = [10, 14]  # Each fault lasts five minutes.

rng = np.random.default_rng(0)
seconds = np.arange(8 * 3600, 18 * 3600)
faulty = np.isin(seconds // 3600, FAULT_HOURS) & (seconds % 3600 < 300)

for offset, day in enumerate(["monday", "tuesday", "wednesday", "thursday", "friday"]):
    worn = offset >= 2
    X = NORMAL + NOISE * (rng.normal(size=(len(seconds), 4)) + faulty[:, None] * FAULT + worn * WEAR)
    if day == "friday":
        X[len(X) // 2 :, 3] = 31.7  # The flow meter sticks.
    times = np.datetime64("2026-03-02T00:00:00") + np.timedelta64(offset, "D") + seconds.astype("m8[s]")
    columns = {"time": times, **dict(zip(FEATURES, X.round(4).T, strict=True))}
    if day == "monday":
        columns["label"] = faulty.astype(int)
    rows = list(zip(*columns.values(), strict=True))
    halves = {"wednesday-am": rows[: 4 * 3600], "wednesday-pm": rows[4 * 3600 :]}
    for name, own in ({day: rows} | (halves if day == "wednesday" else {})).items():
        Path(f"{name}.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in [columns, *own]))

Path("maintenance.csv").write_text(
    "start,end,label\n"
    "2026-03-04 08:00:00,2026-03-04 17:59:59,0\n"
    "2026-03-04 10:00:00,2026-03-04 10:04:59,1\n"
    "2026-03-04 14:00:00,2026-03-04 14:04:59,1\n"
)
