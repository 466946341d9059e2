"""Names, rates and times in words, the same on a page as in a terminal."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from streamdet.errors import StreamdetError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
# Persian, Indic scripts and emoji are spelt with these.
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_LONGEST_QUOTE = 256  # Any source's or feature's name fits.
_POOR_PD = 0.2
_RARE_PER_HOUR = 0.01


def printable(text: str) -> str:
    """Control characters spelt out, so that users' text cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if _is_text(c) else repr(c)[1:-1] for c in text)


def _is_text(character: str) -> bool:
    """`isprintable` refuses every space but the plain one."""
    return character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"


def fold(text: str) -> str:
    """What two spellings of one name or label have in common."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def canonical(label: str) -> str:
    """As `fold`, and a number has one spelling too."""
    label = fold(label).replace("\u2212", "-")
    return f"{float(label.replace(',', '.')) + 0.0:.17g}" if is_number(label) else label


def is_number(label: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", label) is not None


def quoted(texts: Iterable[str], most: int = 8) -> str:
    texts = list(texts)
    shown = ", ".join(f'"{text[:_LONGEST_QUOTE]}"' for text in texts[:most])
    return shown if len(texts) <= most else f"{shown} and {len(texts) - most:,} more"


def figure(value: float) -> str:
    """A score or a threshold."""
    return f"{value:.4g}"


def percent(rate: float | None) -> str:
    if rate is None:
        return "-"
    return "<0.001%" if 0 < rate < 1e-5 else f"{100 * rate:.3g}%"


def percent_range(interval: Sequence[float] | None) -> str:
    return "-" if interval is None else f"{percent(interval[0])} to {percent(interval[1])}"


def reading(value: float, low: float, high: float) -> str:
    """With enough digits to place it in its normal range, however far from zero that is."""
    size = max(abs(low), abs(high))
    digits = math.log10(size / (high - low)) + 3 if high > low else 0
    return f"{float(f'{value:.{min(max(math.ceil(digits), 4), 15)}g}'):.15g}"


def normal_range(low: float, high: float) -> str:
    return f"{reading(low, low, high)} to {reading(high, low, high)}"


def when(t: float | None, timezone: str) -> str:
    """With its offset, in an hour that comes twice."""
    if t is None:
        return "-"
    written = instant(t, timezone)
    return written if comes_twice(t, timezone) else written[: len("2024-01-31 14:30:00")]


def comes_twice(t: float, timezone: str) -> bool:
    """Whether the clocks show that time once more, because they go back."""
    moment = datetime.fromtimestamp(t, ZoneInfo(timezone))
    return moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()


def instant(t: float, timezone: str, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(t, ZoneInfo(timezone)).isoformat(" ", precision)


def method_words(calibration: Mapping[str, Any]) -> str:
    """Such as "lda with a memory of 8"."""
    added = [f"a memory of {calibration['memory']}"] * bool(calibration["memory"])
    added += ["a watch for the unfamiliar"] * calibration["unfamiliar"]
    return f"{calibration['density']}{' with ' * bool(added)}{' and '.join(added)}"


def versions_named(span: Sequence[int]) -> str:
    return f"version {span[0]}" if span[0] == span[-1] else f"versions {span[0]} to {span[-1]}"


def under_versions(level: Mapping[str, Any]) -> str:
    """The end of a sentence about live figures: which versions they describe, and how old they are."""
    if not level.get("versions"):
        return ""
    return f", under {versions_named(level['versions'])}, {duration(level['age_s'])} ago"


def signs(source: Mapping[str, Any]) -> list[str]:
    """What is wrong with one of the sources in `status`."""
    return [*source["health"], *filter(None, [source["feed"], source["open_alarm"] and "open alarm"])]


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def parse_duration(text: str) -> float:
    """Seconds, from a length of time that someone typed."""
    match = re.fullmatch(r"(\d*\.?\d+) *([a-z]+)", text.strip().lower())
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise StreamdetError(f'"{text}" is not a time such as 10s, 30m, 8h or 7d.')
    return float(match[1]) * _SECONDS[match[2]]


def with_interval(figures: Mapping[str, Any], rate: str, interval: str = "") -> tuple[str, str]:
    return percent(figures[rate]), percent_range(figures[interval or f"{rate}_interval"])


def marked(words: str, extrapolated: bool) -> str:
    return f"{words} (extrapolated)" if extrapolated else words


def level_name(level: Mapping[str, Any]) -> str:
    """Its P_FA as it was asked for, however small."""
    return marked(f"{100 * level['pfa']:.3g}%", level["extrapolated"])


def alarm_rule(alarms: Mapping[str, Any]) -> tuple[str, str]:
    """What sets the alarm threshold, and what raises an alarm."""
    basis = "Bayes' rule" if alarms["prior"] else f"P_FA {100 * alarms['pfa']:.3g}%"
    if alarms["budget_hours"]:
        basis = f"a budget of one false alarm in {alarms['budget_hours']:g} h"
    basis = marked(basis, alarms["extrapolated"])
    return basis, f"{alarms['confirm']} of {alarms['window']} samples" if alarms["window"] > 1 else "a sample"


def how_often(per_hour: float) -> str:
    """Such as "0.25 an hour" or, for something rare, "about one in 5 years"."""
    if not 0 < per_hour < _RARE_PER_HOUR:
        return f"{float(f'{per_hour:.3g}'):,g} an hour"
    days = 1 / per_hour / 24
    return f"about one in {days:.0f} days" if days < 730 else f"about one in {days / 365.25:,.0f} years"


def how_often_range(low: float, high: float) -> str:
    if low >= _RARE_PER_HOUR or (low == 0 and high >= _RARE_PER_HOUR):
        return f"{low:.3g} to {high:.3g}"
    return f"{how_often(low) if low else 'none'} to {how_often(high)}".replace("about ", "")


def alarm_cells(figures: Mapping[str, Any]) -> tuple[str, str, str, str]:
    """From a backtest: the events caught, the delay, the false alarms and the time in alarm."""
    samples, seconds, hourly = figures["delay_samples"], figures["delay_s"], figures["false_alarms_per_hour"]
    delay = "-"
    if samples is not None:
        delay = f"{samples:g} samples" if seconds is None else duration(seconds)
    return (
        f"{figures['events_caught']:,} of {figures['events']:,}",
        delay,
        f"{figures['false_alarms']:,}" if hourly is None else how_often(hourly),
        percent(figures["time_in_alarm"]),
    )


def source_words(source: str | None) -> str:
    """The start of a sentence about a source, which may have no name."""
    return f'Source "{source}"' if source else "The feed"


def lift_words(lift: Mapping[str, Any] | None, source: str | None) -> str:
    whose = "the thresholds" + (f' of source "{source}"' if source else "")
    if not lift:
        return f"Verdicts no longer lift {whose}."
    cost = f", which takes the P_D from {percent(lift['pd_without'])} to {percent(lift['pd'])}"
    cost = "" if lift["pd"] is None else f"{cost} unless the faults have moved with the feed"
    return f"Verdicts lift {whose} by {lift['amount']:.3g}{cost}."


def stand_in_words(source: str, without: Sequence[str], pd: float | None, was: float | None) -> str:
    who = source_words(source)
    if not without:  # This is no proof of a recovery: a stand-in also ends when too many sensors are dead.
        return f"{who} no longer has a stand-in, so it needs all its sensors again."
    left = "" if pd is None else f", with a P_D of {percent(pd)} in place of {percent(was)}"
    return f"{who} is judged without {quoted(without)}{left}."


def poor_detection(pd: float | None) -> list[str]:
    """A warning, if the P_D at the alarm threshold calls for one."""
    if pd is None or pd >= _POOR_PD:
        return []
    return [
        f"Alarms would detect only {percent(pd)} of targets. A looser level would detect more, "
        "and so might another density: try `streamdet compare`."
    ]


def unjudged_words(result: Mapping[str, Any]) -> list[str]:
    """From a backtest: a warning, if it calls for one."""
    rows = result["unjudged"]
    return [f"The density could not score {rows:,} rows, which count towards nothing."] if rows else []


def schedule_words(result: Mapping[str, Any]) -> str:
    """From a backtest: which labels it was given, and what came of them."""
    done, late = result["recalibrations"], f"{result['delay']:,} rows late"
    if result["labels"] == "verdicts":
        return f"Gave verdicts on {result['verdicts']:,} alarms, {late}, and no other labels."
    if result["labels"] == "none" or not result["every"]:
        return "Never recalibrated: no labels were given after the warm-up."
    often = "as the settings say" if result["by_settings"] else f"every {result['every']:,} rows"
    if done["adopted"]:
        outcome = f"{done['adopted']} adopted, {done['held_back']} held back"
        return f"Recalibrated {often}, with labels {late}: {outcome}."
    if done["held_back"]:
        return f"Never recalibrated: it tried {often}, with labels {late}, and held back all {done['held_back']}."
    return f"Never recalibrated: with labels {late}, none became due."


def budget_words(alarms: Mapping[str, Any]) -> str:
    """From a backtest."""
    in_alarm = f"An alarm was open for {percent(alarms['nontarget_time_in_alarm'])} of normal running."
    if alarms["within_budget"] is None:
        return in_alarm
    return f"{in_alarm} The budget was {'kept' if alarms['within_budget'] else 'not kept'}."


def source_cells(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """From a backtest: how a source was served, and its figures at the alarm threshold."""
    alarms = entry["alarms"]
    return (
        entry["served_by"],
        percent(alarms["achieved_pfa"]),
        percent(alarms["achieved_pd"]),
        *alarm_cells(alarms),
    )
