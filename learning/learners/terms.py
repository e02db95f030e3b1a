"""Function approximators from contexts (rows, inputs) to parameters (rows, outputs). A policy is a sum of them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from hal.values import Array


@cache
def get_feature_indices(input_count: int, degree: int) -> np.ndarray:
    """Return (2, features): the two entries of [1, *inputs] whose product is each polynomial feature."""
    pairs = np.array(np.triu_indices(input_count + 1))
    return pairs[:, (pairs > 0).sum(axis=0) <= degree]


def compute_features(contexts: Array, degree: int) -> Array:
    """Return the polynomial features (rows, features) of `contexts`, for a `degree` of at most 2."""
    padded_contexts = np.c_[np.ones(len(contexts)), contexts]
    first_indices, second_indices = get_feature_indices(contexts.shape[1], degree)
    return padded_contexts[:, first_indices] * padded_contexts[:, second_indices]


def compute_log_kernel(points: Array, centers: Array, bandwidth: float | Array) -> Array:
    """Return the logarithm of the Gaussian kernel between `points` and `centers`, as (points, centers)."""
    points, centers = points / bandwidth, centers / bandwidth
    return points @ centers.T - 0.5 * ((points**2).sum(axis=1)[:, None] + (centers**2).sum(axis=1))


def compute_softmax(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def fit_ridge_regression(inputs: Array, targets: Array, sample_weights: Array, ridge: float | Array) -> Array:
    """Return the weighted least-squares coefficients. `ridge` is a scalar, or one penalty for each input."""
    weighted_inputs = inputs.T * sample_weights
    return np.linalg.solve(weighted_inputs @ inputs + ridge * np.eye(inputs.shape[1]), weighted_inputs @ targets)


@dataclass(frozen=True, kw_only=True)
class Polynomial:
    weights: Array  # (features, outputs)
    degree: int  # at most 2

    def __call__(self, contexts: Array) -> Array:
        return compute_features(contexts, self.degree) @ self.weights


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """A radial basis function network. With `priors` it is a gating network, whose activations sum to 1."""

    weights: Array  # (centres, outputs)
    centres: Array
    width: float
    priors: Array | None = None  # log-probabilities

    def compute_activations(self, contexts: Array) -> Array:
        logits = compute_log_kernel(contexts, self.centres, self.width)
        return np.exp(logits) if self.priors is None else compute_softmax(logits + self.priors)

    def __call__(self, contexts: Array) -> Array:
        return self.compute_activations(contexts) @ self.weights


Term = Polynomial | Kernels
