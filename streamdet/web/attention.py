"""Sorts what `status` found by what a person should do about it.

A sensor is broken only if it is stuck, missing or silent. Readings that leave their range may be a real fault.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from streamdet.labels.screening import ADVICE
from streamdet.model.replies import SourceStatus, Status, Trouble
from streamdet.text import percent, quoted

_BROKEN = {"stuck": "Stuck: {}.", "missing": "Recently missing: {}.", "silent": "It has stopped sending."}
_MOVED = {"outside": "Far out of range: {}.", "drift": "Drifted: {}."}


class Sort(NamedTuple):
    """One way for a source to need attention."""

    title: str
    tone: str
    advice: str
    applies: Callable[[SourceStatus], object]


SORTS = {
    "blind": Sort(
        "Blind",
        "bad",
        "Faults may be missed. Check the sensors, then label a recent stretch and recalibrate.",
        lambda own: own["feed"] == "quiet",
    ),
    "flooding": Sort(
        "Flooding",
        "bad",
        "Judge its alarms. If they are false, label a recent stretch and recalibrate.",
        lambda own: own["feed"] == "flooding",
    ),
    "broken": Sort(
        "Broken sensor",
        "warn",
        "Repair the sensor or its link. Until then the rates may not hold.",
        lambda own: own["without"] or _BROKEN.keys() & own["health"],
    ),
    "moved": Sort(
        "Readings moved",
        "note",
        "If this is a real fault, check the process. If it is the new normal, label it and recalibrate.",
        lambda own: _MOVED.keys() & own["health"],
    ),
}

# For the other troubles: a title, and the view where each is dealt with.
_OTHERS = {
    "held_back": ("Recalibration held back", "versions"),
    "settings_unused": ("Settings not in use", "versions"),
    "density": ("The density cannot score", "versions"),
    "lifted": ("Thresholds lifted", "source"),
    "labels_stale": ("Labels are needed", "source"),
    "false_alarms": ("Too many false alarms", "source"),
    "misses": ("Faults are missed", "source"),
    "old_targets": ("Labelled faults are old", "source"),
    "set_aside": ("Labels set aside", "source"),
    "uncalibrated": ("No calibration of its own", "source"),
    "stand_in": ("No stand-in", "source"),
    "flooding": ("Flooding", "source"),
    "quiet": ("Blind", "source"),
    "refusing": ("Input refused", ""),
}
_HERE = {
    ADVICE: "Label whole stretches on a source's timeline, whether or not they alarmed.",
    "anyway with --force": "anyway with “Force it” on the Versions page",
}


def for_here(message: str) -> str:
    """The detector's advice names commands and flags. Name the console's own controls instead."""
    for advice, here in _HERE.items():
        message = message.replace(advice, here)
    return message


class Other(NamedTuple):
    title: str
    view: str
    trouble: Trouble


@dataclass(frozen=True)
class Attention:
    sources: Mapping[str, list[SourceStatus]]  # By sort, worst first.
    others: list[Other]
    features: Mapping[tuple[str, str], list[str]]  # By source and condition, as far as `status` lists them.

    @classmethod
    def of(cls, status: Status) -> Self:
        troubled = [own for own in status["sources"] if own["feed"] or own["health"] or own["without"]]
        sources = {name: list(filter(sort.applies, troubled)) for name, sort in SORTS.items()}
        if status["source"] is None:  # An open alarm says so already.
            sources["moved"] = [own for own in sources["moved"] if not own["open_alarm"]]
        features = defaultdict(list)
        for condition in status["health"]:
            if condition["feature"] is not None:
                features[condition["source"], str(condition["kind"])].append(condition["feature"])
        told = {
            (kind, own["source"])
            for own in troubled
            for kind in (own["feed"], *own["health"], "stand_in" if own["without"] else None)
        }
        others = [
            Other(*_OTHERS.get(own["kind"], (own["kind"].replace("_", " ").capitalize(), "")), own)
            for own in status["troubles"]
            if (own["kind"], own["source"]) not in told and own["message"] != status["rejecting"]
        ]
        return cls({name: own for name, own in sources.items() if own}, others, dict(features))

    def seen(self, sort: str, own: SourceStatus) -> str:
        """What puts a source in that sort."""
        if sort == "blind":
            return "It scores far lower than expected, or varies far less."
        if sort == "flooding":
            rate = own["detection_rate"]
            share = f": {percent(rate)} of its recent samples" if rate else ""
            return f"It detects far more than expected{share}."
        said = [
            words.format(quoted(self.features.get((own["source"], kind), []), 3) or "a feature")
            for kind, words in (_BROKEN if sort == "broken" else _MOVED).items()
            if kind in own["health"]
        ]
        if sort == "broken" and own["without"]:
            said.append(
                f"It is judged without {quoted(own['without'], 3)}, with a P_D of {percent(own['pd'])}."
            )
        elif sort == "broken" and "missing" in own["health"]:
            said.append("A sample that lacks a feature in use is not judged.")
        return " ".join(said)
