"""Score a folder of Parquet files on a Dask cluster, with a saved detector.

python score_parquet.py DETECTOR SOURCE DESTINATION SCHEDULER
"""

import sys

import dask.dataframe as dd
from distributed import Client

import streamdet


def with_scores(frame, calibration):
    """One partition, with each row's score and the number of thresholds that it is above (-1: unjudged)."""
    score = calibration.score(frame[list(calibration.features)])
    return frame.assign(score=score, level=calibration.level(score))


def score_files(calibration, source, destination):
    table = dd.read_parquet(source)
    columns = {**table.dtypes, "score": "float64", "level": "int8"}
    table.map_partitions(with_scores, calibration, meta=columns).to_parquet(destination)


if __name__ == "__main__":
    detector, source, destination, scheduler = sys.argv[1:]
    with Client(scheduler):
        score_files(streamdet.load(detector), source, destination)
