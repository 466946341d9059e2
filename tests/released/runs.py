"""Seeded runs on simulated sensors, through the commands and the client alone, so that any release can do them.

`python -m tests.released.runs`, in a checkout of release 7ac2808, wrote `record.json` and the archives beside it.
"""

import hashlib
import json
import signal
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import streamdet
from tests.support import LOUD, Server, eventually, run, run_json, simulate, write_csv

HERE = Path(__file__).parent
T0 = 1.7e9
SHIFTS = {"pump": 0.0, "fan": -1.5, "valve": 2.0}  # The valve has no faults, so it borrows a model.
SERVED = {"shared": [], "fleet": ["--per-source"], "plugin": ["--density", "mixture"]}
BACKTESTS = {
    "steady": [],
    "step": [],
    "ramp": ["--confirm", "2/3"],
    "noise": ["--density", "qda"],
    "budget": ["--budget", "10m"],
    "fleet": ["--per-source"],
    "glitch": [],
}
_SETTINGS = "[recalibration]\nevery_labels = 0\nevery_minutes = 0\n[storage]\nhistory_megabytes = 1\n"


def digest(*arrays):
    return hashlib.sha256(b"".join(np.ascontiguousarray(a).tobytes() for a in arrays)).hexdigest()[:16]


def readings(name, source, seed, n, drift=0.0):
    shift = SHIFTS[source] * (name == "fleet")
    X, y = simulate(seed, n, 0.15 * (source != "valve"), shift + drift)
    return X.round(3), y


def serve(name, folder):
    """Make a detector in `folder`, and use it. Returns what it decided, and leaves an alarm open."""
    drawn = [readings(name, source, seed, 500) for seed, source in enumerate(SHIFTS)]
    X, y = map(np.concatenate, zip(*drawn, strict=True))
    times, sources = T0 + np.tile(np.arange(500), 3), np.repeat(list(SHIFTS), 500)
    file = write_csv(folder.parent / "first.csv", X, y, time=times, source=sources)
    (config := folder.parent / "config.toml").write_text(_SETTINGS)
    run("calibrate", file, "--out", folder, "--pfa", "5%,1%", "--config", config, *SERVED[name])
    run("keys", "create", folder, "gateway", "--role", "send,read", "--out", folder.parent / "gateway.key")
    decisions, outcomes = [], []

    def keep(outcome):
        levels = outcome["calibration"]["levels"]
        outcomes.append([outcome["adopted"], outcome["calibration"]["version"], levels[1]["threshold"]])

    with Server(folder) as server:
        client = server.client
        for day in range(1, 5):
            t = T0 + 1000 * day + np.arange(250)
            for seed, source in enumerate(SHIFTS, 10 * day):
                X, y = readings(name, source, seed, 250, drift=0.1 * day)
                made = client.score(X, source, t)
                decisions.append([made.version, digest(made.level), made.score.sum()])
                if source == "valve":
                    client.label_interval(t[0], t[-1], 0, source, id=f"valve {day}")
                else:
                    client.label(X, y, source, t, id=f"{source} {day}")
            keep(client.recalibrate())
            if day == 2:
                faults = simulate(7, 400, share=1)[0].round(3)
                client.label(faults, 0, "pump", t[-1] + 1 + np.arange(400), id="wrong")
                keep(client.recalibrate())
                client.withdraw("wrong")
            if day == 3:
                keep(client.rollback())
        client.score([np.add(LOUD, 2)], "valve", T0 + 5000)
        eventually(lambda: client.status("valve")["open_alarms"])
        client.verdict(client.alarms(0)[0]["id"], 1)
        alarms = [[a["cursor"], a["id"], a["source"], a["version"]] for a in client.alarms(0)]
        server.stop(signal.SIGTERM)
    return {"decisions": decisions, "outcomes": outcomes, "alarms": alarms}


def contents(folder):
    """All that the commands show of a folder, but for what depends on the time of asking."""
    status = run_json("status", folder, "--log", 100)
    del status["newest_fair_label_age_s"], status["advice"]
    alarms = run_json("alarms", folder, "--after", 0)
    X = simulate(5, 4)[0]
    return {
        "status": status,
        "alarms": alarms | {"alarms": alarms["alarms"][::20]},
        "explain": run_json("explain", folder, alarms["alarms"][3]["id"]),
        "labels": run_json("label", folder, "--list"),
        "keys": run_json("keys", "list", folder),
        "buffer": digest(np.array(sorted(run("export", folder, "--set-aside").stdout.splitlines()))),
        "scores": [streamdet.load(folder, "valve", v).score(X).tolist() for v in status["versions"]],
    }


def backtest(name, folder):
    n = 6000
    (X, y), done = simulate(len(name), n, 0.15, separation=1.6), np.arange(n)[:, None] / n
    columns = {"time": T0 + np.arange(n)}
    if name == "fleet":
        columns["source"] = np.array(list(SHIFTS))[np.arange(n) % 3]
        X[y & (columns["source"] == "valve")] -= 1.6
        y &= columns["source"] != "valve"
        X += np.array(list(SHIFTS.values()))[np.arange(n) % 3, None] + done
    if name == "glitch":
        X[[100, 4000], 0] = -9999
    X = {"step": X + 1.5 * (done > 0.6), "ramp": X + 2 * done, "noise": X * (1 + (done > 0.6) / 2)}.get(
        name, X
    )
    file = write_csv(folder / f"{name}.csv", X, y, **columns)
    result = run_json("backtest", file, "--pfa", "5%,1%", "--every", "5%", *BACKTESTS[name])
    return {
        "timeline": digest(
            [[s["version"], *s["false_alarms"], *s["detections"]] for s in result["timeline"]]
        ),
        "adopted": result["recalibrations"]["adopted"],
        **{key: result["alarms"][key] for key in ("achieved_pfa", "achieved_pd", "false_alarms")},
    }


def _anonymous(member):
    return None if member.name.endswith(".lock") else member.replace(mtime=0, deep=False)


if __name__ == "__main__":
    record = {"served": {}, "folders": {}, "backtests": {}}
    for name in SERVED:
        with tempfile.TemporaryDirectory() as scratch:
            record["served"][name] = serve(name, folder := Path(scratch) / name)
            record["folders"][name] = contents(folder)
            with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
                archive.add(folder, name, filter=_anonymous)
    for name in BACKTESTS:
        with tempfile.TemporaryDirectory() as scratch:
            record["backtests"][name] = backtest(name, Path(scratch))
    (HERE / "record.json").write_text(json.dumps(record) + "\n")
