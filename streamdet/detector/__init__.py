"""The detector itself. It is given its storage and the time, and returns effects; it does no I/O."""
