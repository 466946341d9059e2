"""`streamdet replay`."""

import math
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import click
import numpy as np

from streamdet.cli import resuming
from streamdet.cli.connection import choices_of
from streamdet.cli.flags import Given, Sectioned, data_flags, detector_argument
from streamdet.cli.output import progress, say, say_table
from streamdet.client.client import connect
from streamdet.client.control import Decisions, checked_source
from streamdet.client.link import Unreachable
from streamdet.client.sender import Sender
from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.model.replies import Greeting
from streamdet.model.rows import Rows
from streamdet.tables.cells import count
from streamdet.tables.feed import Feed
from streamdet.tables.growing import is_pipe
from streamdet.tables.read import Table, read_chunks, read_feed
from streamdet.text import marked, percent

_PATIENCE_S = 30
_PIPE_PATIENCE_S = 600
_SENDS_PER_S = 20


@click.command(cls=Sectioned)
@detector_argument
@click.argument("file", type=click.Path(allow_dash=True))
@data_flags
@click.option("--follow", is_flag=True, help="Also send lines as they are added to FILE, until Ctrl-C.")
@click.option(
    "--rate",
    metavar="N",
    type=click.FloatRange(0, min_open=True),
    help="Samples to send each second.  [default: as fast as possible]",
)
@click.option("--source", metavar="NAME", help="Send every row under this source's name.")
def replay(
    detector: Path, file: str, data: Given, follow: bool, rate: float | None, source: str | None
) -> None:
    """Send FILE to the running server, with its own times, and return when every row is scored.

    FILE may be - for standard input.
    """
    piped = is_pipe(file)
    live = piped or (follow and file != "-")
    run = _Run()
    patience_s = math.inf if follow else _PIPE_PATIENCE_S if piped else _PATIENCE_S
    with (
        connect(detector) as client,
        client.sender(run.tally, patience_s) as sender,
        run.stoppable() if live else nullcontext(),
        nullcontext() if live else progress("Sending") as report,
    ):
        how = choices_of(client, data), client.features, client.timezone
        spare = client.greeting.get("spare", ())

        def as_rows(table: Table) -> Rows:
            run.notes += table.notes
            if source is not None:
                table = replace(table, source_codes=np.zeros(len(table.X), np.intp), source_names=(source,))
            return table.rows()

        def read(feed: Feed) -> Iterator[Rows]:
            return (_sendable(as_rows(table), feed) for table in read_feed(feed, *how, spare))

        def goes_on(idle: bool) -> bool:
            run.say_notes()
            sender.poll()
            return not run.stopped

        if live:
            chunks = read(Feed(file, run.refuse, goes_on, run.notes))
            if not piped:
                before = resuming.sent_before(client, file, read, lambda: run.stopped)
                chunks = iter(()) if run.stopped else resuming.without(chunks, *before)
        else:
            chunks = map(as_rows, read_chunks(file, *how, report, spare=spare))
        try:
            for rows in _paced(chunks, rate):
                run.send(sender, rows)
                if run.stopped and rate:
                    break
        except StreamdetError as error:
            # What was read is not lost with the rest.
            if live and not (run.stopped or isinstance(error, Unreachable)):
                sender.flush()
                run.summarise(client.greeting)
            raise
        finally:
            run.say_notes()
        sender.flush()
    run.summarise(client.greeting)
    if run.bad and not run.stopped:
        raise StreamdetError(f"{count(run.bad, 'line')} could not be read. The others were scored.")


@dataclass
class _Run:
    """What has become of the lines so far."""

    levels: Counter[int] = field(default_factory=Counter)
    newest: dict[str, float] = field(default_factory=dict)  # Each source's last time.
    notes: list[str] = field(default_factory=list)
    bad: int = 0
    stopped: bool = False

    def send(self, sender: Sender, rows: Rows) -> None:
        self.say_notes()
        for name, members in rows.indexes_by_source():
            if (t := _filled(rows.t[members], self.newest.get(name))) is not None:
                self.newest[name] = t[-1]
            sender.send(rows.X[members], name, t)

    def tally(self, decisions: Decisions) -> None:
        self.levels.update(dict(enumerate(np.bincount(decisions.level + 1).tolist(), -1)))

    def refuse(self, error: StreamdetError, lines: int) -> None:
        self.bad += lines
        self.notes.append(f"Left out {count(lines, 'line')}: {error}")

    def say_notes(self) -> None:
        for note in self.notes:
            say(note, err=True)
        self.notes.clear()

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """A signal ends the reading. Another, or a server that stays away, ends the wait for answers."""

        def stop(*_: object) -> None:
            if self.stopped:
                raise StreamdetError("Stopped before the server answered. The last rows may not be scored.")
            self.stopped = True
            before[signal.SIGALRM] = signal.signal(signal.SIGALRM, stop)
            signal.alarm(_PATIENCE_S)

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            if self.stopped:
                signal.alarm(0)
            for number, handler in before.items():
                signal.signal(number, handler)

    def summarise(self, greeting: Greeting) -> None:
        counts, pfa, total = self.levels, greeting["pfa"], self.levels.total()
        unjudged = f" {counts[-1]:,} were unjudged, because a value was missing." if counts[-1] else ""
        bad = f" Left out {count(self.bad, 'bad line')}." if self.bad else ""
        say(f"Scored {total:,} samples.{unjudged}{bad}")
        above = [sum(n for level, n in counts.items() if level > step) for step in range(len(pfa))]
        beyond = greeting.get("extrapolated", ())
        rows_shown = [
            [marked(percent(p), p in beyond), f"{n:,}", percent(n / max(total, 1))]
            for p, n in zip(pfa, above, strict=True)
        ]
        say_table(["P_FA", "detections", "of the feed"], rows_shown)


def _sendable(rows: Rows, feed: Feed) -> Rows:
    """Leave out the rows whose time or source the server would refuse."""
    if not (keep := ~(rows.t < 0)).all():
        feed.refuse(StreamdetError(f"{feed.file} has a time before 1970."), int((~keep).sum()))
    for name, members in rows.indexes_by_source():
        try:
            checked_source(name)
        except StreamdetError as error:
            feed.refuse(error, int(keep[members].sum()))
            keep[members] = False
    return rows if keep.all() else rows[keep]


def _paced(chunks: Iterator[Rows], rate: float | None) -> Iterator[Rows]:
    due = time.monotonic()
    for rows in chunks:
        step = max(int(rate / _SENDS_PER_S) if rate else len(rows), 1)
        for start in range(0, len(rows), step):
            if rate:
                time.sleep(max(due - time.monotonic(), 0))
                # A feed that has paused earns no burst.
                due = max(due, time.monotonic() - 1) + min(step, len(rows) - start) / rate
            yield rows[start : start + step]


def _filled(t: Floats, before: float | None) -> Floats | None:
    """A row without a time takes its neighbours'."""
    known = np.flatnonzero(~np.isnan(t))
    if not len(known):
        return None if before is None else np.full(len(t), before)
    return t if len(known) == len(t) else np.interp(np.arange(len(t)), known, t[known])
