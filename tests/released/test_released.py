"""Release 7ac2808 is the yardstick: its results, its folders and the examples in its manual."""

import json
import tarfile
from importlib import import_module

import pytest

import streamdet
from tests.examples import follow, run_python
from tests.released import runs
from tests.support import QUIET, Server, eventually, run, run_json

RECORD = json.loads((runs.HERE / "record.json").read_text())
MANUAL = dict(part.split("\n", 1) for part in (runs.HERE / "manual.md").read_text().split("\n## "))
# What `status` works out afresh, and in another way than the release did: it takes each source's rows apart,
# and the feed only as far back as the calibration that serves. It also ranks the sources by harm.
REWORKED = {"achieved_pfa_interval", "achieved_pd_interval", "feed_rate", "detection_rate"}


def assert_holds(found, recorded, where=""):
    """`found` has all that was recorded. It may have more keys, and numbers may differ by rounding."""
    if isinstance(recorded, dict):
        for key in recorded.keys() - REWORKED:
            assert_holds(found[key], recorded[key], f"{where}.{key}")
    elif where.endswith(".status.sources"):
        assert_holds(
            *({entry["source"]: entry for entry in own} for own in (found, recorded)), f"{where} by name"
        )
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert found == (pytest.approx(recorded, rel=1e-6) if isinstance(recorded, float) else recorded), (
            where
        )


def unpacked(name, tmp_path):
    with tarfile.open(runs.HERE / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / name


@pytest.mark.parametrize("name", runs.SERVED)
def test_a_server_makes_the_recorded_decisions_alarms_and_versions(name, tmp_path):
    assert_holds(runs.serve(name, tmp_path / name), RECORD["served"][name])


@pytest.mark.parametrize("name", sorted(runs.BACKTESTS.keys() - {"glitch"}))
def test_a_backtest_gives_the_recorded_figures(name, tmp_path):
    assert_holds(runs.backtest(name, tmp_path), RECORD["backtests"][name])


def test_a_glitch_in_the_warm_up_costs_less_than_it_did(tmp_path):
    """The release repaired it only from the first recalibration on."""
    found, recorded = runs.backtest("glitch", tmp_path), RECORD["backtests"]["glitch"]
    assert found["achieved_pd"] > recorded["achieved_pd"]
    assert found["achieved_pfa"] < 0.0125


@pytest.mark.parametrize("name", runs.SERVED)
def test_a_saved_folder_opens_whole_and_goes_on_from_where_it_was(name, tmp_path):
    folder, recorded = unpacked(name, tmp_path), RECORD["folders"][name]
    assert_holds(runs.contents(folder), recorded)
    with Server(folder) as server:
        server.stop()
    assert_holds(runs.contents(folder), recorded)

    with Server(folder) as server:
        client = server.client
        client.score([[-9.0] * 4] * 10 + [QUIET], "valve")
        [cleared] = eventually(lambda: client.alarms(3001))
        assert (cleared["id"], cleared["state"], cleared["cursor"]) == (3000, "cleared", 3011)
        assert client.label_interval(runs.T0 + 1000, runs.T0 + 1099, 0, "fan").matched == 100
        assert client.restore("pump 3").set_aside == 0
        assert client.recalibrate()["adopted"]
    run("rollback", folder, "--to", 2)
    X = runs.simulate(5, 4)[0]
    assert streamdet.load(folder, "valve").score(X) == pytest.approx(recorded["scores"][1])


def test_the_readme_runs_unchanged(occupancy_here):
    follow(MANUAL["readme"], occupancy_here)


def test_the_tutorial_runs_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(MANUAL["tutorial"], tmp_path)


def test_the_python_examples_run_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(MANUAL["python"], tmp_path)
    status = run_json("status", "pump")
    assert (status["samples"], status["versions"], status["calibration"]["density"]) == (
        200,
        [1, 2, 3],
        "qda",
    )


@pytest.mark.parametrize(
    "path",
    [
        "streamdet.calibration.cluster.open_executor",
        "streamdet.densities.contract.Density",
        "streamdet.testing.parametrize_with_checks",
        "streamdet.testing.run_check",
    ],
)
def test_a_documented_import_path_still_works(path):
    module, _, name = path.rpartition(".")
    assert callable(getattr(import_module(module), name))
