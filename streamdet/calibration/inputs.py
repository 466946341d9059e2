"""Whatever a user passes as samples or labels becomes a plain array, or an error that says why not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.densities.contract import Mask as Mask
from streamdet.errors import StreamdetError

type Samples = NDArray[np.floating[Any]]

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def numbered(count: int) -> tuple[str, ...]:
    """The names of features that came without any."""
    return tuple(map(str, range(1, count + 1)))


def as_samples(X: Any, features: Sequence[str] | None = None) -> Samples:
    """X as an (n, d) array of float32 or float64, copied only if it has to be.

    A data frame's columns are matched to `features` by name, and so are the keys of a map, or of a list of
    maps. A 1-D X is one sample, unless there is only one feature. Missing values become NaN.
    """
    if type(X) is not np.ndarray or X.dtype not in _FLOATS:
        X = _as_floats(X if features is None else _by_name(X, features))
    samples: Samples = X
    if samples.ndim == 1:
        column = features is not None and (len(features) == 1 or not len(samples))
        samples = samples.reshape(-1, len(features or ())) if column else samples[None]
    if samples.ndim != 2:
        raise StreamdetError(f"X has shape {samples.shape}. Give one row for each sample, shape (n, d).")
    if features is not None and samples.shape[1] != len(features):
        raise StreamdetError(
            f"X has {samples.shape[1]} features, and {len(features)} are expected: {_listed(features)}."
        )
    return samples


def as_table(X: Any, features: Sequence[str] | None) -> tuple[Samples, tuple[str, ...]]:
    """Rows to calibrate on, with their features' names. Here a 1-D X is one feature."""
    if features is None and (columns := _columns(X)) is not None:
        features = [str(column) for column in columns]
    if features is None:
        X = _as_floats(X)
        features = numbered(X.shape[1] if X.ndim > 1 else 1)
    names = tuple(map(str, features))
    if not names:
        raise StreamdetError("X has no features. Give at least one column.")
    _refuse_repeats(names)
    return as_samples(X, names), names


def as_labels(y: Any) -> Mask:
    """y as a new 1-D array, True for a target. It may hold 0 and 1, -1 and 1, or booleans."""
    remedy = "Give 0 and 1, -1 and 1, or booleans, such as `y == target`."
    try:
        values = np.atleast_1d(y)
        if values.dtype.kind not in "biuf":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise StreamdetError(f"The labels are not numbers ({error}). {remedy}") from None
    if values.shape[1:] not in ((), (1,)):
        raise StreamdetError(f"y has shape {values.shape}. Give one label for each row, shape (n,).")
    values = values.ravel()
    labels: Mask = values == 1
    others = len(values) - np.count_nonzero(labels)
    if np.count_nonzero(values == 0) != others and np.count_nonzero(values == -1) != others:
        raise StreamdetError(f"The labels hold {_listed([f'{v:g}' for v in np.unique(values)])}. {remedy}")
    return labels


def one_per_row(values: NDArray[Any], n: int, what: str) -> NDArray[Any]:
    if values.shape != (n,):
        raise StreamdetError(f"There are {n} samples and {values.size} {what}. Give one for each sample.")
    return values


def _columns(X: Any) -> list[Any] | None:
    columns = getattr(X, "column_names", getattr(X, "columns", None))
    return None if columns is None else list(columns)


def _in_order(sample: Mapping[Any, Any], features: Sequence[str]) -> list[Any]:
    """As on the wire: a feature that is left out is missing, and a name that is no feature is a mistake."""
    if unknown := sample.keys() - features:
        raise StreamdetError(
            f"X names {_listed(sorted(map(repr, unknown)))}, and the features are {_listed(features)}.",
            "wrong_features",
        )
    values: list[Any] = [sample.get(name) for name in features]
    if not {float, int}.issuperset(map(type, values)) and any(map(np.ndim, values)):
        raise StreamdetError(
            "A map holds one sample, with a number for each name. For several, give a list of maps."
        )
    return values


def _by_name(X: Any, features: Sequence[str]) -> Any:
    if isinstance(X, list | tuple):
        if not X or type(X[0]) is float or not all(isinstance(one, Mapping) for one in X):
            return X
        return [_in_order(sample, features) for sample in X]
    if isinstance(X, Mapping):
        return [_in_order(X, features)]
    if hasattr(X, "iloc") and X.ndim == 1 and X.index.inferred_type == "string" and len(features) > 1:
        X = X.to_frame().T  # One row of a pandas frame.
    columns = _columns(X)
    if columns is None or (names := [str(column) for column in columns]) == list(features):
        return X
    if columns == list(range(len(columns))) and "0" not in features:
        return X  # pandas numbers unnamed columns from 0, and streamdet from 1: these are places, not names.
    found = dict(zip(names, columns, strict=True))
    if missing := [name for name in features if name not in found]:
        if tuple(features) == numbered(len(columns)):
            return X  # The features never had names, so only their order can be meant.
        raise StreamdetError(f"X has no column named {_listed(missing)}. Its columns are {_listed(names)}.")
    wanted = set(features)
    _refuse_repeats([name for name in names if name in wanted])
    chosen = [found[name] for name in features]
    return X[chosen] if hasattr(X, "iloc") else X.select(chosen)


def _as_floats(X: Any) -> Samples:
    try:
        kinds = getattr(X, "dtypes", ()) if hasattr(X, "schema") else ()
        if any(getattr(kind, "is_temporal", bool)() for kind in kinds):
            raise TypeError("it holds times")  # polars would turn them into numbers.
        array = np.asarray(X)
        if array.dtype.kind in "cmMV":
            raise TypeError(f"it holds {array.dtype}")
        if array.dtype.kind == "O" and hasattr(X, "iloc"):
            array = X.to_numpy(object, na_value=np.nan)  # pandas.NA does not convert to a float.
        if array.dtype not in _FLOATS:
            with np.errstate(over="ignore"):
                array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise StreamdetError(
            f"X is not a table of real numbers: {str(error)[:200]}. "
            "Give rows of equal length, without text or time columns."
        ) from None
    return np.where(X.mask, np.nan, array) if hasattr(X, "filled") and np.ma.is_masked(X) else array


def _refuse_repeats(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise StreamdetError(f"More than one feature is named {_listed(repeated)}. Give each its own name.")


def _listed(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
