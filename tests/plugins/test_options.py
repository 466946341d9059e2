import os
from types import SimpleNamespace
from typing import Annotated, Literal

import click
import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from streamdet.cli.flags import method_flags, parse_rate, plugin_flag
from streamdet.densities.options import validated
from streamdet.densities.registry import Entry
from streamdet.errors import StreamdetError


def entry_of(fit):
    return Entry("mine", SimpleNamespace(fit=fit), "", "")


@entry_of
def TYPED(
    nontargets,
    targets,
    private=None,
    *,
    rng,
    count: Annotated[int, msgspec.Meta(ge=1)] = 1,
    shrink: float | Literal["auto"] | None = None,
    robust: bool = False,
    tag: str = "",
    bare=0.5,
): ...


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("count", "3", 3),
        ("count", np.int64(3), 3),
        ("shrink", ".5", 0.5),
        ("shrink", "1", 1.0),
        ("shrink", "auto", "auto"),
        ("shrink", "None", None),
        ("robust", "True", True),
        ("robust", "false", False),
        ("tag", "12", "12"),
        ("tag", "nan", "nan"),
        ("bare", "2", 2.0),
    ],
)
def test_an_option_arrives_as_its_declared_type(name, given, expected):
    value = validated(TYPED, {name: given})[name]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "given"),
    [("count", "0"), ("count", "1.5"), ("count", True), ("shrink", "nan"), ("shrink", np.inf), ("bare", "x")],
)
def test_a_bad_value_is_refused_by_name(name, given):
    with pytest.raises(StreamdetError, match=f'"{name}" of the density "mine" cannot be'):
        validated(TYPED, {name: given})


@pytest.mark.parametrize("name", ["cont", "rng", "private"])
def test_an_unknown_option_lists_the_real_ones(name):
    with pytest.raises(StreamdetError, match="count, shrink, robust, tag, bare"):
        validated(TYPED, {name: 1})


def test_required_and_open_ended_options():
    entry = entry_of(lambda nontargets, targets, *, rng, size, **rest: None)
    assert validated(entry, {"size": "4", "more": "text"}) == {"size": 4, "more": "text"}
    with pytest.raises(StreamdetError, match="--option size=VALUE"):
        validated(entry, None)


def test_a_percentage_is_the_same_float_as_its_fraction():
    assert [parse_rate(text) for text in ("0.7%", " 1 %", "1e-3")] == [0.007, 0.01, 0.001]


@pytest.mark.parametrize("text", ["", "0", "1", "5", "100%", "-1%", "nan", "sNaN", "inf", "1e9999999", "one"])
def test_what_is_no_rate_is_refused(text):
    with pytest.raises(StreamdetError, match="not a rate"):
        parse_rate(text)


def test_a_command_is_handed_only_the_flags_given(tmp_path, monkeypatch):
    @click.command()
    @method_flags()
    @plugin_flag
    def command(method):
        return method

    def given(*args):
        return command(args, standalone_mode=False)

    assert given() == {}
    assert given("--pfa", "0.05,1%", "--option", "a=b=c", "--option", "d=", "--per-source") == {
        "pfa": (0.05, 0.01),
        "options": {"a": "b=c", "d": ""},
        "per_source": True,
    }
    assert CliRunner().invoke(command, ["--option", "a"]).exit_code == 2

    monkeypatch.setenv("STREAMDET_PLUGINS", "/earlier.py")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").touch()
    assert given("--plugin", "mine.py") == {}
    assert os.environ["STREAMDET_PLUGINS"].split(os.pathsep) == ["/earlier.py", str(tmp_path / "mine.py")]
    with pytest.raises(StreamdetError, match="no plugin file"):
        given("--plugin", "absent.py")
