"""Follows the tutorial in docs/plugins.md: saves its files, types its commands and reads their output."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/plugins.md").read_text()
TUTORIAL = PAGE.partition("## Tutorial")[2].partition("\n## ")[0]
PROGRAMS = {"python": [sys.executable], "streamdet": [sys.executable, "-m", "streamdet"]}


def test_the_tutorial_works_as_written(tmp_path):
    work, site = tmp_path / "work", str(tmp_path / "site")
    work.mkdir()
    # Offline, into a folder of its own. pip reads 0 as "yes" for this one negative flag.
    pip = {"PIP_TARGET": site, "PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    env = {**os.environ, **pip, "PYTHONPATH": site}
    for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language != "console":
            suffix = {"python": "py", "toml": "toml"}[language]
            (work / re.findall(rf"`(\w+\.{suffix})`", prose)[-1]).write_text(block)
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, *shown = step.splitlines()
            program, *args = shlex.split(command)
            done = subprocess.run(
                [*PROGRAMS[program], *args], cwd=work, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, (command, done.stdout, done.stderr)
            pattern = ".*".join(
                re.escape(" ".join(part.split())) for line in shown for part in line.split("...")
            )
            assert re.search(pattern, " ".join(done.stdout.split())), (command, done.stdout)
    assert (work / "laplace.py").read_text() == (ROOT / "examples/laplace.py").read_text()
    assert done.stdout.count("\n") == 6001  # The detector made with the file scores with the package.


def test_the_page_lists_every_check():
    from streamdet.testing import CHECKS

    section = PAGE.partition("### The checks")[2].partition("\n### ")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == list(CHECKS)
