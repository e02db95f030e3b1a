"""A running median, for sensor readings that spike."""

from collections import deque


class MedianFilter:
    """The median of the last `length` samples. For an even number of samples, it is the upper of the middle two."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._samples: deque[int] = deque()
        self._median = 0.0

    def add_sample(self, sample: int) -> float:
        """Add `sample`, and return the median."""
        samples = self._samples
        samples.append(sample)
        if len(samples) <= self._length or samples.popleft() != sample:  # Otherwise the window has the same values.
            self._median = float(sorted(samples)[len(samples) // 2])
        return self._median
