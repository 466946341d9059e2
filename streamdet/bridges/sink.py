"""What an output's other end must do."""

from streamdet.bridges.bridge import LONGEST_RETRY_S
from streamdet.errors import StreamdetError
from streamdet.model.events import Alarm, Event


class Refused(StreamdetError):
    """The receiver works, and rejects this message. An event is then passed over, but an alarm is tried again."""


class Sink:
    """Each method raises `StreamdetError` if the other end has not taken it."""

    holding = False  # Whether it has been given something that it has not sent.
    wants_firing = False  # Whether the next `settle` is to be given the open alarms.
    longest_retry_s = LONGEST_RETRY_S

    def alarm(self, alarm: Alarm) -> None:
        raise NotImplementedError

    def event(self, event: Event) -> None:
        raise NotImplementedError

    def settle(self, firing: list[Alarm] | None) -> None:
        """Called several times a second while nothing more waits."""

    def test(self, raised: Alarm, cleared: Alarm) -> None:
        self.alarm(raised)
        self.alarm(cleared)

    def close(self) -> None: ...
