import json
import re
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import zmq
from prometheus_client.parser import text_string_to_metric_families

from streamdet import StreamdetError
from streamdet.model.settings import ServerSettings
from streamdet.web import listening, metrics, process
from streamdet.web.readings import trouble_of
from streamdet.web.sharing import Shared
from tests.support import (
    FREE,
    QUIET,
    Server,
    ask,
    command,
    eventually,
    make_detector,
    run_json,
    simulate,
)
from tests.web.pages import get, make_fleet, url_of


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
    listener, url = listening.listen(":0")
    server = process.server_of(listening.Plan(str(detector), listener.fileno(), ServerSettings(http=":0")))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    yield url
    server.should_exit = True
    thread.join()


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
    assert listening.address(text) == address


@pytest.mark.parametrize("text", ["localhost", "localhost:", "65536", ":-1", "http://localhost:80"])
def test_what_is_not_an_address(text):
    with pytest.raises(StreamdetError, match="HOST:PORT"):
        listening.address(text)


def test_it_is_off_unless_asked_for(server):
    assert "http" not in server.client.status()["endpoints"]


def test_a_port_in_use_is_one_clear_error(served, detector):
    ports = [word for name in ("--ingest", "--request", "--publish") for word in (name, FREE)]
    taken = urlsplit(served.url).port
    done = subprocess.run(command("serve", detector, *ports, "--http", taken), capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"127.0.0.1:{taken}: Address already in use" in done.stderr


def test_it_answers_only_to_its_names_and_logs_nothing(served):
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


def test_metrics_follow_the_feed(served):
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


def test_health_fails_while_nothing_can_be_judged(detector):
    with Server(detector, "--http", "0") as server:
        url = url_of(server)
        assert get(url, "/healthz").status == 200 and "Waiting for the first sample" in get(url).text
        server.client.score([QUIET] + [[np.nan, 0, 0, 0]] * 100)
        eventually(lambda: get(url, "/health").status == 503)
        assert "newest 100 samples" in json.loads(get(url, "/health").text)["reason"]
        eventually(lambda: "Not scoring" in get(url).text)
        server.client.score([QUIET])
        eventually(lambda: get(url, "/health").status == 200)
        assert server.stop() == 0


@pytest.mark.parametrize(("lag_s", "trouble"), [(0.1, False), (6.0, True), (None, True)])
def test_health_fails_when_the_loop_does_not_come_round(lag_s, trouble):
    assert (
        bool(trouble_of({"loop_lag_s": lag_s, "source_count": 1, "rejecting": None}, lambda most: [0.0]))
        == trouble
    )


def test_with_no_detector_behind_it_nothing_looks_well(unserved):
    assert [get(unserved, path).status for path in ("/", "/health", "/metrics")] == [503] * 3


def test_connections_are_bounded_in_number_and_time(unserved, monkeypatch):
    def connected():
        return stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(unserved).port), 30))

    with ExitStack() as stack:
        monkeypatch.setattr(process, "PATIENCE_S", 0.1)
        slow = connected()
        slow.sendall(b"GET /nothing HT")
        assert slow.recv(1) == b""
        monkeypatch.setattr(process, "PATIENCE_S", 60)
        assert get(unserved, "/nothing").status == 404
        monkeypatch.setattr(process, "MAX_CONNECTIONS", 2)
        *_, one_too_many = (connected() for _ in range(3))
        with suppress(ConnectionResetError):
            assert one_too_many.recv(1) == b""


@pytest.mark.parametrize("costs_s", [[0.05], [0.2, *[0.001] * 10], [0.005] * 50])
def test_any_number_of_viewers_get_a_bounded_share(costs_s):
    now, spent = [0.0], []

    def make(cost_s):
        now[0] += cost_s
        spent.append(cost_s)

    shared = Shared(threading.Lock(), 0.02, 30, lambda: now[0])
    for turn in range(20_000):
        now[0] += 0.05
        view = turn % len(costs_s)
        assert shared.get(view, partial(make, costs_s[view]))[1] < 30
    assert 0.017 < sum(spent) / now[0] < 0.021


def test_the_console_comes_back_on_its_port_if_it_dies(served):
    get(served.url)
    [console] = [
        own for own in psutil.Process(served.process.pid).children() if listening.MODULE in own.cmdline()
    ]
    console.kill()
    eventually(lambda: any("the console" in event["message"] for event in served.events("fault")))
    assert get(served.url).status == 200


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
