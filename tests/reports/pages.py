"""Reading reports back, and fleets to make them of."""

import csv
import re
from xml.etree import ElementTree

import numpy as np

from tests.support import FEATURES, run, simulate

T0 = 1_767_225_600  # 2026-01-01 00:00 UTC.


def checked(page):
    assert len(page) < 150_000
    assert not re.search(r"\b(nan|inf|None)\b", page.partition("<body>")[2])
    return page


def report(detector, *flags):
    return checked(run("report", detector, "--out", "-", *flags).stdout)


def cards(page):
    """Each section by its heading. Parsing it as XML shows that it is well formed."""
    sections = map(ElementTree.fromstring, re.findall("<section.*?</section>", page, re.DOTALL))
    return {text_of(section.find("h2")): section for section in sections}


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def rows_of(card):
    return [[text_of(cell) for cell in row] for row in card.findall(".//tbody/tr")]


def steps(card, kind, index=0):
    return card.findall(f".//svg[@class='plot']//path[@class='{kind}']")[index].get("d")


def points(card, kind, index=0):
    return np.array(re.findall(r"[ML]([\d.]+) (-?[\d.]+)", steps(card, kind, index)), float)


def dots(card, kind):
    found = card.findall(f".//svg[@class='plot']/circle[@class='{kind}']")
    return [[float(dot.get(name).rstrip("%")) for name in ("cx", "cy")] for dot in found]


def ticks(card, which):
    found = [own for own in card.iter("text") if own.get("class").split()[0] == which]
    return [(float(tick.get(which).rstrip("%")), tick.text) for tick in found]


def axis(card, which, warp=float):
    """From a place on the plot to the value that a reader would take from its tick labels."""
    places, labels = zip(*ticks(card, which), strict=True)
    labels = [label.replace("\N{MINUS SIGN}", "-").replace(",", "").replace("%", "e-2") for label in labels]
    return np.poly1d(np.polyfit(places, [warp(float(label)) for label in labels], 1))


def write_fleet(path, separations, features=FEATURES, n=600):
    """Simulated sources, each with its targets that far off; None for one without targets."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "source", *features, "label"])
        feeds = []
        for seed, (source, far) in enumerate(separations.items()):
            X, y = simulate(seed, n, 0.2 if far else 0, seed / 2, far or 0, len(features))
            feeds.append([[T0 + 60 * i, source, *x, int(y[i])] for i, x in enumerate(X.tolist())])
        writer.writerows(row for rows in zip(*feeds, strict=True) for row in rows)
    return [path, "--source-column", "source", "--per-source", "--pfa", "5%,1%"]


def make_fleet(path, *arguments, **options):
    run("calibrate", *write_fleet(path.with_suffix(".csv"), *arguments, **options), "--out", path)
    return path
