"""The reports in real browsers: on a desktop, on a phone and on paper."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from tests.reports.pages import cards, make_fleet, text_of, write_fleet
from tests.support import run

LONG = "North\N{NO-BREAK SPACE}works/Hall_2/Cooling_circuit/Feed_pumps/Bearing_at_the_drive_end/"
# Each with how it must read.
NAMES = {
    "<script>window.broken=1</script>": "<script>window.broken=1</script>",
    "</style></title><img src=x>": "</style></title><img src=x>",
    "a\"b'c&amp;#?%41\\{{1}}": "a\"b'c&amp;#?%41\\{{1}}",
    "two\nlines\x1b[31m": "two\\nlines\\x1b[31m",
    f"{LONG}1": f"{LONG}1",
    f"{LONG}2": f"{LONG}2",
}
# Whatever is cut off, sticks out of its card, or is a label that is too small or lies on another.
FAULTS = """(() => {
  const box = e => e.getBoundingClientRect(), shown = s => [...document.querySelectorAll(s)].filter(e => box(e).width);
  const outside = shown('td, th, .name, text, .plot, li, dd').filter(e => {
    const card = box(e.closest('section, .tiles > div, header'));
    const cut = e instanceof HTMLElement && e.scrollWidth > e.clientWidth + 1 && e.clientWidth;
    return cut || box(e).left < card.left || box(e).right > Math.min(card.right, innerWidth);
  });
  const labels = shown('text').map(e => [e, box(e)]);
  const meet = (a, b) => a.left < b.right - 3 && b.left < a.right - 3 && a.top < b.bottom - 5 && b.top < a.bottom - 5;
  const unreadable = labels.filter(([e, a]) => a.height < 11 || labels.some(([f, b]) => e != f && meet(a, b)));
  return [...outside, ...unreadable.map(([e]) => e)].map(e => e.outerHTML.slice(0, 200));
})()"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, sources = tmp_path_factory.mktemp("pages"), dict.fromkeys(NAMES, 1.0)
    fleet = make_fleet(folder / "<b>fleet", sources, list(NAMES), n=400)
    recording = write_fleet(folder / "<b>.csv", sources, list(NAMES))
    levels = "--pfa", "20%,10%,5%,2%,1%"
    for name, words in {
        "fleet": ["report", fleet, "--out"],
        "source": ["report", fleet, "--source", f"{LONG}1", "--out"],
        "backtest": ["backtest", *recording, *levels, "--every", "30%", "--report"],
    }.items():
        run(*words, folder / f"{name}.html")
    return folder


@pytest.mark.parametrize("name", ["fleet", "source", "backtest"])
def test_it_loads_nothing_and_is_whole_at_any_width(browser, pages, name):
    browser.open((pages / f"{name}.html").as_uri())
    assert set(browser.texts(".name")) == set(NAMES.values())
    assert "<b>" in browser.texts("h1")[0]
    assert browser.texts("script, img") == []
    assert browser.value("performance.getEntriesByType('resource').length") == 0
    assert browser.value("getComputedStyle(document.querySelector('.curve')).fill") == "none"
    for width in (360, 390, 800, 1240):
        browser.resize(width, 900)
        assert browser.value("document.documentElement.scrollWidth") <= width
        assert browser.value(FAULTS) == []
    assert browser.complaints() == []


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="poppler-utils is not installed")
@pytest.mark.parametrize("name", ["fleet", "backtest"])
def test_it_prints_whole_on_a4_with_its_legends_in_colour(browser, pages, name):
    browser.open((page := pages / f"{name}.html").as_uri())
    pdf = browser.pdf()

    def poppler(*words):
        return subprocess.run(list(map(str, words)), input=pdf, capture_output=True, check=True).stdout

    found = re.findall(
        r'<page width="([\d.]+)"|xMin="(\S+)" yMin="(\S+)" xMax="(\S+)" yMax="(\S+)">(.*)</word>',
        poppler("pdftotext", "-bbox", "-", "-").decode(),
    )
    sheet, words = 0, []
    for width, *box, word in found:
        if width:
            sheet += 1
            assert float(width) == pytest.approx(595, abs=2)
        else:
            words.append((word, sheet, *map(float, box)))
    assert max(right for *_, right, _ in words) < 595 - 28  # In points, a margin of 1 cm.
    assert min(foot - top for *_, top, _, foot in words) > 7.5  # So it was not shrunk to fit.
    sections = cards(page.read_text()).values()
    for kind in ("th", "text"):
        expected = {word for own in sections for e in own.iter(kind) for word in text_of(e).split()}
        assert expected <= {word for word, *_ in words}

    # The ROC curve's key is blue, and the alarm threshold's is purple.
    said = [word for word, *_ in words]
    every = next(i for i in range(len(said)) if said[i : i + 2] == ["every", "threshold"])
    for index, colour in ((every, (0x2F, 0x6F, 0xCE)), (said.index("alarm", every), (0xB0, 0x26, 0x8C))):
        _, sheet, left, top, *_ = words[index]
        area = "-x", int(2 * left) - 40, "-y", int(2 * top), "-W", 40, "-H", 20
        picture = poppler("pdftoppm", "-r", 144, "-f", sheet, "-l", sheet, *area, "-")
        pixels = np.frombuffer(picture[-40 * 20 * 3 :], np.uint8).reshape(-1, 3)
        assert abs(pixels - np.array(colour)).max(axis=1).min() < 20
