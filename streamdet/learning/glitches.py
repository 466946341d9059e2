"""Pulls in a sensor's glitches, one of which can swamp a feature's variance and so cost the model that feature.

They are pulled in rather than left out, so a glitch among the non-targets still counts as the false alarm it is.
"""

from dataclasses import replace

import numpy as np

from streamdet.model.feature_limits import extremes
from streamdet.model.policy import Policy
from streamdet.model.rows import Rows


def clip_outliers(rows: Rows, policy: Policy) -> tuple[Rows, list[int]]:
    """`rows` without wild values, and the features that had some."""
    least, most = extremes(rows.X)
    X, touched = rows.X, set()
    for members in (np.flatnonzero(~rows.y), np.flatnonzero(rows.y)):
        if len(members) < policy.glitch_sample_rows // 2:
            continue
        ranked = np.sort(X.take(members[:: -(-len(members) // policy.glitch_sample_rows)], axis=0), axis=0)
        cut = -(-len(ranked) // 100)
        centre, width = ranked[len(ranked) // 2], ranked[-1 - cut] - ranked[cut]
        doubtful = (width > 0) & (np.maximum(most - centre, centre - least) > policy.glitch_widths * width)
        for feature in np.flatnonzero(doubtful).tolist():
            departure = X[members, feature] - centre[feature]
            if (wild := np.abs(departure) > policy.glitch_widths * width[feature]).any():
                X = X.copy() if X is rows.X else X
                X[members[wild], feature] = (
                    centre[feature] + np.sign(departure[wild]) * policy.clipped_widths * width[feature]
                )
                touched.add(feature)
    return replace(rows, X=X) if touched else rows, sorted(touched)
