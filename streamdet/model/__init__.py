"""The values that the parts share: settings, rows, versions, events and replies. None of them does any work."""
