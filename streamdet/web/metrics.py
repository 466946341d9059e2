"""Status as Prometheus metrics. Their number depends on the levels, and never on the size of the fleet."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from streamdet.model.replies import SourceStatus, Status
from streamdet.text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
WORST_SOURCES = 20

Series = Iterable[tuple[dict[str, str], float | None]]
_OF_SOURCES: list[tuple[str, str, Callable[[SourceStatus], float | None]]] = [
    ("achieved_pfa", "P_FA", itemgetter("achieved_pfa")),
    ("detection_rate", "Share of samples detected", itemgetter("detection_rate")),
    ("healthy", "0 with a sensor fault", lambda entry: not entry["health"]),
]
_OF_CONNECTORS = [
    ("up", "0 for an MQTT input or an output that is down or behind.", "up"),
    ("messages_total", "Messages taken in, or alarms and events sent out.", "messages"),
    ("rejected_total", "Bad payloads, or events that a receiver refused.", "rejected"),
    ("waiting", "Alarms and events that an output has yet to send.", "waiting"),
    ("behind_seconds", "Since it last had nothing left to do.", "behind_s"),
]


def exposition(status: Status, scoring: bool) -> bytes:
    return generate_latest(_Status(status, scoring))


def _metric(name: str, meaning: str, series: Series | float | None) -> Metric:
    """A figure that is not known is left out."""
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"streamdet_{name.removesuffix('_total')}", meaning, kind)
    for labels, value in series if isinstance(series, Iterable) else [({}, series)]:
        if value is not None:
            metric.add_sample(f"streamdet_{name}", labels, value)
    return metric


def _by_level(levels: Iterable[Mapping[str, Any]], key: str, end: int | None = None) -> Series:
    return [
        ({"pfa": repr(level["pfa"])}, level[key] if end is None else level[key] and level[key][end])
        for level in levels
    ]


class _Status(Collector):
    def __init__(self, status: Status, scoring: bool) -> None:
        self._status, self._scoring = status, scoring

    def collect(self) -> Iterator[Metric]:
        status = self._status
        live, calibration, log = status["live"], status["calibration"], status["log"]
        age_s = status["newest_fair_label_age_s"]
        yield _metric("scoring", "1 when the health check passes.", self._scoring)
        yield _metric("loop_lag_seconds", "Since the scoring loop last ran.", status["loop_lag_s"])
        yield _metric("samples_total", "Samples received.", status["samples"])
        yield _metric("rejected_messages_total", "Messages refused as invalid.", status["rejected_messages"])
        yield _metric("missed_messages_total", "Gaps in senders' seq.", status["missed_messages"])
        yield _metric("open_alarms", "Alarms raised and not cleared.", status["open_alarm_count"])
        yield _metric("sources", "Sources in the history or the buffer.", status["source_count"])
        faults: Series = [({"kind": kind}, count) for kind, count in status["health_counts"].items()]
        yield _metric("health_conditions", "Sensor faults now in force.", faults)

        yield _metric("shelved_sources", "Sources whose alarms are not sent.", len(status["shelved"]))
        for name, meaning, key in _OF_CONNECTORS:
            of_each: Series = [
                ({"name": printable(own["name"]), "direction": own["direction"]}, own.get(key))  # type: ignore[misc]
                for own in status["connectors"]
            ]
            yield _metric(f"connector_{name}", meaning, of_each)

        yield _metric("calibration_version", "The version that is serving.", calibration["version"])
        adopted = log[-1]["adopted"] if log else None
        yield _metric("last_recalibration_adopted", "0 if the last attempt was held back.", adopted)
        age_s = float("inf") if age_s is None else age_s  # So that an alert on its size also fires for none.
        yield _metric("newest_fair_label_age_seconds", "+Inf when the buffer holds no fair label.", age_s)
        buffer = status["buffer"]
        rows = [({"class": "nontarget"}, buffer["nontargets"]), ({"class": "target"}, buffer["targets"])]
        yield _metric("buffer_rows", "Labelled samples, with those set aside.", rows)
        yield _metric("set_aside_rows", "Those that recalibration ignores.", buffer["set_aside"])

        yield _metric("threshold", "Each level's threshold.", _by_level(calibration["levels"], "threshold"))
        yield _metric("held_out_pd", "P_D at calibration.", _by_level(calibration["levels"], "pd"))
        beyond = _by_level(calibration["levels"], "extrapolated")
        yield _metric("extrapolated", "1 if a level is beyond the data.", beyond)
        achieved = _by_level(live, "achieved_pfa")
        yield _metric("achieved_pfa", "P_FA on served, fairly labelled rows.", achieved)
        for end, side in enumerate(("lower", "upper")):
            limits = _by_level(live, "achieved_pfa_interval", end)
            yield _metric(f"achieved_pfa_{side}", f"The {side} end of its 95% interval.", limits)
        yield _metric("achieved_pd", "P_D on served, fairly labelled rows.", _by_level(live, "achieved_pd"))
        yield _metric("feed_rate", "Share of recent samples above the level.", _by_level(live, "feed_rate"))
        yield _metric("expected_feed_rate", "What that share should be.", _by_level(live, "expected_rate"))

        # Two names may read the same once spelt out, and a series must not appear twice.
        worst = {printable(entry["source"]): entry for entry in reversed(status["sources"][:WORST_SOURCES])}
        for name, meaning, figure in _OF_SOURCES:
            series = [({"source": source}, figure(entry)) for source, entry in worst.items()]
            yield _metric(f"source_{name}", f"{meaning}, for the worst sources.", series)
