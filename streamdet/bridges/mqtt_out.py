"""Publishes alarms and events to an MQTT broker, as JSON."""

import os
import re
from urllib.parse import quote

import msgspec

from streamdet.bridges.credentials import Credentials
from streamdet.bridges.plan import Plan, need
from streamdet.bridges.sink import Refused, Sink
from streamdet.errors import StreamdetError
from streamdet.model.connectors import OutputSettings
from streamdet.model.events import Alarm, Event


class MqttOutput(Sink):
    def __init__(self, own: OutputSettings, credentials: Credentials, plan: Plan) -> None:
        need("paho", "mqtt")
        from streamdet.bridges.broker import Broker

        for topic in own.topic, own.event_topic:
            if not topic.isprintable() or not re.fullmatch(r"([^+#{}]|\{source\})+", topic):
                raise StreamdetError(f'"{topic}" is not a topic to publish on, such as "alarms/{{source}}".')
        client_id = plan.client_id(os.urandom(8))
        self._own = own
        self._broker = Broker(own.url, credentials, own.mqtt_version, client_id, own.timeout_s)

    def alarm(self, alarm: Alarm) -> None:
        self._publish(self._own.topic, alarm)

    def event(self, event: Event) -> None:
        self._publish(self._own.event_topic, event)

    def settle(self, firing: list[Alarm] | None) -> None:
        self._connect()
        self._broker.receive(0)  # It keeps the connection alive.

    def close(self) -> None:
        self._broker.close()

    def _connect(self) -> None:
        try:
            if not self._broker.connected:
                self._broker.connect()
        except Refused as error:  # The login was refused, and not one message, so nothing is passed over.
            raise error.detached() from None

    def _publish(self, topic: str, message: Alarm | Event) -> None:
        """A name stays one level of the topic. A broker hangs up on a wildcard or a control character."""
        level = "".join(
            c if c.isprintable() and c not in "/+#$%" else quote(c, safe="")
            for c in message.get("source", "")
        )
        self._connect()
        self._broker.publish(topic.replace("{source}", level or "-"), msgspec.json.encode(message))
