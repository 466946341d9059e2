"""These tests are of the densities' own arithmetic, so glitches must reach them."""

from functools import partial

import streamdet
from streamdet.calibration.glitches import Glitches

calibrate = partial(streamdet.calibrate, glitches=Glitches())
