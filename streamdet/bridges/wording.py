"""An alarm in words, for a person who has nothing else in front of them."""

from collections.abc import Callable

from streamdet.calibration.classes import TARGET
from streamdet.model.events import Alarm
from streamdet.text import instant, normal_range, printable, reading

type Spelling = Callable[[str], str]  # How users' text is kept from being taken for markup.


def headline(alarm: Alarm, spelt: Spelling = printable) -> str:
    source = f' on "{spelt(alarm["source"])}"' if alarm["source"] else ""
    kind = "" if (name := alarm.get("kind", TARGET)) == TARGET else f', kind "{spelt(name)}"'
    which = "Test alarm" if alarm.get("test") else f"Alarm {alarm['id']}"
    return f"{which} {alarm['state']}{source}{kind}"


def details(alarm: Alarm, timezone: str, spelt: Spelling = printable) -> str:
    """When, and why."""
    drivers = [
        f"{spelt(own['name'])} is {reading(own['value'], *own['normal'])} (normal {normal_range(*own['normal'])})"
        for own in alarm.get("features", ())
    ]
    if alarm.get("test"):
        why = "nothing is wrong"
    elif alarm["state"] == "raised":
        why = "; ".join(drivers) or f"the score is {alarm['score']:.3g}"
    elif alarm.get("expired"):
        why = "it has expired, and the readings may still be bad"
    else:
        why = "the score is below the threshold again"
    return f"At {instant(alarm['t'], timezone)}: {why}."
