"""The report on one version of a detector. It never shows one version's live figures under another's name."""

from streamdet.detector.version import Version
from streamdet.report import operation
from streamdet.report.evidence import evidence
from streamdet.report.markup import Html, document, name, notices, tile, tiles
from streamdet.report.operation import Figures
from streamdet.report.text import percent, when


def calibration_page(version: Version, status: Figures, title: str, now: float) -> str:
    """For the source that `status` is about, or for all."""
    source, serving = status["source"], status["calibration"]["version"]
    setup, calibration = version.setup(source), version.calibration(source)
    current = version.number == serving
    remarks = status["advice"] if current else [f"This is version {version.number}; {serving} is the newest."]
    figures = [
        tile("Version", version.number, f"{calibration.density} on {len(calibration.features):,} features"),
        operation.rule_tile(version.alarms(source)),
        tile("Targets detected", percent(setup.point.pd), "held out, at the alarm threshold"),
    ]
    parts: list[Html | None] = [*evidence(calibration, setup.normal)]
    if current:
        figures.append(operation.achieved_tile(status["live"], setup.point.pfa))
        parts.insert(3, operation.achieved(status["live"]))
    if source is None:
        parts.append(operation.sources(status) if current else _sources_then(version))

    if source is not None:
        whose = ["Source ", name(source), f", with {_WHOSE[version.served_by(source)]}. "]
    elif version.per_source:
        whose = ["The plots are of the fleet's calibration; each source's own is shown by --source. "]
    else:
        whose = []
    subtitle = [*whose, f"Written {when(now, status['timezone'])} {status['timezone']}."]
    return document(
        title, subtitle, [tiles(*figures), notices(remarks, "warn"), *parts, operation.versions(status)]
    )


_WHOSE = {
    "own": "a calibration of its own",
    "borrowed": "the fleet's model and thresholds of its own",
    "fleet": "the fleet's calibration",
    "shared": "the calibration that all sources share",
}


def _sources_then(version: Version) -> Html | None:
    points = {source: setup.point for source, setup in version.setups.items() if source is not None}
    rows = [
        [name(source), percent(point.pd), f"{point.threshold:.4g}", version.served_by(source)]
        for source, point in sorted(points.items(), key=lambda item: item[1].pd or 0)[: operation.SOURCES]
    ]
    header, note = ["source", ">P_D", ">alarm threshold", "calibration"], "By held-out detection probability."
    return operation.worst_first(header, rows, len(points), note) if rows else None
