"""A workbook's sheet as delimited text, so that its titles, header and units are found as any text's are."""

import io

import fastexcel
import polars as pl

from streamdet.errors import StreamdetError
from streamdet.model.settings import DataChoices
from streamdet.tables.cells import NUMBER
from streamdet.text import fold, quoted


def sheet_as_text(file: str, content: bytes, choices: DataChoices, notes: list[str]) -> bytes:
    """The sheet asked for, or else the first that shows rows of numbers. A line of the text is a row of it."""
    try:
        book = fastexcel.read_excel(content)
        names = book.sheet_names
        if choices.sheet is not None:
            names = [name for name in names if fold(name) == fold(choices.sheet)]
        for name in names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            text = sheet.to_polars()
            numeric = any(column.str.contains(NUMBER).sum() > 1 for column in text)
            likely = sheet.visible == "visible" and (numeric or any(_dates(column) > 1 for column in text))
            if text.width and (likely or len(names) == 1):
                break
        else:
            raise StreamdetError(
                f"{file}: say which of {quoted(book.sheet_names)} holds the table, with --sheet."
            )
        # As text, a number is rounded to nine places, so that 1e-12 is "0".
        numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise StreamdetError(f"{file} is damaged, locked with a password, or no workbook: {cause}") from None
    if len(names) > 1:
        others = quoted(other for other in names if other != name)
        notes.append(f'{file}: read the sheet "{name}", and not {others}. --sheet picks another.')
    columns = (_cells(*pair, choices.decimal or ".") for pair in zip(text, numbers, strict=True))
    pl.DataFrame(list(columns)).write_csv(written := io.BytesIO(), separator="\t", include_header=False)
    return written.getvalue()


def _dates(text: pl.Series) -> int:
    return int(text.str.contains(r"^\d{4}-\d\d-\d\d ").sum())


def _cells(text: pl.Series, numbers: pl.Series, mark: str) -> pl.Series:
    # A whole number keeps its text, for it may be a name such as 007.
    fractions = (numbers != numbers.round()).fill_null(False)
    text = numbers.cast(pl.String).str.replace(".", mark, literal=True).zip_with(fractions, text)
    text = text.str.strip_prefix("1899-12-31 ").str.replace_all(r"[\r\n]+", " ")  # The date of a time of day.
    if _dates(text) <= text.str.ends_with(" 00:00:00").sum():  # None has a time of day.
        return text.str.strip_suffix(" 00:00:00")
    return text
