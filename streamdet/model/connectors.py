"""The settings of inputs and outputs. A secret is named here, and its value never is."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from streamdet.model.limits import MAX_NAME_LENGTH
from streamdet.model.section import Positive, Section

type Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]
type Key = Annotated[str, msgspec.Meta(min_length=1)]

_FOR_ZEROMQ = {"socket", "connect", "format", "dtype", "insecure"}
_FOR_ANY_INPUT = {"endpoint", "source", "topic"}
_LOGIN = {"username", "password", "ca_file", "cert_file", "key_file"}
_FOR_OUTPUT = {
    "webhook": {*_LOGIN, "headers", "timeout_s"},
    "alertmanager": {*_LOGIN, "headers", "timeout_s"},
    "mqtt": {*_LOGIN, "topic", "event_topic", "mqtt_version", "timeout_s"},
    "apprise": {"group_s"},
}


class Secret(Section, frozen=True):
    env: str = ""
    file: str = ""

    def __post_init__(self) -> None:
        if bool(self.env) == bool(self.file):
            raise ValueError('a secret is either { env = "NAME" } or { file = "PATH" }')


class Login(Section, frozen=True, kw_only=True):
    """Paths are relative to the detector's folder."""

    username: str | Secret = ""
    password: str | Secret = ""
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""

    def __post_init__(self) -> None:
        if self.password and isinstance(self.password, str):
            raise ValueError(
                'a password cannot be kept in the settings. Write password = { env = "NAME" } or { file = "PATH" }'
            )
        if self.password and not self.username:
            raise ValueError("a password needs a `username`")
        if self.key_file and not self.cert_file:
            raise ValueError("a `key_file` needs its `cert_file`")

    def given(self) -> set[str]:
        """The keys that are not at their defaults."""
        return set(msgspec.to_builtins(self))


class InputSettings(Login, frozen=True):
    endpoint: str
    socket: Literal["pull", "sub"] = "pull"
    connect: bool = False
    format: Literal["msgpack", "json", "raw"] = "msgpack"
    dtype: Literal["f4", "f8"] = "f4"
    source: Name = ""
    topic: str = ""
    insecure: bool = False

    # For MQTT.
    client_id: str = ""
    keys: dict[str, Key] = msgspec.field(default_factory=dict)  # Each feature's key in the payload, or tag.
    mqtt_version: Literal[3, 5] = 5
    time_key: Key | bool = True  # True looks for a usual one, and False takes the time of arrival.
    source_key: str = ""
    period_s: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)] | None = None
    hold_s: Positive | None = None
    wait_s: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        extra = self.given() - _FOR_ANY_INPUT
        if wrong := extra & _FOR_ZEROMQ if self.is_mqtt else extra - _FOR_ZEROMQ:
            raise ValueError(f"`{min(wrong)}` is not for {'an MQTT' if self.is_mqtt else 'a ZeroMQ'} input")
        if (wrong := extra & {"hold_s", "wait_s"}) and not self.joins:
            raise ValueError(
                f"`{min(wrong)}` is for joining, which needs {{feature}} in the topic or a `period_s`"
            )

    @property
    def is_mqtt(self) -> bool:
        return self.endpoint.lower().startswith(("mqtt://", "mqtts://"))

    @property
    def joins(self) -> bool:
        return "{feature}" in self.topic or self.period_s is not None


class OutputSettings(Login, frozen=True):
    kind: Literal["webhook", "alertmanager", "mqtt", "apprise"]
    url: str | Secret
    name: Name = ""
    events: bool = True
    headers: dict[str, str | Secret] = msgspec.field(default_factory=dict)
    topic: str = "streamdet/alarms"
    event_topic: str = "streamdet/events"
    mqtt_version: Literal[3, 5] = 5
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=600)] = 10.0
    group_s: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 120.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if wrong := self.given() - {"kind", "url", "name", "events"} - _FOR_OUTPUT[self.kind]:
            raise ValueError(f'`{min(wrong)}` is not for an output of the kind "{self.kind}"')


def named_inputs(inputs: Sequence[InputSettings]) -> dict[str, InputSettings]:
    return {f"input {number}": own for number, own in enumerate(inputs, 1)}


def named_outputs(outputs: Sequence[OutputSettings]) -> dict[str, OutputSettings]:
    """One without a name is called by its kind, and from the second on with a number."""
    named: dict[str, OutputSettings] = {}
    for index, own in enumerate(outputs):
        earlier = sum(other.kind == own.kind and not other.name for other in outputs[:index])
        name = own.name or (f"{own.kind} {earlier + 1}" if earlier else own.kind)
        if name in named or name.startswith("input ") or own in outputs[:index]:
            raise ValueError(f'the output "{name}" is there twice, or its name is taken')
        named[name] = own
    return named
