"""The ask-and-tell interface of episodic policy search."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hal.values import Array
from learning.learners.terms import Polynomial, Term, compute_features


class Trial(NamedTuple):
    parameters: ArrayLike
    reward: float
    context: ArrayLike = ()
    miss: ArrayLike = ()  # signed errors divided by their tolerances, NaN where unknown; required by `Newton`
    following: ArrayLike | None = None  # the next context, or None at the end of an episode; required by `Lawer`


class Learner(ABC):
    """Searches around `mean`, with the standard deviation `spread`. A parameter whose `spread` is 0 is fixed.

    `contexts` is the length of a context vector, whose entries should be of order 1. The result of `ask` depends only
    on `seed` and the trials passed to `tell`, so replaying those trials resumes a run.
    """

    def __init__(self, mean: ArrayLike, spread: ArrayLike, *, contexts: int = 0, seed: int = 0) -> None:
        self._initial_mean = np.atleast_1d(np.array(mean, float))
        scales = np.broadcast_to(np.array(spread, float), self._initial_mean.shape)
        if not (np.isfinite(self._initial_mean + scales).all() and (scales >= 0).all() and scales.any()):
            raise ValueError(
                f"mean and spread must be finite, and spread >= 0 with a positive entry; got {mean!r}, {spread!r}"
            )
        self._free_indices = np.flatnonzero(scales)
        self._scales, self._parameter_count = scales[self._free_indices], len(self._free_indices)
        self._context_size, self._seed = contexts, seed
        # Subclasses use only the free parameters, normalized as (parameter - mean) / spread.
        self._term: Term = self._create_zero_polynomial(0)
        self._contexts: list[Array] = []
        self._samples: list[Array] = []
        self._rewards: list[float] = []

    @property
    def trials(self) -> int:
        """The number of trials passed to `tell`."""
        return len(self._rewards)

    def count_independent_trials(self) -> int:
        """Return the number of trials until the next policy update. They can run in parallel."""
        return 1

    def ask(self, context: ArrayLike = (), *, offset: int = 0) -> Array:
        """Return the parameters of the next trial in `context`, with exploration noise.

        `offset` selects a later one of the independent trials. They must be passed to `tell` in order.
        """
        if not 0 <= offset < (trial_count := self.count_independent_trials()):
            raise ValueError(f"offset must be from 0 to {trial_count - 1}, before the next update; got {offset}")
        return self._denormalize_offsets(self._sample_parameters(self._validate_context(context), self.trials + offset))

    def best(self, context: ArrayLike = ()) -> Array:
        """Return the learned parameters for `context`, without exploration noise."""
        return self._denormalize_offsets(self._compute_mean(self._validate_context(context)))

    def tell(self, trial: Trial) -> None:
        """Record `trial`, and update the policy."""
        parameters, context = np.atleast_1d(np.array(trial.parameters, float)), self._validate_context(trial.context)
        if parameters.shape != self._initial_mean.shape or not np.isfinite(parameters.sum() + trial.reward):
            raise ValueError(
                f"a trial needs {len(self._initial_mean)} finite parameters and a finite reward; "
                f"got {parameters} and {trial.reward}"
            )
        self._record_trial(trial)
        self._contexts.append(context)
        self._samples.append((parameters - self._initial_mean)[self._free_indices] / self._scales)
        self._rewards.append(float(trial.reward))
        self._update_policy()

    def terms(self) -> list[Term]:
        """Return function approximators whose sum equals `best`, for export."""
        weights = np.zeros((len(self._term.weights), len(self._initial_mean)))
        weights[:, self._free_indices] = self._term.weights * self._scales
        return [Polynomial(weights=self._initial_mean[None], degree=0), replace(self._term, weights=weights)]

    def _validate_context(self, context: ArrayLike) -> Array:
        values = np.atleast_1d(np.array(context, float))
        if values.shape != (self._context_size,) or not np.isfinite(values).all():
            raise ValueError(f"a context must be {self._context_size} finite numbers; got {context!r}")
        return values

    def _denormalize_offsets(self, offsets: Array) -> Array:
        parameters = self._initial_mean.copy()
        parameters[self._free_indices] += self._scales * offsets
        return parameters

    def _create_zero_polynomial(self, degree: int) -> Polynomial:
        feature_count = compute_features(np.zeros((1, self._context_size)), degree).size
        return Polynomial(weights=np.zeros((feature_count, self._parameter_count)), degree=degree)

    def _create_rng(self, trial_index: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, trial_index])

    def _sample_noise(self, trial_index: int) -> Array:
        """Return a standard normal value for each free parameter."""
        return self._create_rng(trial_index).normal(size=self._parameter_count)

    def _compute_mean(self, context: Array) -> Array:
        return self._term(context[None])[0]

    def _record_trial(self, trial: Trial) -> None:  # noqa: B027 - only some learners use the optional fields
        """Validate and store the fields of `trial` that this learner needs in addition."""

    @abstractmethod
    def _sample_parameters(self, context: Array, trial_index: int) -> Array: ...

    @abstractmethod
    def _update_policy(self) -> None: ...
