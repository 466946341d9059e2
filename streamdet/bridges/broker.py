"""A connection to an MQTT broker. Its owner's thread drives it, and every failure is raised with its remedy."""

import os
import select
import socket
import time
from contextlib import suppress
from typing import Any, cast

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from streamdet.bridges.credentials import Credentials
from streamdet.bridges.sink import Refused
from streamdet.errors import StreamdetError
from streamdet.model.connectors import Secret

_BATCH, _BATCH_BYTES = 1000, 1 << 22
_SESSION_S = 30 * 86_400
_KEEPALIVE_S, _GOODBYE_S = 30, 1.0
_LOGIN = "Check `username` and `password`, and what the broker lets that user do."
_REMEDIES = {
    "Not authorized": _LOGIN,
    "Bad user name or password": _LOGIN,
    "Unsupported protocol version": "Set mqtt_version = 3.",
    "Session taken over": "Another client has the same `client_id`. Give each its own.",
}


class Broker:
    def __init__(
        self,
        address: str | Secret,
        credentials: Credentials,
        version: int,
        client_id: str,
        timeout_s: float = 10,
    ) -> None:
        self._url, where = credentials.url(address, "mqtt", "mqtts")
        self._tls = credentials.tls(self._url.scheme == "mqtts")
        self._credentials, self._id = credentials, client_id
        self._v5, self._timeout_s = version == 5, timeout_s
        self._name, self._client = f"the broker at {where}", cast(paho.Client, None)
        self._answers: list[ReasonCode] = []
        self._messages: list[paho.MQTTMessage] = []

    @property
    def connected(self) -> bool:
        return bool(self._client)

    def connect(self, subscription: str | None = None) -> bool:
        """With a subscription, the broker is asked to keep its messages while we are away. Return whether it did."""
        self.close()
        lasting = subscription is not None
        client = self._client = paho.Client(
            CallbackAPIVersion.VERSION2,
            self._id,
            clean_session=None if self._v5 else not lasting,
            protocol=paho.MQTTv5 if self._v5 else paho.MQTTv311,
            manual_ack=True,
        )
        answers, messages = self._answers, self._messages = [], []
        kept = False

        def connected(
            _client: object, _data: object, flags: paho.ConnectFlags, reason: ReasonCode, _more: object
        ) -> None:
            nonlocal kept
            kept = flags.session_present
            answers.append(reason)

        client.on_connect = connected
        client.on_publish = lambda _client, _data, _id, reason, _more: answers.append(reason)
        client.on_subscribe = lambda _client, _data, _id, reasons, _more: answers.extend(reasons)
        client.on_disconnect = lambda _client, _data, _flags, reason, _more: answers.append(reason)

        def heard(_client: object, _data: object, message: paho.MQTTMessage) -> None:
            message.properties = None  # They are hundreds of objects, which are slow to free later.
            messages.append(message)

        client.on_message = heard
        client.connect_timeout = self._timeout_s
        if self._credentials.username:
            client.username_pw_set(self._credentials.username, self._credentials.password or None)
        if self._tls:
            client.tls_set_context(self._tls)
        session: dict[str, Any] = {}
        if self._v5 and lasting:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.ReceiveMaximum = _SESSION_S, _BATCH
            session = {"clean_start": False, "properties": properties}
        host, port = str(self._url.hostname), self._url.port or (8883 if self._tls else 1883)
        try:
            client.connect(host, port, _KEEPALIVE_S, **session)
            self._socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            self.close()
            raise self._credentials.unreachable(self._name, error) from None
        self._await("the connection")
        if subscription is not None:
            client.subscribe(subscription, qos=1)
            self._await(f'the subscription to "{subscription}"')
        return kept

    def close(self) -> None:
        """Hanging up on unread messages would reset the link, and lose our last acknowledgements with it."""
        client, self._client = self._client, cast(paho.Client, None)
        if client and (link := client.socket()):
            with socket.socket(fileno=os.dup(link.fileno())) as twin, suppress(OSError):
                client.disconnect()
                deadline = time.monotonic() + _GOODBYE_S
                while (
                    select.select([twin], [], [], _GOODBYE_S)[0]
                    and twin.recv(1 << 16)
                    and time.monotonic() < deadline
                ):
                    pass

    def receive(self, timeout_s: float) -> list[paho.MQTTMessage]:
        """Whatever has come. Acknowledge all of it before the next call."""
        self._exchange(0 if self._messages else timeout_s)
        messages = self._messages.copy()
        self._messages.clear()
        return messages

    def acknowledge(self, messages: list[paho.MQTTMessage]) -> None:
        if messages:
            self._cork(True)  # paho writes each alone, and the system can send them together.
            for message in messages:
                self._client.ack(message.mid, message.qos)
            self._cork(False)

    def _cork(self, on: bool) -> None:
        if link := self._socket():
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, on)

    def publish(self, topic: str, payload: bytes) -> None:
        """Return once the broker has it. paho's own queue has no bound, so it never holds more than this."""
        self._client.publish(topic, payload, qos=1)
        self._await(f'a message on "{topic}"')

    def _await(self, what: str) -> None:
        deadline = time.monotonic() + self._timeout_s
        while not self._answers:
            if time.monotonic() > deadline:
                raise self._failure(
                    f"did not answer {what} in {self._timeout_s:g} s. Check its port and its load."
                )
            self._exchange(0.1, what)
        if (reason := self._answers.pop(0)).is_failure:
            raise Refused(str(self._refusal(what, reason)))

    def _exchange(self, timeout_s: float, what: str = "the connection") -> None:
        client = self._client
        if link := self._socket():
            select.select([link], [link] * client.want_write(), [], timeout_s)
        size = 0
        while True:  # paho reads one packet a call. A backlog may stand before the answer that is awaited.
            count, failed = len(self._messages), client.loop_read()
            if failed or not count < len(self._messages) < _BATCH:
                break
            if (size := size + len(self._messages[-1].payload)) > _BATCH_BYTES:
                break
        if failed or client.loop_write() or client.loop_misc():
            if self._answers and str(self._answers[0]) != "Unspecified error" and self._answers[0].is_failure:
                raise self._refusal(what, self._answers[0])
            raise self._failure(
                "closed the connection. If it is running, check whether that port uses TLS or asks for a "
                "`cert_file`, and that no other client has the same `client_id`."
            )

    def _socket(self) -> socket.socket:
        return cast(socket.socket, self._client.socket())

    def _refusal(self, what: str, reason: ReasonCode) -> StreamdetError:
        return self._failure(
            f"refused {what}: {reason}. {_REMEDIES.get(str(reason), 'Its log may say more.')}"
        )

    def _failure(self, words: str) -> StreamdetError:
        self.close()
        return StreamdetError(f"T{self._name[1:]} {words}")
