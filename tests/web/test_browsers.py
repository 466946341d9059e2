"""The console in Chromium and in Firefox."""

import json
import runpy
import subprocess
import threading
from contextlib import chdir
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np
import pytest

import streamdet
from streamdet.wire import control as ops
from tests.support import LOUD, QUIET, Server, command, eventually, make_detector, run, simulate
from tests.web.browser import ENTER, TAB
from tests.web.pages import AWKWARD, get, link_for, make_fleet, url_of

LONG = "North plant/Building 12/Cooling water/Circulation pump with a very long name/" + "x" * 60
PHONE, DESKTOP, T = (390, 800), (1240, 900), 1.7e9


def sign_in(browser, server, name="ann", roles="label,admin"):
    browser.open(link_for(server, name, roles))
    eventually(lambda: browser.texts("#viewer") == [name])


def visit(browser, url):
    browser.open(url)
    browser.element("#viewer")


def shows(browser, selector, words):
    return eventually(lambda: words in (text := " ".join(" ".join(browser.texts(selector)).split())) and text)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A feed that goes on, in which one source keeps raising and clearing alarms."""
    path = tmp_path_factory.mktemp("live") / "d"
    make_detector(path, timezone="Asia/Kolkata", server={"silence_s": 1e6}, recalibration={"every_labels": 0})
    stop = threading.Event()

    def feed():
        with streamdet.connect(path) as client:
            while not stop.wait(0.3):
                client.score([*[QUIET] * 10, LOUD], "busy")

    with Server(path, "--http", "0") as server:
        server.client.score([LOUD], LONG)
        for pump in range(12):
            server.client.score([LOUD], f"pump {pump}")
        server.client.score(simulate(1, 1000, share=0)[0] - 1, "still", T + np.arange(1000))
        (thread := threading.Thread(target=feed)).start()
        yield server
        stop.set()
        thread.join()


@pytest.fixture(autouse=True)
def on_a_desktop(browser):
    browser.resize(*DESKTOP)


def test_updates_keep_focus_scroll_selection_typing_and_a_slow_click(browser, live):
    sign_in(browser, live)
    shows(browser, "title", "(14 alarms)")
    visit(browser, url_of(live) + "alarms")
    browser.type("[name=q]", "half typ")
    row = browser.value("document.querySelector('tbody tr:nth-child(9)').id")
    browser.value(f"document.querySelector('#{row} a').focus()")
    browser.value(
        f"getSelection().selectAllChildren(document.querySelector('#{row} time')), scrollTo(0, 100)"
    )
    state = (
        "[document.activeElement.href, String(getSelection()), document.forms.filters.q.value, scrollY > 90]"
    )
    before, newest = browser.value(state), browser.texts("tbody .id")[0]
    eventually(lambda: browser.texts("tbody .id")[0] != newest)
    assert browser.value(state) == before and all(before)

    link = browser.element("tbody tr:nth-child(8) .id a")
    browser.point(
        {"type": "pointerMove", "origin": link, "x": 0, "y": 0}, {"type": "pointerDown", "button": 0}
    )
    pressed = browser.value("document.activeElement.href")
    browser.point({"type": "pause", "duration": 2300}, {"type": "pointerUp", "button": 0})
    browser.element("#verdict")
    assert browser.value("location.href") == pressed and browser.complaints() == []


def test_a_drag_labels_its_stretch_in_the_detectors_zone(browser, live):
    sign_in(browser, live)
    for size, kind in ((DESKTOP, "mouse"), (PHONE, "touch")):
        browser.resize(*size)
        visit(browser, url_of(live) + "?source=still")
        plot = browser.element(".u-over")
        browser.value("document.querySelector('.u-over').scrollIntoView({block: 'center'})")
        quarter = browser.value("document.querySelector('.u-over').clientWidth >> 2")
        left, right = ({"type": "pointerMove", "origin": plot, "x": x, "y": 0} for x in (-quarter, quarter))
        browser.point(
            left, {"type": "pointerDown", "button": 0}, right, {"type": "pointerUp", "button": 0}, kind=kind
        )
        assert browser.value("document.forms.stretch.from.value").endswith("+05:30")
        browser.click("[value=non-target]")
        shows(browser, "#toast", "Stored")
        [label] = live.client.call(ops.GetRecord("still"))["labels"]
        assert (label["start"] - T, label["end"] - T) == pytest.approx((250, 750), abs=8)
        shows(browser, "#actions", f"Label {label['id']} says")
        browser.click("#zoom")
        shows(browser, ".legend", f"{label['samples']} samples")
        browser.click("#labels .act button")
        shows(browser, "#labels", "It has none")
    assert browser.complaints() == []


def test_responses_to_an_alarm_and_their_refusals(browser, live):
    live.client.score([LOUD], source := f"valve {browser.name}")
    [alarm] = eventually(lambda: live.client.status(source)["open_alarms"])
    sign_in(browser, live, "bo", "label")
    visit(browser, f"{url_of(live)}alarm?id={alarm['id']}")
    for control, said in (
        ("#acknowledge button", "is acknowledged"),
        ("#shelve button", "is shelved until"),
        ("[id^=unshelve] button", "no longer shelved"),
        ("[value=target]", "is judged real"),
        ("[id^=withdraw] button", "Withdrew"),
    ):
        browser.click(control)
        shows(browser, "#toast", said)
    assert browser.texts("#actions b") == ["bo"] * 5 and browser.value("document.cookie") == ""

    browser.click("#to-timeline")
    browser.type("#stretch [name=from]", "2001-01-01")
    browser.type("#stretch [name=to]", "2001-01-02")
    browser.click("[value=target]")
    shows(browser, "#toast.bad", "No sample matches")
    browser.click("#to-versions")
    shows(browser, "main", "with the role “admin”")
    # As if the page had been drawn just before the role was lost.
    form = "<form method=post action=change/recalibrate><button id=late>Go</button></form>"
    browser.value(f"document.body.insertAdjacentHTML('afterbegin', '{form}')")
    browser.click("#late")
    shows(browser, "#toast.bad", 'lacks the role "admin"')
    browser.click("#sign-out button")
    shows(browser, "#toast", "signed out")
    browser.click("#late")
    shows(browser, "#toast.bad", "not signed in")
    browser.open(url_of(live) + "sign-in#used")
    shows(browser, "#toast.bad", "This link has been used")
    live.client.score([QUIET] * 10, source)


def test_every_view_fits_a_phone_and_a_sheet_of_paper(browser, live):
    sign_in(browser, live)
    browser.resize(*PHONE)
    beyond = """[...document.querySelectorAll('#page *')].filter(e => e.checkVisibility() && !e.matches('.u-off')
        && e.getBoundingClientRect().right > document.documentElement.clientWidth + 1).map(e => e.outerHTML)"""
    views = {
        "": "Response",
        "alarms": "Response",
        "alarm?id=1": "None yet",
        "sources": "P_D",
        f"?source={quote(LONG)}": "Response",
        "versions": "P_D",
    }
    for view, rightmost in views.items():
        visit(browser, url_of(live) + view)
        assert browser.value(beyond) == [], view
        assert browser.value("[...document.querySelectorAll('.uplot')].every(e => e.clientWidth > 300)")
        printed = subprocess.run(
            ["pdftotext", "-", "-"], input=browser.pdf(), capture_output=True
        ).stdout.decode()
        assert rightmost in printed and "Asia/Kolkata" in printed and "Sign out" not in printed, view
    assert browser.complaints() == []


def test_names_stay_text_and_a_page_that_is_stale_says_so(browser, tmp_path):
    fleet = make_fleet(tmp_path / "fleet", dict.fromkeys(AWKWARD, 2.0), list(AWKWARD), n=400)
    with Server(fleet, "--http", "0") as server:
        for source in AWKWARD:
            server.client.score([[2 * LOUD[0]] * 6], source)
        sign_in(browser, server, "<img src=x>")
        url = url_of(server)
        eventually(lambda: set(browser.texts("#open a .name")) == set(AWKWARD.values()))
        assert "\x1b" not in get(url, "/metrics").text
        for source, shown in AWKWARD.items():
            visit(browser, f"{url}?source={quote(source, safe='')}")
            assert browser.texts("h1") == [shown] and len(browser.texts("figcaption b")) == 7
            assert len(browser.texts("script, img")) == 5 and browser.value("window.broken") is None
            browser.click("#shelve button")
            shows(browser, "#shelf", "Shelved by <img src=x>")
        assert {shelf["source"] for shelf in server.client.status()["shelved"]} == set(AWKWARD)
        loaded = browser.value("performance.getEntriesByType('resource').map(e => e.name)")
        assert all(name.startswith(url) for name in loaded) and browser.complaints() == []

        server.stop()
        assert " UTC. " in shows(browser, "#banner", "not answering") and browser.texts("h1") == [shown]
    with Server(fleet, "--http", urlsplit(url).port):
        eventually(lambda: browser.texts("#banner") == [""])


class Keyboard:
    def __init__(self, browser):
        self._browser = browser

    def _reach(self, selector):
        self._browser.element(selector)
        for _ in range(400):
            if self._browser.value(f"document.activeElement.matches({json.dumps(selector)})"):
                return
            self._browser.press(TAB)
        raise AssertionError(f"Tab never reaches {selector}")

    def click(self, selector):
        self._reach(selector)
        self._browser.press(ENTER)

    def type(self, selector, text):
        self._reach(selector)
        self._browser.press(text)


def test_the_tutorials_week(browser, tmp_path):
    """In one browser by keyboard alone on a phone's width, and in the other by mouse."""
    with chdir(tmp_path):
        runpy.run_path(Path(__file__).parents[2] / "examples" / "simulate_week.py")
        run(
            "calibrate",
            "monday.csv",
            "--out",
            "pump",
            "--pfa",
            "1%,0.1%",
            "--confirm",
            "3/5",
            "--budget",
            "2h",
        )
    hands = browser
    if browser.name == "chromium":
        hands = Keyboard(browser)
        browser.resize(*PHONE)

    def sensors_send(day):
        run("replay", server.path, tmp_path / f"{day}.csv")

    def do(selector, said, where="#toast"):
        browser.press("\ue00c")  # Escape dismisses the last message.
        hands.click(selector)
        return shows(browser, where, said)

    def open_alarm(id, start):
        do("#to-alarms", "Alarms", "h1")
        hands.type("[name=to]", start + ENTER)
        browser.element("#clear")
        do(f"#alarm-{id} .id a", f"Alarm {id}", "h1")

    def open_the_feed():
        do("#to-sources", "Sources", "h1")
        do("tbody a", "Unnamed feed", "h1")

    with Server(tmp_path / "pump", "--http", "0") as server:
        sensors_send("tuesday")
        sign_in(browser, server)
        open_alarm(7203, "2026-03-03 10:01")
        shows(browser, "#drivers", "vibration 0.252")

        sensors_send("wednesday-am")
        do("#to-overview", "Flooding", "#concerns")
        open_the_feed()
        shows(browser, "#concerns", 'Drifted: "vibration"')
        open_alarm(50290, "2026-03-04 12:00")
        do("[value=non-target]", "Verdicts lift the thresholds by 4.24")
        do("#to-versions", "Sharp loss: the P_D fell from 96.3% in version 1 to 72.3%", "#list")
        sensors_send("wednesday-pm")
        open_the_feed()
        [file] = browser.element("[type=file]").values()  # The system's own dialogue cannot be driven.
        browser.call(f"/element/{file}/value", text=str(tmp_path / "maintenance.csv"))
        do("#log button", "35,400 non-targets and 600 targets")
        do("#to-versions", "Versions", "h1")
        do(".heading button", "It passed the gate")
        good = server.client.status()["calibration"]

        sensors_send("thursday")
        open_the_feed()
        hands.type("#stretch [name=from]", "2026-03-05 08:00")
        hands.type("#stretch [name=to]", "2026-03-05 18:00")
        do("[value=non-target]", "36000 non-targets")
        do("#to-versions", "Versions", "h1")
        do(".heading button", "Not adopted. Its alarms would detect 8% of targets")
        open_the_feed()
        do("#labels tr:first-child button", "Withdrew the labels of 36000 samples")
        do("#to-versions", "Versions", "h1")
        do(".heading button", "serves")
        hands.click(f"#version-{good['version']} button")
        browser.call("/alert/accept")
        shows(browser, "#toast", f"Restored version {good['version']}")

        sensors_send("friday")
        do("#to-overview", 'Stuck: "flow". It is judged without "flow"', "#concerns")
        hands.click("#report")
        report = browser.downloads / "pump.html"
        eventually(lambda: report.exists() and "</html>" in report.read_text())
        assert "<script" not in report.read_text() and browser.complaints() == []


@pytest.mark.parametrize("browser", ["firefox"], indirect=True)
def test_the_demo_stays_running_with_a_fleet(browser):
    with subprocess.Popen(command("demo", "--http", "0"), stdout=subprocess.PIPE, text=True) as demo:
        try:
            browser.open(next(line for line in demo.stdout if "sign-in#" in line).split()[-1])
            shows(browser, "#open", "cavitation")
            assert "Flooding" in shows(browser, "#concerns", 'Stuck: "flow"')
            samples = browser.texts(".value")[2]
            eventually(lambda: browser.texts(".value")[2] != samples)
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_stacked_plots_share_their_times_whatever_their_labels(browser, live):
    live.client.score(simulate(3, 200)[0] * [1, 1e9, 1, 1], source := f"wide {browser.name}")
    live.client.score([QUIET] * 10, source)  # Other tests count the open alarms.
    sign_in(browser, live, "cy", "label")
    visit(browser, f"{url_of(live)}?source={source}")
    lefts = "[...document.querySelectorAll('.u-over')].map((own) => own.getBoundingClientRect().left)"
    eventually(lambda: len(found := browser.value(lefts)) == 5 and len(set(found)) == 1)
