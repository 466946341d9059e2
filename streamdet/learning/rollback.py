"""The version that a rollback makes. A person chose it, so what it restores is an anchor for the gate."""

from dataclasses import replace

from streamdet.errors import StreamdetError
from streamdet.model.version import Scope, Version


def replaced(serving: Version, source: Scope) -> int:
    """The version that served before the present calibration, of one source or of any, was first adopted."""
    current = serving.deployments.values() if source is None else [serving.deployment(source)]
    if number := max(deployment.made for deployment in current) - 1:
        return number
    raise StreamdetError("This is the first calibration, so there is none to go back to.", "no_match")


def rolled_back(serving: Version, target: Version, source: Scope) -> Version:
    restored = {scope: replace(deployment, anchor=None) for scope, deployment in target.deployments.items()}
    if source is None:
        return serving.succeeded_by(restored, target.method)
    if target.pfa != serving.pfa:
        raise StreamdetError(
            f"Version {target.number} has other levels, so only all sources can go back to it."
        )
    others = {scope: deployment for scope, deployment in serving.deployments.items() if scope != source}
    own = {scope: deployment for scope, deployment in restored.items() if scope == source}
    return serving.succeeded_by(others | own, serving.method)
