"""LAWER (Neumann and Peters): fitted Q-iteration, with advantage-weighted regression instead of a maximization."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hal.values import Array
from learning.learners.learner import Learner, Trial
from learning.learners.terms import Term, compute_log_kernel, compute_softmax

ACTION_BANDWIDTH = 0.15  # in units of `spread`
RIDGE = 1.0  # on the gradient of a local fit, per kernel bandwidth
MAX_TRANSITIONS = 4000  # the newest are kept, because a sweep takes quadratic time
MAX_LOG_WEIGHT = 8.0  # of a transition


class _LocalRegression:
    """Locally weighted linear regression from fixed `points` to fixed `queries`."""

    def __init__(self, queries: Array, points: Array, bandwidth: Array) -> None:
        self.kernel = compute_softmax(compute_log_kernel(queries, points, bandwidth)) + 1e-30
        self._queries, self._points = (np.c_[np.ones(len(rows)), rows / bandwidth] for rows in (queries, points))
        self._outer_products = (self._points[:, :, None] * self._points[:, None]).reshape(len(points), -1)

    def __call__(self, targets: Array, weights: Array) -> Array:
        """Return the predictions (queries, columns) for `targets` (points, columns)."""
        size = self._points.shape[1]
        products = (self._points[:, :, None] * targets[:, None]).reshape(len(targets), -1)
        moments = self.kernel @ (np.c_[self._outer_products, products] * weights[:, None])
        moments /= moments[:, :1]
        gram = moments[:, : size * size].reshape(-1, size, size) + RIDGE * np.diag(np.arange(size) > 0)
        coefficients = np.linalg.solve(gram, moments[:, size * size :].reshape(len(moments), size, -1))
        return np.einsum("qi,qic->qc", self._queries, coefficients)


class Lawer(Learner):
    """A trial is one transition, whose parameters are the action. Actions stay within one `spread` of `mean`.

    `width` is the kernel bandwidth of each context entry, and `greed` the inverse temperature of the advantage weights.
    The policy is refitted with `sweeps` iterations after every `batch` transitions.
    """

    def __init__(
        self,
        *args: Any,
        width: ArrayLike,
        discount: float = 0.95,
        greed: float = 4.0,
        batch: int = 500,
        sweeps: int = 30,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._bandwidth = np.broadcast_to(np.array(width, float), self._context_size)
        self._discount, self._inverse_temperature = discount, greed
        self._batch_size, self._sweep_count = batch, sweeps
        self._next_states: list[Array | None] = []
        self._states, self._actions = np.zeros((0, self._context_size)), np.zeros((0, self._parameter_count))
        self._returns, self._weights = np.zeros((0, 1)), np.zeros(0)

    def terms(self) -> list[Term]:
        raise NotImplementedError("Lawer's local regression cannot be exported as a sum of terms")

    def _compute_mean(self, context: Array) -> Array:
        if not len(self._states):
            return np.zeros(self._parameter_count)
        regression = _LocalRegression(context[None], self._states, self._bandwidth)
        return regression(self._actions, self._weights)[0].clip(-1, 1)

    def count_independent_trials(self) -> int:
        return self._batch_size - self.trials % self._batch_size

    def _sample_parameters(self, context: Array, trial_index: int) -> Array:
        """Sample with the weighted variance of the nearby actions, which tends to 1 where there are few."""
        mean = self._compute_mean(context)
        weights = np.exp(compute_log_kernel(context[None], self._states, self._bandwidth))[0] * self._weights
        variance = (1 + weights @ (self._actions - mean) ** 2) / (1 + weights.sum())
        return (mean + np.sqrt(variance) * self._sample_noise(trial_index)).clip(-1, 1)

    def _record_trial(self, trial: Trial) -> None:
        self._next_states.append(None if trial.following is None else self._validate_context(trial.following))

    def _update_policy(self) -> None:
        if self.trials % self._batch_size:
            return
        states, actions, rewards = (
            np.array(column[-MAX_TRANSITIONS:]) for column in (self._contexts, self._samples, self._rewards)
        )
        successors = self._next_states[-MAX_TRANSITIONS:]
        discounts = self._discount * np.array([successor is not None for successor in successors])[:, None]
        next_states = np.array([s if successor is None else successor for s, successor in zip(states, successors)])
        state_actions, uniform_weights = np.c_[states, actions], np.ones(len(states))
        value_regression = _LocalRegression(states, states, self._bandwidth)
        next_value_regression = _LocalRegression(next_states, states, self._bandwidth)
        q_bandwidth = np.r_[self._bandwidth, np.full(self._parameter_count, ACTION_BANDWIDTH)]
        q_regression = _LocalRegression(state_actions, state_actions, q_bandwidth)
        next_values: Array | float = 0.0
        if len(self._states):
            next_values = _LocalRegression(next_states, self._states, self._bandwidth)(self._returns, self._weights)
        weights = uniform_weights
        for _ in range(self._sweep_count):
            returns = rewards[:, None] + discounts * next_values
            advantages = (q_regression(returns, uniform_weights) - value_regression(returns, weights))[:, 0]
            local_mean, local_mean_square = (value_regression.kernel @ np.c_[advantages, advantages**2]).T
            local_std = np.sqrt((local_mean_square - local_mean**2).clip(min=1e-12))
            log_weights = self._inverse_temperature * (advantages - local_mean) / local_std
            weights = np.exp(log_weights.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
            next_values = next_value_regression(returns, weights).clip(returns.min(), returns.max())
        self._states, self._actions, self._returns, self._weights = states, actions, returns, weights
