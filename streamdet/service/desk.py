"""Living with alarms: acknowledging them, shelving a source, and reminders of those that stay open."""

import math
from typing import TYPE_CHECKING

from streamdet.errors import StreamdetError
from streamdet.model.replies import Action, ActionKind, Shelf
from streamdet.text import duration, instant, source_words

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_CHECK_S = 1.0
_LONGEST_DAYS = 30


class Desk:
    def __init__(self, detector: Detector) -> None:
        self._detector, self._store, self._log = detector, detector.store, detector.store.desk
        self._check_at = -math.inf

    def record(
        self, what: ActionKind, by: str, alarm: int | None = None, source: str | None = None, detail: str = ""
    ) -> Action:
        action = Action(
            t=self._detector.clock.time(), by=by, what=what, alarm=alarm, source=source, detail=detail
        )
        with self._store.transaction():
            self._log.record(action, self._store.settings.storage.alarms)
        return action

    def acknowledge(self, alarm: int, by: str, remind_s: float | None) -> Action:
        """It ends the alarm's reminders, but for one after `remind_s`."""
        source, at = self._store.alarms.episode(alarm)[0]["source"], None
        detail = f"Alarm {alarm} is acknowledged."
        if remind_s:
            at = self._in(remind_s)
            detail += f" If it is still open in {duration(remind_s)}, a reminder is sent."
        with self._store.transaction():
            self._log.remind([alarm], at)
            action = self.record("acknowledge", by, alarm, source, detail)
        self._detector.tell("acknowledged", detail, source=source, alarm=alarm, by=by)
        return action

    def shelve(self, source: str, duration_s: float, by: str) -> Action:
        """For a duration of 0, end the source's shelf."""
        if not duration_s:
            if all(shelf["source"] != source for shelf in self._log.shelves()):
                raise StreamdetError(f'The source "{source}" is not shelved.', "no_match")
            return self._unshelve(source, by)
        until, episodes = self._in(duration_s), self._detector.episodes()
        detail = f"{source_words(source)} is shelved until {instant(until, self._store.settings.timezone)}. "
        detail += "Its alarms are recorded, and not sent."
        with self._store.transaction():
            self._log.shelve(Shelf(source=source, until=until, by=by), episodes.cursor)
            action = self.record("shelve", by, episodes.open.get(source), source, detail)
        self._detector.tell("shelved", detail, source=source, by=by)
        return action

    def keep_time(self) -> None:
        clock = self._detector.clock
        if self._store.folder and clock.monotonic() >= self._check_at:
            self._check_at, now = clock.monotonic() + _CHECK_S, clock.time()
            for shelf in self._log.shelves():
                if shelf["until"] <= now:
                    self._unshelve(shelf["source"], "")
            self._remind(now)

    def _in(self, seconds: float) -> float:
        if seconds > _LONGEST_DAYS * 86_400:
            raise StreamdetError(
                f"An alarm can be put off for {_LONGEST_DAYS} days at most. Give a shorter time."
            )
        return self._detector.clock.time() + seconds

    def _unshelve(self, source: str, by: str) -> Action:
        """An alarm that the shelf held back is sent now, if it is still open."""
        episodes, detail = self._detector.episodes(), f"{source_words(source)} is no longer shelved."
        alarm, outbox = episodes.open.get(source), self._detector.outbox
        with self._store.transaction():
            action = self.record("unshelve", by, alarm, source, detail)
            if self._log.unshelve(source, episodes.cursor) < (alarm or 0):
                outbox.send_late(self._store.alarms.open(source, 1))
        self._detector.tell("unshelved", detail, source=source, by=by)
        return action

    def _remind(self, now: float) -> None:
        every_s = 60 * self._store.settings.server.remind_minutes
        new, due = self._log.reminders(now)
        if not (due or (new and every_s)):
            return
        acknowledged, reminders = {action["alarm"] for action in self._log.acknowledgements(due)}, []
        with self._store.transaction():
            self._log.remind(due, None)
            if every_s:
                self._log.remind([id for id in new + due if id not in acknowledged], now + every_s)
            for id in due:
                raised = self._store.alarms.episode(id)[0]
                since = instant(raised["t"], self._store.settings.timezone)
                detail = f"{source_words(raised['source'])} has had alarm {id} open since {since}."
                self.record("remind", "", id, raised["source"], detail)
                reminders.append((id, raised["source"], detail))
        for id, source, detail in reminders:
            self._detector.tell("reminder", detail, source=source, alarm=id)
