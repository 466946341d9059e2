"""Whatever makes a detector's claims doubtful, each with what to do about it."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from streamdet.calibration import Rate
from streamdet.labels.figures import Labelled
from streamdet.labels.screening import ADVICE
from streamdet.learning import targets
from streamdet.learning.wording import naming_source
from streamdet.model.replies import SourceStatus, Status, Trouble
from streamdet.model.version import Scope
from streamdet.stream.feed_rates import Feed, FeedState
from streamdet.text import duration, lift_words, percent, quoted, source_words, stand_in_words, versions_named

if TYPE_CHECKING:
    from streamdet.service.detector import Detector

NAMED = 5  # How many sources are named for each sort of trouble.
_RELABEL = f"Label a recent stretch and recalibrate. {ADVICE}"
_CONFIRM = "A later version serves now. Label a stretch that it has served, to see whether it keeps the rate."
_FEED: dict[FeedState, str] = {
    "flooding": f"detects far more than expected. Unless those are real faults, it has drifted. {_RELABEL}",
    "quiet": f"scores far lower than expected, or varies far less, so faults may be missed. {_RELABEL}",
}
_HEALTH = {
    "stuck": "has a stuck sensor. Its P_FA and P_D hold only if it is judged without that sensor. Repair the sensor.",
    "missing": "has had missing values recently. A sample that lacks a feature in use is unjudged. Check the sensor.",
    "outside": "has values far outside those in its calibration. Check the process, the sensor and its units.",
    "drift": f"has drifted, unless it is in a long fault. {_RELABEL}",
    "silent": "has stopped sending. Check the sensor and its link.",
}


def find(
    report: Status,
    detector: Detector,
    labelled: Mapping[str, Labelled],
    feeds: Mapping[str, Feed],
    small_feeds: FeedState | None,
) -> Iterator[Trouble]:
    """`report` must still list all its sources, worst first."""
    if unusable := detector.version.unusable:
        yield Trouble(kind="density", source=None, message=unusable)
    for message in filter(None, [report["rejecting"], *detector.host.turned_away()]):
        yield Trouble(kind="refusing", source=None, message=message)
    yield from detector.connectors.troubles()
    stale_hours = detector.store.settings.recalibration.stale_hours
    if stale := stale_labels(report["newest_fair_label_age_s"], stale_hours):
        yield Trouble(kind="labels_stale", source=report["source"], message=stale)
    yield from _of_versions(report, detector)
    yield from _of_rates(report, detector)
    yield from islice(_of_lifts(report, detector), NAMED)
    if small_feeds:
        yield Trouble(kind=small_feeds, source=None, message=about_feed(None, small_feeds))
    for rule in (
        _of_feed,
        lambda entry: _of_health(entry, detector),
        lambda entry: _of_false_alarms(entry["source"], detector, labelled.get(entry["source"])),
        lambda entry: _of_misses(entry["source"], detector, labelled.get(entry["source"])),
        lambda entry: _of_alarm_rule(entry["source"], detector, feeds.get(entry["source"])),
        lambda entry: _of_memory(entry, detector, feeds.get(entry["source"])),
    ):
        yield from islice(chain.from_iterable(map(rule, report["sources"])), NAMED)
    version = detector.version
    # The fleet's own rows are in no order of time.
    own = [entry["source"] for entry in report["sources"] if entry["source"] in version.deployments]
    found = (_of_targets(scope, detector) for scope in (own if version.per_source else [None]))
    yield from islice(chain.from_iterable(found), NAMED)
    states = {entry["feed"] for entry in report["sources"] if entry["detection_rate"] is not None}
    if not report["per_source"] and len(states) > 1:
        message = "The sources differ, and share one calibration. If they go on differing, set calibration.per_source."
        yield Trouble(kind="sources_differ", source=None, message=message)
    if aside := min(report["buffer"]["set_aside"], detector.store.labels.misfits(report["source"])):
        message = f"{aside} labelled samples were picked by their scores, and cannot set thresholds. {ADVICE}"
        yield Trouble(kind="set_aside", source=report["source"], message=message)
    if report.get("served_by") == "fleet":
        message = (
            "This source has no calibration of its own, so the fleet's serves it. It may need more labels: "
            "`streamdet recalibrate DIR --source NAME` says what is missing."
        )
        yield Trouble(kind="uncalibrated", source=report["source"], message=message)


def stale_labels(age_s: float | None, stale_hours: float) -> str | None:
    if age_s is None:
        return f"The buffer holds no fair labels, so the rate cannot be kept. {ADVICE}"
    if age_s > 3600 * stale_hours:
        return (
            f"The newest fair label is {age_s / 3600:.0f} hours old, so the rate may have drifted. {ADVICE}"
        )
    return None


def about_feed(source: Scope, state: FeedState) -> str:
    subject = "The feed of the sources that have sent little" if source is None else source_words(source)
    return f"{subject} {_FEED[state]}"


def _of_versions(report: Status, detector: Detector) -> Iterator[Trouble]:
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
        for refusal in own[:NAMED]:
            message = f"Held back at the last recalibration. {naming_source(refusal)}"
            yield Trouble(kind="held_back", source=refusal["source"], message=message)
    if detector.recalibrator.method() != detector.store.settings.method:
        advice = "Edit them, or apply them with `streamdet recalibrate DIR --force`."
        message = f"A rollback undid what the settings ask for. {advice}"
        yield Trouble(kind="settings_unused", source=None, message=message)


def _of_rates(report: Status, detector: Detector) -> Iterator[Trouble]:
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


def _of_lifts(report: Status, detector: Detector) -> Iterator[Trouble]:
    version = detector.version
    for scope in version.lifts if report["source"] is None else [version.lift_scope(report["source"])]:
        if lift := version.lift_summary(scope):
            yield Trouble(kind="lifted", source=scope, message=f"{lift_words(lift, scope)} {_RELABEL}")


def _of_health(entry: SourceStatus, detector: Detector) -> Iterator[Trouble]:
    source, version = entry["source"], detector.version
    if entry["without"]:
        found = stand_in_words(
            source, entry["without"], version.deployment(source).alarm.pd, version.regular(source).alarm.pd
        )
        yield Trouble(
            kind="stand_in", source=source, message=f"{found} Repair it, or add it to calibration.retired."
        )
    if why := detector.outages.reasons.get(source):
        found = (
            "keeps its stand-in as it was"
            if entry["without"]
            else "cannot be judged without its dead sensors"
        )
        yield Trouble(kind="stand_in", source=source, message=f"{source_words(source)} {found}. {why}")
    for kind in entry["health"]:
        yield Trouble(kind=kind, source=source, message=f"{source_words(source)} {_HEALTH[kind]}")


def _of_false_alarms(source: str, detector: Detector, labelled: Labelled | None) -> Iterator[Trouble]:
    """The newest labels are taken alone, or a long good record would hide a recent change."""
    if not labelled:
        return
    version, policy = detector.version, detector.policy
    pfa = version.pfa[version.alarm_step]
    rate = labelled.rate(version.alarm_step, False, round(policy.newest_false_alarms / pfa))
    if rate.count > pfa * rate.total and rate.interval[0] > policy.excess_ratio * pfa:
        found = f"detected {percent(rate.value)} of its newest {rate.total} labelled non-targets"
        remedy = _CONFIRM if labelled.nontargets["version"][-1] < version.made(source) else _RELABEL
        yield Trouble(kind="false_alarms", source=source, message=f"{source_words(source)} {found}. {remedy}")


def _of_misses(source: str, detector: Detector, labelled: Labelled | None) -> Iterator[Trouble]:
    version, policy = detector.version, detector.policy
    if not labelled:
        return
    level = (deployment := version.deployment(source)).calibration.levels[version.alarm_step]
    claimed = deployment.claimed_pd(level.threshold, level.pd or 0, labelled.kinds)
    rate = labelled.rate(version.alarm_step, True, policy.newest_targets)
    if rate.surely_under(policy.least_claim_share * claimed):
        yield _misses(source, rate, "newest", claimed, f"Check those labels. {_RELABEL}")
    elif rate.surely_under(policy.least_pd_share * (level.pd or 0)):
        yield _misses(source, rate, "newest", level.pd or 0, "They are of a kind that is hard to detect.")


def _of_targets(source: Scope, detector: Detector) -> Iterator[Trouble]:
    """What a calibration's own rows say against its P_D."""
    version, policy = detector.version, detector.policy
    deployment, subject = version.deployment(source), source_words(source)
    calibration, claimed = deployment.calibration, deployment.alarm.pd or 0
    fleet = version.deployments[None].calibration
    if fleet.classes and (lacking := quoted(kind for kind in fleet.kinds if kind not in calibration.kinds)):
        message = f"{subject} has no model of {lacking}, which the fleet knows. Recalibrate it."
        yield Trouble(kind="misses", source=source, message=message)
    if not len(deployment.targets):
        return
    ends = slice(-policy.newest_targets, None), slice(policy.newest_targets)
    newest, oldest = (targets.detected(deployment, end) for end in ends)
    of_newest, of_oldest = (targets.claimed(deployment, end) for end in ends)
    if deployment.borrowed and deployment.has_own_pd and calibration.targets < version.calibration().targets:
        found = (
            f"borrows the fleet's model, which detects {percent(claimed)} of its own {newest.total} targets"
        )
        yield Trouble(
            kind="misses", source=source, message=f"{subject} {found}. Label more, for its own model."
        )
    elif newest.surely_under(policy.least_claim_share * of_newest):
        yield _misses(source, newest, "newest", of_newest, f"Check those labels. {_RELABEL}")
    elif oldest.surely_under(policy.least_pd_share * of_oldest) and targets.baseline_holds(
        deployment, policy
    ):
        advice = "They may be another kind of fault. Name the kinds with `streamdet calibrate --normal`, "
        advice += "or try `streamdet compare`."
        yield _misses(source, oldest, "oldest", of_oldest, advice)
    if targets.are_outdated(deployment, version.method.buffer.rows, policy):
        found = "has hardly any targets from how it runs now, so its P_D may not hold."
        advice = "Check the sensors, and label a recent fault."
        yield Trouble(kind="old_targets", source=source, message=f"{subject} {found} {advice}")


def _misses(source: Scope, rate: Rate, which: str, claimed: float, advice: str) -> Trouble:
    found = f"detects {percent(rate.value)} of the {which} {rate.total} labelled targets"
    message = f"{source_words(source)} {found}, where {percent(claimed)} is claimed. {advice}"
    return Trouble(kind="misses", source=source, message=message)


def _of_memory(entry: SourceStatus, detector: Detector, feed: Feed | None) -> Iterator[Trouble]:
    """A quick feed may only be a backlog arriving, so its pace is blamed only if it also floods or is quiet."""
    source, deployment = entry["source"], detector.version.deployment(entry["source"])
    model, n = deployment.calibration.composite, detector.policy.fewest_targets
    if not (model and model.memory and feed and deployment.period_s):
        return
    t = detector.store.history.values("t", np.concatenate(feed)[-detector.policy.fewest_judged_samples :])
    advice = "Send each sample's own time, or calibrate on rows at this pace."
    steps_s = np.diff(t[-n:])
    too_long = abs(steps_s) > model.memory.gap_s
    if np.count_nonzero(too_long) > n / 2:
        found = f"sends less often than every {duration(model.memory.gap_s)}, so its memory is always empty"
        yield Trouble(kind="misses", source=source, message=f"{source_words(source)} {found}. {advice}")
    elif entry["feed"] and not 1 / 3 < np.ptp(t) / len(t) / deployment.period_s < 3:
        found = f"sends at another pace than the one every {deployment.period_s:.3g} s that its memory is for"
        yield Trouble(kind=entry["feed"], source=source, message=f"{source_words(source)} {found}. {advice}")


def _of_alarm_rule(source: str, detector: Detector, feed: Feed | None) -> Iterator[Trouble]:
    version, policy, subject = detector.version, detector.policy, source_words(source)
    rule, deployment = version.method.alarms, version.deployment(source)
    if rule.follows_a_level and deployment.alarm.pfa != version.deployments[None].alarm.pfa:
        found = f"was held back when the settings changed, and still alarms at P_FA {percent(deployment.alarm.pfa)}"
        message = f"{subject} {found}. Recalibrate it, to see why."
        yield Trouble(kind="settings_unused", source=source, message=message)
    period_s = 1 / rule.samples_per_second if rule.samples_per_second else deployment.period_s
    if rule.budget_hours and period_s and feed:
        t = detector.store.history.values("t", np.concatenate(feed)[-(n := policy.fewest_judged_samples) :])
        if len(t) == n and policy.flood_ratio * np.ptp(t) < n * period_s:
            found = (
                f"sends far more often than every {period_s:.3g} s, which its budget of false alarms assumes"
            )
            message = f"{subject} {found}. Set alarms.samples_per_second, and recalibrate."
            yield Trouble(kind="false_alarms", source=source, message=message)
