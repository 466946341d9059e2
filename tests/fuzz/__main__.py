"""Runs the targets under atheris, one process at a time: `python -m tests.fuzz [TARGET...]`.

It needs `pip install atheris`. An input that crashes, takes 20 s or needs 1 GB is saved, and ends the run.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

INPUTS = {
    "samples_msgpack": 3_000_000,
    "bundles": 500_000,
    "samples_json": 2_000_000,
    "raw": 1_000_000,
    "control": 3_000_000,
    "calibration": 600_000,
    "version": 400_000,
    "table": 50_000,
    "feed": 50_000,
    "payload": 1_000_000,
}
INSTRUMENTED = [
    "streamdet.wire",
    "streamdet.calibration.codec",
    "streamdet.model.packing",
    "streamdet.tables",
    "streamdet.bridges.payloads",
]


def fuzz(name, inputs):
    import atheris

    from tests.fuzz import targets

    target = getattr(targets, name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(tuple(INSTRUMENTED)):
            for owner in (module, *(item for item in vars(module).values() if isinstance(item, type))):
                for item in vars(owner).values():
                    if hasattr(item, "__code__") and item.__code__.co_filename == module.__file__:
                        atheris.instrument_func(item)
    corpus = Path(tempfile.mkdtemp(prefix=f"streamdet-fuzz-{name}-"))
    for number, seed in enumerate(targets.SEEDS[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("error")
    caps = ["-timeout=20", "-rss_limit_mb=1024", "-max_total_time=3600", "-max_len=4096"]
    flags = [f"-runs={inputs}", f"-artifact_prefix={corpus}/", "-print_final_stats=1", "-verbosity=0"]

    def mutate(data, longest, seed):
        """Changed bytes seldom leave msgpack readable, so some changes are made to its values instead."""
        chance = random.Random(seed)
        if target not in targets.NOT_MSGPACK and chance.random() < 0.25:
            with suppress(ValueError, TypeError, RecursionError):
                return targets.mutated(data, chance)[:longest]
        return atheris.Mutate(data, longest)

    atheris.Setup([name, *caps, *flags, str(corpus)], target, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(INPUTS))
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of inputs")
    options = parser.parse_args()
    if len(options.names) == 1:  # libFuzzer ends the process.
        os.nice(5)
        fuzz(options.names[0], int(options.share * INPUTS[options.names[0]]))
    for name in options.names or INPUTS:
        print(name, flush=True)
        if status := subprocess.call([sys.executable, "-m", "tests.fuzz", name, f"--share={options.share}"]):
            sys.exit(status)


main()
