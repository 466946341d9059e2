"""A detector's methods in Python: on a server through `connect`, or in this process through `open`."""
