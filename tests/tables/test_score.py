"""`streamdet score`, on detectors made by `streamdet calibrate`."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import streamdet
from streamdet.cli.main import main
from streamdet.tables.write import write_table

SOURCES = ["=1+1", 'pump "A"\x1b[31m']
rng = np.random.default_rng(3)
Y, CODES = np.arange(800) % 8 < 2, np.arange(800) % 2
X = rng.normal(size=(800, 2)) + 2 * Y[:, None] + 5 * CODES[:, None]


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def scores(result):
    return np.array([float(row["score"]) for row in rows(result)])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("score")
    when = np.datetime64("2024-01-01T00:00:00") + np.arange(800).astype("m8[s]")
    columns = {"when": when.astype(str), "unit": np.array(SOURCES)[CODES], "a": X[:, 0], "b": X[:, 1], "y": Y}
    write_table(home / "log.csv", columns)
    calibrate = ["calibrate", home / "log.csv", "--source-column", "unit", "--pfa", "0.1,0.02", "--out"]
    run(*calibrate, home / "shared")
    run(*calibrate, home / "each", "--per-source")
    return home


def test_each_row_gets_the_librarys_score_and_level(home, small_blocks):
    result, calibration = run("score", home / "shared", home / "log.csv"), streamdet.load(home / "shared")
    np.testing.assert_allclose(scores(result), calibration.score(X), rtol=1e-13, atol=1e-13)
    assert [int(row["level"]) for row in rows(result)] == calibration.level(scores(result)).tolist()
    assert rows(result)[1]["time"] == "2024-01-01T00:00:01"
    assert [row["source"] for row in rows(result)[:2]] == ["'=1+1", r'pump "A"\x1b[31m']


def test_features_are_matched_by_name_and_a_gap_is_unjudged_aloud(home, save):
    result = run("score", home / "shared", save("B;A\n2,5;1,5\n;1,5\n0;4\n"))
    assert result.stdout.splitlines()[0:3:2] == ["score,level", "NaN,-1"]
    expected = streamdet.load(home / "shared").score([[1.5, 2.5], [1.5, np.nan], [4, 0]])
    np.testing.assert_array_equal(scores(result), expected)
    assert "1 of 3 rows" in result.stderr


def test_a_per_source_detector_scores_each_row_by_its_source(home, save):
    got = scores(run("score", home / "each", home / "log.csv"))
    for code, name in enumerate(SOURCES):
        own = streamdet.load(home / "each", source=name)
        np.testing.assert_allclose(got[code == CODES], own.score(X[code == CODES]), atol=1e-12)
    bare = save("a,b\n1.5,2.5\n")
    assert scores(run("score", home / "each", bare, "--source", name)) == own.score([[1.5, 2.5]])
    assert "--source NAME" in run("score", home / "each", bare, status=1).stderr
    assert (
        'no calibration of its own for "new"' in run("score", home / "each", bare, "--source", "new").stderr
    )


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a,c\n1,2\n", [], 'no column "b"'),
        ("a,b\n1,2\n", ["--features", "a"], "cannot change them"),
        ("when,a,b\n2024-01-01,1,2\n2024-01-02,1,2\nTotal,2,4\n", [], '"Total" is not a time'),
    ],
)
def test_a_file_that_does_not_fit_is_refused(home, save, content, flags, message):
    result = run("score", home / "shared", save(content), *flags, status=1)
    assert (message in result.stderr, result.stdout) == (True, "")


def test_rows_flow_before_the_input_ends_and_a_reader_may_leave_early(home):
    command = [sys.executable, "-m", "streamdet", "score", home / "shared", "-"]
    endless = "print('a,b')\nwhile True: print('1.5,2.5\\n' * 9999, end='')"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", endless], **pipes) as feed,
        subprocess.Popen(command, stdin=feed.stdout, **pipes) as score,
    ):
        try:
            assert score.stdout.readline() == b"score,level\n"
            score.stdout.close()
            assert score.wait(60) == 0
            assert b"Traceback" not in score.stderr.read()
        finally:
            feed.kill()
            score.kill()
