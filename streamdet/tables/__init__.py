"""Users' files, in and out. A file is read as its author meant it, or refused with the cause and the place."""

import warnings

from streamdet.errors import StreamdetError

with warnings.catch_warnings():
    # polars only warns of a processor that it was not built for, and then dies of an illegal instruction.
    warnings.filterwarnings("error", "Missing required CPU features", RuntimeWarning)
    try:
        import polars  # noqa: F401
    except RuntimeWarning:
        raise StreamdetError(
            "This processor lacks instructions, such as AVX2, that the usual build of polars needs to read "
            'files. Add the build for older processors: pip install "polars[rtcompat]"'
        ) from None
