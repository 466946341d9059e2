"""A plot's geometry, for templates/plot.html.

Places are percentages from the top left, so the lines stretch to any width and the labels keep their size.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamdet.reports.scales import Scale

# In pixels: a plot on a phone, and the least that report.css calls wide; its least height; a label's letters.
_WIDTHS, _HEIGHT = {"": 230, "if-wide": 420}, 190
_LETTER, _LINE = 6.6, 13


class Label(NamedTuple):
    x: float
    y: float
    text: str
    kind: str = ""


class Plot:
    """Each mark has a `kind`, which is its class in report.css."""

    def __init__(self, x: Scale, x_label: str, y: Scale, y_label: str) -> None:
        self._x, self._y, self.x_label, self.y_label = x, y, x_label, y_label
        self.x_ticks = _that_fit(Label(*self._at(value, y.low)[0], words) for value, words in x.ticks)
        self.y_ticks = [Label(*self._at(x.low, value)[0], words) for value, words in y.ticks]
        self.paths: list[tuple[str, str]] = []
        self.points: list[Label] = []
        self.keys: dict[str, str] = {}
        self._labels: list[Label] = []

    @property
    def labels(self) -> list[Label]:
        """Where two would overlap, the one that was drawn last is kept."""
        return _that_fit(reversed(self._labels))

    def line(self, kind: str, x: ArrayLike, y: ArrayLike) -> None:
        self.paths.append((kind, "M" + "L".join(f"{left:g} {top:g}" for left, top in self._at(x, y))))

    def bars(self, kind: str, heights: ArrayLike, edges: ArrayLike | None = None) -> None:
        """From each edge to the next. Without `edges` they share the axis equally."""
        tops = [top for _, top in self._at(self._x.low, heights)]
        places = np.linspace(0, 1, len(tops) + 1) if edges is None else self._x(edges)
        start, *rights = (100 * places).round(2).tolist()
        steps = "".join(f"V{top:g}H{right:g}" for top, right in zip(tops, rights, strict=True))
        self.paths.append((f"area {kind}", f"M{start:g} 100{steps}V100"))

    def point(self, kind: str, x: float, y: float, label: str) -> None:
        [(left, top)] = self._at(x, y)
        self.points.append(Label(left, top, label, kind))
        self._labels.append(Label(left, top + (9 if top < 10 else -7), label, kind))

    def vertical(self, kind: str, x: float, label: str) -> None:
        self.line(kind, x, [self._y.low, self._y.high])
        self._labels.append(Label(self._at(x, self._y.high)[0][0], -2, label, kind))

    def notches(self, kind: str, x: ArrayLike, row: int = 0) -> None:
        """Short strokes in a row above the plot. However many there are, they take few bytes."""
        lefts = np.unique((100 * self._x(x)).round(1)).tolist()
        self.paths.append((f"notch {kind}", "".join(f"M{left:g} {-1 - 6 * row}v-5" for left in lefts)))

    def _at(self, x: ArrayLike, y: ArrayLike) -> list[tuple[float, float]]:
        places = np.broadcast_arrays(np.atleast_1d(100 * self._x(x)), 100 - 100 * self._y(y))
        lefts, tops = (column.round(2).tolist() for column in places)
        return list(zip(lefts, tops, strict=True))


def _that_fit(labels: Iterable[Label]) -> list[Label]:
    """Each that is clear of those before it. One that needs a wide plot for that is marked "if-wide"."""
    labels, kept = list(labels), dict[int, Label]()
    for kind, width in _WIDTHS.items():
        for index, label in enumerate(labels):
            if index not in kept and not any(_overlap(label, other, width) for other in kept.values()):
                kept[index] = label._replace(kind=f"{label.kind} {kind}".strip())
    return [kept[index] for index in sorted(kept)]


def _overlap(one: Label, other: Label, width: int) -> bool:
    letters = sum(max(map(len, own.text.split("\n"))) + 1.2 for own in (one, other))
    return (
        abs(one.x - other.x) * width < 50 * letters * _LETTER and abs(one.y - other.y) * _HEIGHT < 100 * _LINE
    )
