"""A pipe or a growing file as blocks of cells. Only whole lines are read, and each as soon as it is whole."""

import codecs
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.arriving import Arriving
from streamdet.tables.cells import Cells, Refuse
from streamdet.tables.formats import HEAD_BYTES, is_lines, read_rest
from streamdet.tables.growing import Rotated, followed, is_pipe, piped
from streamdet.tables.text import find_encoding, unknown_encoding

_LONGEST_LINE = 1 << 24


@dataclass
class Feed:
    path: str  # A pipe, or else a file to follow.
    refuse: Refuse
    goes_on: Callable[[bool], bool]  # Asked many times a second, and told whether all is read for now.
    notes: list[str] = field(default_factory=list)  # For the caller to say and to clear.

    @property
    def file(self) -> str:
        return "standard input" if self.path == "-" else self.path

    def cells(self, choices: DataChoices, features: Sequence[str]) -> Iterator[Cells]:
        """While nothing comes, the last block comes again with no rows."""
        idle = None
        for cells in self._blocks(choices, features):
            if cells is None:
                if idle is not None:
                    yield idle
            elif len(cells):
                yield (cells := replace(cells, missing=choices.missing))
                idle = replace(cells, frame=cells.frame.clear(), lines=())
        if idle is None and self.goes_on(True):
            raise StreamdetError(f"{self.file} has no rows of data.")

    def _blocks(self, choices: DataChoices, features: Sequence[str]) -> Iterator[Cells | None]:
        if not is_pipe(self.path):
            yield from self._read(followed(self.path, self.notes), None, choices, features)
            return
        with nullcontext(sys.stdin.buffer) if self.path == "-" else Path(self.path).open("rb") as pipe:
            yield from self._read(piped(pipe), pipe, choices, features)

    def _while_wanted(self, chunks: Iterator[bytes | Rotated]) -> Iterator[bytes | Rotated]:
        for chunk in chunks:
            yield chunk
            if not self.goes_on(not chunk):
                return

    def _read(
        self,
        chunks: Iterator[bytes | Rotated],
        pipe: BinaryIO | None,
        choices: DataChoices,
        features: Sequence[str],
    ) -> Iterator[Cells | None]:
        lines = _Lines(self.file, choices.encoding, self.notes)
        table = Arriving(self.file, choices, features, self.notes, self.refuse)
        head: bytes | None = b""  # Until it shows the format.
        for chunk in self._while_wanted(chunks):
            if isinstance(chunk, Rotated):
                table.rotate(cut=lines.drop())
                self.notes.append(chunk.note)
                continue
            if head is not None:
                if not re.search(rb"\S.*[\r\n]", head := head + chunk) and len(head) < HEAD_BYTES:
                    continue
                if not is_lines(head):
                    break
                chunk, head = head, None
            yield from table.take(lines.take(chunk)) if chunk else [None]
        if head and not is_lines(head):
            if pipe is None:
                raise StreamdetError(
                    f"--follow reads delimited text and JSON lines, and {self.file} is neither."
                )
            yield from read_rest(self.file, head, pipe, choices, self.notes)
        elif self.goes_on(True):  # Ctrl-C also ends the writer, perhaps in the middle of a line.
            yield from table.take(lines.take(head or b"", last=True), last=True)


class _Lines:
    """Bytes as lines. As for a file, the encoding is not chosen while the first bytes are all ASCII."""

    def __init__(self, file: str, encoding: str | None, notes: list[str]) -> None:
        self._file, self._notes = file, notes
        self._decoder = _decoder(encoding) if encoding else None
        self._bytes, self._text, self._done, self._after_return = b"", "", 0, False

    def take(self, chunk: bytes, last: bool = False) -> list[str]:
        """The lines that are now whole, each ending in \\n whatever its end was."""
        try:
            text = self._decoded(chunk, last)
        except UnicodeError:
            raise StreamdetError(f"{self._file} changes its encoding. Give its --encoding.") from None
        if text:
            skip, self._after_return = self._after_return and text[0] == "\n", text[-1] == "\r"
            text = text[skip:].replace("\r\n", "\n").replace("\r", "\n")
        *lines, rest = (self._text + text).replace("\ufeff", "").split("\n")
        self._text = rest.lstrip("\0")
        if len(self._text) > _LONGEST_LINE:
            raise StreamdetError(
                f"{self._file} has a line of over {_LONGEST_LINE >> 20} MiB. End each row with a newline."
            )
        whole = [line + "\n" for line in lines]
        return [*whole, self._text] if last and self._text else whole

    def drop(self) -> str:
        """Give up the line that has no end."""
        cut, self._bytes, self._text = self._text + self._bytes.decode(errors="replace"), b"", ""
        if self._decoder:
            self._decoder.setstate((b"", self._decoder.getstate()[1]))
        return cut.strip()

    def _decoded(self, chunk: bytes, last: bool) -> str:
        if self._decoder is None:
            chunk, self._bytes = self._bytes + chunk, b""
            end = len(chunk) if last else max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            head = chunk[: min(end, max(HEAD_BYTES - self._done, 0))]
            if self._done + len(chunk) < HEAD_BYTES and head.isascii() and b"\0" not in head:
                self._bytes, self._done = chunk[end:], self._done + end
                return head.decode()
            self._decoder = _decoder(find_encoding(self._file, head, self._notes) if head else "utf-8")
        return self._decoder.decode(chunk, last)


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        return codecs.getincrementaldecoder(encoding)("surrogateescape")
    except LookupError:
        raise unknown_encoding(encoding) from None
