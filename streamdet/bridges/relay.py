"""Takes the server's alarms and events to one output, in order. Its place moves only past what has been sent."""

from streamdet.bridges.bridge import Bridge
from streamdet.bridges.chat import Chat
from streamdet.bridges.credentials import Credentials
from streamdet.bridges.mqtt_out import MqttOutput
from streamdet.bridges.plan import Plan
from streamdet.bridges.posting import Alertmanager, Webhook
from streamdet.bridges.sink import Refused, Sink
from streamdet.client.client import Client
from streamdet.client.cursor import Cursor, notice
from streamdet.model.connectors import OutputSettings
from streamdet.model.events import Event
from streamdet.model.replies import Letter, Place
from streamdet.wire import control as ops

_PAGE, _WAIT_S = 200, 0.05
_SINKS = {"webhook": Webhook, "alertmanager": Alertmanager, "mqtt": MqttOutput, "apprise": Chat}


class Relay(Bridge):
    def __init__(self, name: str, own: OutputSettings, plan: Plan) -> None:
        super().__init__(name, plan.folder, credentials := Credentials(own, plan.folder))
        self.sink: Sink = _SINKS[own.kind](own, credentials, plan)
        self.longest_retry_s, self._events = self.sink.longest_retry_s, own.events
        self._place: Place | None = None  # Of the last letter that the sink was given.
        self._given = 0  # Since it last held nothing.

    def close(self) -> None:
        self.sink.close()

    def step(self, client: Client) -> None:
        if self._place is None:
            self._place = Place(*client.call(ops.Report(self.name, self.progress))["place"] or (0, 0))
        most = 1 if self.progress.error and not self.sink.holding else _PAGE
        reply = client.call(ops.Letters(self._place, most, self.sink.wants_firing))
        for letter in reply["letters"]:
            if self.stopping.is_set():
                return
            self._place = self._give(letter, self._place)
            self._note()
            self.report(client, now=letter is reply["letters"][-1] and not self.sink.holding)
        if len(reply["letters"]) < most:
            self.sink.settle(reply["firing"])
            self._note()
            self.progress.caught_up = True
            if not self.sink.holding:
                self.works()
            self.stopping.wait(_WAIT_S)

    def _give(self, letter: Letter, place: Place) -> Place:
        topic, message = letter["topic"], letter["message"]
        if letter["notice"]:
            items, after = [(topic, message)], place._replace(notice=letter["notice"])
            if lost := letter["notice"] - place.notice - 1:
                words = f"{lost:,} events are no longer stored. See storage.alarms."
                items.insert(0, notice("alarms_lost", words))
        else:
            items, after = list(Cursor(place.cursor).take(message)), place._replace(cursor=letter["cursor"])
            items = items[:-1] if topic == "shelved" else items
        for topic, message in items:
            if topic == "alarm":
                self.sink.alarm(message)
            elif not self._wants(message):
                continue
            else:
                try:
                    self.sink.event(message)
                except Refused as error:  # A receiver that knows only alarms must still get those.
                    self.reject(f"{error} That was an event. If it takes only alarms, set events = false.")
                    continue
            self._given += 1
        return after

    def _wants(self, event: Event) -> bool:
        """Never an event about this output itself, and always the news that alarms were lost."""
        return event.get("connector") != self.name and (self._events or event["kind"] == "alarms_lost")

    def _note(self) -> None:
        if not self.sink.holding:
            if self._given:
                self.works()
            self.progress.place = self._place
            self.progress.messages += self._given
            self._given = 0
