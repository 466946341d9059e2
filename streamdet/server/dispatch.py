"""Sends each control request to its handler, in a server or, when none is running, in the caller's process."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import msgpack

from streamdet.errors import StreamdetError
from streamdet.folder import ring
from streamdet.folder.database import Database
from streamdet.folder.layout import Folder
from streamdet.server import access, labelling, queries, status
from streamdet.server.recalibrator import Answer, Recalibrator
from streamdet.server.state import Reply, State
from streamdet.wire import control as ops
from streamdet.wire.replies import encode

_HANDLERS: dict[type[ops.Request], Callable[[State, Any], Reply]] = {
    ops.Hello: queries.hello,
    ops.Status: status.status,
    ops.GetVersion: queries.version,
    ops.Alarms: queries.alarms,
    ops.Explain: queries.explain,
    ops.Recent: queries.recent,
    ops.GetBuffer: queries.buffer,
    ops.ListLabels: labelling.list_labels,
    ops.LabelRows: labelling.label_rows,
    ops.LabelInterval: labelling.label_interval,
    ops.Verdict: labelling.verdict,
    ops.Withdraw: labelling.withdraw,
    ops.Restore: labelling.restore,
    ops.ListKeys: access.list_keys,
    ops.AddKey: access.add_key,
    ops.RevokeKey: access.revoke_key,
}


def dispatch(state: State, recalibrator: Recalibrator, request: ops.Request, answer: Answer) -> None:
    """`answer` is called once: at once, or when a recalibration ends. An error here is raised instead."""
    if isinstance(request, ops.Recalibrate | ops.Install):
        recalibrator.submit(request, answer)
    elif isinstance(request, ops.Rollback):
        answer(recalibrator.rollback(request))
    else:
        answer(_HANDLERS[type(request)](state, request))


@contextmanager
def serverless(folder: Folder, write: bool) -> Iterator[Callable[[ops.Request], Reply]]:
    """Answer requests from the folder itself. To `write`, hold its write lock."""
    settings, version = (
        folder.settings(),
        folder.version(),
    )  # First, so that a damaged store is never opened to write.
    with ExitStack() as stack:
        store = folder.store
        database = Database.write(store, settings.storage.store_megabytes) if write else Database.read(store)
        stack.enter_context(database)
        state = State(folder, settings, database, version, ring.read(folder.history, len(version.features)))
        recalibrator = Recalibrator(state)
        stack.callback(recalibrator.stop)

        def call(request: ops.Request) -> Reply:
            answers: list[Reply | StreamdetError] = []
            # Through the wire's form both ways, so that it is checked and shaped as a server's would be.
            dispatch(state, recalibrator, ops.decode(ops.encode(request)), answers.append)
            recalibrator.wait()
            if isinstance(answers[0], StreamdetError):
                raise answers[0]
            reply: Reply = msgpack.unpackb(encode(answers[0]))
            return reply

        yield call
        if write:
            recalibrator.prune_if_due()
