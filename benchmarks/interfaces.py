"""The other ways in, each beside the plainest: forms of message, keys, the client, labels and the console."""

import json
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack
from functools import partial

import msgpack
import numpy as np

import streamdet
from benchmarks.harness import Row, medians, race, seconds
from benchmarks.rig import FREE, Pipe, detector, feed, labelled, product
from benchmarks.server import blocks, singles
from streamdet.wire.keys import read_key

PLAIN = "lists by msgpack on ingest"


def streamdet_command(*words):
    subprocess.run([sys.executable, "-m", "streamdet", *map(str, words)], check=True, capture_output=True)


def forms(stack, plain, X, frames):
    names = [f"feature{j}" for j in range(X.shape[1])]
    messages = [msgpack.unpackb(frame) for frame in frames]
    maps = [msgpack.packb(m | {"x": dict(zip(names, m["x"], strict=True))}) for m in messages]
    texts = [json.dumps(message).encode() for message in messages]

    other = stack.enter_context(detector())
    with (other / "streamdet.toml").open("a") as settings:
        settings.write(f'\n[[inputs]]\nendpoint = "{FREE}"\nformat = "json"\n')
    as_json = stack.enter_context(Pipe(stack.enter_context(product(other)), texts[0], True, "input 1"))
    keyed = stack.enter_context(detector())
    streamdet_command("keys", "create", keyed, "k", "--role", "send,read", "--out", keyed.parent / "k.key")
    endpoints = stack.enter_context(product(keyed, "--keys"))
    curve = stack.enter_context(Pipe(endpoints, frames[0], True, key=read_key(keyed.parent / "k.key")))

    bulk = blocks(feed(1024 * 256, 16), repeats=2)
    rates = medians(
        {
            PLAIN: partial(plain.rate, frames),
            "as maps": partial(plain.rate, maps),
            "as JSON": partial(as_json.rate, texts),
            "with CURVE": partial(curve.rate, frames),
            "bulk": partial(plain.rate, bulk, 1024),
            "bulk with CURVE": partial(curve.rate, bulk, 1024),
        }
    )
    for form in ("as maps", "as JSON", "with CURVE"):
        yield Row(f"One sample a message, {form}", PLAIN, rates[form], rates[PLAIN], "samples/s")
    yield Row(
        "1,024 samples a message, with CURVE", "without", rates["bulk with CURVE"], rates["bulk"], "samples/s"
    )


def sender(client, plain, X, frames):
    def rate(pieces):
        began = time.perf_counter()
        with client.sender() as stream:
            for piece in pieces:
                stream.send(piece, "sensor")
        return sum(np.size(piece) for piece in pieces) / X.shape[1] / (time.perf_counter() - began)

    wide = feed(1024 * 512, 16).astype(np.float32)
    rates = medians(
        {
            PLAIN: partial(plain.rate, frames),
            "one": partial(rate, X),
            "bulk": partial(plain.rate, blocks(wide), 1024),
            "many": partial(rate, wide.reshape(-1, 1024, 16)),
        }
    )
    work = "The lossless sender, one sample a call"
    yield Row(work, PLAIN, rates["one"], rates[PLAIN], "samples/s", must=0.3, goal=0.5)
    yield Row(
        "The lossless sender, 1,024 a call", "the same on ingest", rates["many"], rates["bulk"], "samples/s"
    )


def labels(client):
    X, y = labelled(100_000, 16, seed=3)
    t = 1.7e9 + np.arange(len(X))
    client.score(X, "labelled", t)
    flips = iter(range(10**9))
    times = medians(
        {
            "One row": seconds(lambda: client.label(X[-1], 0, "labelled", t[-1]), 0.2),
            "10,000 rows": seconds(lambda: client.label(X[-10_000:], y[-10_000:], "labelled")),
            "An interval of 10,000": seconds(
                lambda: client.label_interval(t[0], t[9999], next(flips) % 2, "labelled")
            ),
            "score": seconds(lambda: client.score(X[:10_000], "scored")),
        }
    )
    for what in list(times)[:3]:
        yield Row(
            f"{what} labelled, with a full history", "scoring 10,000", times[what], times["score"], cost=True
        )


def watched(stack, frames):
    path = stack.enter_context(detector(n=200_000, share=0.5))
    endpoints = stack.enter_context(product(path, "--http", "127.0.0.1:0"))
    pipe = stack.enter_context(Pipe(endpoints, frames[0], True))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def while_watched():
        done = threading.Event()

        def watch():  # More often than the page or any scraper does.
            while not done.is_set():
                for page in ("", "metrics"):
                    opener.open(endpoints["http"] + page).read()
                done.wait(0.5)

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            return pipe.rate(frames)
        finally:
            done.set()
            thread.join()

    rates = medians({"watched": while_watched, "alone": partial(pipe.rate, frames)}, passes=9)
    work = "One sample a message, with the console and metrics being read"
    yield Row(work, "the same without", rates["watched"], rates["alone"], "samples/s", must=0.9)


def starting():
    importing = [sys.executable, "-c", "from sklearn.discriminant_analysis import LinearDiscriminantAnalysis"]
    peers = {"importing scikit-learn's LDA": partial(subprocess.run, importing, check=True)}
    with detector(n=200_000, share=0.5) as path:

        def serve():
            with product(path):
                pass

        yield race("`streamdet --help`", partial(streamdet_command, "--help"), peers, must=2, goal=5)
        status = partial(streamdet_command, "status", path)
        yield race("`streamdet status`, full buffer, no server", status, peers, must=2, goal=5)
        with product(path):
            yield race("`streamdet status`, full buffer, serving", status, peers, must=2, goal=5)
        yield race("Starting the server with a full buffer", serve, peers)


def run():
    yield from starting()
    X = feed(100_000, 16)
    frames = singles(X)
    with ExitStack() as stack:
        plain = stack.enter_context(
            Pipe(stack.enter_context(product(stack.enter_context(detector()))), frames[0], True)
        )
        # Another, or the client's decisions would reach that pipe too.
        path = stack.enter_context(detector())
        stack.enter_context(product(path))
        client = stack.enter_context(streamdet.connect(path))
        yield from forms(stack, plain, X, frames)
        yield from sender(client, plain, X, frames)
        yield from labels(client)
    with ExitStack() as stack:
        yield from watched(stack, singles(X, n=1_500_000))
