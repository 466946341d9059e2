"""The only place that writes tags. Whatever is not already `Html` is escaped, so users' text stays text."""

import base64
import hashlib
import html
from collections.abc import Iterable, Sequence
from importlib.resources import files

from streamdet.text import printable


class Html(str):
    """Markup that is safe as it stands."""


def _asset(name: str) -> Html:
    return Html(files("streamdet.web").joinpath(name).read_text(encoding="utf-8"))


def _hashed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = _asset("page.css"), _asset("live.js")
_POLICY = f"default-src 'none'; base-uri 'none'; img-src data:; style-src {_hashed(_STYLE)}"
LIVE_POLICY = f"{_POLICY}; script-src {_hashed(_SCRIPT)}; connect-src 'self'; form-action 'self'"
_VOID = {"meta", "link", "input"}


def _escaped(value: object) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, list):
        return "".join(map(_escaped, value))
    return "" if value is None else html.escape(printable(str(value)))


def tag(element: str, kind: str = "", /, *children: object, **attributes: object) -> Html:
    """`kind` is its class. A child may be a list of children, or None for nothing."""
    pairs = {"class": kind or None} | attributes
    opening = "".join(f' {k.replace("_", "-")}="{_escaped(v)}"' for k, v in pairs.items() if v is not None)
    closing = "" if element in _VOID else f"{_escaped(list(children))}</{element}>"
    return Html(f"<{element}{opening}>{closing}")


def document(title: str, subtitle: object, parts: Sequence[object], controls: object = None) -> str:
    """A whole page, which loads nothing. One with `controls` is live, and keeps fetching itself."""
    live = controls is not None
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=LIVE_POLICY if live else _POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", "", f"{title} · streamdet"),
        tag("style", "", _STYLE),
    ]
    body = [
        tag("div", "", id="banner", role="alert") if live else None,
        tag("header", "", tag("h1", "", tag("span", "brand", "streamdet"), " ", title), controls),
        tag("main", "", tag("p", "subtitle", subtitle), list(parts)),
        tag("script", "", _SCRIPT) if live else None,
    ]
    return f"<!doctype html>\n{tag('html', '', tag('head', '', head), tag('body', '', body), lang='en')}\n"


def card(heading: str, *content: object, note: object = None, half: bool = False) -> Html:
    body = [tag("div", "scrolls", *content), tag("p", "note", note) if note else None]
    return tag("section", "half" if half else "", tag("h2", "", heading), body)


def tile(label: str, value: object, detail: object = None, kind: str = "") -> Html:
    return tag("div", kind, tag("dt", "", label), tag("dd", "value", value), tag("dd", "note", detail))


def tiles(*each: Html) -> Html:
    return tag("dl", "tiles", *each)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """A heading that starts with ">" is that of a column of numbers."""
    kinds = ["number" if heading.startswith(">") else "" for heading in header]

    def row(cell: str, values: Iterable[object]) -> Html:
        return tag("tr", "", [tag(cell, kind, value) for kind, value in zip(kinds, values, strict=True)])

    head = row("th", (_subscripted(heading.removeprefix(">")) for heading in header))
    return tag("table", "", tag("thead", "", head), tag("tbody", "", [row("td", values) for values in rows]))


def _subscripted(heading: str) -> Html:
    return Html(_escaped(heading).replace("P_FA", "P<sub>FA</sub>").replace("P_D", "P<sub>D</sub>"))


def name(text: str) -> Html:
    """A source's or a feature's name, which may be long, empty or in any script."""
    return tag("bdi", "name", text, title=text if len(text) > 20 else None) if text else muted("(unnamed)")


def muted(*text: object) -> Html:
    return tag("span", "muted", *text)


def badge(text: str, kind: str = "") -> Html:
    return tag("span", f"badge {kind}", text)


def notices(sentences: Sequence[str], kind: str = "") -> Html:
    return tag("ul", f"notices {kind}", [tag("li", "", sentence) for sentence in sentences])
