"""Pages and plots: plain functions from figures to self-contained HTML. They load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamdet.report.backtest import backtest_page
    from streamdet.report.calibration import calibration_page
    from streamdet.report.live import live_page

__all__ = ["backtest_page", "calibration_page", "live_page"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.removesuffix('_page')}"), name)
