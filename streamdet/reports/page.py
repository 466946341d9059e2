"""Fills the templates. A report is one file that loads nothing, and users' text in it stays text."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from streamdet import text


def _shown(value: object) -> object:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_STYLE = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "count": "{:,.0f}".format,
    "figure": text.figure,
    "percent": text.percent,
    "interval": text.percent_range,
}
_TEMPLATES.globals |= {
    "text": text,
    "style": Markup(_STYLE),
    "style_hash": base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode(),
}


def render(template: str, **facts: object) -> str:
    return _TEMPLATES.get_template(template).render(facts)
