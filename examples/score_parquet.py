"""Score a folder of Parquet files on a Dask cluster, with a saved detector.

python score_parquet.py DETECTOR SOURCE DESTINATION SCHEDULER

For a detector with memory, the rows must be sorted by any column `source`, and then by any column `time`.
"""

import sys

import dask.dataframe as dd
from distributed import Client

import streamdet


def with_scores(frame, calibration):
    """One partition, with each row's score and the number of thresholds that it is above (-1: unjudged)."""
    sources, t = (frame.get(name) if calibration.memory else None for name in ("source", "time"))
    if sources is not None and (sources != sources.shift()).sum() > sources.nunique():
        raise ValueError("Sort the rows by source, so that each partition follows on from the last.")
    score = calibration.score(frame[list(calibration.features)], sources=sources, t=t)
    return frame.assign(score=score, level=calibration.level(score))


def score_files(calibration, source, destination):
    table = dd.read_parquet(source)
    columns = {**table.dtypes, "score": "float64", "level": "int8"}
    before = calibration.memory and calibration.memory + 2  # The earlier rows that a score depends on.
    table.map_overlap(with_scores, before, 0, calibration, meta=columns).to_parquet(destination)


if __name__ == "__main__":
    detector, source, destination, scheduler = sys.argv[1:]
    with Client(scheduler):
        score_files(streamdet.load(detector), source, destination)
