"""A detector is a folder: its settings, its store and its history. Nothing in it can run as code."""
