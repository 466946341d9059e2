"""Reports: single HTML files without scripts, of a calibration or a backtest."""
