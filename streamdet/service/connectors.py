"""How each MQTT input and each output is doing, by its own reports. One that stops reporting falls behind."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from streamdet.errors import StreamdetError
from streamdet.folder.outbox import Output
from streamdet.model.connectors import named_inputs, named_outputs
from streamdet.model.replies import ConnectorStatus, Place, Progress, Trouble
from streamdet.text import duration

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_BEHIND_S = 30.0
_REJECTED_S = 600.0  # For how long a bad payload or a lost session is a trouble.
_FORGOTTEN = (
    "had no session at its broker any more, so whatever was published while it was away is lost. "
    "Have the broker save its sessions, and set `client_id` if the detector's folder moves."
)


@dataclass
class _State:
    kind: str
    key: str | None  # Under which an output's place is stored.
    caught_up_at: float
    reported: bool = False
    error: str | None = None
    messages: int = 0
    rejected: int = 0
    rejection: str | None = None
    rejected_at: float = 0.0
    forgotten_at: float = -math.inf  # When its broker was found to have lost its session.


class Connectors:
    """Empty until a server calls `start`."""

    def __init__(self, detector: Detector) -> None:
        self._detector, self._log = detector, detector.store.outbox
        self._states: dict[str, _State] = {}
        self._outputs: dict[str, Output] = {}

    def start(self) -> None:
        """An edited output looks like a new one. So a new one takes the place of any removed one of its kind."""
        settings, now = self._detector.store.settings, self._detector.clock.monotonic()
        inputs, outputs = named_inputs(settings.inputs), named_outputs(settings.outputs)
        self._states = {name: _State("mqtt", None, now) for name, own in inputs.items() if own.is_mqtt}
        self._states |= {name: _State(own.kind, _key(own), now) for name, own in outputs.items()}
        stored, kinds = self._log.outputs(), {_key(own): own.kind for own in outputs.values()}
        for key, kind in kinds.items():
            gone = [own.place for old, own in stored.items() if old not in kinds and own.kind == kind]
            place = min(gone, default=self._detector.outbox.end())
            self._outputs[key] = stored.get(key, Output(kind, place))
        if self._outputs != stored:
            self._log.set_outputs(self._outputs)

    def report(self, name: str, progress: Progress) -> Place | None:
        """Return an output's place."""
        if not (state := self._states.get(name)):
            raise StreamdetError(f'This server has no input or output "{name}".', "no_match")
        detector, now = self._detector, self._detector.clock.monotonic()
        if progress.error and not state.error:
            detector.tell("connector", f"{_subject(name, state)} is down. {progress.error}", connector=name)
        elif state.error and not progress.error:
            detector.tell("connector", f"{_subject(name, state)} works again.", connector=name)
        state.reported, state.error = True, progress.error
        state.messages += progress.messages
        state.caught_up_at = now if progress.caught_up else state.caught_up_at
        if progress.rejected:
            state.rejected += progress.rejected
            state.rejection, state.rejected_at = progress.rejection, now
            if state.key is None:
                detector.host.on_rejected(f"{_subject(name, state)}: {progress.rejection}", progress.rejected)
        if progress.session:
            detector.chore(partial(self._subscribed, name, progress.session == "new"))
        if state.key is None:
            return None
        if progress.place and progress.place != self._outputs[state.key].place:
            self._outputs[state.key] = Output(state.kind, progress.place)
            detector.chore(lambda: self._log.set_outputs(self._outputs))
        return self._outputs[state.key].place

    def _subscribed(self, name: str, afresh: bool) -> None:
        own, state = named_inputs(self._detector.store.settings.inputs)[name], self._states[name]
        if self._log.has_subscribed(_key([own.endpoint, own.topic, own.client_id])) and afresh:
            state.forgotten_at = self._detector.clock.monotonic()
            self._detector.tell("connector", f"{_subject(name, state)} {_FORGOTTEN}", connector=name)

    def status(self) -> list[ConnectorStatus]:
        now = self._detector.clock.monotonic()
        return [
            ConnectorStatus(
                name=name,
                kind=state.kind,
                direction="output" if state.key else "input",
                up=state.reported and not state.error and now - state.caught_up_at < _BEHIND_S,
                error=state.error,
                messages=state.messages,
                rejected=state.rejected,
                rejection=state.rejection,
                waiting=self._log.waiting(self._outputs[state.key].place) if state.key else None,
                behind_s=now - state.caught_up_at,
            )
            for name, state in self._states.items()
        ]

    def troubles(self) -> Iterator[Trouble]:
        now = self._detector.clock.monotonic()
        for name, state in self._states.items():
            found, kind = [], "output" if state.key else "input"
            if state.error:
                found.append(f"is down. {state.error}")
            elif (behind_s := now - state.caught_up_at) >= _BEHIND_S:
                found.append(f"has not caught up for {duration(behind_s)}. Check the other end, and the log.")
            if state.rejected and now - state.rejected_at < _REJECTED_S:
                found.append(f"has had {state.rejected:,} messages rejected. The last: {state.rejection}")
            if now - state.forgotten_at < _REJECTED_S:
                found.append(_FORGOTTEN)
            for words in found:
                yield Trouble(kind=kind, source=None, message=f"{_subject(name, state)} {words}")


def _key(settings: object) -> str:
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()


def _subject(name: str, state: _State) -> str:
    return f'The output "{name}"' if state.key else f"MQTT {name}"
