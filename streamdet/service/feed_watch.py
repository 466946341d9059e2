"""Judges each source's feed against its calibration, however slowly it sends and however often versions change."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from streamdet.densities.contract import Floats
from streamdet.errors import StreamdetError
from streamdet.folder.store import Store
from streamdet.model.deployment import Deployment
from streamdet.model.version import Scope
from streamdet.policy import Policy
from streamdet.stream.feed_rates import RECENT_ROWS, Expectation, Feed, FeedState, expected_rate, floods
from streamdet.stream.lead_in import series_at

_MOST_RESCORED = 20_000  # Samples, in one look. The next look goes on from there.


class FeedWatch:
    def __init__(self, store: Store, policy: Policy) -> None:
        self._store, self._policy, self._number = store, policy, 0
        self._expected: dict[Deployment, Expectation] = {}  # Both caches are for the version `_number`.
        self._rescored: dict[str, Floats] = {}

    def states(self, feeds: Mapping[str, Feed]) -> dict[Scope, FeedState]:
        """Of each source that floods or is quiet. The key None is for all those that have sent too little."""
        version, fewest = self._store.version, self._policy.fewest_judged_samples
        if self._number != version.number:
            self._number, self._expected, self._rescored = version.number, {}, {}
        states: dict[Scope, FeedState | None] = {}
        small, room = {}, _MOST_RESCORED
        for source, feed in feeds.items():
            scores = self._store.history.values("score", feed.current[-RECENT_ROWS:])
            if len(scores) < fewest <= len(scores) + len(feed.earlier):
                if source not in self._rescored and room > 0:
                    self._rescored[source] = self._rescore(source, feed)
                    room -= len(self._rescored[source])
                if (earlier := self._rescored.get(source)) is not None:
                    scores = np.concatenate([earlier, scores])
            if len(scores) >= fewest:
                states[source] = self._judge(version.deployment(source), scores)
            else:
                small[source] = scores
        states[None] = self._together(small)
        return {scope: state for scope, state in states.items() if state}

    def _rescore(self, source: str, feed: Feed) -> Floats:
        """What the serving calibration makes of the earlier samples that came after the source's labels."""
        store, deployment = self._store, self._store.version.deployment(source)
        earlier = feed.earlier[-2 * self._policy.fewest_judged_samples :]
        X = series_at(
            store.history, earlier[earlier > store.labels.last_position(source)], store.version.reach
        )
        with suppress(StreamdetError):  # The pipeline reports a density that fails.
            if len(X) and not deployment.unusable:
                scores = deployment.calibration.score(X)
                return scores.compress(np.isfinite(scores))
        return np.empty(0)

    def _together(self, small: Mapping[str, Floats]) -> FeedState | None:
        version, fewest = self._store.version, self._policy.fewest_judged_samples
        shared = np.concatenate([[], *(own for name, own in small.items() if name not in version.serving)])
        if len(shared) >= fewest and (state := self._judge(version.serving[None], shared)):
            return state
        # Scores of different calibrations cannot be pooled, but their detections can.
        others = [(version.serving[name], own) for name, own in small.items() if name in version.serving]
        if sum(len(own) for _, own in others) < fewest:
            return None
        hits = sum(int(np.count_nonzero(own > deployment.alarm.threshold)) for deployment, own in others)
        expected = sum(len(own) * expected_rate(deployment) for deployment, own in others)
        return "flooding" if floods(hits, expected, self._policy) else None

    def _judge(self, deployment: Deployment, scores: Floats) -> FeedState | None:
        if deployment not in self._expected:
            self._expected[deployment] = Expectation.of(deployment, self._policy)
        return self._expected[deployment].judge(scores, self._policy)
