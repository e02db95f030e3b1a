"""Cost-regularized kernel regression (CrKR; Kober, Oztop and Peters): a Gaussian process whose noise is the cost."""

from typing import Any

import numpy as np

from hal.values import Array
from learning.learners.learner import Learner, Trial
from learning.learners.terms import Kernels, compute_log_kernel

REGULARIZATION = 1.2
MIN_COST = 0.02
INITIAL_TRIAL_COUNT = 5  # whose median error is the initial error
RECENT_TRIAL_COUNT = 30  # whose median error scales the costs
MAX_CENTER_COUNT = 300  # the trials of lowest cost are kept, because a fit takes cubic time


class KernelRegression(Learner):
    """The reward must be a negated error. Its cost is (error / recent median error) ** `steepness`.

    A low `steepness` learns little. `spread` should cover the whole range of each parameter, `width` is the kernel
    bandwidth, and `floor` is the minimum exploration variance. Exploration decays as the errors decrease.
    """

    def __init__(
        self, *args: Any, steepness: float = 7.0, width: float = 2.5, floor: float = 0.1, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self._cost_exponent, self._bandwidth, self._min_variance = steepness, width, floor
        self._error_ratio = 1.0  # the recent median error over the initial one
        self._centers: Array = np.zeros((0, self._context_size))
        self._inverse_gram: Array = np.zeros((0, 0))

    def _sample_parameters(self, context: Array, trial_index: int) -> Array:
        kernel = np.exp(compute_log_kernel(context[None], self._centers, self._bandwidth))[0]
        posterior_variance = max(1 - float(kernel @ self._inverse_gram @ kernel), 0.0)
        variance = posterior_variance * self._error_ratio**0.3 + self._min_variance * self._error_ratio**2
        return self._compute_mean(context) + np.sqrt(variance) * self._sample_noise(trial_index)

    def _record_trial(self, trial: Trial) -> None:
        if trial.reward > 0:
            raise ValueError(f"kernel regression needs reward <= 0, a negated error; got {trial.reward}")

    def _update_policy(self) -> None:
        errors = -np.array(self._rewards)
        best_indices = np.argsort(errors, kind="stable")[:MAX_CENTER_COUNT]
        median_error = np.median(errors[-RECENT_TRIAL_COUNT:]) + 1e-300
        self._error_ratio = min(median_error / (np.median(errors[:INITIAL_TRIAL_COUNT]) + 1e-300), 1.0)
        relative_errors = (errors[best_indices] / median_error).clip(max=1e3)
        costs = REGULARIZATION * (MIN_COST + relative_errors**self._cost_exponent)
        self._centers = np.array(self._contexts)[best_indices]
        gram = np.exp(compute_log_kernel(self._centers, self._centers, self._bandwidth))
        self._inverse_gram = np.linalg.inv(gram + np.diag(costs))
        weights = self._inverse_gram @ np.array(self._samples)[best_indices]
        self._term = Kernels(weights=weights, centres=self._centers, width=self._bandwidth)
