"""Reading pages back, and detectors to make them of."""

import csv
import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np

from tests.support import FEATURES, run, simulate

# Each with how it must read.
AWKWARD = {
    "<script>window.broken=1</script>": "<script>window.broken=1</script>",
    "</script></title><img src=x>": "</script></title><img src=x>",
    "=1+1": "=1+1",
    "a\"b'c&amp;#?%41\\": "a\"b'c&amp;#?%41\\",
    "two\nlines": "two\\nlines",
    "\x1b[31mred": "\\x1b[31mred",
}


def get(url, path="/", method="GET", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
    return reply


def cards(page):
    """Each section by its heading. Parsing it as XML shows that it is well formed."""
    sections = map(ElementTree.fromstring, re.findall("<section.*?</section>", page))
    return {section.findtext("h2"): section for section in sections}


def text_of(element):
    return "".join(element.itertext())


def rows_of(card):
    return [[text_of(cell) for cell in row] for row in card.findall(".//tbody/tr")]


def points(card, kind):
    [path] = card.findall(f".//path[@class='{kind}']")
    return np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path.get("d")), float)


def axis(card, which, warp=float):
    """From a position on the plot to the value that a reader would take from its tick labels."""
    ticks = card.findall(f".//text[@class='tick {'middle' if which == 'x' else 'end'}']")
    places = [float(tick.get(which)) - (4 if which == "y" else 0) for tick in ticks]
    labels = [tick.text.replace("\N{MINUS SIGN}", "-").replace(",", "").replace("%", "e-2") for tick in ticks]
    return np.poly1d(np.polyfit(places, [warp(float(label)) for label in labels], 1))


def write_fleet(path, separations, features=FEATURES, n=600):
    """Simulated sources, each with its targets that far off; None for one without targets."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["source", *features, "label"])
        feeds = []
        for seed, (source, far) in enumerate(separations.items()):
            X, y = simulate(seed, n, 0.2 if far else 0, seed / 2, far or 0, len(features))
            feeds.append([[source, *x, int(label)] for x, label in zip(X.tolist(), y, strict=True)])
        writer.writerows(row for rows in zip(*feeds, strict=True) for row in rows)
    return [path, "--source-column", "source", "--per-source", "--pfa", "5%,1%"]


def make_fleet(path, *arguments, **options):
    run("calibrate", *write_fleet(path.with_suffix(".csv"), *arguments, **options), "--out", path)
    return path
