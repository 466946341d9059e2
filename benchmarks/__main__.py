"""Runs each module here that has a `run()`, or those named, and prints its rows as a Markdown table."""

import argparse
import compileall
import pkgutil
from importlib import import_module

import benchmarks
import streamdet
from benchmarks.harness import Row


def figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def line(row: Row) -> str:
    def bound(value: float | None) -> str:
        if value is None:
            return ""
        return f"{'≤' if row.cost else '≥'} {value:g}{'' if row.meets(value) else ' (missed)'}"

    ratio = f"{row.ratio:.2f} of its cost" if row.cost else f"{row.ratio:.2f}x"
    figures = figure(row.ours, row.unit), figure(row.theirs, row.unit)
    return f"| {' | '.join([row.work, row.peer, *figures, ratio, bound(row.must), bound(row.goal)])} |"


def main() -> None:
    found = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in found]:
        parser.error(f"no benchmark named {', '.join(unknown)}; the modules are {', '.join(found)}")
    # The peers were compiled when they were installed. A checkout may not be, and would be for every command.
    compileall.compile_dir(streamdet.__path__[0], quiet=1)
    print("| Work | Peer | streamdet | Peer's figure | Ratio | Must | Goal |\n" + "| --- " * 7 + "|")
    for name in names or found:
        for row in getattr(import_module(f"benchmarks.{name}"), "run", tuple)():
            print(line(row), flush=True)
    if "detection" in (names or found):
        print()
        import_module("benchmarks.detection").main()


if __name__ == "__main__":
    main()
