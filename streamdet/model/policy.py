"""Every number that a safety rule rests on. They are the same for all data, and are not settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    chance: float = 0.001  # What is less likely than this is taken to have a cause.
    fewest_targets: int = 20  # That can show where the targets are now.

    # The gate.
    working_pd: float = 0.5  # A detector with this P_D must keep...
    least_pd_share: float = 0.5  # ...this share of it.
    weak_pd: float = 0.25  # Likewise for a weak one. Below this, the rate comes first.
    least_weak_pd_share: float = 0.2
    flood_ratio: float = 2.0  # A flood has this many times the false alarms that were asked for.
    most_feed_rise: float = 1.5  # Times the share of the unlabelled feed that the reference detects.
    feed_slack_samples: int = 10  # Further detections there that may be chance.
    fewest_feed_samples: int = 200
    most_feed_samples: int = 5000
    most_threshold_rise: float = 2.0  # In distances from the non-targets' median score to the threshold.

    # Screening labels.
    batch_rows: int = 200  # Shorter labels are judged together, and against at least this much of the feed.
    most_odds_ratio: float = 3.0  # Of passing a level, between labelled non-targets and the feed around them.
    fewest_unplaced_rows: int = 10  # That can be judged by their scores alone.
    cut_off_ratio: float = 1 / 3  # Between a cut-off tail's 0.2 and a whole shifted class's 0.5.
    accompanied_share: float = 0.6  # Of the quiet samples around some rows, labelled too.

    # Glitches, in widths of the range that holds 98% of a class, from its median.
    glitch_widths: float = 50.0
    clipped_widths: float = 3.0
    glitch_sample_rows: int = (
        200  # That the range is taken from. A class of under half as many is left alone.
    )

    # Steps.
    step_block_rows: int = 100  # Non-targets in each mean.
    step_blocks_before: int = 4
    step_clearance: float = 2.0  # Between the old means and the new, in usual changes from one to the next.
    step_mismatch: float = 0.25  # Between the two classes' moves, as a share of the non-targets'.

    # Surges.
    surge_pd_share: float = 0.75  # That a threshold must keep when it is raised to meet one.

    # Fleets.
    own_model_targets: int = 50  # A source with fewer borrows the fleet's model...
    own_model_targets_per_feature: int = 5  # ...as does one with fewer than these for each feature.
    fewest_to_centre: int = 20  # Non-targets.
    lent_targets: int = 2000  # Enough to measure a borrower's P_D to a point or so.


POLICY = Policy()
