"""Help and messages are complete, and can be read at a glance."""

import re

import click
import pytest

from streamdet.cli.main import COMMANDS, main
from streamdet.text import how_often, how_often_range
from tests.support import run


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_each_flag_once(name):
    options = [own for own in main.get_command(None, name).params if isinstance(own, click.Option)]
    listed = re.findall(r"^  (--[a-z-]+)", run(name, "--help").output, re.MULTILINE)
    assert sorted(listed) == sorted(own.opts[0] for own in options)
    assert all(own.help for own in options)


def test_help_gives_shared_flags_under_headings():
    headings = re.findall(r"^(\w.*):$", run("calibrate", "--help").output, re.MULTILINE)
    assert headings == ["Options", "Method", "Alarms", "Reading files"]


@pytest.mark.parametrize(
    ("per_hour", "words"),
    [
        (0, "0 an hour"),
        (0.029, "0.029 an hour"),
        (1234.5, "1,230 an hour"),
        (0.001, "about one in 42 days"),
        (2.21e-05, "about one in 5 years"),
    ],
)
def test_a_rare_rate_is_given_as_a_time(per_hour, words):
    assert how_often(per_hour) == words


def test_an_interval_has_its_rare_ends_as_times():
    assert how_often_range(0.0101, 0.0652) == "0.0101 to 0.0652"
    assert how_often_range(2.21e-05, 0.0652) == "one in 5 years to 0.0652 an hour"
    assert how_often_range(0, 0.001) == "none to one in 42 days"


def test_an_unknown_role_is_named(tmp_path):
    error = run("sign-in", tmp_path, "--role", "label", "--role", "Send", status=2).stderr
    assert '"send" is not a role here. Choose from read, label, admin.' in error
