"""Runs one check on one density. Whatever the density raises is that check's failure."""

import traceback
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from streamdet.densities import registry
from streamdet.densities.contract import Density
from streamdet.densities.options import validated
from streamdet.errors import StreamdetError
from streamdet.testing.checks import CHECKS, NotApplicable, Subject


class Outcome(NamedTuple):
    check: str
    result: Literal["passed", "failed", "skipped"]
    reason: str = ""


def run_check(density: str | Density, check: str, options: Mapping[str, Any] | None = None) -> Outcome:
    """Run the check of that name, one of `CHECKS`, on a registered name or a density object."""
    if check not in CHECKS:
        raise StreamdetError(f'There is no check "{check}". The checks are: {", ".join(CHECKS)}.')
    subject = _subject(density, options)
    try:
        _run(subject, check)
    except NotApplicable as error:
        return Outcome(check, "skipped", str(error))
    except (AssertionError, StreamdetError) as error:
        return Outcome(check, "failed", str(error))
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome(check, "failed", f"{type(error).__name__} at {where.filename}:{where.lineno}: {error}")
    return Outcome(check, "passed")


def parametrize_with_checks(density: str | Density, **options: Any) -> Any:
    """A pytest decorator for `def test_contract(check): check()`, which makes one test of each check."""
    import pytest

    def check(name: str) -> None:
        try:
            _run(_subject(density, options), name)
        except NotApplicable as error:
            pytest.skip(str(error))

    return pytest.mark.parametrize("check", [partial(check, name) for name in CHECKS], ids=list(CHECKS))


def _subject(density: str | Density, options: Mapping[str, Any] | None) -> Subject:
    entry = registry.find(density)
    return Subject(entry.density, validated(entry, options))


def _run(subject: Subject, check: str) -> None:
    with np.errstate(all="ignore"):  # As when serving: only the scores count.
        CHECKS[check](subject)
