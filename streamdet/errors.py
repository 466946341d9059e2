"""Mistakes that a user can mend. Each says what was found, where, and what to try."""


class StreamdetError(Exception):
    """The base of every such mistake. `code` names its kind on the wire."""

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code

    def detached(self) -> StreamdetError:
        """A copy to keep. The original's traceback would keep every frame's variables alive with it."""
        return StreamdetError(str(self), self.code)


class NotEnoughData(StreamdetError):
    """The labelled rows cannot support what was asked for; the message says how many would."""


class PluginError(StreamdetError):
    """A density is missing, or broke its contract."""
