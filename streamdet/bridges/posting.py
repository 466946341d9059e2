"""The outputs that post JSON over HTTP: a webhook, and Alertmanager."""

import base64
import math
import re
import time
import urllib.request
from collections import deque
from datetime import UTC, datetime
from http.client import HTTPException
from pathlib import Path
from typing import Any

import msgspec

from streamdet.bridges import wording
from streamdet.bridges.credentials import Credentials
from streamdet.bridges.plan import Plan
from streamdet.bridges.sink import Refused, Sink
from streamdet.calibration.classes import TARGET
from streamdet.errors import StreamdetError
from streamdet.model.connectors import OutputSettings
from streamdet.model.events import Alarm, Event
from streamdet.text import printable

_ALERTS = "/api/v2/alerts"
_RESEND_S = 15.0
# Long, so that a detector that dies does not look like a fault that ended. A clear ends the alert sooner.
_FIRING_S = 86_400.0
_RESOLVED_S, _EVENT_S, _TEST_S = 300.0, 900.0, 120.0
_AT_ONCE = 1000
_REMEDIES = {3: "Give the address that it redirects to.", 4: "Check the URL, the login and the headers."}


class _Poster(Sink):
    path = ""  # What its URL must end with.

    def __init__(self, own: OutputSettings, credentials: Credentials, plan: Plan) -> None:
        url, self._where = credentials.url(own.url, "http", "https")
        if self.path:
            url = url._replace(path=url.path.rstrip("/").removesuffix(self.path) + self.path)
        self._url, self._timeout_s = url.geturl(), own.timeout_s
        self._credentials, self._plan = credentials, plan
        self._headers = {"Content-Type": "application/json", "User-Agent": "streamdet"}
        if credentials.username:
            login = base64.b64encode(f"{credentials.username}:{credentials.password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
        for name, setting in own.headers.items():
            value = self._headers[name] = credentials.value(setting)
            if not re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII):
                raise StreamdetError(f'The header "{name}" must be one line of ASCII.')
        # No handler for redirects, which would turn the POST into a GET and call that a success.
        self._opener, tls = urllib.request.OpenerDirector(), credentials.tls(url.scheme == "https")
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        if tls:
            self._opener.add_handler(urllib.request.HTTPSHandler(context=tls))

    def post(self, body: object, topic: str) -> None:
        headers = self._headers | {"Streamdet-Topic": topic}
        request = urllib.request.Request(self._url, msgspec.json.encode(body), headers)
        try:
            with self._opener.open(request, timeout=self._timeout_s) as response:
                status: int = response.status
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise self._credentials.unreachable(
                self._where, cause if isinstance(cause, OSError) else error
            ) from None
        if status // 100 != 2:
            remedy = _REMEDIES.get(status // 100, "Check its log.")
            failure = Refused if status in (400, 422, 500) else StreamdetError
            raise failure(f"HTTP {status} from {self._where}. {remedy}")


class Webhook(_Poster):
    def alarm(self, alarm: Alarm) -> None:
        self.post(alarm, "alarm")

    def event(self, event: Event) -> None:
        self.post(event, "event")


class Alertmanager(_Poster):
    """It forgets its alerts when it restarts, so those that fire are sent again, and those resolved lately."""

    path = _ALERTS

    def __init__(self, own: OutputSettings, credentials: Credentials, plan: Plan) -> None:
        super().__init__(own, credentials, plan)
        self._resolved: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_AT_ONCE)
        self._resend_at = -math.inf

    def alarm(self, alarm: Alarm) -> None:
        self.post([alert := self._alert(alarm)], "alarm")
        if alarm["state"] == "cleared":
            self._resolved.append((time.monotonic() + _RESOLVED_S, alert))

    def event(self, event: Event) -> None:
        if event["kind"] != "reminder":  # Alertmanager has its own.
            about = {key: event.get(key) for key in ("source", "feature", "connector")}
            labels = {"alertname": "StreamdetEvent", "kind": event["kind"], **about}
            self.post(
                [self._dated(labels, {"summary": printable(event["message"])}, event["t"], _EVENT_S)], "event"
            )

    def settle(self, firing: list[Alarm] | None) -> None:
        now = time.monotonic()
        if firing is not None:
            alerts = [*(alert for until, alert in self._resolved if until > now), *map(self._alert, firing)]
            for first in range(0, len(alerts) or 1, _AT_ONCE):  # An empty post still shows that it is up.
                self.post(alerts[first : first + _AT_ONCE], "alarm")
            self._resend_at = now + _RESEND_S

    @property
    def wants_firing(self) -> bool:  # type: ignore[override]
        return time.monotonic() >= self._resend_at

    def test(self, raised: Alarm, cleared: Alarm) -> None:
        """A clear so soon would keep Alertmanager from telling anyone, so the alert runs out instead."""
        self.post([self._alert(raised, _TEST_S)], "alarm")

    def _alert(self, alarm: Alarm, firing_s: float = _FIRING_S) -> dict[str, Any]:
        """Labels are an alert's identity, and the kind may differ between a raise and its clear."""
        labels = {"alertname": "StreamdetAlarm", "source": alarm["source"], "alarm": str(alarm["id"])}
        notes = {
            "summary": wording.headline(alarm),
            "description": wording.details(alarm, self._plan.settings.timezone),
            "kind": alarm.get("kind", TARGET),
        }
        return self._dated(labels, notes, alarm["t"], firing_s if alarm["state"] == "raised" else 0)

    def _dated(
        self, labels: dict[str, Any], notes: dict[str, str], t: float, lasts_s: float
    ) -> dict[str, Any]:
        """A sensor's clock may be anywhere, and an alert must begin before it ends."""
        now, labels = time.time(), {"detector": Path(self._plan.folder).name, **labels}
        starts, ends = (datetime.fromtimestamp(at, UTC) for at in (min(t, now), now + lasts_s))
        labels = {name: value for name, value in labels.items() if value}
        return {"labels": labels, "annotations": notes, "startsAt": starts, "endsAt": ends}
