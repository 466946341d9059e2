"""What one detector can hold. docs/guarantees.md lists these limits."""

from collections.abc import Collection

from streamdet.errors import StreamdetError

MAX_FEATURES = 4096
MAX_SOURCES = 16_384
MAX_UNANSWERED = 256  # Messages, of one sender that loses none.
MAX_NAME_LENGTH = 256


def check_limits(features: Collection[str], sources: Collection[str]) -> None:
    if len(features) > MAX_FEATURES:
        raise StreamdetError(
            f"There are {len(features)} features, and the limit is {MAX_FEATURES}. Choose some."
        )
    if len(sources) > MAX_SOURCES:
        raise StreamdetError(
            f"That makes {len(sources)} sources, and the limit is {MAX_SOURCES}. "
            "Check the source column, or split the fleet over several detectors.",
            "too_many_sources",
        )
    if len(name := max([*features, *sources], key=len, default="")) > MAX_NAME_LENGTH:
        raise StreamdetError(f'The name "{name[:40]}..." is over the limit of {MAX_NAME_LENGTH} characters.')
