"""`streamdet compare`: densities ranked on the same rows and folds. One that fails does not stop the rest."""

import timeit
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import click
from threadpoolctl import threadpool_limits

from streamdet.calibration import Calibration, calibrate, choosing, parallel
from streamdet.calibration.choosing import Comparison
from streamdet.calibration.cluster import open_executor
from streamdet.calibration.labelled import Labelled
from streamdet.calibration.levels import nearest
from streamdet.calibration.walk import Choice
from streamdet.cli.flags import (
    Given,
    Sectioned,
    data_flags,
    files_argument,
    json_flag,
    method_flags,
    plugin_flag,
)
from streamdet.cli.output import progress, say, say_json, say_table
from streamdet.cli.show import say_comparison
from streamdet.densities import options, registry
from streamdet.densities.contract import FastHeldOut, Floats
from streamdet.densities.registry import Entry
from streamdet.errors import NotEnoughData, StreamdetError
from streamdet.model.settings import DEFAULT_ALARM_PFA
from streamdet.tables.read import read
from streamdet.text import level_name, percent, with_interval

_TIMED_ROWS = 5000

_Candidate = tuple[Entry, dict[str, Any]]  # A density and its options.


@click.command(cls=Sectioned)
@files_argument
@data_flags
@click.option(
    "--density", "names", metavar="A,B", multiple=True, help="Compare only these densities.  [default: all]"
)
@method_flags(
    "--pfa",
    "--k",
    "--confidence",
    "--option",
    "--extrapolate",
    "--memory",
    "--unfamiliar/--no-unfamiliar",
    "--scheduler",
)
@plugin_flag
@json_flag
def compare(
    files: tuple[Path, ...], data: Given, names: tuple[str, ...], method: Given, as_json: bool
) -> None:
    """Rank densities by how many held-out targets they detect. Then show the choices that --auto would try."""
    candidates = _candidates(names, method.pop("options", {}))
    scheduler = method.pop("scheduler", None)
    table = read(*files, **data)
    for note in table.notes:
        say(note, err=True)
    if table.y is None or not table.y.any():
        raise StreamdetError(
            "The densities cannot be ranked, because no row is labelled as a target. Check --label and --target."
        )
    rows = table.rows().labelled(table.features)
    job = {
        "X": rows.X,
        "y": rows.classes or rows.y,
        "features": rows.features,
        "sources": rows.sources,
        "t": rows.t,
        **method,
    }

    with open_executor(scheduler) as executor:
        # A density with no folds to share out goes to a cluster whole.
        whole = [c for c in candidates if scheduler and isinstance(c[0].density, FastHeldOut)]
        results = parallel.run(_attempt, job, whole, executor)
        outcomes = {entry.name: result for (entry, _), result in zip(whole, results, strict=True)}
        for entry, given in candidates:
            if entry.name not in outcomes:
                with progress(entry.name) as report:
                    outcomes[entry.name] = _attempt(job | {"progress": report}, (entry, given), executor)
        fitted = [outcome for outcome in outcomes.values() if isinstance(outcome, Calibration)]
        pfa = nearest([level.pfa for own in fitted for level in own.levels] or [DEFAULT_ALARM_PFA])
        walk = _walk(rows, pfa, fitted, method, executor) if fitted else None

    failed = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
    if not fitted:
        raise StreamdetError(" ".join(dict.fromkeys(failed.values())))
    fitted.sort(key=lambda c: -next((level.pd or 0 for level in c.levels if level.pfa == pfa), -1))
    ranking = [{**c.summary(), "samples_per_s": _samples_per_s(c, table.X[:_TIMED_ROWS])} for c in fitted]
    if as_json:
        say_json(
            {
                "ranked_at_pfa": pfa,
                "densities": ranking,
                "failed": failed,
                "walk": walk.summary() if walk else [],
            }
        )
    else:
        _show(ranking, pfa, failed)
        if walk:
            say()
            say_comparison(walk)


def _walk(
    rows: Labelled, pfa: float, fitted: list[Calibration], method: Given, executor: Executor
) -> Comparison | None:
    """What `--auto` would choose from."""
    given = Choice(fitted[0].density, method.get("memory", 0), method.get("unfamiliar", False))
    free = [name for name in Choice._fields if name not in method]
    used = {own.density: own.options for own in fitted}
    try:
        with progress("Walking forward") as report:
            return choosing.compare(rows, pfa, given, free, used, executor, report, list(used))
    except NotEnoughData as error:
        say(f"The choices of --auto could not be tried. {error}", err=True)
        return None


def _candidates(names: tuple[str, ...], given: dict[str, str]) -> list[_Candidate]:
    """The densities to compare. Each gets those of the given options that it has."""
    if names:
        entries = [registry.find(name) for name in dict.fromkeys(map(str.strip, ",".join(names).split(",")))]
    else:
        entries, failures = registry.installed()
        for failure in failures:
            say(f"The plugin {failure.plugin} failed to load: {failure.reason}", err=True)
    for option in given:
        if not any(option in options.declared(entry) for entry in entries):
            raise StreamdetError(
                f'None of these densities has an option "{option}". See `streamdet plugins`.'
            )
    return [(e, {name: given[name] for name in given if name in options.declared(e)}) for e in entries]


def _attempt(
    job: dict[str, Any], candidate: _Candidate, executor: Executor | None = None
) -> Calibration | str:
    entry, given = candidate
    try:
        return calibrate(**job, density=entry.name, options=given, executor=executor)
    except StreamdetError as error:
        return str(error)


def _samples_per_s(calibration: Calibration, X: Floats) -> float:
    with threadpool_limits(1):  # On a busy machine, BLAS threads mostly time their wait for each other.
        return len(X) / min(timeit.repeat(lambda: calibration.score(X), number=1, repeat=3))


def _show(ranking: list[dict[str, Any]], pfa: float, failed: dict[str, str]) -> None:
    say(f"Ranked by held-out detection probability (P_D) at P_FA {percent(pfa)}:")
    rows = []
    for result in ranking:
        name, speed = result["density"], f"{float(format(result['samples_per_s'], '.2g')):,.0f}"
        for level in result["levels"]:
            rows.append((name, level_name(level), *with_interval(level, "pd"), speed))
            name = speed = ""
    say_table(("density", "P_FA", "P_D", "95% interval", "samples/s"), rows)
    if len(ranking) > 1:
        say("Where intervals overlap, the order may be due to chance.")
    for result in ranking:
        for note in result["notes"]:
            say(f"{result['density']}: {note}")
    for name, reason in failed.items():
        say(f"{name} is not ranked: {reason}")
