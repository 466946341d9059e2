"""Which column is taken for what, and which labels mean a target."""

import subprocess
import sys

import click
import numpy as np
import pytest
from click.testing import CliRunner

from streamdet.cli.flags import data_flags
from streamdet.errors import StreamdetError
from streamdet.folder import settings
from streamdet.model.overrides import with_data
from streamdet.model.settings import DataChoices
from streamdet.tables.read import read_chunks, read_labelled

READINGS = [3.5, 1.25, 4.0, 1.5, 5.75, 9.0]
LABELS = [0, 1, 0, 0, 1, 1]


def text(**columns):
    return "".join(",".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize(
    ("labels", "target"),
    [
        ("0 1", None),
        ("0.0 1.0", None),
        ("-1 +1", None),
        ("FALSE True", None),
        ("No YES", None),
        ("1 0", "0"),
        ("no yes", "1"),
        ("1 2.0", "2"),
        ("ok Fault", "fault"),
        ("none leak", "leak"),
    ],
)
def test_the_second_label_is_the_target(read, labels, target):
    assert read(text(x=[3.5, 1.5], state=labels.split()), target=target).y.tolist() == [False, True]


def test_other_labels_are_non_targets_and_blank_ones_unknown(read):
    table = read(text(x=READINGS, state=["ok", "leak", "", "worn", "LEAK", "n/a"]), target="leak")
    assert (table.X[:, 0].tolist(), table.y.tolist()) == ([3.5, 1.25, 1.5, 5.75], [False, True, False, True])
    assert 'Taken as non-targets: "ok", "worn".' in table.notes
    assert any("2 rows with no label" in note and "line 4" in note for note in table.notes)


@pytest.mark.parametrize(
    ("columns", "choices", "message"),
    [
        ({"state": "gbgbgb"}, {}, 'labels "g", "b".*--target'),
        ({"state": [-1, 0, 1] * 2}, {}, "--target"),
        ({"state": "gbgbgb"}, {"target": "x"}, 'never holds the target "x", only "g", "b"'),
        ({"state": LABELS}, {"target": "leak"}, "never holds the target"),
        ({"fault": LABELS, "change": LABELS[::-1]}, {}, '"change" holds only 0 and 1, and so does "fault"'),
        ({"on": LABELS, "state": [""] * 6}, {}, "No row is left"),
        ({"label": LABELS}, {"label": "nope"}, 'no column "nope" for --label. Its columns are "x", "label"'),
        ({"label": LABELS}, {"ignore": ("nope",)}, 'no column "nope" for --ignore'),
        ({"y": LABELS}, {"label": "y", "features": ("x", "Y")}, '"y" is given two roles'),
        ({"label": LABELS}, {"ignore": ("x",)}, "no column of numbers"),
    ],
)
def test_doubt_about_columns_is_an_error(read, columns, choices, message):
    with pytest.raises(StreamdetError, match=message):
        read(text(x=READINGS, **columns), **choices)


@pytest.mark.parametrize(
    ("choices", "features"),
    [({"label": "FAULT"}, ("x", "change")), ({"ignore": ("change",)}, ("x",))],
)
def test_a_flag_settles_which_of_two_is_the_label(read, choices, features):
    table = read(text(x=READINGS, fault=LABELS, change=[1, 0, 0, 0, 0, 0]), **choices)
    assert (table.features, table.y.tolist(), table.choices.label) == (features, LABELS, "fault")


def test_a_column_named_label_is_the_label_and_never_a_feature(read):
    content = text(Label=LABELS, x=READINGS, on=LABELS[::-1])
    assert read(content).y.tolist() == LABELS
    unlabelled = read(content, no_label=True)
    assert (unlabelled.y, unlabelled.features) == (None, ("x", "on"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", range(140, 146)),
        ("ID", [7, 3, 90, 4, 11, 2]),
        ("Time (s)", [0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        ("t", [0, 0.5, 1, 1.5, 2, 2.5]),
        ("when", range(1_700_000_000, 1_700_000_060, 10)),
        ("when", [f"2024-01-0{day}" for day in range(1, 7)]),
        ("clock", ["10:00:01"] * 6),
        ("site", ["north"] * 6),
    ],
)
def test_times_row_numbers_and_text_are_not_features(read, name, values):
    table = read(text(**{name: values}, x=READINGS, label=LABELS))
    assert table.features == ("x",)
    assert f'"{name}"' in " ".join(table.notes)


def test_a_rising_temperature_named_t_is_a_feature(read):
    assert read(text(T=[20.1, 20.2, 20.9, 21.0, 23.5, 23.9], label=LABELS)).features == ("T",)


def test_later_files_are_matched_to_the_first_by_name(save):
    first = save(text(a=[1.5], b=[2.5], unit=["p"], state=["ok"]), "1.csv")
    second = save("STATE;B;extra;Unit;A\nbad;4,5;9;q;3,5\n", "2.csv")
    table = read_labelled([first, second], DataChoices(target="bad", source_column="unit"), "UTC")
    assert (table.X.tolist(), table.y.tolist()) == ([[1.5, 2.5], [3.5, 4.5]], [False, True])
    assert (table.source.tolist(), table.source_names) == (["p", "q"], ("p", "q"))
    assert table.choices == DataChoices(
        label="state",
        target="bad",
        other_labels=("ok",),
        source_column="unit",
        features=("a", "b"),
        usual_decimal=",",
    )
    with pytest.raises(StreamdetError, match=r'3\.csv has no column "b"'):
        read_labelled([first, save("a,state\n1,ok\n", "3.csv")], DataChoices(target="ok"), "UTC")


@pytest.mark.parametrize(
    ("column", "labels", "target", "y"),
    [
        ("state", ["ok", "ok"], "leak", [False, False]),
        ("state", [0, 1], "leak", [False, True]),
        ("state", [0, 1], "2", [False, False]),
        ("state", [-1, 1], "0", [False, False]),
        ("label", [0, 1], "0", [False, True]),
    ],
)
def test_labels_for_an_existing_detector(read, column, labels, target, y):
    content = text(B=[2.5, 4.5], a=[1.5, 3.5], **{column: labels})
    table = read(content, given=["a", "b"], label="state", target=target, time="gone")
    assert (table.X.tolist(), table.y.tolist()) == ([[1.5, 2.5], [3.5, 4.5]], y)


def test_chunks_keep_every_row_and_need_only_the_features(save):
    saved = DataChoices(label="state", time="when", source_column="unit", ignore=("spare",))
    seen = []
    path = save("B,A\n2,1\n,3\n")
    (chunk,) = read_chunks(path, saved, ["a", "b"], "UTC", lambda *report: seen.append(report))
    np.testing.assert_array_equal(chunk.X, [[1, 2], [3, np.nan]])
    assert (chunk.y, chunk.t, chunk.source, seen) == (None, None, None, [(11, 11)])


def test_names_that_differ_only_in_case_stay_apart(save):
    (chunk,) = read_chunks(save("v,V\n1,2\n"), DataChoices(), ["V", "v"], "UTC")
    assert chunk.X.tolist() == [[2, 1]]


def test_a_file_with_no_header_is_matched_by_position_only_if_it_fits_exactly(save):
    (chunk,) = read_chunks(save("1.5,2.5\n"), DataChoices(), ["a", "b"], "UTC")
    assert chunk.X.tolist() == [[1.5, 2.5]]
    assert "in that order" in chunk.notes[0]
    with pytest.raises(StreamdetError, match="no header"):
        list(read_chunks(save("0.5,1.5,2.5\n"), DataChoices(), ["a", "b"], "UTC"))


def test_the_command_gets_only_the_flags_that_were_given():
    got = []
    command = click.command()(data_flags(lambda data: got.append(data)))
    run = CliRunner().invoke
    run(command, [])
    run(
        command,
        ["--features", 'a, "b,c"', "--features", "d", "--no-header", "--no-label", "--skip-rows", "0"],
    )
    assert got == [{}, {"features": ("a", "b,c", "d"), "header": False, "no_label": True, "skip_rows": 0}]
    assert run(command, ["--label", "y", "--no-label"]).exit_code == 2
    assert with_data(DataChoices(no_label=True, time="t"), {"label": "y"}) == DataChoices(label="y", time="t")


@pytest.mark.parametrize(("written", "targets"), [('"leak"', ("leak",)), ('["a", "b"]', ("a", "b"))])
def test_the_settings_name_one_target_or_several(save, written, targets):
    assert settings.read(save(f"[data]\ntarget = {written}\n")).data.targets == targets


def test_importing_is_light_and_reading_does_not_import_pandas(save):
    program = (
        "import sys; import streamdet.cli.commands.label; print('polars' in sys.modules);"
        "streamdet.read(*sys.argv[1:]);"
        "print('pandas' in sys.modules, 'pyarrow' in sys.modules)"
    )
    path = save("time,source,x,label\n2024-01-01,a,1.5,0\n")
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False"] * 3
