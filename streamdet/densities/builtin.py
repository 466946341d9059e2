"""The densities that come with streamdet, registered through the same hook as anyone's."""

from collections.abc import Mapping

from streamdet.densities.contract import Density, hookimpl
from streamdet.densities.lda import LDA
from streamdet.densities.quadratic import QDA, Novelty


@hookimpl
def streamdet_densities() -> Mapping[str, Density]:
    return {"lda": LDA(), "qda": QDA(), "novelty": Novelty()}
