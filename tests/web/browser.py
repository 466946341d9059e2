"""Headless Chromium, driven over the WebDriver protocol."""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection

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
    "--window-size=1240,900",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")


class Browser:
    def __init__(self, port, profile):
        self._port, self._session = port, "/session"
        options = {"binary": CHROMIUM, "args": [*FLAGS, f"--user-data-dir={profile}"]}
        wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}
        self._session += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, path, method="POST", **body):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request(method, self._session + path, json.dumps(body))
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
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def complaints(self):
        """Script errors, malformed SVG, failed loads and breaches of the security policy, since last asked."""
        return [entry["message"] for entry in self.call("/se/log", type="browser")]

    def screenshot(self, path):
        clip = {"x": 0, "y": 0, "scale": 1} | self.value(
            "{width: document.body.scrollWidth, height: document.body.scrollHeight}"
        )
        params = {"clip": clip, "captureBeyondViewport": True}
        shot = self.call("/goog/cdp/execute", cmd="Page.captureScreenshot", params=params)
        path.write_bytes(base64.b64decode(shot["data"]))

    def close(self):
        self.call("", "DELETE")


@contextmanager
def chromium(profile):
    with subprocess.Popen([DRIVER, "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            started = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            with closing(Browser(int(next(filter(None, started))[1]), profile)) as browser:
                yield browser
        finally:
            driver.terminate()
