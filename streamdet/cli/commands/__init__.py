"""Each subcommand is a click command of its own name. Those on one subject share a module."""
