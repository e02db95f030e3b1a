"""Reward-weighted regression (RWR): after each batch, the policy is fitted to its own trials, weighted by reward."""

from typing import Any

import numpy as np

from hal.values import Array
from learning.learners.learner import Learner
from learning.learners.terms import Polynomial, compute_features, fit_ridge_regression

MIN_NOISE = 1e-3  # in units of `spread`


class RewardWeightedRegression(Learner):
    """Rewards may have any sign. In each batch, the best trial has exp(`greed`) times the weight of the worst."""

    def __init__(self, *args: Any, batch: int = 20, greed: float = 10.0, degree: int = 1, **options: Any) -> None:
        super().__init__(*args, **options)
        self._batch_size, self._inverse_temperature, self._degree = batch, greed, degree
        self._term, self._noise = self._create_zero_polynomial(degree), np.ones(self._parameter_count)

    def count_independent_trials(self) -> int:
        return self._batch_size - self.trials % self._batch_size

    def _sample_parameters(self, context: Array, trial_index: int) -> Array:
        return self._compute_mean(context) + self._noise * self._sample_noise(trial_index)

    def _update_policy(self) -> None:
        if self.trials % self._batch_size:
            return
        contexts, samples, rewards = (
            np.array(column[-self._batch_size :]) for column in (self._contexts, self._samples, self._rewards)
        )
        weights = np.exp(self._inverse_temperature * (rewards - rewards.max()) / (np.ptp(rewards) + 1e-300))
        weights, offsets = weights / weights.sum(), samples - self._term(contexts)
        step = fit_ridge_regression(compute_features(contexts, self._degree), offsets, weights, 0.02)
        self._term = Polynomial(weights=self._term.weights + step, degree=self._degree)
        # The variance is about the previous mean; otherwise it would collapse before the mean has converged.
        self._noise = np.sqrt((weights @ offsets**2 + self._noise**2) / 2).clip(min=MIN_NOISE)
