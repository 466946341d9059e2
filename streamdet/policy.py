"""The tolerances of the safety rules. They are the same for all data, and are not settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    chance: float = 0.001  # What is less likely than this is taken to have a cause.
    fewest_targets: int = 20  # That can show where the targets are now.

    # The gate.
    working_pd: float = 0.5  # A detector with this P_D must keep...
    least_pd_share: float = 0.5  # ...this share of it.
    least_weak_pd_share: float = 0.2  # Or this share, if it has less.
    weak_pd: float = 0.25  # Below this, it is protected only if it surely beats chance and does not flood.
    flood_ratio: float = 2.0  # A flood has this many times the false alarms that were asked for.
    most_feed_rise: float = 1.5  # Times the share of the unlabelled feed that the reference detects.
    feed_slack_samples: int = 10  # Further detections there that may be chance.
    fewest_feed_samples: int = 200
    most_feed_samples: int = 5000
    most_threshold_rise: float = 2.0  # In distances from the non-targets' median score to the threshold.

    # What `status` warns of.
    least_claim_share: float = 0.8  # Of a claimed P_D, that the true one must reach.
    moved_pfa_ratio: float = 2.5  # A feed has moved up if that alone multiplies the false alarms by this.
    excess_ratio: float = 1.25  # Times the P_FA, that a source's newest labels must surely pass.
    newest_false_alarms: float = 20.0  # Those labels are as many as should hold these...
    newest_targets: int = 120  # ...and this many targets.
    quiet_pfa_ratio: float = 1 / 3  # It is too quiet with fewer detections than this share of them.
    moved_spread_ratio: float = 1.4  # Between the spreads of the scores on the feed and in the calibration.
    fewest_for_spread: int = 300  # Independent non-targets.
    cure_alarms: float = 5.0  # A flood is seen to be over after labels that should hold this many.
    fewest_judged_samples: int = 500  # Of a source, by the calibration that serves it.

    # Screening labels.
    batch_rows: int = 200  # Shorter labels are judged together, and against at least this much of the feed.
    most_odds_ratio: float = 3.0  # Of passing a level, between labelled non-targets and the feed around them.
    fewest_unplaced_rows: int = 10  # That can be judged by their scores alone.
    cut_off_ratio: float = 1 / 3  # Between a cut-off tail's 0.2 and a whole shifted class's 0.5.
    accompanied_share: float = 0.6  # Of the quiet samples around some rows, labelled too.
    quiet_window_alarms: int = 50  # Labels with none are judged over a feed that should hold this many.
    fewest_omitted_detections: int = 3
    leap_stride: int = 2048  # Samples of the history, between comparisons of the two sides of a threshold.
    leap_window_alarms: int = 100  # Those take as much feed as should hold this many false alarms...
    leap_version_alarms: int = 8  # ...from versions that each decided enough for this many.

    # Glitches.
    glitch_sample_rows: int = 128  # Of each class, at least, that its usual range is taken from.
    glitch_gap: float = 6.0  # A wild value is this many times further out than the last, in range widths.
    code_gap: float = 0.2  # In widths too, between a negative code and readings that are never negative.
    isolated_glitches: int = (
        3  # This many bursts of wild values can be accidents. As many equal ones may be a code.
    )
    flat_share: float = 0.01  # Of a class's rows, that may differ in a column that is otherwise constant.

    # Frozen sensors.
    stuck_ratio: float = 3.0  # Times a feature's longest run of one value.
    shortest_stuck: int = 64

    # Steps.
    step_block_rows: int = 100  # Non-targets in each mean.
    step_blocks_before: int = 4
    step_clearance: float = 2.0  # Between the old means and the new, in usual changes from one to the next.
    step_mismatch: float = 0.25  # Between the two classes' moves, as a share of the non-targets'.

    # Old targets, and surges.
    least_pd_gain: float = 0.1  # On the newer targets, that is worth leaving the old ones out for.
    surge_pd_share: float = 0.75  # That a threshold must keep when it is raised to meet one.

    # Verdicts.
    lift_window: int = 1000  # Samples of each source, that verdicts are weighed over and then hold for...
    lift_false_alarms: float = 10.0  # ...or as many as should hold these.
    lift_sigmas: float = 1.0  # By which the detections judged false must exceed those allowed.
    lift_recent_samples: int = 300  # That show how far the feed has moved, when one alarm asks for a lift...
    lift_margin: float = 1.25  # ...which it gets up to this many times.
    lift_pd_share: float = 0.5  # That it must keep, unless the feed bears it out...
    lift_fewest_targets: int = 20  # ...if this many are detected.
    lift_tolerance: float = 0.1  # In distances from the non-targets' median score to the threshold.

    # Dead sensors.
    outage_samples: int = 5  # In a row that lack a reading.
    recovery_samples: int = 20  # In a row that have it again.
    most_stand_ins: int = 64  # Different sets of dead sensors.
    stand_in_rows: int = 20_000  # Of each class, the newest.

    # Fleets.
    own_model_targets: int = 50  # A source with fewer borrows the fleet's model...
    own_model_targets_per_feature: int = 5  # ...as does one with fewer than these for each feature.
    most_spread_ratio: float = (
        10.0  # Of a source's feature to the typical source's, if it is to be lent from.
    )
    fewest_to_centre: int = 20  # Non-targets.
    lent_targets: int = 2000  # Enough to measure a borrower's P_D to a point or so.


POLICY = Policy()
