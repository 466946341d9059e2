"""The report on a backtest: what it achieved and when, then the calibration that it ended with."""

from collections.abc import Sequence

from streamdet.model.figures import verdict
from streamdet.model.rows import Rows
from streamdet.reports.data import Data
from streamdet.reports.evidence import Evidence
from streamdet.reports.page import render
from streamdet.reports.timeline import Timeline
from streamdet.service.backtest import Replay
from streamdet.service.scorecard import Figures, worst_first
from streamdet.text import percent, poor_detection, quoted


def backtest_page(
    replay: Replay,
    result: Figures,
    rows: Rows,
    files: Sequence[str],
    notes: Sequence[str],
    zone: str,
    now: float,
) -> str:
    """`result` is the `replay`'s scorecard. `rows` is the whole recording, and `notes` are from reading its `files`."""
    source, warmup = result["source"], result["warmup"]
    by_level = replay.last.method.alarms.follows_a_level
    return render(
        "backtest.html",
        title=", ".join(files) if len(files) <= 3 else f"{files[0]} and {len(files) - 1:,} more files",
        now=now,
        zone=zone,
        files=files,
        notes=notes,
        blind=_blind(result["sources"]),
        source=source,
        result=result,
        by_level=by_level,
        # A budget asks for no P_FA, so none can be said to be kept.
        alarms=_as_in_status(result["alarms"]) | ({} if by_level else {"verdict": None}),
        levels=[_as_in_status(level) for level in result["levels"]],
        warm_up=_data(rows[:warmup], None),
        tested=_data(rows[warmup:], source),
        times=rows.t,
        timeline=Timeline(replay, result, source, zone) if result["timeline"] else None,
        sources=worst_first(result["sources"]),
        version=replay.last,
        evidence=Evidence.of(replay.last.deployment(source)),
    )


def _data(rows: Rows, source: str | None) -> Data:
    members = dict(rows.indexes_by_source())
    return Data.of(rows.t, list(members)) if source is None else Data.of(rows.t[members[source]], [source])


def _blind(sources: Sequence[Figures]) -> list[str]:
    """A good rate over all sources can hide one that detects little."""
    poor = [own for own in worst_first(sources) if poor_detection(own["alarms"]["achieved_pd"])]
    if len(sources) < 2 or not poor:
        return []
    least = percent(min(own["alarms"]["achieved_pd"] for own in poor))
    return [f"Few targets were detected on {quoted(own['source'] for own in poor)}: {least} on the worst."]


def _as_in_status(level: Figures) -> Figures:
    return level | {
        "achieved_pfa_interval": level["pfa_interval"],
        "achieved_pd_interval": level["pd_interval"],
        "verdict": level["pfa_interval"] and verdict(level["pfa"], level["pfa_interval"]),
    }
