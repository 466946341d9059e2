"""The plugin contract as named checks, for `streamdet plugins check` and for a plugin's own tests."""

from streamdet.testing.checks import CHECKS, NotApplicable
from streamdet.testing.running import Outcome, parametrize_with_checks, run_check

__all__ = ["CHECKS", "NotApplicable", "Outcome", "parametrize_with_checks", "run_check"]
