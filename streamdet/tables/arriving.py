"""A feed's lines as rows, by the same rules as a file's. A bad line is left out, and the feed goes on.

A file's layout is found from its first hundred lines. A feed cannot wait for so many, so its layout is taken as
soon as one fits what the detector expects.
"""

import csv
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise

import polars as pl
from msgspec import structs

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables import text
from streamdet.tables.cells import Cells, Refuse
from streamdet.tables.layout import Layout, find_layout, is_value, split, stray_quote, swallows_rows
from streamdet.tables.records import PADDING, Record, as_cells, decoder, flat, holds_json
from streamdet.text import fold, quoted

_DELIMITERS = ",;\t| "
_FEW_LINES = 20
_MOST_KEYS = 1000  # Of JSON objects, beside those that the detector expects.


class Arriving:
    def __init__(
        self, file: str, choices: DataChoices, features: Sequence[str], notes: list[str], refuse: Refuse
    ) -> None:
        self._file, self._choices, self._features = file, choices, features
        self._notes, self._refuse = notes, refuse
        named = (*features, choices.time, choices.source_column, choices.value_column, "value", "_value")
        self._expected = {fold(name) for name in named if name}
        self._folded = set(map(fold, features))
        self._decode = decoder(choices.decimal or ".")
        self._layout: Layout | None = None
        self._keys: dict[str, None] = {}  # Of JSON objects. There are none in delimited text.
        self._waiting: list[str] = []  # Lines that do not yet show the layout, or that leave a quote open.
        self._done = 0  # The lines above those.
        self._skip = choices.skip_rows
        self._names: tuple[str, ...] = ()  # In the last header.
        self._has_units = False  # Whether lines were skipped below the header.
        self._torn = False  # Whether a rotation cut a line in its first field, so that the rest looks whole.
        self._said: set[str] = set()

    def take(self, lines: list[str], last: bool = False) -> Iterator[Cells]:
        if self._layout is None and not self._keys:
            self._keys = self._first_keys([*self._waiting, *lines][: text.LAYOUT_LINES], last)
        if self._keys:
            lines, self._waiting = self._waiting + lines, []
            yield self._records(lines)
            return
        if self._torn and lines:
            if lines[0].strip() and 0 not in self._headers(lines[:1]):
                self._refuse(StreamdetError(f"{self._file}, line 1 may be the rest of that line."), 1)
                lines = ["\n", *lines[1:]]
            self._torn = False
        while (rest := (yield from self._sections(lines, last))) is not None:
            lines = rest

    def _sections(self, lines: list[str], last: bool) -> Generator[Cells, None, list[str] | None]:
        """Read the lines from each header to the next.

        After a header with new names, return the remaining lines, since they must be searched for those names.
        """
        headers = self._headers(lines)
        if self._layout and not self._done and 0 < min(headers, default=0) < self._layout.above:
            self._layout, self._skip = None, self._choices.skip_rows  # A new file, with its titles.
        for start, end in pairwise([0, *headers, len(lines)]):
            ends = last and end == len(lines)
            if start < end and start in headers:
                yield from self._begin(lines[start], headers[start])
                start += 1
            self._waiting += lines[start:end]
            if self._layout is None and self._waiting and self._open(ends):
                rest, self._waiting = self._waiting + lines[end:], []
                return rest
            yield from self._rows(ends)
        return None

    def rotate(self, cut: str) -> None:
        """Start a new file, where the old one ended in the unfinished line `cut`.

        The layout stays until another header comes, since an emptied log often has none.
        """
        if (self._layout and self._waiting) or cut:
            place = f"{self._file}, line {self._done + 1 + (0 if self._layout else len(self._waiting))}"
            lines = bool(cut) + bool(self._layout) * len(self._waiting)
            self._refuse(StreamdetError(f"{place} was half written when the file was rotated."), lines)
        self._torn = bool(cut and self._layout and self._layout.delimiter not in cut)
        self._waiting, self._done = [] if self._layout else self._waiting, 0

    def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            self._notes.append(note)

    def _record(self, line: str) -> Record | None:
        with suppress(ValueError, RecursionError):
            line.encode()
            if isinstance(found := self._decode(line.strip(PADDING)), dict):
                return flat(found)
        return None

    def _first_keys(self, lines: list[str], last: bool) -> dict[str, None]:
        """The keys of the first JSON record, if any. An object with none of the expected names may be a title."""
        sure = (last or len(lines) == text.LAYOUT_LINES) and holds_json(lines)
        records = filter(None, map(self._record, lines))
        return dict.fromkeys(next((r for r in records if sure or self._expected & set(map(fold, r))), ()))

    def _records(self, lines: list[str]) -> Cells:
        rows = {}
        for number, line in enumerate(lines, self._done + 1):
            if (record := self._record(line)) is not None:
                rows[number] = record
            elif line.strip(PADDING):
                self._refuse(StreamdetError(f"{self._file}, line {number} is not a whole JSON object."), 1)
        self._done += len(lines)
        for key in dict.fromkeys(chain.from_iterable(rows.values())):
            if len(self._keys) < _MOST_KEYS or fold(key) in self._expected:
                self._keys[key] = None
        found = set(map(fold, self._keys))
        unseen = [name for name in self._features if fold(name) not in found]
        if len(unseen) == len(self._features):  # They may be tags.
            unseen = []
        if unseen and rows:
            self._say(f"{self._file} has had no {quoted(unseen)} so far.")
        return as_cells(self._file, [*self._keys, *unseen], rows)

    def _headers(self, lines: list[str]) -> dict[int, int]:
        """The lines that name the columns, each with where in it the names begin."""
        own = self._names
        names = {*self._expected, *map(fold, own)}
        worded = "|".join(pl.escape_regex(name) for name in own or names if not is_value(name))
        pattern = f'(?i)(?:^|[{_DELIMITERS}"])(?:{worded})[{_DELIMITERS}"\n]'
        try:
            series = pl.Series(lines, dtype=pl.String)
        except UnicodeError:
            series = pl.Series([line.encode(errors="replace").decode() for line in lines])
        # The features may be tags, of which every line names one.
        likely = series.str.count_matches(pattern) >= (1 if own or len(self._features) < 3 else 2)
        found = {i: self._header_in(lines[i], names, len(own)) for i in likely.arg_true()}
        return {i: at for i, at in found.items() if at is not None}

    def _header_in(self, line: str, names: set[str], width: int) -> int | None:
        """Where in the line a header begins, if one does.

        It begins part way along when a pipe joins a file that was cut short to the next file.
        """
        for delimiter in [d for d in _DELIMITERS if d in line] or ",":
            cells = [fold(cell.strip(' "\n\0')) for cell in line.rstrip("\n").split(delimiter)]
            known = [cell in names for cell in cells]
            if len(cells) > 2 and all(known[-(n := max(width or len(self._features), 3) - 1) :]):
                joint = cells[-n - 1] if n < len(cells) else ""
                first = max(filter(joint.endswith, names - {*cells[-n:]}), key=len, default="")
                at = len(line.rsplit(delimiter, n)[0]) - len(first)
                if first and re.search(r"\d", line[:at]):
                    return at
            # One name will do in a row of the table's width, unless it is a feature's, which may be its unit.
            alone = len(cells) == (width or 1) and (width < 2 or self._folded.isdisjoint(cells))
            least = len(cells) / 2 if delimiter == " " else 2 - alone
            if sum(known) >= least and not any(is_value(cell) for cell in cells if cell not in names):
                return 0
        return None

    def _begin(self, line: str, at: int) -> Iterator[Cells]:
        """Take the header that begins at column `at` of `line`."""
        if self._layout:
            yield from self._rows(last=True)
            self._skip = 0
        elif above := self._headers(self._waiting):  # That header has had no rows.
            if lost := sum(bool(line.strip()) for line in self._waiting[max(above) + 1 :]):
                place = f"{self._file}, line {self._done + max(above) + 2}"
                self._refuse(StreamdetError(f"{place} does not fit the header above it."), lost)
            self._waiting, self._done, self._skip = [], self._done + len(self._waiting), 0
        if at:
            place = f"{self._file}, line {self._done + len(self._waiting) + 1}"
            self._refuse(StreamdetError(f"{place} was half written when a header came."), 1)
        if self._layout and self._layout.header == line[at:] and not self._has_units:
            self._done += 1
        else:
            self._layout = None
            self._waiting.append(line[at:])

    def _open(self, last: bool) -> bool:
        """Take the layout, if the waiting lines show it. Return whether its names are new."""
        if (layout := self._find_layout(last)) is None:
            return False
        self._layout, before, self._names = layout, self._names, layout.names if layout.named else ()
        self._has_units = layout.named and self._waiting[layout.above - 1] != layout.header
        self._waiting, self._done = self._waiting[layout.above :], self._done + layout.above
        return self._names != before

    def _rows(self, last: bool) -> Iterator[Cells]:
        if not ((layout := self._layout) and self._waiting):
            return
        first, frame = self._done + 1, None
        with suppress(UnicodeError):
            if "\0" not in (block := "".join(self._waiting)):
                frame = text.split_quickly(block.encode(), layout)
        numbers: Sequence[int]
        if frame is None:
            rows = dict(self._split_carefully(layout, last))
            frame, numbers = text.frame_of(list(rows.values()), layout), list(rows)
        else:
            numbers, self._waiting, self._done = range(first, first + len(frame)), [], self._done + len(frame)
        delimiter = layout.delimiter if len(layout.names) > 1 else ""
        yield Cells(self._file, layout.names, layout.named, frame, numbers, delimiter=delimiter)

    def _find_layout(self, last: bool) -> Layout | None:
        """A layout that fits the detector. After a hundred lines or at the end, the one that a file would get."""
        most = (self._skip or 0) + text.LAYOUT_LINES
        lines = [line.replace("\0", "").encode(errors="replace").decode() for line in self._waiting[:most]]
        choices = structs.replace(self._choices, skip_rows=self._skip)
        unquoted = ["\n" if line.count('"') % 2 else line for line in lines]
        # The layout goes by most rows, so a lone row is repeated to outvote the titles and units above it.
        repeated = [(lines, len(lines))] if len(lines) < _FEW_LINES else []
        for shown, repeats in (*repeated, (lines, 0), (unquoted, 0)):
            with suppress(StreamdetError, csv.Error):
                notes: list[str] = []
                layout = find_layout(self._file, shown + shown[-1:] * repeats, choices, notes)
                if self._fits(layout, shown) and not (repeats and layout.least < len(layout.names)):
                    for note in notes:
                        self._say(note)
                    return layout
        if last or len(lines) == most:
            try:
                return find_layout(self._file, lines, choices, self._notes)
            except csv.Error:
                raise stray_quote(self._file, self._done + 1) from None
        if len(lines) > (self._skip or 0) + 4:
            self._say(
                f"{self._file}: waiting for a header that names {quoted(self._features)}, with a row below it. "
                "If the lines come from tail, give it -n +1."
            )
        return None

    def _fits(self, layout: Layout, lines: list[str]) -> bool:
        below = split(lines[layout.above :], layout.delimiter)
        values = [sum(is_value(cell.strip()) for cell in row) for row in below if len(row) >= layout.least]
        if not layout.named:
            d, columns = len(self._features), self._choices.columns or 0
            return max(values, default=0) >= d and len(layout.names) in (d, columns, columns - 1)
        # One short row may be damaged, and does not show that all are short.
        enough = 1 if layout.least == len(layout.names) else 3
        return sum(map(bool, values)) >= enough and not self._expected.isdisjoint(map(fold, layout.names))

    def _split_carefully(self, layout: Layout, last: bool) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line. A row whose quote may yet be closed is left waiting."""
        lines, at = self._waiting, 0
        while at < len(lines):
            number, used = self._done + at + 1, 1
            try:
                # The reader asks for the line that is added only if a quote is open.
                ahead = chain((lines[i] for i in range(at, len(lines))), ["\n"])
                row = next(reader := split(ahead, layout.delimiter))
                is_open = at + reader.line_num > len(lines)
                spans_lines = reader.line_num > 1 + is_open
                if (spans_lines and swallows_rows(row, layout.delimiter)) or (is_open and last):
                    raise stray_quote(self._file, number)
                if is_open:
                    break
                whole = "".join(lines[at : at + reader.line_num])
                text.utf8(self._file, whole, number - 1)
                if "\0" in whole:
                    whole = text.without_nuls(self._file, whole, number - 1, self._notes)
                    row = next(split([whole], layout.delimiter), [])
                if not text.is_empty(row, layout):
                    if fault := text.misfit(self._file, number, row, layout):
                        raise StreamdetError(f"{fault}.")
                    yield number, row
                used = reader.line_num
            except csv.Error:
                self._refuse(stray_quote(self._file, number), 1)
            except StreamdetError as error:
                self._refuse(error, 1)
            at += used
        self._waiting, self._done = lines[at:], self._done + at
