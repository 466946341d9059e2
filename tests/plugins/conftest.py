import os
import subprocess
import sys

import pytest


@pytest.fixture
def cli(tmp_path):
    """Run the real command in `tmp_path`, where packages are importable."""

    def run(*args):
        env = {**os.environ, "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-m", "streamdet", *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.fixture
def install(tmp_path):
    """Lay a one-module distribution out in `tmp_path`, as an installer would."""

    def install(package, source, entry_points):
        [module] = set(entry_points.values())
        (tmp_path / f"{module}.py").write_text(source)
        info = tmp_path / f"{package.replace('-', '_')}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        lines = "".join(f"{name} = {target}\n" for name, target in entry_points.items())
        (info / "entry_points.txt").write_text(f"[streamdet]\n{lines}")

    return install
