"""Whatever makes a detector's claims doubtful, each with what to do about it."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from streamdet.calibration import Rate
from streamdet.labels.figures import Labelled
from streamdet.labels.screening import ADVICE
from streamdet.learning.wording import naming_source
from streamdet.model.replies import SourceStatus, Status, Trouble
from streamdet.stream.feed_rates import FeedState
from streamdet.text import percent, versions_named

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

_NAMED = 5  # Sources, for each sort of trouble.
_RELABEL = f"Label a recent stretch and recalibrate. {ADVICE}"
_CONFIRM = "A later version serves now. Label a stretch that it has served, to see whether it keeps the rate."
_FEED: dict[FeedState, str] = {
    "flooding": f"detects far more than expected. Unless those are real faults, it has drifted. {_RELABEL}",
    "quiet": f"scores far lower than expected, so faults may be missed. {_RELABEL}",
}
_HEALTH = {
    "stuck": "has a stuck sensor, so its P_FA and P_D do not hold. Repair the sensor.",
    "missing": "has missing values, and those samples are unjudged. Repair the sensor.",
    "outside": "has values far outside those calibrated on. Check the sensor and its units.",
    "drift": f"has drifted, unless it is in a long fault. {_RELABEL}",
    "silent": "has stopped sending. Check the sensor and its link.",
}


def find(report: Status, detector: "Detector", labelled: Mapping[str, Labelled]) -> Iterator[Trouble]:
    """`report` must still list all its sources, worst first."""
    if unusable := detector.version.unusable:
        yield Trouble(kind="density", source=None, message=unusable)
    for message in filter(None, [report["rejecting"], *detector.host.turned_away()]):
        yield Trouble(kind="refusing", source=None, message=message)
    if stale := stale_labels(
        report["newest_fair_label_age_s"], detector.store.settings.recalibration.stale_hours
    ):
        yield Trouble(kind="labels_stale", source=report["source"], message=stale)
    yield from _of_versions(report, detector)
    yield from _of_rates(report, detector)
    for rule in (
        _of_feed,
        _of_health,
        lambda entry: _of_labels(entry, detector, labelled.get(entry["source"])),
    ):
        yield from islice(chain.from_iterable(map(rule, report["sources"])), _NAMED)
    if (
        not report["per_source"]
        and len({entry["feed"] for entry in report["sources"] if entry["detection_rate"] is not None}) > 1
    ):
        message = "The sources differ, and share one calibration. If they go on differing, set calibration.per_source."
        yield Trouble(kind="sources_differ", source=None, message=message)
    if aside := report["buffer"]["set_aside"]:
        message = f"{aside} labelled samples were picked by their scores, and cannot set thresholds. {ADVICE}"
        yield Trouble(kind="set_aside", source=report["source"], message=message)
    if report.get("served_by") == "fleet":
        message = "This source has no calibration of its own yet, so the fleet's serves it. Label more of it."
        yield Trouble(kind="uncalibrated", source=report["source"], message=message)


def stale_labels(age_s: float | None, stale_hours: float) -> str | None:
    if age_s is None:
        return f"The buffer holds no fair labels, so the rate cannot be kept. {ADVICE}"
    if age_s > 3600 * stale_hours:
        return (
            f"The newest fair label is {age_s / 3600:.0f} hours old, so the rate may have drifted. {ADVICE}"
        )
    return None


def about_feed(source: str, state: FeedState) -> str:
    return f"{_subject(source)} {_FEED[state]}"


def _subject(source: str) -> str:
    return f'Source "{source}"' if source else "The feed"


def _of_versions(report: Status, detector: "Detector") -> Iterator[Trouble]:
    for last in report["log"][-1:]:
        if not last["adopted"]:
            yield Trouble(
                kind="held_back",
                source=None,
                message=f"The last recalibration was not adopted. {last['reason']}",
            )
        own = [
            r for r in last.get("refusals", []) if last["adopted"] and report["source"] in (None, r["source"])
        ]
        for refusal in own[:_NAMED]:
            message = f"Held back at the last recalibration. {naming_source(refusal)}"
            yield Trouble(kind="held_back", source=refusal["source"], message=message)
    if detector.recalibrator.method() != detector.store.settings.method:
        message = (
            "A rollback undid what the settings ask for. Edit them, or apply them with `recalibrate --force`."
        )
        yield Trouble(kind="settings_unused", source=None, message=message)


def _of_rates(report: Status, detector: "Detector") -> Iterator[Trouble]:
    level, most = report["live"][detector.version.alarm_step], detector.policy.excess_ratio
    if (
        level["versions"]
        and (interval := level["achieved_pfa_interval"])
        and interval[0] > most * level["pfa"]
    ):
        found = f"{percent(level['achieved_pfa'])} of the labelled non-targets were detections under "
        found += f"{versions_named(level['versions'])}, where {percent(level['pfa'])} was asked."
        message = f"{found} {_CONFIRM if level['verdict'] == 'outdated' else _RELABEL}"
        yield Trouble(kind="false_alarms", source=report["source"], message=message)


def _of_feed(entry: SourceStatus) -> Iterator[Trouble]:
    if entry["feed"]:
        yield Trouble(
            kind=entry["feed"], source=entry["source"], message=about_feed(entry["source"], entry["feed"])
        )


def _of_health(entry: SourceStatus) -> Iterator[Trouble]:
    for kind in entry["health"]:
        yield Trouble(
            kind=kind, source=entry["source"], message=f"{_subject(entry['source'])} {_HEALTH[kind]}"
        )


def _of_labels(entry: SourceStatus, detector: "Detector", labelled: Labelled | None) -> Iterator[Trouble]:
    """The newest labels are taken alone, or a long good record would hide a recent change."""
    source, version, policy = entry["source"], detector.version, detector.policy
    deployment, step, subject = version.deployment(source), version.alarm_step, _subject(source)
    calibration, level = deployment.calibration, deployment.calibration.levels[step]
    if labelled:
        false_alarms = labelled.rate(step, False, round(policy.newest_false_alarms / level.pfa))
        if (
            false_alarms.count > level.pfa * false_alarms.total  # Spares most sources the interval.
            and false_alarms.interval[0] > policy.excess_ratio * level.pfa
        ):
            found = f"detected {percent(false_alarms.value)} of its newest {false_alarms.total} labelled non-targets"
            remedy = _CONFIRM if labelled.nontargets["version"][-1] < version.made(source) else _RELABEL
            yield Trouble(kind="false_alarms", source=source, message=f"{subject} {found}. {remedy}")
    if deployment.borrowed and deployment.has_own_pd:
        yield Trouble(kind="misses", source=source, message=f"{subject}: {calibration.notes[0]}")
        return
    least, rates = (
        policy.least_claim_share * (level.pd or 0),
        [labelled.rate(step, True, policy.newest_targets)] if labelled else [],
    )
    if (
        source in version.deployments or not version.per_source
    ):  # The fleet's targets are in no order of time.
        hits = deployment.targets[-policy.newest_targets :] > level.threshold
        rates.append(Rate(int(np.count_nonzero(hits)), len(hits), len(hits)))
    newest = calibration.labels[-(version.method.buffer.rows // 2) :]
    fewest = min(policy.fewest_targets, len(deployment.targets) / 10)
    if len(calibration.labels) > 2 * len(newest) and np.count_nonzero(newest) < fewest:
        found = "has hardly any targets in the newer half of a full buffer, so its P_D may not hold."
        yield Trouble(kind="old_targets", source=source, message=f"{subject} {found} Label a recent fault.")
    for rate in rates:
        if rate.count < least * rate.total and rate.interval[1] < least:
            found = f"detects {percent(rate.value)} of the newest {rate.total} labelled targets"
            found += f", where {percent(level.pd)} is claimed"
            yield Trouble(
                kind="misses", source=source, message=f"{subject} {found}. Check those labels. {_RELABEL}"
            )
            return
