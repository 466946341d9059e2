"""The gate's objections, as a person is told them."""

from streamdet.labels.screening import ADVICE
from streamdet.learning.gate import Objection
from streamdet.model.events import Refusal
from streamdet.policy import Policy

_CAUSE = (
    " Faults labelled as normal do that: check the newest labels. If the feed has really shifted, "
    "label {policy.fewest_targets} or more recent targets, or adopt it anyway with --force."
)
_LIFT = "non-targets would lift the threshold of version {version} from {was:.3g} to {now:.3g}"
_SENTENCES = {
    "one_score": "It gives every sample the same score, so it can detect nothing.",
    "lost_detection": "Its alarms would detect {now:.0%} of targets, under half of the {was:.0%} of version {version}."
    + _CAUSE,
    "moved_centre": f"These {_LIFT}, which halves P_D unless this source's faults have moved as far.{_CAUSE}",
    "threshold_leap": f"There are few or no targets to judge by, and these {_LIFT}.{_CAUSE}",
    "flood": "It would alarm on {now:.0%} of the newest unlabelled samples, where version {version} alarms on "
    f"{{was:.0%}}, and no new non-targets show that to be right. {ADVICE}",
    "unscored_rows": "It cannot score {now:.0f} of the buffer's {was:.0f} rows.",
    "untrue_pfa": "At P_FA {was:g} it alarms on {now:.1%} of the buffer's non-targets.",
    "untrue_pd": "It claims a P_D of {was:.0%}, and detects {now:.0%} of the buffer's targets.",
}


def explain(objection: Objection, policy: Policy) -> str:
    return _SENTENCES[objection.check].format(policy=policy, **objection._asdict())


def naming_source(refusal: Refusal) -> str:
    whose = "The fleet's" if refusal["source"] is None else f'Source "{refusal["source"]}"'
    return f"{whose}: {refusal['message']}"
