"""Fills in the templates. Whatever they are given is escaped."""

from functools import lru_cache
from typing import Any

import jinja2
import msgspec
from xxhash import xxh32_hexdigest

from streamdet import text
from streamdet.calibration.levels import nearest
from streamdet.web.attention import SORTS, for_here
from streamdet.web.fields import link


def _exact(t: float, timezone: str) -> str:
    """A time for a form's field, which reads back as the same time."""
    moment = text.instant(t, timezone, "milliseconds" if t % 1 else "seconds")
    return moment.removesuffix("+00:00") if timezone == "UTC" else moment


def _place(value: float, low: float, high: float) -> float:
    """On a gauge from 0 to 100, whose normal range is from 30 to 70."""
    share = (value - low) / (high - low) if high > low else 0.5 + (value > high) - (value < low)
    return round(min(max(30 + 40 * share, 3), 97), 1)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("streamdet.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(link=link, text=text, place=_place, SORTS=SORTS, nearest=nearest, zip=zip)
_TEMPLATES.filters.update(
    percent=text.percent,
    printable=text.printable,
    duration=text.duration,
    when=lru_cache(4096)(text.when),
    for_here=for_here,
    exact=_exact,
    count="{:,}".format,
    figure=text.figure,
    at="@{:.3f}".format,
    json=lambda value: msgspec.json.encode(value).decode(),  # Bytes become base64.
    key=lambda value: xxh32_hexdigest(repr(value).encode()),  # For an element's id, by which updates find it.
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def compile_templates() -> None:
    """So that the first viewer does not wait for it."""
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)
