"""The console on 5,000 simulated sources with 200,000 alarms: how soon each view answers, and what viewers cost."""

import itertools
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec
import numpy as np

import streamdet
from benchmarks.harness import Row, medians
from benchmarks.rig import Pipe, detector, feed, product
from benchmarks.server import singles

SOURCES, ALARMS, D = 5000, 200_000, 16
_ROUNDS, _APART, _OPEN = 4, 12, 100
_WINDOW_S, _EVERY_S = 10.0, 2.0  # A window holds one reading of the whole fleet. A page asks that often.


def fill(path):
    """Each source raises and clears its share of the alarms. Return the id of an old one, and of a new one."""
    each = ALARMS // SOURCES // _ROUNDS
    X = feed(each * _APART, D)
    X[::_APART] += 6 / np.sqrt(D)
    times = time.time() - 86_400 + np.arange(_ROUNDS * len(X)).reshape(_ROUNDS, -1) * 60.0
    with streamdet.connect(path, timeout_s=60) as client:
        with client.sender() as sender:
            for t, source in itertools.product(times, range(SOURCES)):
                sender.send(X, f"sensor {source}", t)
            for source in range(_OPEN):
                sender.send(X[:1], f"idle {source}")
        while client.status()["open_alarm_count"] != _OPEN:
            time.sleep(0.5)
        return client.alarms(0, 1)[0]["id"], client.alarms(most=2 * _OPEN)[0]["id"]


def took(url):
    began = time.perf_counter()
    with closing(HTTPConnection((parts := urlsplit(url)).netloc)) as connection:
        connection.request("GET", f"{parts.path}?{parts.query}")
        reply = connection.getresponse()
        assert reply.status == 200 and reply.read(), url
    return time.perf_counter() - began


def view(urls, seconds):
    """In a process of its own: a viewer of each. Return the longest that any waited."""

    def follow(url, delay_s):
        time.sleep(delay_s)
        waits = []
        while time.monotonic() < until:
            waits.append(took(url))
            time.sleep(_EVERY_S)
        return max(waits)

    until = time.monotonic() + seconds
    with ThreadPoolExecutor(len(urls)) as threads:
        return max(threads.map(follow, urls, np.linspace(0, _EVERY_S, len(urls), endpoint=False)))


def run():
    with ExitStack() as stack:
        path = stack.enter_context(detector(D))
        settings = msgspec.toml.decode((path / "streamdet.toml").read_bytes())
        settings["storage"] = {"alarms": 3 * ALARMS}  # It counts raises and clears.
        settings["server"] = {"silence_s": 86_400}
        (path / "streamdet.toml").write_bytes(msgspec.toml.encode(settings))
        endpoints = stack.enter_context(product(path, "--http", "127.0.0.1:0"))
        old, new = fill(path)
        views = {
            "the overview": "",
            "all alarms": "alarms",
            "alarms, by a filter that none passes": "alarms?kind=none&verdict=none",
            "a new alarm": f"alarm?id={new}",
            "an archived alarm": f"alarm?id={old}",
            "all sources, by name": "sources?order=name",
            "sources, by a misspelt name": "sources?q=snesor+4321",
            "a source": "?source=sensor+7",
            "a source's whole history": "?source=sensor+4321&last=4000000000",
            "the versions": "versions",
        }
        urls = [endpoints["http"] + query for query in views.values()]
        for name, url in zip(views, urls, strict=True):
            yield Row(f"The console's first view of {name}", "a second", took(url), 1.0, must=1, cost=True)

        frames = singles(feed(200_000, D), SOURCES)
        pipe = stack.enter_context(Pipe(endpoints, frames[0], True))
        viewers, waits = stack.enter_context(multiprocessing.get_context("spawn").Pool(1)), []
        viewers.apply(took, urls[:1])

        def rate():
            began, sent = time.perf_counter(), 0
            while time.perf_counter() - began < _WINDOW_S:
                pipe.rate(frames)
                sent += len(frames)
            return sent / (time.perf_counter() - began)

        def watched():
            viewing = viewers.apply_async(view, (urls, _WINDOW_S))
            found = rate()
            waits.append(viewing.get())
            return found

        rates = medians({"watched": watched, "alone": rate}, passes=11)
        work = "One sample a message from 5,000 sources, with a viewer of each of those ten"
        yield Row(work, "the same without", rates["watched"], rates["alone"], "samples/s", must=0.95)
        yield Row("The slowest of their views, at that speed", "a second", max(waits), 1.0, must=1, cost=True)
