"""A plot as inline SVG. Its colours come from the page's style sheet, by each mark's `kind`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from streamdet.web.markup import Html, tag
from streamdet.web.scales import Scale

HALF, WIDE = (540, 310), (1136, 250)
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 18, 26, 44


class Plot:
    def __init__(self, x: Scale, x_label: str, y: Scale, y_label: str, size: tuple[int, int] = HALF) -> None:
        self._x, self._y, self._size, self._about = x, y, size, f"{y_label} against {x_label}"
        self._right, self._foot = size[0] - _RIGHT, size[1] - _BOTTOM
        self._marks: list[Html] = []
        self._keys: list[Html] = []
        for value, label in x.ticks:
            [(left, _)] = self._at([value], [y.low])
            self._path("grid", f"M{left} {_TOP}V{self._foot}")
            self._text("tick middle", left, self._foot + 16, label)
        for value, label in y.ticks:
            [(_, top)] = self._at([x.low], [value])
            self._path("grid", f"M{_LEFT} {top}H{self._right}")
            self._text("tick end", _LEFT - 7, top + 4, label)
        self._path("axis", f"M{_LEFT} {self._foot}H{self._right}")
        self._text("middle", (_LEFT + self._right) / 2, size[1] - 6, x_label)
        self._text("middle", -(_TOP + self._foot) / 2, 12, y_label, transform="rotate(-90)")

    def line(self, kind: str, x: ArrayLike, y: ArrayLike) -> None:
        """It breaks where y is NaN."""
        points, y = self._at(x, y), np.asarray(y, float)
        starts = np.isnan(np.append(np.nan, y))
        steps = (
            f"M{left} {top}h0" if start else f"L{left} {top}"
            for (left, top), start, gap in zip(points, starts, np.isnan(y), strict=False)
            if not gap
        )
        self._path(f"line {kind}", "".join(steps))

    def dots(self, kind: str, x: ArrayLike, y: ArrayLike) -> None:
        self._path(f"dots {kind}", "".join(f"M{left} {top}h0" for left, top in self._at(x, y)))

    def histogram(self, kind: str, heights: ArrayLike) -> None:
        """Bars of equal width, from one end of the x axis to the other."""
        tops = [top for _, top in self._at(self._x.low, heights)]
        edges = np.linspace(_LEFT, self._right, len(tops) + 1)[1:]
        steps = "".join(f"V{top}H{edge:.1f}" for top, edge in zip(tops, edges, strict=True))
        self._path(f"area {kind}", f"M{_LEFT} {self._foot}{steps}V{self._foot}")

    def mark(self, x: float, y: float, label: str, tip: str, above: bool = False) -> None:
        [(left, top)] = self._at([x], [y])
        self._marks.append(tag("circle", "mark", tag("title", "", tip), cx=left, cy=top, r=4.5))
        self._text("label", left + 7, top + (-8 if above or top > self._foot - 24 else 17), label)

    def verticals(self, kind: str, lines: Sequence[tuple[float, str]]) -> None:
        """Lines from left to right, each with its label on top if there is room."""
        free = 0.0
        for x, label in lines:
            [(left, _)] = self._at([x], [self._y.low])
            self._path(f"line {kind}", f"M{left} {_TOP - 4}V{self._foot}")
            half = 3.7 * len(label) + 3
            if (middle := max(left, free + half)) - left <= half:
                self._text("label middle", middle, _TOP - 9, label)
                free = middle + half

    def key(self, kind: str, label: str) -> None:
        self._keys.append(tag("li", kind, label))

    def html(self) -> Html:
        width, height = self._size
        kind, box = "plot wide" if self._size == WIDE else "plot", f"0 0 {width} {height}"
        svg = tag("svg", kind, self._marks, viewBox=box, role="img", aria_label=self._about)
        return tag("figure", "", tag("ul", "keys", self._keys), svg)

    def _at(self, x: ArrayLike, y: ArrayLike) -> list[tuple[float, float]]:
        left = _LEFT + (self._right - _LEFT) * self._x(x)
        top = self._foot - (self._foot - _TOP) * self._y(y)
        lefts, tops = (column.round(1).tolist() for column in np.broadcast_arrays(left, top))
        return list(zip(lefts, tops, strict=True))

    def _path(self, kind: str, steps: str) -> None:
        self._marks.append(tag("path", kind, d=Html(steps)))

    def _text(self, kind: str, left: float, top: float, text: str, transform: str | None = None) -> None:
        self._marks.append(tag("text", kind, text, x=f"{left:.1f}", y=f"{top:.1f}", transform=transform))


def gauge(kind: str, start: float, stop: float, dot: float | None = None) -> Html:
    """For a table's cell: a bar from `start` to `stop`, beside a line at the middle. All are within 0..1."""
    start, stop = sorted((5 + 150 * start, 5 + 150 * stop))
    axis = tag("path", "axis", d="M80 0V18")
    bar = tag("path", "bar" if dot is None else "span", d=f"M{start:.1f} 9H{stop:.1f}")
    mark = None if dot is None else tag("path", "dots", d=f"M{5 + 150 * dot:.1f} 9h0")
    return tag("svg", f"gauge {kind}", axis, bar, mark, viewBox="0 0 160 18", aria_hidden="true")
