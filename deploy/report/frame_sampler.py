"""Selects the camera frames that fit in a report: each episode's last, then evenly spaced ones, failures first."""

import base64
import math
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from deploy.recording.images import convert_to_jpeg

MAX_IMAGE_SIZE, MIN_IMAGE_SIZE = 200, 100  # [px] per side
BYTES_PER_PIXEL = 0.19  # typical of a small JPEG in Base64
MAX_QUEUED_SETS = 32  # that are encoded ahead, and are wasted once the output budget is used up


@dataclass
class _FrameSet:
    """The frames that all cameras captured for one policy step."""

    time: float
    segment: int
    index: int  # among the segment's frame sets
    pngs: dict[str, bytes] = field(default_factory=dict)  # by camera


class FrameSampler:
    """Keeps frames as PNG, because decoding all of a long run's would take longer than the rest of the report."""

    def __init__(self, max_output_bytes: int, max_buffered_bytes: int) -> None:
        self._max_output_bytes, self._max_buffered_bytes = max_output_bytes, max_buffered_bytes
        self._buffered_bytes = 0
        self._frame_sets: list[_FrameSet] = []
        self.frame_set_counts: Counter[int] = Counter()  # by segment, including evicted frame sets
        self.low_priority_segments: set[int] = set()  # those whose episode did not fail

    def add_frame(self, segment: int, time: float, camera: str, png: bytes) -> None:
        if not self._frame_sets or self._frame_sets[-1].time != time:
            if self._buffered_bytes > 1.5 * self._max_buffered_bytes:
                self._evict_frames()
            self._frame_sets.append(_FrameSet(time, segment, self.frame_set_counts[segment]))
            self.frame_set_counts[segment] += 1
        self._frame_sets[-1].pngs[camera] = png
        self._buffered_bytes += len(png)

    def _get_eviction_key(self, frame_set: _FrameSet) -> tuple[bool, bool, float]:
        """Return a sort key. The frame set with the largest key is evicted first."""
        is_last = frame_set.index >= self.frame_set_counts[frame_set.segment] - 1
        # The lowest set bit ranks index 0 first, then every 8th before every 4th, and so on, for an even spacing.
        stride = frame_set.index & -frame_set.index or math.inf
        return not is_last, frame_set.segment in self.low_priority_segments, -stride

    def _evict_frames(self) -> None:
        """Sort the frame sets by descending priority, and drop those beyond `max_buffered_bytes`."""
        self._frame_sets.sort(key=self._get_eviction_key)
        while self._buffered_bytes > self._max_buffered_bytes:
            self._buffered_bytes -= sum(map(len, self._frame_sets.pop().pngs.values()))

    def encode_frame_sets(self) -> dict[int, list[dict[str, Any]]]:
        """Return each segment's frame sets as Base64 JPEG, sorted by time. Scaling down precedes dropping."""
        self._evict_frames()
        frame_count = sum(len(frame_set.pngs) for frame_set in self._frame_sets)
        fitting_size = int(math.sqrt(self._max_output_bytes / BYTES_PER_PIXEL / max(frame_count, 1)))
        image_size = min(max(fitting_size, MIN_IMAGE_SIZE), MAX_IMAGE_SIZE)
        encoded_sets: dict[int, list[dict[str, Any]]] = {}
        remaining_bytes = self._max_output_bytes
        with ThreadPoolExecutor(os.process_cpu_count()) as executor:  # OpenCV releases the GIL.
            jpeg_sets = executor.map(partial(_encode_jpegs, image_size), self._frame_sets, buffersize=MAX_QUEUED_SETS)
            for frame_set, jpegs in zip(self._frame_sets, jpeg_sets):
                remaining_bytes -= sum(map(len, jpegs.values()))
                if remaining_bytes < 0:
                    break
                encoded_set = {"time": round(frame_set.time, 4), "jpegs": jpegs}
                encoded_sets.setdefault(frame_set.segment, []).append(encoded_set)
        for segment_sets in encoded_sets.values():
            segment_sets.sort(key=lambda encoded_set: encoded_set["time"])
        return encoded_sets


def _encode_jpegs(image_size: int, frame_set: _FrameSet) -> dict[str, str]:
    """Return each camera's frame as a Base64 JPEG with at most `image_size` pixels per side."""
    return {
        camera: base64.b64encode(convert_to_jpeg(png, image_size)).decode() for camera, png in frame_set.pngs.items()
    }
