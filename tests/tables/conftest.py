import pytest

from streamdet.model.settings import DataChoices
from streamdet.tables.read import read_labelled


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, timezone="UTC", given=None, **choices):
        return read_labelled([save(content)], DataChoices(**choices), timezone, given)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of a few rows, so that a small file crosses many boundaries."""
    monkeypatch.setattr("streamdet.tables.text.BLOCK_CHARS", 60)
    monkeypatch.setattr("streamdet.tables.text.LAYOUT_LINES", 8)
    monkeypatch.setattr("streamdet.tables.cells.BLOCK_CELLS", 20)
    monkeypatch.setattr("streamdet.tables.sorting.SPAN_ROWS", 4)
    monkeypatch.setattr("streamdet.tables.sorting._MARKS", 4)
    monkeypatch.setattr("streamdet.tables.records.BLOCK_CHARS", 60)
