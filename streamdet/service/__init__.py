"""The detector, which owns every operation, and the backtest, which drives it over a recording."""
