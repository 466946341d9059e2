"""streamdet beside what its users would otherwise write. Run `python -m benchmarks [NAME...]`."""
