"""Talks to a running server. Every wait has a time-out, and every error names its likely cause."""

from streamdet.client.client import Client, connect
from streamdet.client.control import BufferRows, Control, Receipt
from streamdet.client.sender import Decisions, Sender
from streamdet.client.subscription import Subscription

__all__ = ["BufferRows", "Client", "Control", "Decisions", "Receipt", "Sender", "Subscription", "connect"]
