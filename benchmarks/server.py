"""The server beside hand-written pyzmq loops, from ingest to publish."""

from contextlib import ExitStack
from functools import partial

import msgpack
import numpy as np

from benchmarks.harness import Row, medians
from benchmarks.rig import Pipe, detector, feed, peer, product

PEERS = {
    "numpy": "a loop around numpy",
    "river": "a loop around River",
    "sklearn": "a loop around scikit-learn",
}


def singles(X, sources=8, n=None):
    rows = X.tolist()
    return [
        msgpack.packb({"x": rows[i % len(rows)], "source": f"sensor {i % sources}", "seq": i // sources})
        for i in range(n or len(rows))
    ]


def blocks(X, rows=1024, repeats=1):
    d = X.shape[1]
    return [
        msgpack.packb(
            {"x": x.tobytes(), "dtype": "f4", "features": d, "source": f"sensor {i % 8}", "seq": i // 8}
        )
        for i, x in enumerate(X.astype("<f4").reshape(-1, rows, d))
    ] * repeats


def against(work, frames, peers, d=16, each=1, must=None, goal=None, peer_share=1.0):
    """A slow peer is sent only `peer_share` of the frames."""
    with ExitStack() as stack:
        ours = stack.enter_context(product(stack.enter_context(detector(d))))
        measures = {"": partial(stack.enter_context(Pipe(ours, frames[0], True)).rate, frames, each)}
        for name in peers:
            pipe = stack.enter_context(Pipe(stack.enter_context(peer(name, d)), frames[0], False))
            measures[name] = partial(pipe.rate, frames[: int(peer_share * len(frames))], each)
        rates = medians(measures)
    best = max(peers, key=rates.__getitem__)
    return Row(work, PEERS[best], rates[""], rates[best], "samples/s", must, goal)


def run():
    quiet = singles(feed(200_000, 16))
    yield against("One sample a message, 16 features, 8 sources", quiet, ["numpy", "river"], must=3, goal=4)
    yield against("The same", quiet, ["sklearn"], peer_share=0.03)
    bulk = blocks(feed(1024 * 512, 16), repeats=8)
    yield against("1,024 float32 samples a message, quiet", bulk, ["sklearn"], each=1024, must=2.5, goal=3.5)
    for share in (0.01, 1.0):
        alarming = f"{share:.0%} of samples alarm"
        yield against(f"One sample a message, {alarming}", singles(feed(200_000, 16, share)), ["numpy"])
        bulk = blocks(feed(1024 * 512, 16, share), repeats=2)
        bounds = {"must": 1.5, "goal": 2.5} if share < 1 else {}
        yield against(f"1,024 samples a message, {alarming}", bulk, ["sklearn"], each=1024, **bounds)
    for d, n in ((2, 200_000), (1000, 5000)):
        yield against(f"One sample a message, {d:,} features", singles(feed(n, d)), ["numpy"], d)
    rounded = blocks(np.round(feed(1024 * 512, 16)), repeats=8)
    yield against("1,024 samples a message, quiet, whole numbers", rounded, ["sklearn"], each=1024)
