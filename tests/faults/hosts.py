"""Ways to run a detector for a while, for the tests of what outlasts that."""

from contextlib import contextmanager

import streamdet
from tests.support import Server


@contextmanager
def running(path):
    """In this process, which is quicker, unless this is a release that cannot."""
    if hasattr(streamdet, "open"):
        with streamdet.open(path) as detector:
            yield detector
    else:
        with Server(path) as server:
            yield server.client
            server.stop()
