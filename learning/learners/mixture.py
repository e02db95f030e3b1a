"""Mixture of motor primitives (MoMP; Muelling and others): a gating network weights demonstrations by context."""

import numpy as np
from numpy.typing import ArrayLike

from hal.values import Array
from learning.learners.learner import Learner
from learning.learners.terms import Kernels

LOG_PRIOR_NOISE = 1.5  # standard deviation
LEARNING_RATE = 1.0
BASELINE_TRIAL_COUNT = 50  # whose mean reward is the baseline


class Mixture(Learner):
    """Each primitive is a row of `parameters`, demonstrated in the same row of `contexts`.

    The gate averages the primitives. With `draw`, it samples one primitive for each trial instead.
    """

    def __init__(
        self, contexts: ArrayLike, parameters: ArrayLike, *, width: float = 1.0, draw: bool = False, seed: int = 0
    ) -> None:
        self._centers, self._primitives = np.array(contexts, float), np.array(parameters, float)
        super().__init__(np.zeros(self._primitives.shape[1]), 1.0, contexts=self._centers.shape[1], seed=seed)
        self._bandwidth, self._samples_one_primitive = width, draw
        self.priors = np.zeros(len(self._primitives))
        self._term = self._build_gate(self.priors)

    def _build_gate(self, priors: Array) -> Kernels:
        return Kernels(weights=self._primitives, centres=self._centers, width=self._bandwidth, priors=priors)

    def _compute_activations(self, context: Array, priors: Array) -> Array:
        return self._build_gate(priors).compute_activations(context[None])[0]

    def _sample_activations(self, context: Array, rng: np.random.Generator) -> Array:
        count = len(self._primitives)
        if self._samples_one_primitive:
            return np.eye(count)[rng.choice(count, p=self._compute_activations(context, self.priors))]
        return self._compute_activations(context, self.priors + LOG_PRIOR_NOISE * rng.normal(size=count))

    def _sample_parameters(self, context: Array, trial_index: int) -> Array:
        return self._sample_activations(context, self._create_rng(trial_index)) @ self._primitives

    def _update_policy(self) -> None:
        """Take a gradient step on the reward-weighted likelihood of the last trial's activations."""
        context, rewards = self._contexts[-1], np.array(self._rewards[-BASELINE_TRIAL_COUNT:])
        activations = self._sample_activations(context, self._create_rng(self.trials - 1))
        gradient = activations - self._compute_activations(context, self.priors)
        self.priors = self.priors + LEARNING_RATE * (rewards[-1] - rewards.mean()) / (rewards.std() + 1e-12) * gradient
        self._term = self._build_gate(self.priors)
