"""A streaming detector that keeps the false-alarm rate you ask for.

The names here load on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamdet.calibration import Calibration as Calibration
    from streamdet.calibration import Level as Level
    from streamdet.calibration import calibrate as calibrate
    from streamdet.client.client import Client as Client
    from streamdet.client.client import connect as connect
    from streamdet.client.local import open as open
    from streamdet.densities.contract import Density as Density
    from streamdet.densities.contract import Model as Model
    from streamdet.densities.contract import hookimpl as hookimpl
    from streamdet.densities.per_class import per_class as per_class
    from streamdet.errors import StreamdetError as StreamdetError
    from streamdet.folder.layout import load as load
    from streamdet.service.backtest_api import backtest as backtest
    from streamdet.service.creating import save as save
    from streamdet.tables.read import read as read

_HOMES = {
    **dict.fromkeys(("Calibration", "Level", "calibrate"), "calibration"),
    **dict.fromkeys(("Client", "connect"), "client.client"),
    **dict.fromkeys(("Density", "Model", "hookimpl"), "densities.contract"),
    "StreamdetError": "errors",
    "backtest": "service.backtest_api",
    "load": "folder.layout",
    "open": "client.local",
    "per_class": "densities.per_class",
    "read": "tables.read",
    "save": "service.creating",
}

__all__ = [name for name in _HOMES if name != "open"]  # `import *` must not hide the built-in.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamdet' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamdet.{_HOMES[name]}"), name)
    return value
