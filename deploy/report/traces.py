"""A run's joint traces in bounded memory. Min-max downsampling keeps every extreme, so no spike is hidden."""

import base64
import zlib
from itertools import pairwise
from typing import Any

import numpy as np

from deploy.recording.bulk_reader import TickBatch
from hal.rig import Rig
from hal.values import Array

# Quantization steps from the center of a joint's range to its limit. The remaining int16 values lie beyond a limit.
FULL_SCALE = 12_000
MISSING_VALUE = -32768  # encodes NaN and infinity; as the minimum int16, it survives downsampling
TIME_BEFORE_EVENT, TIME_AFTER_EVENT = 3.0, 1.0  # [s], the window that is shown around an event
FULL_RESOLUTION_FRACTION = 0.3  # the maximum fraction of the rows that is reserved for windows around faults
MAX_BUCKET_WIDTH = 1e6  # [s]

RowBlock = tuple[Array, np.ndarray, np.ndarray]  # each row's time [s], segment and quantized values


class Traces:
    """Stores at most about `max_value_count` quantized values.

    The columns are each joint's measured, requested and sent position, then the arm's highest effort, touch, and the
    guard's mode.
    """

    def __init__(self, rig: Rig, max_value_count: int) -> None:
        self._rig = rig
        lower, upper = np.array([(joint.lower, joint.upper) for joint in rig.joints]).T
        self._range_centers, self._resolutions = (lower + upper) / 2, (upper - lower) / (2 * FULL_SCALE)
        self._max_efforts = np.array([joint.max_effort for joint in rig.arm.joints])
        column_count = 3 * len(lower) + 3
        self._max_row_count = self._downsample_threshold = max_value_count // column_count
        rows_per_window = (TIME_BEFORE_EVENT + TIME_AFTER_EVENT) * rig.rate
        self._max_window_count = int(FULL_RESOLUTION_FRACTION * self._max_row_count / rows_per_window)
        self._event_times: list[float] = []
        self._blocks: list[RowBlock] = [(np.zeros(0), np.zeros(0, int), np.zeros((0, column_count), np.int16))]
        self._row_count = 0
        self.bucket_width = 0.0  # [s] of the intervals that are reduced to their extremes; 0 while every tick is kept

    def add_ticks(self, ticks: TickBatch, times: Array, segments: np.ndarray) -> None:
        """Append `ticks`, given each one's time [s] and segment. No bucket spans two segments."""
        positions = [
            (signal - self._range_centers) / self._resolutions
            for signal in (ticks.measured, ticks.requested, ticks.sent)
        ]
        effort = (np.abs(ticks.effort[:, : len(self._max_efforts)]) / self._max_efforts).max(axis=1) * FULL_SCALE
        values = np.column_stack([*positions, effort, ticks.pressed.any(axis=1), ticks.mode])
        rounded_values = values.clip(MISSING_VALUE + 1, -MISSING_VALUE - 1).round()
        quantized_values = np.where(np.isfinite(values), rounded_values, MISSING_VALUE).astype(np.int16)
        self._blocks.append((times, segments, quantized_values))
        self._row_count += len(times)
        if self._row_count > self._downsample_threshold:
            # The newest rows keep their resolution, because a fault may follow them.
            self._downsample_rows(end_time=times[-1] - TIME_BEFORE_EVENT - TIME_AFTER_EVENT)
            self._downsample_threshold = self._row_count + self._max_row_count // 2

    def keep_full_resolution(self, event_time: float) -> None:
        """Keep every tick in the window around `event_time` [s], if the budget allows another window."""
        if len(self._event_times) < self._max_window_count:
            self._event_times.append(event_time)

    def _concatenate_blocks(self) -> RowBlock:
        if len(self._blocks) > 1:
            times, segments, values = map(np.concatenate, zip(*self._blocks))
            self._blocks = [(times, segments, values)]
        return self._blocks[0]

    def _downsample_rows(self, end_time: float = np.inf) -> None:
        """Downsample the rows before `end_time` [s] until the row count is within its limit."""
        if self.bucket_width:
            self._reduce_buckets(end_time)
        while self._row_count > self._max_row_count and self._widen_buckets(end_time):
            pass

    def _widen_buckets(self, end_time: float = np.inf) -> bool:
        """Double the bucket width, and return whether that was possible."""
        if self.bucket_width >= MAX_BUCKET_WIDTH:
            return False
        self.bucket_width = 2 * self.bucket_width or 4 / self._rig.rate
        self._reduce_buckets(end_time)
        return True

    def _reduce_buckets(self, end_time: float) -> None:
        """Reduce each bucket to its extremes, at its first and last time. A rising signal has its minimum first."""
        times, segments, values = self._concatenate_blocks()
        is_exempt = times >= end_time
        for event_time in self._event_times:
            is_exempt[slice(*times.searchsorted([event_time - TIME_BEFORE_EVENT, event_time + TIME_AFTER_EVENT]))] = (
                True
            )
        is_boundary = (
            (np.diff(times // self.bucket_width) != 0) | (np.diff(segments) != 0) | is_exempt[1:] | is_exempt[:-1]
        )
        first_rows = np.flatnonzero(np.r_[True, is_boundary])
        last_rows = np.r_[first_rows[1:], len(times)] - 1
        minima, maxima = _compute_extremes(values, first_rows, last_rows)
        is_rising = values[last_rows] >= values[first_rows]
        extremes = np.stack([np.where(is_rising, minima, maxima), np.where(is_rising, maxima, minima)], axis=1)
        keep_mask = np.column_stack([np.ones(len(first_rows), bool), last_rows > first_rows])
        rows = np.column_stack([first_rows, last_rows])[keep_mask]
        self._blocks, self._row_count = [(times[rows], segments[rows], extremes[keep_mask])], len(rows)

    def get_measured_positions(self, time: float) -> dict[str, float]:
        """Return each joint's measured position [rad] at `time` [s], to within one bucket."""
        times, _, values = self._concatenate_blocks()
        row = values[max(int(times.searchsorted(time, "right")) - 1, 0), : len(self._range_centers)]
        return dict(zip((joint.name for joint in self._rig.joints), self._range_centers + row * self._resolutions))

    def encode_segments(self, max_bytes: int) -> dict[int, dict[str, Any]]:
        """Return each segment's encoded trace, downsampled until together they fit in `max_bytes`."""
        if not self._row_count:
            return {}
        self._downsample_rows()
        while True:
            times, segments, values = self._concatenate_blocks()
            boundaries = [0, *(np.flatnonzero(np.diff(segments)) + 1), len(times)]
            traces = {
                int(segments[start]): _encode_trace(times[start:end], values[start:end])
                for start, end in pairwise(boundaries)
            }
            if sum(len(trace["data"]) for trace in traces.values()) <= max_bytes or not self._widen_buckets():
                return traces


def _compute_extremes(
    values: np.ndarray, first_rows: np.ndarray, last_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the column minima and maxima of `values` in each inclusive range of rows.

    `reduceat` would loop over single values. This handles the ranges of each length as one array.
    """
    minima, maxima, lengths = values[first_rows], values[first_rows], last_rows - first_rows + 1
    for length in np.unique(lengths[lengths > 1]).tolist():
        indices = np.flatnonzero(lengths == length)
        rows = values.take(first_rows[indices] + np.arange(length)[:, None], axis=0)
        minima[indices], maxima[indices] = rows.min(axis=0), rows.max(axis=0)
    return minima, maxima


def _encode_trace(times: Array, values: np.ndarray) -> dict[str, Any]:
    """Return the input of `decodeTrace` in traces.js: compressed deltas of the times [0.1 ms], then of each column."""
    time_deltas = np.diff(((times - times[0]) * 1e4).round(), prepend=0).astype("<u4")
    value_deltas = np.diff(values, axis=0, prepend=np.int16(0)).T.astype("<i2")
    return {
        "startTime": round(float(times[0]), 4),
        "endTime": round(float(times[-1]), 4),
        "rowCount": len(times),
        "data": base64.b64encode(zlib.compress(time_deltas.tobytes() + value_deltas.tobytes(), 4)).decode(),
    }
