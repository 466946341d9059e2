import io
import re
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamdet
from streamdet.folder import settings
from streamdet.folder.layout import Folder
from tests.support import command, run, run_json, simulate, write_csv

CONFIGS = Path(__file__).parents[1] / "configs"


@pytest.fixture
def file(tmp_path):
    return write_csv(tmp_path / "rows.csv", *simulate(0, 1000))


def test_calibrate_gives_the_librarys_result_in_a_private_folder(file, tmp_path):
    summary = run_json("calibrate", file, "--out", tmp_path / "d", "--k", 7)
    expected, loaded = streamdet.calibrate(*simulate(0, 1000), k=7), streamdet.load(tmp_path / "d")
    assert summary["levels"] == expected.summary()["levels"]
    assert (summary["version"], loaded.version, loaded.levels) == (1, 1, expected.levels)
    assert np.array_equal(loaded.held_out, expected.held_out)
    assert {
        stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (tmp_path / "d", *tmp_path.glob("d/*"))
    } == {0}


def test_levels_left_to_the_data_stay_as_they_were_when_more_data_comes(file, tmp_path):
    run("calibrate", file, "--out", tmp_path / "d")
    saved = Folder(tmp_path / "d").settings()
    assert (saved.calibration.pfa, saved.alarms.pfa) == ((0.1, 0.05, 0.01), 0.01)
    run("label", tmp_path / "d", write_csv(tmp_path / "more.csv", *simulate(1, 5000)))
    levels = run_json("recalibrate", tmp_path / "d")["calibration"]["levels"]
    assert [level["pfa"] for level in levels] == [0.1, 0.05, 0.01]


def test_a_detector_is_overwritten_only_when_asked_and_never_by_a_failure(file, tmp_path):
    out = tmp_path / "d"
    run("calibrate", file, "--out", out, "--pfa", "5%")
    assert "--overwrite" in run("calibrate", file, "--out", out, status=1).stderr
    assert (
        "needs at least"
        in run("calibrate", file, "--out", out, "--overwrite", "--pfa", "1e-5", status=1).stderr
    )
    assert streamdet.load(out).levels[0].pfa == 0.05
    run("calibrate", file, "--out", out, "--overwrite", "--pfa", "2%")
    assert streamdet.load(out).levels[0].pfa == 0.02
    assert "not empty" in run("calibrate", file, "--out", tmp_path, status=1).stderr


def test_a_served_detector_is_not_overwritten(server, file):
    assert "Stop it" in run("calibrate", file, "--out", server.path, "--overwrite", status=1).stderr


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(np.zeros(300), "0 targets"), (np.arange(300) == 5, "1 targets"), (np.ones(300), "0 non-targets")],
)
def test_too_few_of_a_class_says_what_is_needed(tmp_path, labels, cause):
    file = write_csv(tmp_path / "rows.csv", simulate(0, 300)[0], labels)
    assert cause in run("calibrate", file, "--out", tmp_path / "d", status=1).stderr
    assert not (tmp_path / "d").exists()


@pytest.mark.parametrize(("name", "target"), [("ionosphere/ionosphere.csv", "g"), ("sonar/sonar.csv", "M")])
def test_awkward_public_files_calibrate(data, tmp_path, name, target):
    assert (
        run_json("calibrate", data / name, "--target", target, "--out", tmp_path / "d")["levels"][0]["pd"]
        > 0.1
    )


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.name)
def test_every_config_calibrates_and_a_flag_beats_it(config, tmp_path):
    X, y = simulate(0, 1000)
    file = write_csv(tmp_path / "rows.csv", X, y, source=["pump"] * 1000)
    run(
        "calibrate",
        file,
        "--out",
        tmp_path / "d",
        "--config",
        config,
        "--source-column",
        "source",
        "--clear",
        77,
    )
    given, saved = settings.read(config), Folder(tmp_path / "d").settings()
    assert (saved.server, saved.inputs, saved.alarms.clear) == (given.server, given.inputs, 77)


def test_the_default_config_is_the_defaults():
    assert settings.read(CONFIGS / "default.toml") == settings.Settings()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[bufer]", "unknown field `bufer`"),
        ("[buffer]\nrows = 0", "buffer.rows"),
        ("timezone = 'Mars'", "not a time zone"),
        ("[alarms]\nconfirm = 3", "window of 1"),
        ("rows =", "line 1"),
    ],
)
def test_a_mistake_in_the_settings_is_named(detector, text, cause):
    (detector / "streamdet.toml").write_text(text + "\n")
    assert cause in run("status", detector, status=1).stderr


def test_commands_that_need_a_server_or_a_detector_say_so(detector, file, tmp_path):
    assert "streamdet serve" in run("replay", detector, file, status=1).stderr
    assert "streamdet calibrate" in run("status", tmp_path / "nowhere", status=1).stderr
    assert "none to go back to" in run("rollback", detector, status=1).stderr
    run("label", detector, status=2)


@pytest.mark.parametrize("columns", ["iabcdy", "bcd"])
def test_a_file_without_a_header_must_have_the_columns_that_calibration_had(tmp_path, columns):
    X, y = simulate(0, 500)
    values = dict(zip("abcd", X.T, strict=True), y=y, i=np.arange(500))

    def saved(names):
        np.savetxt(tmp_path / names, np.array([values[name] for name in names]).T, "%.6g", ",")
        return tmp_path / names

    run("calibrate", saved("abcdy"), "--out", tmp_path / "d")
    assert (
        run("score", tmp_path / "d", saved("abcd")).stdout
        == run("score", tmp_path / "d", saved("abcdy")).stdout
    )
    assert "roles had 5" in run("score", tmp_path / "d", saved(columns), status=1).stderr
    with pytest.raises(streamdet.StreamdetError, match="5 features"):
        streamdet.load(tmp_path / "d").score(pd.read_csv(saved("abcdy"), header=None))


def test_the_decimal_mark_is_remembered(tmp_path):
    rpm = np.random.default_rng(0).integers(2900, 3000, 400) + 300 * (np.arange(400) % 4 == 0)
    file = tmp_path / "rows.csv"
    file.write_text("rpm;label\n" + "".join(f"{value / 1000:.3f};{int(value > 3100)}\n" for value in rpm))
    run("calibrate", file, "--decimal", ",", "--out", tmp_path / "d")
    scores = pd.read_csv(io.StringIO(run("score", tmp_path / "d", file).stdout))["score"]
    np.testing.assert_allclose(scores, streamdet.load(tmp_path / "d").score(rpm))


def test_files_out_of_time_order_are_pointed_out(tmp_path):
    X, y = simulate(0, 300)
    early, late = (
        write_csv(tmp_path / f"{i}.csv", X, y, time=1.7e9 + 300 * i + np.arange(300)) for i in (0, 1)
    )
    assert "steps back" not in run("calibrate", early, late, "--out", tmp_path / "a").stdout
    assert f"(first: {early}, line 2)" in run("calibrate", late, early, "--out", tmp_path / "b").stdout


def test_labelling_the_calibrations_own_file_changes_nothing(file, tmp_path):
    run("calibrate", file, "--out", tmp_path / "d")
    assert run_json("label", tmp_path / "d", file)["labels"][0]["resent"]


def test_a_density_that_fails_in_a_fold_ends_the_command(file, tmp_path):
    source = (CONFIGS.parent / "examples/laplace.py").read_text()
    failing = "        assert len(samples) in (199_893, 207)\n        median = "
    (tmp_path / "plugin.py").write_text(source.replace("        median = ", failing, 1))
    file = write_csv(file, simulate(0, 200_100)[0], np.arange(200_100) < 207)
    words = (
        "calibrate",
        file,
        "--out",
        tmp_path / "d",
        "--density",
        "laplace",
        "--plugin",
        tmp_path / "plugin.py",
    )
    result = subprocess.run(command(*words), capture_output=True, text=True, timeout=60)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "fit and score a fold" in result.stderr


def test_help_loads_no_heavy_library():
    code = (
        "import sys, streamdet.cli.main as m; m.main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "click" in loaded
    assert not {"numpy", "zmq", "scipy"} & set(loaded)


def test_the_demo_drifts_and_recovers():
    shown = subprocess.run(command("demo", "--seconds", 0), capture_output=True, text=True, check=True).stdout
    assert "simulated" in shown
    before, drifted, judged, after = map(float, re.findall(r" 1% +([\d.]+)%", shown))
    assert 0.5 < before < 1.5 < 5 < drifted
    assert 0.3 < judged < 2
    assert 0.5 < after < 1.5
