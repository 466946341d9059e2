"""What a density plugin provides. Everything else (folds, thresholds, saving, serving) is done for it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pluggy
from numpy.typing import NDArray

API_VERSION = 1
DEFAULT_DENSITY = "lda"

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]
type Arrays = Mapping[str, NDArray[Any]]

hookspec = pluggy.HookspecMarker("streamdet")
hookimpl = pluggy.HookimplMarker("streamdet")


class Model(Protocol):
    """A fitted density. It never changes."""

    def score(self, X: Floats, /) -> Floats:
        """log p(x | target) - log p(x | non-target) for each row of the finite (n, d) array X."""

    def to_arrays(self) -> Arrays:
        """All that `from_arrays` needs, as named arrays of numbers or booleans."""


class Density(Protocol):
    """A way to estimate the two classes' densities. Set `needs_targets = False` on a one-class density."""

    @property
    def api_version(self) -> int: ...

    @property
    def fit(self) -> Callable[..., Model]:
        """`fit(nontargets, targets, *, rng, **options)`, on finite, read-only float64 arrays.

        Its other keyword-only parameters, with their annotations and defaults, are the density's options.
        """

    def from_arrays(self, arrays: Arrays, /) -> Model:
        """The model that `to_arrays` saved."""


@runtime_checkable
class FastHeldOut(Protocol):
    """Optional on a density: leave-k-out without a refit for each fold."""

    def held_out(
        self, model: Any, nontargets: Floats, targets: Floats, k: tuple[int, int], /
    ) -> tuple[Floats, Floats]:
        """Each class's scores, as if `model` were refitted without each run of `k[label]` rows in turn."""


@runtime_checkable
class Linear(Protocol):
    """Optional on a model: score(X) = X @ coefficients + intercept."""

    @property
    def coefficients(self) -> Floats: ...

    @property
    def intercept(self) -> float: ...


@runtime_checkable
class Explaining(Protocol):
    """Optional on a model: says why a sample scored as it did."""

    def contributions(self, X: Floats, /) -> Floats:
        """Each feature's share of how far the score is above a typical non-target's, shape (n, d)."""


@runtime_checkable
class Tuned(Protocol):
    """Optional on a model that chose something from the data, such as a regulariser or a bandwidth."""

    @property
    def fold_options(self) -> Mapping[str, Any]:
        """The options that make `fit` keep those choices in every fold."""


@runtime_checkable
class Noting(Protocol):
    """Optional on a model that dropped or regularised something."""

    def notes(self, features: Sequence[str], /) -> Sequence[str]:
        """What the user should be told, one sentence each."""


@hookspec
def streamdet_densities() -> Mapping[str, Density]:
    """The plugin's densities, by name."""
    raise NotImplementedError
