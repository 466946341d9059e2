"""What each stored version did to thresholds and P_D. Only the deployments that are asked about are read."""

from functools import lru_cache

from streamdet.folder.versions import Versions
from streamdet.model.browsing import ListedVersion, Outline, SourceChange, VersionList
from streamdet.model.lift import lifted
from streamdet.model.packing import Served
from streamdet.model.version import Scope, Version
from streamdet.policy import POLICY

_MOST_COMPARED = 50  # Sources, in one version.


def is_sharp_loss(before: float | None, after: float | None) -> bool:
    """Of the P_D."""
    return bool(before and (after or 0) < POLICY.least_claim_share * before)


def sharp_losses(before: Version, after: Version) -> list[str]:
    """Noted when a version is adopted, because reading a whole fleet's back takes too long."""
    kept = {}
    for source in before.deployments.keys() | after.deployments.keys():
        if source is not None:
            was, now = (own.deployment(source).alarm.pd for own in (before, after))
            if was and is_sharp_loss(was, now):
                kept[source] = (now or 0) / was
    return sorted(kept, key=lambda source: (kept[source], source))[:_MOST_COMPARED]


class Outlines:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        # A stored version never changes.
        self._served = lru_cache(4)(versions.served)
        self._outline = lru_cache(4096)(self._read_outline)
        self._entry = lru_cache(256)(self._read_entry)
        self.of = lru_cache(4096)(self._of)

    def listing(self, source: Scope, before: int | None, most: int) -> VersionList:
        """Newest first."""
        numbers = self._versions.numbers()
        pairs = zip(numbers, [None, *numbers], strict=False)
        older = [pair for pair in pairs if before is None or pair[0] < before][::-1]
        entries = [self._entry(number, previous, source) for number, previous in older[:most]]
        return {"serving": numbers[-1], "versions": entries, "more": len(older) > most}

    def _of(self, number: int, source: Scope) -> Outline:
        served = self._served(number)
        return self._outline(served.get(source, served[None]))

    def _read_outline(self, served: Served) -> Outline:
        deployment = self._versions.deployment(served.blob)
        deployment = lifted(deployment, served.lift) if served.lift else deployment
        return {
            "threshold": deployment.alarm.threshold,
            "pfa": deployment.alarm.pfa,
            "pd": deployment.alarm.pd,
            "lift": served.lift,
            "stand_in": served.stand_in,
            "levels": [(level.pfa, level.threshold, level.pd) for level in deployment.calibration.levels],
        }

    def _read_entry(self, number: int, previous: int | None, source: Scope) -> ListedVersion:
        changed, changes, attempt = [], [], self._versions.adoption(number)
        if previous and source is None:
            was, now = self._served(previous), self._served(number)
            changed = [name for name in was | now if name is not None and was.get(name) != now.get(name)]
            losses = attempt.get("losses", []) if attempt else []
            changes = [
                SourceChange(source=name, before=self.of(previous, name), after=self.of(number, name))
                for name in (changed if len(changed) <= _MOST_COMPARED else losses)
            ]
        return {
            "number": number,
            "previous": previous,
            "attempt": attempt,
            "before": self.of(previous, source) if previous else None,
            "after": self.of(number, source),
            "changed": len(changed),
            "changes": changes,
        }
