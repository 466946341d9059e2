"""Reading pages back, and detectors to make them of."""

import csv
import html
import json
import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from tests.support import FEATURES, run, simulate

# Each with how it must read.
AWKWARD = {
    "<script>window.broken=1</script>": "<script>window.broken=1</script>",
    "</script></title><img src=x>": "</script></title><img src=x>",
    "=1+1": "=1+1",
    "a\"b'c&amp;#?%41\\": "a\"b'c&amp;#?%41\\",
    "two\nlines": "two\\nlines",
    "\x1b[31mred": "\\x1b[31mred",
}


def get(url, path="/", method="GET", body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request(method, path, body, {name.replace("_", "-"): own for name, own in headers.items()})
        reply = connection.getresponse()
        reply.text = reply.read().decode()
    return reply


def url_of(server):
    return server.client.status()["endpoints"]["http"]


def link_for(server, name, roles, *flags):
    return run("sign-in", server.path, name, "--role", roles, *flags).stdout.strip()


class Visitor:
    """Uses the console as its script does. With a `name`, it signs in."""

    def __init__(self, server, name=None, roles="label,admin", *flags):
        self.url, self.headers = url_of(server), {}
        if name:
            _, said = self.post("sign-in", link=link_for(server, name, roles, *flags).partition("#")[2])
            self.headers = {"Streamdet-Session": said["session"]}

    def get(self, path=""):
        return get(self.url, f"/{path}", **self.headers)

    def post(self, path, **fields):
        body = urlencode({name.rstrip("_"): value for name, value in fields.items()})
        reply = get(self.url, f"/{path}", "POST", body, **self.headers)
        return reply.status, json.loads(reply.text)

    def text(self, path="", card=None):
        """What a view says, or one card of it."""
        page = self.get(path).text
        page = "".join(re.findall(f'<section[^>]* id="{card}".*?</section>', page, re.S)) if card else page
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())

    def alarms(self, path):
        return list(map(int, re.findall(r'<tr id="alarm-(\d+)', self.get(path).text)))


def write_fleet(path, separations, features=FEATURES, n=600):
    """Simulated sources, each with its targets that far off; None for one without targets."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["source", *features, "label"])
        feeds = []
        for seed, (source, far) in enumerate(separations.items()):
            X, y = simulate(seed, n, 0.2 if far else 0, seed / 2, far or 0, len(features))
            feeds.append([[source, *x, int(label)] for x, label in zip(X.tolist(), y, strict=True)])
        writer.writerows(row for rows in zip(*feeds, strict=True) for row in rows)
    return [path, "--source-column", "source", "--per-source", "--pfa", "5%,1%"]


def make_fleet(path, *arguments, **options):
    run("calibrate", *write_fleet(path.with_suffix(".csv"), *arguments, **options), "--out", path)
    return path
