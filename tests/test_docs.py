"""The manual says what the product does: its references are complete and its examples run."""

import re
from pathlib import Path

import click
import msgspec
import pytest

from streamdet.cli.main import COMMANDS, main
from streamdet.model.connectors import InputSettings, OutputSettings
from streamdet.model.settings import Settings
from tests.examples import follow, run_python
from tests.support import run_json

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("plugins/*/README.md"))]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_reference_names_every_flag_and_no_other(name):
    def flags(command):
        own = {option.opts[0] for option in command.params if isinstance(option, click.Option)}
        return own.union(*map(flags, getattr(command, "commands", {}).values()))

    text = page("docs/commands.md")
    usage = " ".join(re.findall(r"^    .*", text.split(f"\n## {name}\n")[1].split("\n## ")[0], re.MULTILINE))
    own = set(re.findall(r"--[a-z-]+", usage))
    rows = dict(re.findall(r"^\| ([A-Z]+) \|(.*)", text, re.MULTILINE))
    groups = [rows.get(group, "") for group in re.findall(r"\[([A-Z]+)\]", usage)]
    real = flags(main.get_command(None, name)) - {"--plugin"}
    assert own <= real <= own | set(re.findall(r"--[a-z-]+", " ".join(groups)))


def test_the_settings_reference_has_every_setting_with_its_default():
    text = page("docs/settings.md")
    documented = dict(re.findall(r"^\| `([\w.*]+)` \| (.*?) \|", text, re.MULTILINE))
    real = {}
    for section, value in msgspec.structs.asdict(Settings()).items():
        if section == "data":
            assert all(f"`{key}`" in text for key in value.__struct_fields__)
            real["data.*"] = None
        elif isinstance(value, msgspec.Struct):
            real |= {f"{section}.{key}": default for key, default in msgspec.structs.asdict(value).items()}
        else:
            real[section] = value
    assert documented.keys() == real.keys()
    for key, default in real.items():
        if isinstance(default, str | int | float):
            assert documented[key] == f"`{msgspec.json.encode(default).decode()}`"


@pytest.mark.parametrize(
    ("table", "pages"), [(InputSettings, ["feeds", "mqtt"]), (OutputSettings, ["outputs"])]
)
def test_inputs_and_outputs_have_every_key_in_a_table(table, pages):
    text = "".join(page(f"docs/{name}.md") for name in [*pages, "plant"])
    assert set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)) == set(table.__struct_fields__)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python(page("docs/python.md") + page("docs/recalibration.md"), tmp_path)
    assert run_json("status", "pump")["calibration"]["density"] == "qda"


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(page("docs/tutorial.md"), tmp_path)
    assert run_json("status", "pump")["samples"] == 4 * 36_000


def test_the_readme(occupancy_here):
    follow(page("README.md"), occupancy_here)
    assert run_json("status", "room")["samples"] == 9752


@pytest.mark.parametrize("step", ["status nowhere", "plugins --colour", "status detector\nVersion 7"])
def test_a_step_that_fails_or_shows_something_else_is_noticed(detector, monkeypatch, step):
    monkeypatch.chdir(detector.parent)
    with pytest.raises(AssertionError):
        follow(f"```console\n$ streamdet {step}\n```", detector.parent, patience_s=0)
