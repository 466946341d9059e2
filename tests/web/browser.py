"""Headless Chromium and Firefox, driven over the WebDriver protocol. They can look up no name."""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from tests.support import eventually

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FIREFOX, GECKODRIVER = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
TAB, ENTER = "\ue004", "\ue007"


class Browser:
    def __init__(self, port, wanted, downloads):
        self._port, self._session, self.downloads = port, "/session", downloads
        wanted = wanted | {"unhandledPromptBehavior": "ignore"}
        self._session += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        self.resize(1240, 900)

    def call(self, path, method="POST", **body):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request(method, self._session + path, json.dumps(body) if method == "POST" else None)
            reply = connection.getresponse()
            value = json.load(reply)["value"]
        assert reply.status == 200, value
        return value

    def open(self, url):
        self.call("/url", url="about:blank")
        self.complaints()
        self.call("/url", url=url)

    def value(self, expression):
        return self.call("/execute/sync", script=f"return {expression}", args=[])

    def texts(self, selector):
        """Firefox gives nothing while it goes to another page."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{elements}.map(e => e.textContent)") or []

    def element(self, selector):
        """Once it is there."""
        return eventually(lambda: self.value(f"document.querySelector({json.dumps(selector)})"))

    def click(self, selector):
        [id] = self.element(selector).values()
        self.call(f"/element/{id}/click")

    def type(self, selector, text):
        [id] = self.element(selector).values()
        self.call(f"/element/{id}/clear")
        self.call(f"/element/{id}/value", text=text)

    def press(self, keys):
        actions = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def point(self, *actions, kind="mouse"):
        pointer = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": actions}
        self.call("/actions", actions=[pointer])

    def pdf(self):
        """The page, printed to A4 without backgrounds."""
        return base64.b64decode(self.call("/print", page={"width": 21.0, "height": 29.7}))

    def close(self):
        self.call("", "DELETE")


class Chromium(Browser):
    name = "chromium"

    def resize(self, width, height):
        """Of the page itself, in CSS pixels."""
        self._devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def emulate(self, scheme="light", media=""):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._devtools("Emulation.setEmulatedMedia", media=media, features=features)

    def complaints(self):
        """Script errors, malformed SVG, failed loads and breaches of the security policy, since last asked."""
        return [entry["message"] for entry in self.call("/se/log", type="browser")]

    def screenshot(self, path):
        size = self.value("{width: document.body.scrollWidth, height: document.body.scrollHeight}")
        clip = {"x": 0, "y": 0, "scale": 1} | size
        shot = self._devtools("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))

    def _devtools(self, cmd, **params):
        return self.call("/goog/cdp/execute", cmd=cmd, params=params)


class Firefox(Browser):
    name = "firefox"

    def __init__(self, port, wanted, downloads, log):
        self._log = log
        super().__init__(port, wanted, downloads)

    def resize(self, width, height):
        """Its window cannot be as narrow as a phone, but the page's frame in it can."""
        self.call("/window/rect", width=max(width, 600), height=height + 200)
        self.call("/moz/context", context="chrome")
        self.value(f"gBrowser.selectedBrowser.style.cssText = 'width: {width}px; height: {height}px'")
        self.call("/moz/context", context="content")
        eventually(lambda: self.value("innerWidth") == width)

    def complaints(self):
        """The pages' script errors, since last asked."""
        return re.findall(r"JavaScript error: (?:http|file).*", self._log.read())

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("/moz/screenshot/full", "GET")))


@contextmanager
def _driver(words, started, log):
    """Yield its port."""
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output) as driver:
        try:
            yield int(eventually(lambda: re.search(started, log.read_text()))[1])
        finally:
            driver.terminate()


@contextmanager
def chromium(profile):
    downloads = profile / "downloads"
    options = {
        "binary": CHROMIUM,
        "args": [*FLAGS, f"--user-data-dir={profile}"],
        "prefs": {"download.default_directory": str(downloads)},
    }
    wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
    with (
        _driver([DRIVER, "--port=0"], r"successfully on port (\d+)\.", profile / "log") as port,
        closing(Chromium(port, wanted, downloads)) as browser,
    ):
        yield browser


@contextmanager
def firefox(profile):
    log, downloads = profile / "log", profile / "downloads"
    prefs = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(downloads),
        "browser.download.alwaysOpenPanel": False,
    }
    wanted = {"moz:firefoxOptions": {"binary": FIREFOX, "args": ["-headless"], "prefs": prefs}}
    words = [GECKODRIVER, "--port=0", "--allow-system-access", f"--profile-root={profile}"]
    with (
        _driver(words, r"Listening on [\d.]+:(\d+)\n", log) as port,
        log.open() as output,
        closing(Firefox(port, wanted, downloads, output)) as browser,
    ):
        yield browser


@pytest.fixture(scope="package", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    """Import it into a conftest.py, and each test that asks for it runs in both."""
    start, programs = {
        "chromium": (chromium, (CHROMIUM, DRIVER)),
        "firefox": (firefox, (FIREFOX, GECKODRIVER)),
    }[request.param]
    if not all(programs):
        pytest.skip(f"{request.param} and its driver are not on PATH")
    with start(tmp_path_factory.mktemp("profile")) as running:
        yield running
