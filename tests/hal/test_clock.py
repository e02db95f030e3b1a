"""The tick schedule of a periodic loop."""

import pytest

from hal.clock import CalibratedClock, VirtualClock, generate_ticks


def test_missed_deadlines_are_counted_and_skipped():
    clock, ticks = VirtualClock(), []
    for deadline, skipped_tick_count in generate_ticks(clock, 0.001):
        ticks.append((round(deadline * 1000), skipped_tick_count))
        if len(ticks) == 5:
            break
        clock.sleep_until(clock.now() + (0.0105 if len(ticks) == 2 else 0.0003))
    assert ticks == [(1, 0), (2, 0), (12, 9), (13, 0), (14, 0)]


class FakeTime:
    """Replaces the `time` module. Each sleep ends `latency` [s] late, and each reading takes a microsecond."""

    def __init__(self, latency):
        self.latency, self.now, self.reading_count = latency, 0.0, 0

    def monotonic(self):
        self.now, self.reading_count = self.now + 1e-6, self.reading_count + 1
        return self.now

    def sleep(self, duration):
        self.now += duration + self.latency


@pytest.mark.parametrize(("latency", "expected_lateness"), [(20e-6, 0.0), (100e-6, 0.0), (300e-6, 180e-6)])
def test_calibrated_clock_spins_only_for_the_wake_up_latency(monkeypatch, latency, expected_lateness):
    fake_time, clock = FakeTime(latency), CalibratedClock(max_spin_time=120e-6)
    monkeypatch.setattr("hal.clock.time", fake_time)
    for tick in range(1, 1001):
        fake_time.reading_count = 0
        clock.sleep_until(tick * 1e-3)
    assert 0 <= fake_time.now - 1.0 == pytest.approx(expected_lateness, abs=5e-6)
    assert fake_time.reading_count < 8
