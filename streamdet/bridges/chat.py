"""Tells people, through apprise. In a flood the messages grow further apart, and each sums up what came between."""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from streamdet.bridges import wording
from streamdet.bridges.credentials import Credentials
from streamdet.bridges.plan import Plan, need
from streamdet.bridges.sink import Sink
from streamdet.errors import StreamdetError
from streamdet.model.connectors import OutputSettings
from streamdet.model.events import Alarm, Event
from streamdet.text import instant, printable

_FIRST_GAP_S, _GROWTH = 2.0, 4
_IN_FULL = 5  # Alarms, and events.
_NAMED = 30  # Sources.
# apprise escapes Markdown and HTML, but lets mentions and links through. Their marks have harmless wide twins.
_ACTIVE, _WIDE = re.compile(r"@|!(?=\S)|:(?=//)"), 0xFEE0
_IN_TITLES = {ord(mark): ord(mark) + _WIDE for mark in "<>[]"}  # It does not escape those.


def _spelt(text: str) -> str:
    return _ACTIVE.sub(lambda mark: chr(ord(mark[0]) + _WIDE), printable(text))


class Digest:
    """Its size depends on the number of sources, and not on that of the alarms."""

    def __init__(self, timezone: str) -> None:
        self._timezone = timezone
        self._alarms: list[Alarm] = []  # The first few.
        self._events: list[Event] = []
        self._states, self._kinds, self._raises = Counter[str](), Counter[str](), Counter[str]()
        self._open: dict[str, Alarm] = {}
        self._cleared: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._states or self._kinds)

    @property
    def urgent(self) -> bool:
        return bool(self._states["raised"] or self._kinds)

    def add_alarm(self, alarm: Alarm) -> None:
        source = alarm["source"]
        self._states[alarm["state"]] += 1
        self._alarms = [*self._alarms, alarm][:_IN_FULL]
        if alarm["state"] == "raised":
            self._raises[source] += 1
            self._open[source] = alarm
            self._cleared.pop(source, None)
        else:
            self._open.pop(source, None)
            self._cleared[source] = None

    def add_event(self, event: Event) -> None:
        self._kinds[event["kind"]] += 1
        self._events = [*self._events, event][:_IN_FULL]

    def title(self) -> str:
        if self._states.total() == 1:
            return wording.headline(self._alarms[0], _spelt)
        counts = [f"{_counted(n, 'alarm')} {state}" for state, n in self._states.items()]
        return ", ".join(counts + [_counted(self._kinds.total(), "notice")] * bool(self._kinds))

    def body(self) -> str:
        flood = self._states.total() > _IN_FULL
        shown = (list(self._open.values()) or self._alarms)[:_IN_FULL] if flood else self._alarms
        lines = [
            f"{wording.headline(own, _spelt)}. {wording.details(own, self._timezone, _spelt)}"
            for own in shown
        ]
        if flood:
            lines = [
                *self._sources("Still open", self._open),
                *self._sources("Cleared", self._cleared),
                *lines,
            ]
        lines += [f"At {instant(own['t'], self._timezone)}: {_spelt(own['message'])}" for own in self._events]
        if self._kinds.total() > _IN_FULL:
            lines.append(f"Notices in all: {', '.join(f'{n:,} {kind}' for kind, n in self._kinds.items())}.")
        return "\n".join(lines)

    def _sources(self, heading: str, sources: Collection[str]) -> list[str]:
        names = []
        for source in islice(sources, _NAMED):
            name, raises = f'"{_spelt(source)}"' if source else "the feed", self._raises[source]
            names.append(f"{name} (raised {raises:,} times)" if raises > 1 else name)
        more = f" and {len(sources) - _NAMED:,} more" * (len(sources) > _NAMED)
        return [f"{heading}: {', '.join(names)}{more}."] * bool(names)


def _counted(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'s' * (n != 1)}"


class Chat(Sink):
    longest_retry_s = 30.0  # A service that limits its senders must be given time.

    def __init__(self, own: OutputSettings, credentials: Credentials, plan: Plan) -> None:
        need("apprise", "notify")
        import apprise

        logging.getLogger("apprise").propagate = False  # It may quote the URL.
        credentials.hide_pieces(url := credentials.value(own.url).strip())
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not self._apprise.add(url) or len(self._apprise) != 1:
            raise StreamdetError(
                "apprise cannot use its URL. Give one URL, as `apprise --details` lists them, such as "
                "slack://TOKEN/CHANNEL or mailtos://USER:PASSWORD@HOST."
            )
        self._credentials, self._plan, self._longest_gap_s = credentials, plan, own.group_s
        self._digest, self._gap_s, self._sent_at = Digest(plan.settings.timezone), 0.0, -math.inf

    @property
    def holding(self) -> bool:  # type: ignore[override]
        return bool(self._digest)

    def alarm(self, alarm: Alarm) -> None:
        self._digest.add_alarm(alarm)

    def event(self, event: Event) -> None:
        self._digest.add_event(event)

    def settle(self, firing: list[Alarm] | None) -> None:
        quiet_s = time.monotonic() - self._sent_at
        if not self._digest or quiet_s < self._gap_s:
            return
        title = f"{_spelt(Path(self._plan.folder).name)}: {self._digest.title()}".translate(_IN_TITLES)
        kind = "warning" if self._digest.urgent else "success"
        result = self._apprise.notify(self._digest.body(), title, kind, body_format="text")
        if not result:  # It does not raise.
            said = " ".join(self._credentials.redact(entry.message) for entry in result.logs())[:300]
            raise StreamdetError(f"apprise could not send. {said} Check its URL, and that service.")
        calm = quiet_s > 2 * self._longest_gap_s
        self._gap_s = min(_FIRST_GAP_S if calm else self._gap_s * _GROWTH, self._longest_gap_s)
        self._digest, self._sent_at = Digest(self._plan.settings.timezone), time.monotonic()

    def test(self, raised: Alarm, cleared: Alarm) -> None:
        self.alarm(raised)
        self.settle(None)
