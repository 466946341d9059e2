"""The fields of a query or a form, read as what they stand for."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from streamdet.calibration.times import LATEST_TIME
from streamdet.errors import StreamdetError


def link(view: str, query: Mapping[str, str] | None = None, **fields: object) -> str:
    """Relative, so that a proxy may serve the console under any path. A name may end in "_", as `from_` must."""
    given = {
        name.rstrip("_"): value for name, value in {**(query or {}), **fields}.items() if value is not None
    }
    return view + "?" * bool(given) + urlencode(given, doseq=True)


class Fields(QueryParams):
    def text(self, name: str) -> str:
        if name not in self:
            raise StreamdetError(f'The field "{name}" is missing.')
        return self[name]

    def whole(self, name: str) -> int | None:
        if not (text := self.get(name, "")):
            return None
        if not (text.isdecimal() and len(text) < 19):
            raise StreamdetError(f'{name} is "{text:.60}", and must be a whole number.')
        return int(text)

    def number(self, name: str) -> int:
        if (number := self.whole(name)) is None:
            raise StreamdetError(f'The field "{name}" is missing.')
        return number

    def choice[T](self, name: str, choices: dict[str, T]) -> T | None:
        if (text := self.get(name, "")) and text not in choices:
            raise StreamdetError(f'{name} is "{text:.60}", and must be one of {", ".join(choices)}.')
        return choices.get(text)

    def times(self, timezone: str) -> tuple[float | None, float | None]:
        """From and to."""
        start, end = (_time(self.get(name, "").strip(), timezone, name == "to") for name in ("from", "to"))
        if start is not None and end is not None and end < start:
            raise StreamdetError("That stretch ends before it starts. Swap From and To.")
        return start, end


@lru_cache(256)
def _time(text: str, timezone: str, end: bool) -> float | None:
    if not text:
        return None
    with suppress(ValueError):
        if text.startswith("@") and 0 <= (t := float(text[1:])) < LATEST_TIME:  # As our own links give it.
            return t
    from streamdet.tables.times import parse_time  # Slow to import.

    return parse_time(text[:100], timezone, end=end)
