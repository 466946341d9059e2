"""What every table of the settings file is made of."""

from typing import Annotated

import msgspec

type Probability = Annotated[float, msgspec.Meta(gt=0, lt=1)]
type Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
type Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of the settings file. A misspelt key is an error."""
