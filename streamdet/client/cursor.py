"""A consumer's place among the alarms. Each alarm names the one before it, so whatever does not follow on is told."""

import time
from collections.abc import Iterator

from streamdet.client.control import Control
from streamdet.model.events import Alarm, Event, EventKind
from streamdet.wire import control as ops
from streamdet.wire.replies import Item

_PAGE = 1000


def notice(kind: EventKind, message: str) -> Item:
    return "event", Event(kind=kind, t=time.time(), message=message)


class Cursor:
    def __init__(self, at: int) -> None:
        self.at = at

    def take(self, alarm: Alarm) -> Iterator[Item]:
        """Nothing, if it has been taken before."""
        if alarm["cursor"] > self.at:
            yield from self.move(alarm["previous"])
            self.at = alarm["cursor"]
            yield "alarm", alarm

    def move(self, to: int, why: str = "are no longer stored. See storage.alarms") -> Iterator[Item]:
        at, self.at = self.at, to
        if to > at:
            yield notice("alarms_lost", f"The alarms after cursor {at}, up to {to}, {why}.")
        elif to < at:
            yield notice(
                "cursor_reset",
                f"The cursor {at} is none of this detector's: it was restored or replaced. "
                f"Going on from cursor {to}; `streamdet alarms DIR --after 0` lists what came before.",
            )

    def page(self, control: Control, most: int = _PAGE) -> list[Item]:
        """The next of the stored alarms."""
        reply = control.call(ops.Alarms(self.at, most))
        items = list(self.move(reply["after"] or 0))
        return items + [item for alarm in reply["alarms"] for item in self.take(alarm)]

    def stored(self, control: Control) -> Iterator[Item]:
        """All of them. It ends at the first short page, or a busy feed would keep it going for ever."""
        while True:
            yield from (page := self.page(control))
            if len(page) < _PAGE:
                return
