"""The running median against the standard library's."""

import statistics

from hypothesis import given, strategies

from drivers.servos.median_filter import MedianFilter


@given(strategies.integers(1, 5), strategies.lists(strategies.integers(0, 3)))
def test_result_is_the_median_of_the_last_samples(length, samples):
    median_filter = MedianFilter(length)
    for count, sample in enumerate(samples, 1):
        assert median_filter.add_sample(sample) == statistics.median_high(samples[:count][-length:])
