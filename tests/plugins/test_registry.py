import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from streamdet.densities import registry
from streamdet.densities.per_class import per_class
from streamdet.errors import PluginError

GOOD = (Path(__file__).parents[2] / "examples/laplace.py").read_text()
OTHER = GOOD.replace('"laplace"', '"other"')
BROKEN = {
    "raises": ("raise RuntimeError('no licence')", "RuntimeError: no licence"),
    "exits": ("import sys; sys.exit(3)", "SystemExit"),
    "syntax": ("def (", "SyntaxError"),
    "misspelt": (OTHER.replace("def streamdet_densities", "def streamdet_densitys"), "streamdet_densitys"),
    "unmarked": (OTHER.replace("@streamdet.hookimpl", ""), "@streamdet.hookimpl"),
    "hook_raises": (OTHER.replace('return {"other"', 'return {1 / 0: 0, "other"'), "ZeroDivisionError"),
    "not_a_map": (OTHER.replace('{"other": streamdet.per_class(Laplace)}', "[Laplace]"), "{name: density}"),
    "unwrapped": (OTHER.replace("streamdet.per_class(Laplace)", "Laplace"), "wrap it in streamdet.per_class"),
    "future": (
        OTHER.replace("streamdet.per_class(Laplace)", "Laplace")
        + "Laplace.api_version = Laplace.from_arrays = 2",
        "api_version is 2",
    ),
    "bad_name": (GOOD.replace('"laplace"', '"a,b"'), "a name is made of"),
    "takes_builtin": (GOOD.replace('"laplace"', '"lda"'), '"lda" is taken by streamdet;'),
    "takes_installed": (GOOD.replace('"laplace"', '"kde"'), '"kde" is taken by streamdet-kde;'),
}


@pytest.fixture
def plugin_files(tmp_path, monkeypatch):
    def use(**sources):
        paths = [tmp_path / f"{name}.py" for name in sources]
        for path, source in zip(paths, sources.values(), strict=True):
            path.write_text(source)
        monkeypatch.setenv("STREAMDET_PLUGINS", os.pathsep.join(map(str, paths)))
        return paths

    return use


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_file_is_reported_by_name_and_stops_nothing_else(plugin_files, fault):
    source, reason = BROKEN[fault]
    _, good = plugin_files(bad=source, good=GOOD)
    entries, [failure] = registry.installed()
    assert failure.plugin == "bad.py"
    assert reason in failure.reason
    owners = {entry.name: entry.package for entry in entries}
    assert (owners["lda"], owners["kde"], owners["laplace"]) == ("streamdet", "streamdet-kde", str(good))


def test_broken_packages_are_listed_beside_working_ones(install, cli):
    for fault, (source, _) in BROKEN.items():
        install(f"a-{fault}", source, {fault: f"module_{fault}"})
    install("z-good", GOOD, {"raises": "good"})  # Even the entry point's name is shared with a broken one.
    listing = json.loads(cli("plugins", "--json").stdout)
    good = {"name": "laplace", "package": "z-good", "version": "1.2", "options": ["min_width=1e-09"]}
    assert good in listing["densities"]
    reasons = {failure["package"]: failure["reason"] for failure in listing["failures"]}
    assert len(reasons) == len(BROKEN)
    for fault, (_, reason) in BROKEN.items():
        assert reason in reasons[f"a-{fault}"]
    assert "raises (a-raises): RuntimeError: no licence" in cli("plugins").stdout


@pytest.mark.parametrize(("name", "imported"), [("lda", []), ("mixture", ["streamdet_mixture"])])
def test_finding_a_name_imports_only_its_plugin(name, imported):
    script = (
        f"import sys; from streamdet.densities.registry import find; find({name!r});"
        "print([m for m in sys.modules if '.' not in m and m.startswith(('streamdet_', 'sklearn', 'lightgbm'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(imported)


def test_an_unknown_name_says_what_there_is_and_what_failed(plugin_files, monkeypatch):
    [bad] = plugin_files(bad="import absent_module")
    monkeypatch.setenv("STREAMDET_PLUGINS", f"{bad}{os.pathsep}{bad.with_name('gone.py')}")
    with pytest.raises(
        PluginError, match=r"Installed: .*lda.*bad\.py.*absent_module.*gone\.py.*No such file"
    ):
        registry.find("laplace")


def test_a_missing_package_is_named():
    with pytest.raises(PluginError, match="pip install streamdet-laplace"):
        registry.find("laplace", "streamdet-laplace")
    with pytest.raises(PluginError, match="pip install 'a; b'"):
        registry.find("laplace", "a; b")


def test_a_file_named_by_a_saved_calibration_is_suggested_and_never_run(tmp_path):
    file = tmp_path / "laplace.py"
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{GOOD}")
    with pytest.raises(PluginError, match=f"--plugin {file}"):
        registry.find("laplace", str(file))
    assert not (tmp_path / "ran").exists()


def test_an_object_has_a_package_only_while_it_is_registered(plugin_files, monkeypatch):
    plugin_files(good=GOOD)
    entry = registry.find("laplace")
    assert registry.find(entry.density) is entry
    assert registry.find(per_class(entry.density.cls)) is entry
    monkeypatch.delenv("STREAMDET_PLUGINS")
    assert registry.find(entry.density) == ("Laplace", entry.density, "", "")


def test_what_is_no_density_is_refused():
    with pytest.raises(PluginError, match="not a density: it has no api_version"):
        registry.find(object())
