"""Finds sources by what a person types: in any case and order, without accents or leading zeros, or misspelt."""

import difflib
import re
import unicodedata
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import NamedTuple

from streamdet.model.limits import MAX_SOURCES
from streamdet.text import fold

_LONGEST, _GUESSES = 100, 10
# Letters that Unicode does not take apart.
_PLAIN = str.maketrans("øđðłħŧ\u0131", "oddlhti") | {ord("æ"): "ae", ord("œ"): "oe"}


def _words(text: str) -> list[str]:
    plain = "".join(c for c in unicodedata.normalize("NFKD", fold(text)) if not unicodedata.combining(c))
    plain = plain.translate(_PLAIN)
    return [word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", plain)]


@lru_cache(2 * MAX_SOURCES)
def in_order(name: str) -> list[tuple[int, str]]:
    """A key that puts pump 9 before pump 10."""
    return [(len(word) if word.isdecimal() else _LONGEST**2, word) for word in _words(name)]


class Found(NamedTuple):
    names: list[str]
    best: set[str]  # Those that differ from what was typed only in their spelling, or else the closest.
    guessed: bool


class Finder:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.find = lru_cache(64)(self._find)

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {name: "".join(_words(name)) for name in sorted(self._names, key=in_order)}

    def _find(self, typed: str) -> Found:
        words = _words(typed[:_LONGEST]) or [typed]
        whole = "".join(words)
        found = [
            name for name, key in self._keys.items() if typed in name or all(word in key for word in words)
        ]
        if found:
            return Found(found, {name for name in found if self._keys[name] == whole}, False)
        close = difflib.get_close_matches(whole, set(self._keys.values()), _GUESSES)
        likeness = {key: difflib.SequenceMatcher(None, key, whole).ratio() for key in close}
        guesses = [name for name, key in self._keys.items() if key in likeness]
        guesses.sort(key=lambda name: -likeness[self._keys[name]])
        return Found(guesses, set(guesses[:1]), True)


finder_of = lru_cache(1)(Finder)  # A fleet's names seldom change.
