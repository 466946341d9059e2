"""`streamdet replay`."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from streamdet.cli.connection import choices_of
from streamdet.cli.flags import Given, data_flags, detector_argument
from streamdet.cli.output import progress, say, say_table
from streamdet.client.client import connect
from streamdet.client.control import Decisions
from streamdet.model.rows import Rows
from streamdet.tables.read import Table, read_chunks
from streamdet.text import marked, percent

_PATIENCE_S = 30.0
_SENDS_PER_S = 20


@click.command()
@detector_argument
@click.argument("file", type=click.Path(allow_dash=True))
@data_flags
@click.option("--rate", metavar="N", type=click.FloatRange(0, min_open=True), help="Samples a second.")
@click.option("--source", metavar="NAME", help="Send every row as this source's.")
def replay(detector: Path, file: str, data: Given, rate: float | None, source: str | None) -> None:
    """Send FILE to the running server as a feed, with its own times, and return once all of it is scored."""
    counts: Counter[int] = Counter()

    def count(decisions: Decisions) -> None:
        counts.update(dict(enumerate(np.bincount(decisions.level + 1).tolist(), -1)))

    with (
        connect(detector) as client,
        client.sender(count, _PATIENCE_S) as sender,
        progress("Sending") as report,
    ):
        choices, pfa = choices_of(client, data), client.greeting["pfa"]
        spare = client.greeting.get("spare", ())
        chunks = read_chunks(file, choices, client.features, client.timezone, report, spare=spare)
        for rows in _paced(map(_rows, chunks), rate):
            for name, members in rows.indexes_by_source() if source is None else [(source, slice(None))]:
                t = rows.t[members]
                sender.send(rows.X[members], name, None if np.isnan(t).all() else _filled(t))

    total = counts.total()
    unjudged = f" {counts[-1]:,} were unjudged, for a missing value." if counts[-1] else ""
    say(f"Scored {total:,} samples.{unjudged}")
    above = [sum(n for level, n in counts.items() if level > step) for step in range(len(pfa))]
    beyond = client.greeting.get("extrapolated", ())
    rows_shown = [
        [marked(percent(p), p in beyond), f"{n:,}", percent(n / max(total, 1))]
        for p, n in zip(pfa, above, strict=True)
    ]
    say_table(["P_FA", "detections", "of the feed"], rows_shown)


def _rows(table: Table) -> Rows:
    for note in table.notes:
        say(note, err=True)
    return table.rows()


def _paced(chunks: Iterator[Rows], rate: float | None) -> Iterator[Rows]:
    began, sent = time.monotonic(), 0
    for rows in chunks:
        step = max(int(rate / _SENDS_PER_S) if rate else len(rows), 1)
        for start in range(0, len(rows), step):
            if rate:
                time.sleep(max(began + sent / rate - time.monotonic(), 0))
            yield (piece := rows[start : start + step])
            sent += len(piece)


def _filled(t: Any) -> Any:
    """A row without a time takes its neighbours'."""
    known = np.flatnonzero(~np.isnan(t))
    return t if len(known) == len(t) else np.interp(np.arange(len(t)), known, t[known])
