"""What a label's name means to one detector."""

from collections.abc import Collection

from streamdet.calibration.classes import TARGET, TRUTH, kind_called, sounds_normal
from streamdet.errors import StreamdetError
from streamdet.text import canonical, is_number, quoted

_UNKNOWN = {"", "?", "nan", "na", "n/a", "null", "unknown", "unsure", "tbd"}


def kind_of(label: str, normal: str | None, kinds: Collection[str]) -> str:
    """The kind that `label` means, spelt as it is among `kinds`; "" for a non-target."""
    key, known = canonical(kind_called(label)), {canonical(kind): kind for kind in kinds}
    if normal is None:
        if key not in TRUTH:
            raise StreamdetError(
                f'"{label}" is neither target nor non-target, and this detector has no kinds. '
                "For kinds, set data.normal to the label that means normal."
            )
        return TARGET * TRUTH[key]
    if key == canonical(normal):
        return ""
    if key in known:
        return known[key]
    if key in TRUTH and not (is_number(key) and is_number(canonical(normal))):
        return TARGET * TRUTH[key]
    if key in _UNKNOWN:
        raise StreamdetError(f'"{label}" is no class. Leave out the samples whose class is not known.')
    if sounds_normal(key):
        raise StreamdetError(
            f'"{label}" would be a new kind of target. If it means normal, say "{normal}". '
            f"The kinds are {quoted(kinds) or 'none yet'}."
        )
    return label.strip()
