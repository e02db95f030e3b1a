"""PoWER (Kober and Peters): after each trial, the policy is the reward-weighted mean of the best trials."""

from typing import Any

import numpy as np

from hal.values import Array
from learning.learners.learner import Learner, Trial
from learning.learners.terms import Polynomial

VARIANCE_RANGE = (0.1, 10.0)  # relative to the initial variance
VARIANCE_TRIAL_COUNT = 100


class Power(Learner):
    """Rewards must be non-negative. `kept` is the number of best trials that the importance sampler uses."""

    def __init__(self, *args: Any, kept: int = 10, **options: Any) -> None:
        super().__init__(*args, **options)
        self._elite_count, self._variance = kept, np.ones(self._parameter_count)
        self._trial_variances: list[Array] = []

    def _sample_parameters(self, context: Array, trial_index: int) -> Array:
        return self._compute_mean(context) + np.sqrt(self._variance) * self._sample_noise(trial_index)

    def _record_trial(self, trial: Trial) -> None:
        if trial.reward < 0:
            raise ValueError(f"PoWER needs reward >= 0, such as exp(-cost); got {trial.reward}")
        self._trial_variances.append(self._variance)

    def _update_policy(self) -> None:
        rewards, mean = np.array(self._rewards), self._term.weights[0]
        ranking = np.argsort(-rewards, kind="stable")
        offsets, elite_indices = np.array(self._samples) - mean, ranking[: self._elite_count]
        weights = rewards[elite_indices, None] / np.array(self._trial_variances)[elite_indices]
        step = (weights * offsets[elite_indices]).sum(axis=0) / (weights.sum(axis=0) + 1e-10)
        self._term = Polynomial(weights=(mean + step)[None], degree=0)
        if self.trials > self._elite_count and rewards.any():
            indices = ranking[:VARIANCE_TRIAL_COUNT]
            self._variance = (rewards[indices] @ offsets[indices] ** 2 / rewards[indices].sum()).clip(*VARIANCE_RANGE)
