"""All that a form can change. Each is the client's own method, under the viewer's name and roles."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from streamdet.client.control import Control
from streamdet.errors import StreamdetError
from streamdet.model.replies import Outcome, Receipt
from streamdet.model.settings import DataChoices
from streamdet.text import parse_duration
from streamdet.web.access import Viewer
from streamdet.web.attention import for_here
from streamdet.web.fields import Fields
from streamdet.wire import control as ops


class Said(NamedTuple):
    message: str
    tone: str = "good"


class Acting(Control):
    def __init__(self, client: Control, viewer: Viewer) -> None:
        self._client, self._viewer = client, viewer
        self.greeting, self.by = client.greeting, viewer.name or ""

    def call[Reply](self, request: ops.Request[Reply]) -> Reply:
        self._viewer.require(request.role)
        return self._client.call(request)


def _class(form: Fields) -> bool | str:
    """A target's kind is optional."""
    if (target := form.choice("as", {"target": True, "non-target": False})) is None:
        raise StreamdetError("Say whether it was normal or a fault.")
    return target and (form.get("kind", "").strip() or True)


def _received(receipt: Receipt) -> Said:
    return Said(for_here(receipt.message), "warn" if receipt.set_aside else "good")


def _decided(outcome: Outcome) -> Said:
    if outcome["adopted"]:
        return Said(f"Version {outcome['calibration']['version']} serves. {outcome['reason']}")
    return Said(f"Not adopted. {for_here(outcome['reason'])}", "warn")


def _verdict(client: Control, form: Fields) -> Said:
    return Said(client.verdict(form.number("alarm"), _class(form)).message)


def _acknowledge(client: Control, form: Fields) -> Said:
    remind_s = parse_duration(form["remind"]) if form.get("remind") else None
    return Said(client.acknowledge(form.number("alarm"), remind_s)["detail"])


def _label(client: Control, form: Fields) -> Said:
    start, end = form.times(client.timezone)
    if start is None or end is None:
        raise StreamdetError("Drag across the plot, or fill in From and To.")
    return _received(client.label_interval(start, end, _class(form), form.text("source")))


def label_log(client: Control, form: Fields, content: bytes) -> Said:
    """A maintenance log, as `streamdet label --log` reads it. A row that names no source is the page's."""
    from streamdet.tables.intervals import label_each, read_intervals, standing_parts  # Slow to import.

    notes: list[str] = []
    choices = DataChoices(normal=client.greeting["data"].get("normal"))
    with TemporaryDirectory() as folder:
        suffix = Path(form.get("name", "")).suffix
        path = Path(folder, f"log{suffix if suffix[1:].isalnum() and len(suffix) < 10 else ''}")
        path.write_bytes(content)

        def reworded(message: str) -> str:
            flags = " Flags are for the command `streamdet label DIR --log FILE`." if " --" in message else ""
            return message.replace(str(path), form.get("name", "The log")) + flags

        try:
            intervals = read_intervals(path, client.timezone, choices, notes, None, None)
        except StreamdetError as error:
            raise StreamdetError(reworded(str(error))) from None
    intervals = [replace(own, source=own.source or form.get("source", "")) for own in intervals]
    receipts, unmatched = label_each(client, standing_parts(intervals, notes))
    nontargets, targets = sum(own.nontargets for own in receipts), sum(own.targets for own in receipts)
    stretches = f"{len(receipts):,} stretch{'es' * (len(receipts) != 1)}"
    said = [f"Labelled {stretches}: {nontargets:,} non-targets and {targets:,} targets."]
    said += map(reworded, notes)
    said += [for_here(own.message) for own in receipts if own.set_aside][:1]
    said += [f"{len(unmatched):,} were not labelled. The first: {own}" for own in unmatched[:1]]
    return Said(" ".join(said), "warn" if len(said) > 1 else "good")


CHANGES: dict[str, Callable[[Control, Fields], Said]] = {
    "verdict": _verdict,
    "acknowledge": _acknowledge,
    "shelve": lambda client, form: Said(
        client.shelve(form.text("source"), parse_duration(form.text("for")))["detail"]
    ),
    "unshelve": lambda client, form: Said(client.shelve(form.text("source"), 0)["detail"]),
    "label": _label,
    "withdraw": lambda client, form: _received(client.withdraw(form.text("id"))),
    "restore": lambda client, form: _received(client.restore(form.text("id"))),
    "recalibrate": lambda client, form: _decided(client.recalibrate(form.get("source"), "force" in form)),
    "rollback": lambda client, form: _decided(client.rollback(form.number("to"), form.get("source"))),
}
