"""Clocks, in seconds. The real one is monotonic and shared by all processes of a computer; it is not the wall clock."""

import time
from collections.abc import Iterator
from typing import Protocol

LATE_WAKE_FRACTION = 0.2
SPIN_TIME_STEP = 2e-6  # [s] the scale of each adjustment of a `CalibratedClock`


class Clock(Protocol):
    def now(self) -> float:
        """Return the current time [s]."""

    def sleep_until(self, deadline: float) -> None:
        """Return once the time is `deadline` [s] or later."""


class VirtualClock:
    """Starts at zero, and advances only through `sleep_until`, which returns immediately."""

    def __init__(self) -> None:
        self._now = 0.0

    def now(self) -> float:
        return self._now

    def sleep_until(self, deadline: float) -> None:
        self._now = max(self._now, deadline)


class RealClock:
    """Busy-waits for the last `spin_time` [s] before a deadline, because the kernel wakes a sleeping thread late."""

    def __init__(self, spin_time: float = 0.0) -> None:
        self._spin_time = spin_time

    def now(self) -> float:
        return time.monotonic()

    def sleep_until(self, deadline: float) -> None:
        sleep_time = deadline - self._spin_time - time.monotonic()
        if sleep_time > 0:
            time.sleep(sleep_time)
        while time.monotonic() < deadline:
            pass


class CalibratedClock(RealClock):
    """Busy-waits only for as long as the kernel's wake-up latency requires, and for at most `max_spin_time` [s].

    The spin time follows the quantile of that latency at which LATE_WAKE_FRACTION of the sleeps end too late.
    """

    def __init__(self, max_spin_time: float) -> None:
        super().__init__(max_spin_time)
        self._max_spin_time = max_spin_time

    def sleep_until(self, deadline: float) -> None:
        spin_time = self._spin_time
        sleep_time = deadline - spin_time - time.monotonic()
        if sleep_time > 0:
            time.sleep(sleep_time)
            spin_time += SPIN_TIME_STEP * ((time.monotonic() > deadline) - LATE_WAKE_FRACTION)
            self._spin_time = spin_time if spin_time < self._max_spin_time else self._max_spin_time
        while time.monotonic() < deadline:
            pass


def generate_ticks(clock: Clock, period: float) -> Iterator[tuple[float, int]]:
    """Wait for each deadline [s], `period` apart, and yield it with the number of deadlines skipped before it.

    Deadlines lie on a fixed grid, so the rate cannot drift. Those missed by a whole period are skipped, not replayed.
    """
    deadline = clock.now()
    while True:
        deadline += period
        clock.sleep_until(deadline)
        skipped_count = int((clock.now() - deadline) / period)
        deadline += skipped_count * period
        yield deadline, skipped_count
