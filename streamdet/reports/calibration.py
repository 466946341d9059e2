"""The report on one version of a detector. It never shows one version's live figures under another's name."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from streamdet.model.replies import Status
from streamdet.model.version import Version
from streamdet.reports.data import Data
from streamdet.reports.evidence import Evidence
from streamdet.reports.page import render
from streamdet.service.troubles import NAMED
from streamdet.text import lift_words, poor_detection, quoted

MOST_SOURCES = 10_000  # All that `status` will list.


def _about_an_earlier(version: Version, source: str | None, newest: int) -> list[str]:
    scopes = version.lifts if source is None else [source]
    lifts = [lift_words(lift, scope) for scope in scopes if (lift := version.lift_summary(scope))]
    return [f"This is version {version.number}; {newest} is the newest.", *lifts]


def _about_a_fleet(version: Version, status: Status, current: bool) -> Iterator[str]:
    for entry in status["log"]:
        losses = [name for name in entry.get("losses", []) if status["source"] in (None, name)]
        if losses := [name for name in losses if version.made(name) == entry["version"]]:
            forced = ", which was forced," * (entry["cause"] == "forced")
            yield f"Version {entry['version']}{forced} lowered the P_D of {quoted(losses)} sharply."
    if current and max(Counter(own["kind"] for own in status["troubles"]).values(), default=0) >= NAMED:
        yield f"Only the worst {NAMED} sources are named for each sort of trouble. The table has them all."


def calibration_page(version: Version, status: Status, data: Data | None, title: str, now: float) -> str:
    """For the source that `status` is about, or for all."""
    source, newest = status["source"], status["calibration"]["version"]
    deployment, current = version.deployment(source), version.number == newest
    scopes = [*version.deployments, *version.serving] if source is None and version.per_source else []
    own = {name: version.deployment(name) for name in scopes if name is not None}  # With lifts and stand-ins.
    pd = [each.alarm.pd for each in own.values() if each.alarm.pd is not None]
    warnings = [
        *(status["advice"] if current else _about_an_earlier(version, source, newest)),
        *_about_a_fleet(version, status, current),
        *deployment.calibration.notes,
        *poor_detection(median(pd) if pd else deployment.alarm.pd),
    ]
    return render(
        "calibration.html",
        title=title,
        now=now,
        zone=status["timezone"],
        version=version,
        source=source,
        current=current,
        status=status,
        live=status["live"][version.alarm_step] if current else None,
        data=data,
        warnings=list(dict.fromkeys(warnings)),
        fleet=sorted(own.items(), key=lambda item: (item[1].alarm.pd or 0, item[0])),
        fleet_pd=(median(pd), min(pd)) if pd else None,
        evidence=Evidence.of(deployment),
    )
