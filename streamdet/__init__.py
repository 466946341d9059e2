"""A streaming detector that keeps the false-alarm rate you ask for.

The names here load on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamdet.calibration import Calibration as Calibration
    from streamdet.calibration import Level as Level
    from streamdet.calibration import calibrate as calibrate
    from streamdet.client import Client as Client
    from streamdet.client import connect as connect
    from streamdet.densities.contract import Density as Density
    from streamdet.densities.contract import Model as Model
    from streamdet.densities.contract import hookimpl as hookimpl
    from streamdet.densities.per_class import per_class as per_class
    from streamdet.errors import StreamdetError as StreamdetError
    from streamdet.folder.api import load as load
    from streamdet.folder.api import save as save

_HOMES = {
    "Calibration": "calibration",
    "Client": "client",
    "Density": "densities.contract",
    "Level": "calibration",
    "Model": "densities.contract",
    "StreamdetError": "errors",
    "calibrate": "calibration",
    "connect": "client",
    "hookimpl": "densities.contract",
    "load": "folder.api",
    "per_class": "densities.per_class",
    "save": "folder.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamdet' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamdet.{_HOMES[name]}"), name)
    return value
