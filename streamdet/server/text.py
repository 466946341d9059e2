"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Control characters spelt out, so that users' text cannot drive a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
