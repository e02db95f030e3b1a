"""A Gauss-Newton learner: it regresses the signed error on context and parameters, and steps toward zero error.

A signed error holds more information than a scalar reward, so this learner needs fewer trials than the others.
"""

import math
from typing import Any

import numpy as np

from hal.values import Array
from learning.learners.learner import Learner, Trial
from learning.learners.terms import Polynomial, compute_features, fit_ridge_regression

DAMPING = 0.1  # an error whose normalized sensitivity is below the square root of this is barely corrected
MAX_STEP = 3.0  # in units of `spread`
OUTLIER_THRESHOLD = 2.5  # times the median residual


class Newton(Learner):
    """After `warm_up` trials, it takes one step every `batch` trials.

    `memory` is the time constant, in trials, of the sample weights. Exploration noise decays to `least_noise`.
    """

    def __init__(
        self,
        *args: Any,
        warm_up: int = 10,
        batch: int = 1,
        memory: float = 15.0,
        least_noise: float = 0.1,
        degree: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._warm_up_count, self._batch_size, self._time_constant = warm_up, batch, memory
        self._min_noise, self._degree = least_noise, degree
        self._term = self._create_zero_polynomial(degree)
        self._errors: list[Array] = []

    def count_independent_trials(self) -> int:
        min_trial_count = max(self.trials + 1, self._warm_up_count)
        return math.ceil(min_trial_count / self._batch_size) * self._batch_size - self.trials

    def _sample_parameters(self, context: Array, trial_index: int) -> Array:
        noise = max(np.exp(-2 * max(trial_index - self._warm_up_count, 0) / self._time_constant), self._min_noise)
        return self._compute_mean(context) + noise * self._sample_noise(trial_index)

    def _record_trial(self, trial: Trial) -> None:
        error = np.atleast_1d(np.array(trial.miss, float))
        if not error.size or np.isinf(error).any() or (self._errors and error.shape != self._errors[0].shape):
            raise ValueError(f"every trial needs a `miss` of one length, with NaN where unknown; got {trial.miss!r}")
        self._errors.append(error)

    def _update_policy(self) -> None:
        if self.trials < self._warm_up_count or self.trials % self._batch_size:
            return
        contexts, errors = np.array(self._contexts), np.array(self._errors)
        features = compute_features(contexts, self._degree)
        inputs, feature_count = np.c_[features, np.array(self._samples) - self._term(contexts)], features.shape[1]
        recency_weights = np.exp(np.arange(1 - self.trials, 1) / self._time_constant)
        parameter_ridge = np.full(self._parameter_count, 0.03 * self._parameter_count)
        ridge = np.r_[1e-6, np.full(feature_count - 1, 0.1), parameter_ridge]
        model = np.zeros((inputs.shape[1], errors.shape[1]))
        for index, error in enumerate(errors.T):
            if (mask := ~np.isnan(error)).sum() >= self._warm_up_count / 2:
                model[:, index] = _fit_robust_regression(inputs[mask], error[mask], recency_weights[mask], ridge)
        expected_error, jacobian = model[:feature_count], model[feature_count:]
        step = -expected_error @ np.linalg.solve(jacobian.T @ jacobian + DAMPING * np.eye(errors.shape[1]), jacobian.T)
        step_norm = np.sqrt(np.square(features @ step).sum(axis=1).mean())
        weights = self._term.weights + step * min(1.0, MAX_STEP / (step_norm + 1e-12))
        self._term = Polynomial(weights=weights, degree=self._degree)


def _fit_robust_regression(inputs: Array, targets: Array, weights: Array, ridge: Array) -> Array:
    """Return ridge coefficients, reweighted against outliers such as a ball that hits the racket's edge."""
    coefficients = fit_ridge_regression(inputs, targets, weights, ridge)
    for _ in range(2):
        residuals = np.abs(inputs @ coefficients - targets)
        scale = OUTLIER_THRESHOLD * np.median(residuals) + 0.3
        coefficients = fit_ridge_regression(inputs, targets, weights / (1 + (residuals / scale) ** 2), ridge)
    return coefficients
