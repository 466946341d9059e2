"""Runs the examples in a page of the manual, as a reader would."""

import re
import runpy
import shlex
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support import Server, run

ROOT = Path(__file__).parents[1]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def shows(output, shown):
    lines = iter(output.splitlines())
    return all(
        any(text.removesuffix("...").removeprefix("...") in line for line in lines)
        for text in shown
        if text != "..."
    )


def follow(text, folder, patience_s=10):
    """Each command must succeed, unless it is shown as not adopted, and print the lines shown, in that order."""
    with ExitStack() as stack:
        for step in re.split(r"^\$ ", "".join(blocks(text, "console")), flags=re.MULTILINE)[1:]:
            line, *shown = step.splitlines()
            program, *words = shlex.split(line, comments=True)
            if program == "python":
                runpy.run_path(ROOT / words[0])
            elif words[0] == "serve":
                stack.enter_context(Server(folder / words[1]))
            else:
                status = 3 if any(text.startswith("Not adopted") for text in shown) else 0
                # Alarms and health checks follow the replies by a moment, so a command that reads may try again.
                deadline = time.monotonic() + patience_s * (words[0] in ("status", "explain"))
                while (result := run(*words, status=None)).exit_code != status or not shows(
                    result.output, shown
                ):
                    assert time.monotonic() < deadline, (
                        f"{line} ended with {result.exit_code}: {result.output}"
                    )


def run_python(text, folder):
    """The first block makes the detector `pump`. Those that connect to it get a server."""
    names = {}
    for block in blocks(text, "python"):
        with ExitStack() as stack:
            if "streamdet.connect(" in block:
                stack.enter_context(Server(folder / "pump"))
            exec(block, names)
    return names
