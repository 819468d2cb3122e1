"""Writes the CSV files that `valhalla_add_predicted_traffic` reads.

A row has an edge id, its speeds by night and by day, and its week as in Valhalla's baldr/predictedspeeds.h:
the first 200 coefficients of the DCT-II of 2,016 five-minute speeds, as big-endian int16 in Base64.
"""

from base64 import b64encode
from pathlib import Path

import numpy as np
from scipy.fft import dct, idct

from roadword.node.common.atomic_write import open_atomic
from roadword.node.common.errors import RoadwordError
from roadword.node.exports.segment_times import ExportCounts, Mask, count_segments
from roadword.node.exports.valhalla.edge_matching import EdgeMatch
from roadword.node.exports.valhalla.tile_set import split_tile_id
from roadword.node.exports.weekly_times import WEEK_S, WeeklyTimes
from roadword.node.roads.network import Floats

BUCKET_S, COEFFICIENT_COUNT = 300, 200
BUCKET_COUNT = WEEK_S // BUCKET_S
DAYTIME_HOURS = 7, 19  # when Valhalla uses the constrained speed
MIN_SPEED_KMH, MAX_SPEED_KMH = 1, 250


class WeekEncoder:
    """Encodes rows of speeds, whose `columns` give the speed at evenly spaced times of the week."""

    def __init__(self, columns: list[int]) -> None:
        buckets_s = (np.arange(BUCKET_COUNT) + 0.5) * BUCKET_S
        samples_s = (np.arange(len(columns)) + 0.5) * WEEK_S / len(columns)
        # The interpolation and the DCT are linear, so one matrix applies both.
        indicators = np.equal.outer(range(max(columns) + 1), columns)
        weights = np.array([np.interp(buckets_s, samples_s, row, period=WEEK_S) for row in indicators])
        self._encoding = dct(weights, norm="ortho")[:, :COEFFICIENT_COUNT]
        self._decoding = idct(np.eye(COEFFICIENT_COUNT, dtype=np.float32), n=BUCKET_COUNT, norm="ortho")
        hours = buckets_s / 3600 % 24
        is_daytime = (hours > DAYTIME_HOURS[0]) & (hours < DAYTIME_HOURS[1])
        self._night_day_weights = np.column_stack([weights[:, x].mean(1) for x in (~is_daytime, is_daytime)])

    def compute_means_kmh(self, speeds_kmh: Floats) -> Floats:
        """Return the harmonic mean by night and by day for each row of `speeds_kmh`."""
        means_kmh: Floats = 1 / ((1 / speeds_kmh) @ self._night_day_weights)
        return means_kmh

    def compute_coefficients(self, speeds_kmh: Floats) -> Floats:
        """Return the coefficients for each row of `speeds_kmh`.

        The truncated series rings at a sharp change, and could reach zero. Its variation is therefore scaled
        to keep it above half of the row's minimum.
        """
        coefficients: Floats = speeds_kmh @ self._encoding
        floors_kmh = speeds_kmh.min(axis=1) / 2
        rows = np.flatnonzero(np.ptp(speeds_kmh, axis=1) > 2 * floors_kmh)  # the others ring too little
        means_kmh = coefficients[rows, 0] / np.sqrt(BUCKET_COUNT)
        for block in np.array_split(np.arange(len(rows)), len(rows) // 1000 + 1):  # bounds the memory
            minima_kmh = (coefficients[rows[block]].astype(np.float32) @ self._decoding).min(axis=1)
            scales = (means_kmh[block] - floors_kmh[rows[block]]) / (means_kmh[block] - minima_kmh)
            coefficients[rows[block], 1:] *= np.minimum(scales, 1)[:, None]
        return coefficients


def write_historical_traffic(
    directory: Path, match: EdgeMatch, week: WeeklyTimes, is_selected: Mask
) -> ExportCounts:
    """Write one file for each tile to `directory`, with the speeds of the selected segments."""
    if directory.exists() and not directory.is_dir():
        raise RoadwordError(
            f"{directory}: not a directory; typical times are written as one file for each tile"
        )
    encoder, paces_s_m = WeekEncoder(week.columns), match.compute_paces_s_m(week.times_s, is_selected)
    record_count = 0
    for tile_id, tile in match.tiles.items():
        path = (directory / tile.file.name).with_suffix(".csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        edges, speeds_kmh = tile.compute_speeds_kmh(paces_s_m, is_selected)
        speeds_kmh = np.clip(speeds_kmh, MIN_SPEED_KMH, MAX_SPEED_KMH)
        means_kmh = np.rint(encoder.compute_means_kmh(speeds_kmh)).astype(int).tolist()
        coefficients = np.rint(encoder.compute_coefficients(speeds_kmh)).astype(">i2")
        prefix = b"%d/%d" % split_tile_id(tile_id)
        with open_atomic(path) as file:
            file.writelines(
                b"%b/%d,%d,%d,%b\n" % (prefix, edge, night_kmh, day_kmh, b64encode(row))
                for edge, (night_kmh, day_kmh), row in zip(
                    edges.tolist(), means_kmh, coefficients, strict=True
                )
            )
        record_count += len(edges)
    return count_segments(is_selected, match.is_matched, record_count)
