"""Mistakes that a user can mend. Each says what was found, where, and what to try."""


class StreamdetError(Exception):
    """The base of every such mistake. `code` names its kind on the wire."""

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code


class NotEnoughData(StreamdetError):
    """The labelled rows cannot support what was asked for; the message says how many would."""


class PluginError(StreamdetError):
    """A density is missing, or broke its contract."""
