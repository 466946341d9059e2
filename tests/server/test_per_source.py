import socket

import numpy as np
import pytest

import streamdet
from streamdet import StreamdetError
from streamdet.folder.layout import Folder
from tests.support import Server, edit_settings, run, run_json, simulate, write_csv

SOURCES = {
    "own": (0.0, 1500, 0.2),
    "other": (-2.0, 1500, 0.2),
    "borrower": (3.0, 1500, 0.0),
    "new": (1.0, 20, 0.0),
}


@pytest.fixture
def file(tmp_path):
    drawn = [simulate(i, n, share, shift) for i, (shift, n, share) in enumerate(SOURCES.values())]
    X, y = (np.concatenate(column) for column in zip(*drawn, strict=True))
    return write_csv(tmp_path / "fleet.csv", X, y, pump=np.repeat(list(SOURCES), [len(y) for _, y in drawn]))


@pytest.fixture
def fleet(tmp_path, file):
    run(
        "calibrate",
        file,
        "--out",
        tmp_path / "fleet",
        "--per-source",
        "--source-column",
        "pump",
        "--pfa",
        "1%",
    )
    return tmp_path / "fleet"


def thresholds(path):
    return {name: streamdet.load(path, name).threshold(0.01) for name in SOURCES}


def test_each_source_is_served_by_its_own_calibration_and_status_says_which(fleet, file):
    with pytest.raises(StreamdetError, match="source=NAME"):
        streamdet.load(fleet)
    X = simulate(9, 50)[0]
    with Server(fleet) as server:
        for name in (*SOURCES, "stranger"):
            np.testing.assert_allclose(
                server.client.score(X, name).score, streamdet.load(fleet, name).score(X)
            )
        run("replay", fleet, file)
        assert run_json("status", fleet, "--source", "own")["history"]["samples"] == 1550
    served_by = {entry["source"]: entry["served_by"] for entry in run_json("status", fleet)["sources"]}
    assert served_by == {
        "own": "own",
        "other": "own",
        "borrower": "borrowed",
        "new": "fleet",
        "stranger": "fleet",
    }
    assert "the fleet's serves it" in run("status", fleet, "--source", "new").stdout
    assert 'no source "typo"' in run("status", fleet, "--source", "typo", status=1).stderr


def test_the_gate_and_rollback_act_on_one_source_and_spare_the_rest(fleet):
    with Server(fleet) as server:
        client, first = server.client, thresholds(fleet)
        client.label(simulate(1, 900, share=1)[0], 0, "own")
        client.label(*simulate(2, 900, shift=-2), "other")
        client.label(simulate(3, 900, share=0, shift=1)[0], 0, "new")
        run("recalibrate", fleet, "--source", "own", status=3)
        assert 'Source "own"' in run_json("recalibrate", fleet)["reason"]
        second = thresholds(fleet)
        assert (second["own"], second["other"] != first["other"]) == (first["own"], True)
        assert client.status("new")["served_by"] == "borrowed"

        run("recalibrate", fleet, "--source", "own", "--force")
        assert thresholds(fleet)["own"] != first["own"]
        assert run_json("rollback", fleet, "--source", "own")["calibration"]["version"] == 4
        assert thresholds(fleet) == second
        assert [len(client.buffer(name).X) for name in ("own", "other")] == [1500, 2400]
        run("rollback", fleet, "--to", 1)
        assert thresholds(fleet) == first
        assert len(client.buffer().X) == 4520


def test_a_borrower_is_not_recentred_on_faults_labelled_as_normal(fleet, tmp_path):
    faults = write_csv(tmp_path / "faults.csv", simulate(1, 5000, share=1, shift=3)[0])
    run("label", fleet, faults, "--as", "non-target", "--source", "borrower")
    run("recalibrate", fleet)
    assert streamdet.load(fleet, "borrower").detect(simulate(2, 1000, share=1, shift=3)[0]).mean() > 0.8
    assert "Held back" in run("status", fleet, "--source", "borrower").stdout
    assert "Held back" not in run("status", fleet, "--source", "own").stdout


def test_a_source_whose_labels_are_withdrawn_goes_back_to_the_fleets_calibration(fleet, tmp_path):
    rows = write_csv(tmp_path / "rows.csv", simulate(1, 500, share=1)[0])
    run("label", fleet, rows, "--as", "non-target", "--source", "late", "--id", "wrong")
    run("recalibrate", fleet)
    assert run_json("status", fleet, "--source", "late")["served_by"] == "borrowed"
    run("label", fleet, "--withdraw", "wrong")
    assert "too few labels" in run_json("recalibrate", fleet)["reason"]
    assert "late" not in Folder(fleet).version().deployments


def test_the_worst_source_is_listed_first(fleet):
    with Server(fleet) as server:
        for name, shift in (("own", 0.0), ("other", -1.0), ("borrower", 3.0)):
            X = simulate(7, 1000, share=0, shift=shift)[0]
            server.client.score(X, name)
            server.client.label(X, 0, name)
    assert run_json("status", fleet)["sources"][0]["source"] == "other"


def test_a_cluster_gives_the_local_result_and_its_loss_does_not_stop_the_server(fleet, file, tmp_path):
    from distributed import LocalCluster

    run("recalibrate", fleet)
    local = thresholds(fleet)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        flags = (
            "--per-source",
            "--source-column",
            "pump",
            "--pfa",
            "1%",
            "--scheduler",
            cluster.scheduler_address,
        )
        run("calibrate", file, "--out", tmp_path / "there", *flags)
        first = {name: streamdet.load(fleet, name, 1).threshold(0.01) for name in SOURCES}
        assert thresholds(tmp_path / "there") == pytest.approx(first, rel=1e-9)
        tasks = cluster.scheduler.n_tasks
        with Server(tmp_path / "there") as server:
            assert server.client.recalibrate()["adopted"]
            assert cluster.scheduler.n_tasks > tasks
            assert thresholds(server.path) == pytest.approx(local, rel=1e-9)
            with socket.socket() as closed:
                closed.bind(("127.0.0.1", 0))
                edit_settings(
                    server.path, recalibration={"scheduler": f"tcp://127.0.0.1:{closed.getsockname()[1]}"}
                )
                assert "Cannot reach the Dask scheduler" in run("recalibrate", server.path, status=1).stderr
            assert server.client.score([0, 0, 0, 0], "own").version == 2
