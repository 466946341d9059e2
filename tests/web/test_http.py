import json
import re
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

from streamdet import StreamdetError
from streamdet.folder.layout import Folder
from streamdet.model.settings import ServerSettings
from streamdet.web import http, metrics, views
from tests.support import (
    FREE,
    LOUD,
    QUIET,
    Server,
    ask,
    command,
    eventually,
    make_detector,
    run_json,
    simulate,
)
from tests.web.pages import AWKWARD, axis, cards, get, make_fleet, points, rows_of


def url_of(server):
    return server.client.status()["endpoints"]["http"]


def scraped(text):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    series = {(s.name.removeprefix("streamdet_"), *s.labels.values()): s.value for s in samples}
    assert len(series) == len(samples)
    return series


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    path = make_detector(tmp_path_factory.mktemp("http") / "d", server={"http_hosts": ("Pumps.Test",)})
    with Server(path, "--http", "0") as server:
        server.url = url_of(server)
        yield server


@pytest.fixture
def unserved(detector):
    """The HTTP server with no detector behind it."""
    with http.serving(Folder(detector), ServerSettings(http=":0")) as url:
        yield url


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("80", ("127.0.0.1", 80)),
        (":80", ("127.0.0.1", 80)),
        ("localhost:*", ("localhost", 0)),
        ("[::1]:80", ("::1", 80)),
        ("*:80", ("0.0.0.0", 80)),
    ],
)
def test_addresses(text, address):
    assert http.address(text) == address


@pytest.mark.parametrize("text", ["localhost", "localhost:", "65536", ":-1", "http://localhost:80"])
def test_what_is_not_an_address(text):
    with pytest.raises(StreamdetError, match="HOST:PORT"):
        http.address(text)


def test_it_is_off_unless_asked_for(server):
    assert "http" not in server.client.status()["endpoints"]


def test_a_port_in_use_is_one_clear_error(served, detector):
    ports = [word for name in ("--ingest", "--request", "--publish") for word in (name, FREE)]
    taken = urlsplit(served.url).port
    done = subprocess.run(command("serve", detector, *ports, "--http", taken), capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"127.0.0.1:{taken}: Address already in use" in done.stderr


def test_it_only_reads_answers_only_to_its_names_and_logs_nothing(served):
    url, log = served.url, served.log.read_text()
    for host in ("localhost:9", "pumps.test", "PUMPS.test.:80", "[::1]:80"):
        assert get(url, "/health", Host=host).status == 200
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "[", ""):
        assert [get(url, path, Host=host).status for path in ("/", "/metrics")] == [403, 403]
    assert [get(url, method=method).status for method in ("POST", "PUT", "DELETE", "HEAD")] == [405] * 3 + [
        200
    ]
    assert get(url, "/../streamdet.toml").status == get(url, "/?source=nobody").status == 404
    assert get(url).headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert served.log.read_text() == log


def test_metrics_and_the_plot_follow_the_feed(served):
    client, url = served.client, served.url
    X, _ = simulate(3, 1200, share=0.05)
    t = 1.7e9 + np.arange(len(X))
    decisions = client.score(X, t=t)
    client.label_interval(t[0], t[-1], 0)
    with served.socket(zmq.REQ, "request") as sender:
        assert "error" in ask(sender, {"x": [1.0]})
    eventually(lambda: scraped(get(url, "/metrics").text)["rejected_messages_total",] == 1)
    series = scraped(get(url, "/metrics").text)
    assert (series["samples_total",], series["calibration_version",], series["scoring",]) == (1200, 1, 1)
    assert series["achieved_pfa", "0.01"] == np.mean(decisions.level > 1)
    assert (
        series["achieved_pfa_lower", "0.01"]
        < series["achieved_pfa", "0.01"]
        < series["achieved_pfa_upper", "0.01"]
    )
    assert series["newest_fair_label_age_seconds",] >= 0 and series["missed_messages_total",] == 0

    eventually(lambda: "1,200" in get(url).text and "newest 1,000" in get(url).text)
    plot = cards(get(url).text)["Scores against the threshold"]
    newest, level = decisions.score[-1000:], decisions.level[-1000:]
    for kind, rows in (("dots target", level > 1), ("dots nontarget", level <= 1)):
        np.testing.assert_allclose(axis(plot, "y")(points(plot, kind)[:, 1]), newest[rows], atol=0.05)


def test_health_fails_while_nothing_can_be_judged(detector):
    with Server(detector, "--http", "0") as server:
        url = url_of(server)
        assert get(url, "/healthz").status == 200 and "No samples yet" in get(url).text
        server.client.score([QUIET] + [[np.nan, 0, 0, 0]] * 100)
        eventually(lambda: get(url, "/health").status == 503)
        assert "newest 100 samples" in json.loads(get(url, "/health").text)["reason"]
        eventually(lambda: "not scoring" in get(url).text)
        server.client.score([QUIET])
        eventually(lambda: get(url, "/health").status == 200)
        assert server.stop() == 0


@pytest.mark.parametrize(("lag_s", "trouble"), [(0.1, False), (6.0, True), (None, True)])
def test_health_fails_when_the_loop_does_not_come_round(lag_s, trouble):
    assert (
        bool(
            views.trouble_of({"loop_lag_s": lag_s, "source_count": 1, "rejecting": None}, lambda most: [0.0])
        )
        == trouble
    )


def test_with_no_detector_behind_it_nothing_looks_well(unserved):
    assert [get(unserved, path).status for path in ("/", "/health", "/metrics")] == [503] * 3


def test_connections_are_bounded_in_number_and_time(unserved, monkeypatch):
    def connected():
        return stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(unserved).port), 30))

    with ExitStack() as stack:
        monkeypatch.setattr(http, "CONNECTION_S", 0.1)
        slow = connected()
        slow.sendall(b"GET /nothing HT")
        assert slow.recv(1) == b""
        monkeypatch.setattr(http, "CONNECTION_S", 60)
        assert get(unserved, "/nothing").status == 404
        monkeypatch.setattr(http, "MAX_CONNECTIONS", 2)
        *_, one_too_many = (connected() for _ in range(3))
        assert one_too_many.recv(1) == b""


@pytest.mark.parametrize("sources", [1, 500])
def test_any_number_of_viewers_get_a_bounded_share(sources):
    now, spent = [0.0], []

    def make(source):
        now[0] += 0.05
        spent.append(0.05)
        return now[0]

    ration = views.ThrottledCache(make, lambda: now[0])
    for turn in range(20_000):
        now[0] += 0.01
        source = f"pump {turn % sources}" if turn % sources else None
        made = ration.get(source)
        assert (made is None and source) or now[0] - made < views.STALE_S
    assert 0.9 * views.SHARE < sum(spent) / now[0] < 1.1 * views.SHARE


def test_the_number_of_series_does_not_grow_with_the_fleet(tmp_path):
    status = run_json("status", make_fleet(tmp_path / "fleet", {"a": 2.0, "b": 2.0}))

    def series(names):
        sources = [status["sources"][0] | {"source": name} for name in names]
        return scraped(metrics.exposition(status | {"sources": sources}, True).decode())

    assert len(series(map(str, range(1000)))) == len(series(map(str, range(20)))) < 150
    assert len(series(["a\nb", "a\\nb"])) == len(series(["a"]))


def test_the_manual_lists_every_metric(detector):
    text = metrics.exposition(run_json("status", detector), False).decode()
    manual = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text(encoding="utf-8")
    names = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"streamdet_\w+", manual)) == names


def test_in_a_browser_the_live_page_follows_the_server_and_names_stay_text(browser, tmp_path):
    fleet = make_fleet(tmp_path / "fleet", dict.fromkeys(AWKWARD, 2.0), list(AWKWARD), n=400)
    with Server(fleet, "--http", "0") as server:
        url = url_of(server)
        browser.open(url)
        assert browser.texts(".value")[0] == "0"
        for source in AWKWARD:
            server.client.score([[2 * LOUD[0]] * 6], source)
        eventually(lambda: browser.texts(".value")[0] == "6")
        assert set(browser.texts("a .name")) == set(AWKWARD.values())
        assert set() < set(browser.texts(".driver .name")) <= set(AWKWARD.values())
        assert len(browser.texts("script, img")) == 1 and browser.value("window.broken") is None
        assert all(
            name.startswith(url)
            for name in browser.value("performance.getEntriesByType('resource').map(e => e.name)")
        )
        assert browser.complaints() == []

        text = get(url, "/metrics").text
        assert {key[1] for key in scraped(text) if key[0] == "source_healthy"} == set(AWKWARD.values())
        assert "\x1b" not in text
        links = browser.value("[...document.querySelectorAll('td a')].map(a => [a.textContent, a.search])")
        for shown, query in dict(links).items():
            page = eventually(
                lambda query=query: (reply := get(url, f"/{query}")).status == 200 and reply.text
            )
            assert len(rows_of(cards(page)["Alarms"])) == 1
            browser.open(url + query)
            assert browser.texts(".subtitle .name") == [shown]

        server.stop()
        eventually(lambda: "not answering" in browser.texts("#banner")[0])
    with Server(fleet, "--http", urlsplit(url).port):
        eventually(lambda: browser.texts("#banner") == [""])
