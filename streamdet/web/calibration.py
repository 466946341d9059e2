"""The report on one version of a detector. It never shows one version's live figures under another's name."""

from statistics import median

from streamdet.model.replies import Status
from streamdet.model.version import Version
from streamdet.text import alarm_rule, method_words, percent, when
from streamdet.web import operation
from streamdet.web.evidence import evidence
from streamdet.web.markup import Html, document, name, notices, tag, tile, tiles

_WHOSE = {
    "own": "a calibration of its own",
    "borrowed": "the fleet's model and thresholds of its own",
    "fleet": "the fleet's calibration",
    "shared": "the calibration that all sources share",
}


def calibration_page(version: Version, status: Status, title: str, now: float) -> str:
    """For the source that `status` is about, or for all."""
    source, serving = status["source"], status["calibration"]["version"]
    deployment, calibration = version.deployment(source), version.calibration(source)
    current = version.number == serving
    remarks = status["advice"] if current else [f"This is version {version.number}; {serving} is the newest."]
    basis, confirmed = alarm_rule(version.alarms(source))
    figures = [
        tile(
            "Version",
            version.number,
            f"{method_words(calibration.summary())} on {len(calibration.features):,} features",
        ),
        tile("Alarm threshold", f"{deployment.alarm.threshold:.4g}", f"for {basis}; raised by {confirmed}"),
        tile("Targets detected", percent(deployment.alarm.pd), "held out, at the alarm threshold"),
    ]
    live: list[Html | None] = [operation.achieved(status["live"])] if current else []
    if source is None:
        live.append(operation.sources(status) if current else _sources_then(version))
    parts: list[Html | None] = [*evidence(calibration, deployment.limits)]
    if source is None and len(version.deployments) > 1:
        figures[1:] = _fleet_tiles(version)
        heading = tag("h2", "part", "The fleet's calibration, for sources that have none of their own")
        parts[:0] = [*live, heading]
    else:
        parts[3:3] = live
    if current:
        figures.append(operation.achieved_tile(status["live"], deployment.alarm.pfa))

    subtitle: list[object] = [f"Written {when(now, status['timezone'])} {status['timezone']}."]
    if source is not None:
        subtitle[:0] = ["Source ", name(source), f", with {_WHOSE[version.served_by(source)]}. "]
    parts = [tiles(*figures), notices(remarks, "warn"), *parts, operation.versions(status)]
    return document(title, subtitle, parts)


def _fleet_tiles(version: Version) -> list[Html]:
    """The fleet's own threshold and P_D would mislead: few sources are served by them."""
    own = [deployment for source, deployment in version.deployments.items() if source is not None]
    pd = [deployment.alarm.pd for deployment in own if deployment.alarm.pd is not None]
    spread = f"median source; the worst {percent(min(pd))}" if pd else None
    borrowers = sum(deployment.borrowed for deployment in own)
    return [
        tile("Calibrated sources", f"{len(own):,}", f"{borrowers:,} borrow the fleet's model"),
        tile("Targets detected", percent(median(pd) if pd else None), spread),
    ]


def _sources_then(version: Version) -> Html | None:
    points = {source: own.alarm for source, own in version.deployments.items() if source is not None}
    rows = [
        [name(source), percent(point.pd), f"{point.threshold:.4g}", version.served_by(source)]
        for source, point in sorted(points.items(), key=lambda item: item[1].pd or 0)[: operation.SOURCES]
    ]
    header, note = ["source", ">P_D", ">alarm threshold", "calibration"], "By held-out detection probability."
    return operation.worst_first(header, rows, len(points), note) if rows else None
