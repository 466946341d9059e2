"""The main commands, which reach libraries that the demo does not. It needs no test tools. `make lowest` runs it."""

import tempfile
from contextlib import chdir
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.support import FREE, Server, run, run_json, simulate, write_csv


def tour(here):
    X, y = simulate(0, 1000)
    times = [f"2025-03-01 {minute // 60:02}:{minute % 60:02}" for minute in range(len(X))]
    text = write_csv(here / "rows.csv", X, y, time=times).read_text()
    (here / "rows.csv").write_text(text.replace(",", ";").replace("a;", "température;", 1), "cp1252")
    run("calibrate", "rows.csv", "--out", "d", "--timezone", "Europe/Oslo", "--confidence", "0.9")
    run("calibrate", "rows.csv", "--out", "d", "--overwrite", "--density", "qda")
    run("backtest", "rows.csv", "--every", "25%", "--report", "report.html")
    run("compare", "rows.csv")
    run("keys", "create", "d", "all", "--role", "send,read,label,admin")
    assert len(run("score", "d", "rows.csv").stdout.splitlines()) == 1 + len(X)
    with Server(here / "d", "--keys", "--control", FREE, "--http", "0") as server:
        run("keys", "create", "d", "remote", "--role", "send,read,label,admin")
        run("replay", "remote.key", "rows.csv")
        run("label", "remote.key", "rows.csv")
        run("recalibrate", "remote.key", "--force")
        for words in (
            ["alarms"],
            ["explain"],
            ["report"],
            ["export", "b.parquet"],
            ["backup", "copy"],
            ["rollback"],
            ["sign-in"],
        ):
            run(words[0], "d", *words[1:])
        assert run_json("status", "d")["samples"] == len(X)
        for path in "sign-in", "metrics", "health":
            build_opener(ProxyHandler({})).open(server.client.status()["endpoints"]["http"] + path).close()
    run("calibrate", "b.parquet", "--out", "again")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        tour(Path(folder))
    print("The commands work.")
