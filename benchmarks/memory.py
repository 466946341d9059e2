"""The server with memory, beside the same server without."""

from contextlib import ExitStack
from functools import partial

from benchmarks.harness import Row, medians
from benchmarks.rig import Pipe, detector, feed, product
from benchmarks.server import blocks, singles


def beside_plain(work, frames, each=1, must=None, **method):
    with ExitStack() as stack:
        measures = {}
        for memory in (0, 10):
            server = stack.enter_context(product(stack.enter_context(detector(memory=memory, **method))))
            measures[memory] = partial(stack.enter_context(Pipe(server, frames[0], True)).rate, frames, each)
        rates = medians(measures)
    return Row(work, "the same without memory", rates[10], rates[0], "samples/s", must)


def run():
    each, bulk = singles(feed(200_000, 16), sources=1000), blocks(feed(1024 * 512, 16), repeats=8)
    yield beside_plain("Memory 10: one sample a message, 1,000 sources", each, must=0.7)
    yield beside_plain("Memory 10: 1,024 samples a message", bulk, 1024, must=0.7)
    alarming = singles(feed(200_000, 16, 0.01), sources=1000)
    yield beside_plain("Memory 10: one sample a message, 1,000 sources, 1% alarming", alarming)
    for density in ("qda", "novelty"):
        yield beside_plain(
            f"Memory 10, {density}: one sample a message, 1,000 sources", each, density=density
        )
        yield beside_plain(f"Memory 10, {density}: 1,024 a message", bulk[:1024], 1024, density=density)
