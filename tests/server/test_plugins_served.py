import os
import signal
import subprocess
import threading
from contextlib import suppress

import numpy as np
import psutil
import pytest

import streamdet
from streamdet import StreamdetError
from tests.support import Server, command, edit_settings, eventually, make_detector, run, simulate, write_csv

MOODY = """
import os, re, resource
from dataclasses import dataclass
from pathlib import Path
import numpy as np
import streamdet

MOOD = Path(__file__).with_name("mood")

@dataclass(frozen=True)
class Moody:
    centre: np.ndarray

    @classmethod
    def fit(cls, samples):
        mood = MOOD.read_text() if MOOD.exists() else ""
        print("chatter")
        if mood == "crash":
            os.abort()
        if mood == "hang":
            MOOD.write_text(str(os.getpid()))
            re.match("(a+)+b", "a" * 99)  # It holds the GIL throughout.
        if mood == "greed":
            resource.setrlimit(resource.RLIMIT_AS, (1 << 31, 1 << 31))
            np.ones(1 << 29)
        return cls(samples.mean(axis=0))

    def log_density(self, samples):
        if (samples[:, 0] == 101).any():
            raise RuntimeError("no")
        if (samples[:, 0] == 102).any():
            return np.zeros((len(samples), 2))
        return np.where(samples[:, 0] == 103, np.nan, -((samples - self.centre) ** 2).sum(axis=1) / 2)

@streamdet.hookimpl
def streamdet_densities():
    return {"moody": streamdet.per_class(Moody)}
"""


@pytest.fixture
def moody(tmp_path, monkeypatch):
    (tmp_path / "moody.py").write_text(MOODY)
    monkeypatch.setenv("STREAMDET_PLUGINS", str(tmp_path / "moody.py"))
    return make_detector(tmp_path / "detector", density="moody", recalibration={"timeout_s": 60.0})


@pytest.mark.parametrize("density", ["lda", "qda", "novelty", "mixture", "kde", "boosted"])
def test_every_density_serves_explains_and_recalibrates(tmp_path, density):
    path = make_detector(tmp_path / "detector", 600, density)
    X, y = simulate(1, 200)
    with Server(path) as server:
        np.testing.assert_allclose(server.client.score(X).score, streamdet.load(path).score(X), atol=1e-9)
        assert eventually(server.client.alarms)[0]["features"]
        server.client.label(X, y)
        calibration = server.client.recalibrate()["calibration"]
        assert (calibration["version"], calibration["density"]) == (2, density)
        np.testing.assert_allclose(server.client.score(X).score, streamdet.load(path).score(X), atol=1e-9)


def test_a_density_that_fails_while_serving_leaves_only_those_samples_unjudged(moody):
    with Server(moody) as server:
        for count, trigger in enumerate((101, 102, 103), 1):
            X = simulate(1, 100)[0]
            X[40, 0] = trigger
            assert np.flatnonzero(server.client.score(X).level < 0).tolist() == [40]
            assert eventually(lambda: len(server.events("density_failed")) == count)  # noqa: B023
        assert all('"moody"' in event["message"] for event in server.events("density_failed"))


def test_a_worker_that_crashes_hangs_or_runs_out_of_memory_costs_only_its_run(moody):
    with Server(moody) as server:
        for mood, cause in (("crash", "crashed"), ("greed", "[Mm]emory"), ("hang", "more than 2 s")):
            (moody.parent / "mood").write_text(mood)
            edit_settings(moody, recalibration={"timeout_s": 2.0 if mood == "hang" else 60.0})
            with pytest.raises(StreamdetError, match=cause):
                server.client.recalibrate()
            assert server.client.score([0, 0, 0, 0]).version == 1
        assert psutil.Process(server.process.pid).children() == []
        edit_settings(moody, recalibration={"timeout_s": 60.0})
        assert server.client.recalibrate()["adopted"]
        assert [entry["adopted"] for entry in server.client.status()["log"]] == [
            True,
            False,
            False,
            False,
            True,
        ]


def test_no_worker_outlives_a_killed_server(moody):
    mood = moody.parent / "mood"
    mood.write_text("hang")

    def recalibrate():
        with suppress(StreamdetError), streamdet.connect(moody) as client:
            client.recalibrate()

    with Server(moody) as server:
        threading.Thread(target=recalibrate, daemon=True).start()
        eventually(lambda: mood.read_text().isdigit())
        worker = psutil.Process(int(mood.read_text()))
        server.stop(signal.SIGKILL)
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_a_missing_plugin_is_named_and_nothing_in_the_folder_is_run(moody, tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for name in ("moody.py", "numpy.py", "msgspec.py", "sitecustomize.py"):
        (moody / name).write_text(trap)
    (tmp_path / "moody.py").write_text(trap)  # Where the calibration says that it came from.
    env = {name: value for name, value in os.environ.items() if name != "STREAMDET_PLUGINS"}
    result = subprocess.run(command("serve", moody), env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "--plugin" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_an_unregistered_density_cannot_be_saved(tmp_path):
    namespace = {"__file__": str(tmp_path / "x.py"), "__name__": __name__}
    exec(MOODY, namespace)
    X, y = simulate(0, 500)
    calibration = streamdet.calibrate(X, y, density=streamdet.per_class(namespace["Moody"]))
    with pytest.raises(StreamdetError, match="not registered"):
        streamdet.save(calibration, tmp_path / "detector", X)
    assert not (tmp_path / "detector").exists()


def test_options_are_saved_and_used_again(tmp_path):
    file = write_csv(tmp_path / "rows.csv", *simulate(0, 500))
    run("calibrate", file, "--out", tmp_path / "d", "--option", "shrinkage=0.5")
    run("recalibrate", tmp_path / "d")
    assert streamdet.load(tmp_path / "d").options["shrinkage"] == 0.5
