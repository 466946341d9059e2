"""Messages to and from bytes, and the keys that guard them. docs/protocol.md is the specification."""
