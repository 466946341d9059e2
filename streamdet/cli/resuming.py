"""Where `replay --follow` goes on after it was stopped: past the rows that the server already has."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from streamdet.cli.output import say
from streamdet.client.client import Client
from streamdet.client.link import Unreachable
from streamdet.errors import StreamdetError
from streamdet.model.rows import Rows
from streamdet.tables.cells import count
from streamdet.tables.feed import Feed

_ASKED_VALUES = 1 << 17  # In one question to the history.


def sent_before(
    client: Client, file: str, read: Callable[[Feed], Iterator[Rows]], stopped: Callable[[], bool]
) -> tuple[dict[str, int], float]:
    """How many rows of each source the file has up to the last that the server holds, and its latest time.

    The rows before that one were sent too, though the history may have let them go.
    """
    seen, sent, latest = Counter[str](), dict[str, int](), -math.inf
    step = max(_ASKED_VALUES // len(client.features), 1)
    backlog = Feed(file, lambda *_: None, lambda idle: not (idle or stopped()))
    why = "the server's recent history has none of them"
    try:
        for rows in read(backlog):
            for name, members in rows.indexes_by_source():
                X, t = rows.X[members], rows.t[members]
                latest = max([latest, *t[t > latest].tolist()])
                for start in range(0, len(X), step):
                    held = client.recorded(X[start : start + step], name, t[start : start + step])
                    if held.any():
                        sent[name] = seen[name] + start + int(np.flatnonzero(held)[-1]) + 1
                seen[name] += len(X)
    except Unreachable:
        raise
    except StreamdetError as error:  # If the fault is the file's, it comes again when that is read.
        say(f"Cannot tell which rows were sent before, so some may be sent twice: {error}", err=True)
        return sent, latest
    if sent:
        skipped = count(sum(sent.values()), "row")
        say(f"{file}: skipping {skipped}, up to the last one that the server already has.", err=True)
    elif seen:
        why = why if latest > -math.inf else "they have no times to show whether they were sent before"
        say(f"{file}: sending the {count(seen.total(), 'row')} that it has now, because {why}.", err=True)
    return sent, latest


def without(chunks: Iterator[Rows], sent: dict[str, int], latest: float) -> Iterator[Rows]:
    """Skip the rows that were sent. A row later than `latest` is kept: the file was rotated meanwhile."""
    for rows in chunks:
        keep = np.ones(len(rows), bool)
        for name, members in rows.indexes_by_source():
            old = np.arange(len(rows))[members][: sent.get(name, 0)]
            keep[old] = rows.t[old] > latest
            sent[name] = sent.get(name, 0) - len(old)
        yield rows[keep]
