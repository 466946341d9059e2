"""Feeds the server from an MQTT topic. A message is acknowledged only once its samples have their decisions."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from streamdet.bridges.bridge import Bridge
from streamdet.bridges.credentials import Credentials
from streamdet.bridges.joining import Joiner
from streamdet.bridges.payloads import Payloads, Reading
from streamdet.bridges.plan import Plan, need
from streamdet.client.client import Client
from streamdet.client.link import Unreachable
from streamdet.client.sender import Sender
from streamdet.densities.contract import Mask
from streamdet.errors import StreamdetError
from streamdet.model.connectors import InputSettings
from streamdet.model.limits import MAX_SOURCES
from streamdet.text import quoted

if TYPE_CHECKING:
    from paho.mqtt.client import MQTTMessage

_WAIT_S = 0.05
_HELD_PERIODS, _MOST_HELD_PERIODS = 10, 100_000
_STRANGERS = 100  # If this many tags come first and none is a feature, the settings are wrong.


class MqttInput(Bridge):
    def __init__(self, name: str, own: InputSettings, plan: Plan) -> None:
        need("paho", "mqtt")
        from streamdet.bridges.broker import Broker

        super().__init__(name, plan.folder, credentials := Credentials(own, plan.folder))
        client_id = own.client_id or plan.client_id(own.topic)
        self._broker = Broker(own.endpoint, credentials, own.mqtt_version, client_id)
        self._payloads, self._features = Payloads(own, plan.settings, plan.features), plan.features
        self._joiner = _joiner(own, plan, self.reject) if own.joins else None
        self._sender: Sender | None = None
        self._last_t: dict[str, float] = {}  # Of each source's last sample, unless that was a repeat.
        self._heard_at = self._joined_at = time.monotonic()
        self._away_s = 0.0  # For how long no reading could come. The joiner's clock leaves that out.
        self._strangers: float = 0

    def close(self) -> None:
        self._broker.close()

    def step(self, client: Client) -> None:
        if not self._broker.connected:
            self.progress.session = "kept" if self._broker.connect(self._payloads.subscription) else "new"
            self._last_t.clear()
            self._away_s += time.monotonic() - self._heard_at
        messages = self._broker.receive(_WAIT_S)
        self.works()
        wall, now = time.time(), time.monotonic() - self._away_s
        samples = [sample for message in messages for sample in self._samples(message, wall, now)]
        if self._joiner and now >= self._joined_at + _WAIT_S:
            samples, self._joined_at = samples + self._joiner.due(wall, now), now
        began = time.monotonic()
        self._send(client, samples, any(message.dup for message in messages))
        self._broker.acknowledge(messages)
        self.progress.caught_up, self._heard_at = True, time.monotonic()
        self._away_s += self._heard_at - began

    def finish(self, client: Client) -> None:
        self._send(client, self._joiner.finish() if self._joiner else [], False)

    def _samples(self, message: MQTTMessage, wall: float, now: float) -> list[Reading]:
        if message.retain or not message.payload:  # An old reading, or the removal of one.
            return []
        try:
            readings = self._payloads.read(message.topic, message.payload, wall)
            self._strangers = -math.inf if readings else self._strangers + 1
            if self._strangers >= _STRANGERS:
                raise StreamdetError(
                    f"No tag so far is one of {quoted(self._features)}. Map them with `keys`."
                )
        except StreamdetError as error:
            self.reject(f"A message on {quoted([message.topic])} is refused. {error}")
            return []
        self.progress.messages += bool(readings)
        if self._joiner:
            return [sample for reading in readings for sample in self._joiner.add(reading, wall, now)]
        return readings

    def _send(self, client: Client, samples: list[Reading], resent: bool) -> None:
        """It waits for as long as the server lives."""
        self._sender = self._sender or client.sender(None, math.inf, lambda error: self.reject(str(error)))
        wall = time.time()
        for source, own in self._new(client, samples, resent).items():
            X, t = list(map(self._row, own)), [wall if sample.t is None else sample.t for sample in own]
            self._sender.send(*((X[0], source, t[0]) if len(own) == 1 else (X, source, t)))
        self._sender.flush()

    def _new(self, client: Client, samples: list[Reading], resent: bool) -> dict[str, list[Reading]]:
        """By source. A sample with its own time may be a repeat if the broker says so, or if that time goes back."""
        last_t, new, recorded = self._last_t, defaultdict(list), None
        if len(last_t) > 2 * MAX_SOURCES:
            last_t.clear()
        for row, sample in enumerate(samples):
            if sample.t is not None:
                if resent or sample.t < last_t.get(sample.source, math.inf):
                    recorded = self._recorded(client, samples) if recorded is None else recorded
                    if recorded[row]:
                        last_t.pop(sample.source, None)
                        continue
                last_t[sample.source] = sample.t
            new[sample.source].append(sample)
        return new

    def _recorded(self, client: Client, samples: list[Reading]) -> Mask:
        t = [math.nan if sample.t is None else sample.t for sample in samples]
        while True:
            with suppress(Unreachable):
                return client.recorded(
                    list(map(self._row, samples)), [sample.source for sample in samples], t
                )
            time.sleep(_WAIT_S)

    def _row(self, sample: Reading) -> list[float]:
        if len(sample.values) == len(self._features):
            return sample.values
        known = dict(zip(sample.columns, sample.values, strict=True))
        return [known.get(column, math.nan) for column in range(len(self._features))]


def _joiner(own: InputSettings, plan: Plan, reject: Callable[[str], None]) -> Joiner:
    period_s = own.period_s or max(round(plan.period_s or 1.0, 3), 0.001)
    hold_s = own.hold_s or plan.settings.data.hold or _HELD_PERIODS * period_s
    if hold_s > _MOST_HELD_PERIODS * period_s:
        raise StreamdetError(f"`hold_s` is more than {_MOST_HELD_PERIODS:,} times `period_s`. Shorten it.")
    return Joiner(len(plan.features), period_s, hold_s, own.wait_s, reject)
