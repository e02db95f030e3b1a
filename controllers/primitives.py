"""Dynamic movement primitives (DMPs): a critically damped spring that a forcing term drives along a learned shape.

The forcing basis is chosen so that the spring's response to each basis function is a Gaussian. A movement therefore has
a closed form that is linear in its weights: fitting is one least-squares problem on positions, and a rollout is one
matrix product. `weights`, of shape (bases, joints) in radians, are the shape parameters. All other fields are task
parameters.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from hal.values import Array

BASIS_WIDTH = 1.1  # the standard deviation of a basis function, in units of the distance between their centres
BASIS_SUPPORT = 8.0  # standard deviations, beyond which a Gaussian is below 1e-13
FIT_BLOCK_SIZE = 1024  # samples whose features are computed at once; few bases are active in one block
NATURAL_FREQUENCY = 12.5  # [rad] of the spring per duration or cycle, from alpha = 25 and beta = alpha / 4
RIDGE_COEFFICIENT = 1e-9
TASK_FEATURE_SCALE = 1e3  # makes the ridge penalty act on the weights, and not on the start, goal and velocity
MIN_EXPONENT = -60.0  # arithmetic on numbers near underflow is slow
FORCING_BLOCK_SIZE = 500  # steps whose forcing term is computed at once
Trajectory = tuple[Array, Array]  # positions [rad] and velocities [rad/s], each of shape (times, joints)


def _compute_minimum_jerk(phase: Array) -> tuple[Array, Array]:
    """Return the minimum-jerk profile from 0 to 1, and its derivative, for `phase` in [0, 1]."""
    return phase * phase * phase * (10 + phase * (6 * phase - 15)), 30 * (phase * (1 - phase)) ** 2


def _compute_velocity_profile(phase: Array) -> tuple[Array, Array]:
    """Return the quintic that starts at rest at 0 and ends at 0 with derivative 1, and its derivative."""
    return phase**3 * (phase * (7 - 3 * phase) - 4), phase**2 * (phase * (28 - 15 * phase) - 12)


def _compute_window(phase: Array, rate: float) -> tuple[Array, Array]:
    """Return a window that is zero at both ends, and its derivative. It keeps the weights from moving either end."""
    distance = rate * np.stack([phase, 1 - phase])
    exponent = -distance * distance * distance
    decay = np.exp(np.maximum(exponent, MIN_EXPONENT))
    fade_in, fade_out = 1 - decay
    fade_in_rate, fade_out_rate = 3 * rate * distance * distance * decay
    return fade_in * fade_out, fade_in_rate * fade_out - fade_in * fade_out_rate


def _find_active_bases(phase: Array, basis_count: int) -> np.ndarray:
    """Return the indices of the Gaussians that are not negligible at some `phase`."""
    indices, margin = np.arange(basis_count), BASIS_SUPPORT * BASIS_WIDTH
    first, last = (basis_count - 1) * phase.min(initial=1.0), (basis_count - 1) * phase.max(initial=0.0)
    return indices[~((indices < first - margin) | (indices > last + margin))]  # A NaN phase keeps all of them.


def _compute_gaussian_basis(phase: Array, basis_count: int, indices: np.ndarray, out: Array) -> None:
    """Fill `out` (indices, phases) with the Gaussians `indices`. It works in place, since it dominates a fit's time."""
    np.subtract((basis_count - 1) / BASIS_WIDTH * phase, indices[:, None] / BASIS_WIDTH, out=out)
    out *= out
    out *= -0.5
    np.exp(np.maximum(out, MIN_EXPONENT, out=out), out=out)


def _compute_shape(phase: Array, weights: Array) -> tuple[Array, Array]:
    """Return the displacement [rad] that `weights` add to each joint, and its derivative with respect to `phase`."""
    basis_count, rate = len(weights), (len(weights) - 1) / BASIS_WIDTH
    indices = _find_active_bases(phase, basis_count)
    basis = np.empty((len(indices), len(phase)))
    _compute_gaussian_basis(phase, basis_count, indices, basis)
    centres, weights = indices[:, None] / BASIS_WIDTH, weights[indices]
    weighted_sum, first_moment = np.hsplit(basis.T @ np.hstack([weights, centres * weights]), 2)
    window, window_derivative = (column[:, None] for column in _compute_window(phase, rate))
    derivative = window_derivative * weighted_sum + window * rate * (
        first_moment - rate * phase[:, None] * weighted_sum
    )
    return window * weighted_sum, derivative


def compute_von_mises_basis(cycles: Array, basis_count: int) -> tuple[Array, Array]:
    """Return periodic basis functions at the phases `cycles`, and their derivatives, each of shape (phases, bases)."""
    angle = math.tau * np.subtract.outer(cycles, np.arange(basis_count) / basis_count)
    concentration = (basis_count / math.tau / BASIS_WIDTH) ** 2
    values = np.exp(concentration * (np.cos(angle) - 1))
    return values, -math.tau * concentration * np.sin(angle) * values


def _solve_ridge_regression(features: Array, targets: Array) -> Array:
    return _solve_normal_equations(features.T @ features, features.T @ targets, len(features))


def _solve_normal_equations(gram: Array, moments: Array, sample_count: int) -> Array:
    return np.linalg.solve(gram + RIDGE_COEFFICIENT * sample_count * np.eye(len(gram)), moments)


@dataclass(frozen=True, kw_only=True)
class Movement(ABC):
    """A trajectory that starts at rest at `start` at time zero, and is at rest again from `end_time` on."""

    weights: Array  # [rad], (bases, joints)
    start: Array  # [rad]
    goal: Array  # [rad]
    duration: float  # [s]

    @property
    def end_time(self) -> float:
        return self.duration

    @property
    def time_scale(self) -> float:
        """The time [s] over which the phase advances by 1."""
        return self.duration

    @abstractmethod
    def rollout(self, times: Array) -> Trajectory:
        """Return the positions [rad] and velocities [rad/s] at `times` [s]."""


@dataclass(frozen=True, kw_only=True)
class Discrete(Movement):
    """A point-to-point movement: the minimum-jerk path to the goal, plus the learned shape.

    The shape is not scaled by the distance to the goal, so the goal may equal the start.
    """

    def rollout(self, times: Array) -> Trajectory:
        phase = np.clip(times / self.duration, 0.0, 1.0)
        shape, shape_derivative = _compute_shape(phase, self.weights)
        progress, progress_derivative = _compute_minimum_jerk(phase[:, None])
        displacement = self.goal - self.start
        positions = self.start + progress * displacement + shape
        return positions, (progress_derivative * displacement + shape_derivative) / self.duration

    @staticmethod
    def fit(times: Array, positions: Array, bases: int) -> Discrete:
        """Return the movement with `bases` basis functions that best fits `positions` [rad] at `times` [s].

        Times may be uneven or repeated. The start and the goal are fitted too, so one noisy sample cannot shift them.
        """
        start, displacement, *weights = _fit_discrete_coefficients(times, positions, bases, has_goal_velocity=False)
        duration = float(times[-1] - times[0])
        return Discrete(weights=np.array(weights), start=start, goal=start + displacement, duration=duration)


@dataclass(frozen=True, kw_only=True)
class Hitting(Discrete):
    """A discrete movement that passes through the goal with `velocity`, and then brakes."""

    velocity: Array  # [rad/s]
    follow_through: float  # [s] of braking

    @property
    def end_time(self) -> float:
        return self.duration + self.follow_through

    def rollout(self, times: Array) -> Trajectory:
        positions, velocities = super().rollout(times)
        approach, approach_derivative = _compute_velocity_profile(np.clip(times / self.duration, 0.0, 1.0)[:, None])
        braking_phase = np.clip((times - self.duration) / self.follow_through, 0.0, 1.0)[:, None]
        braking = braking_phase * (1 + braking_phase**2 * (braking_phase / 2 - 1))
        braking_velocity_change = braking_phase**2 * (2 * braking_phase - 3)
        offset_per_velocity = self.duration * approach + self.follow_through * braking
        return (
            positions + offset_per_velocity * self.velocity,
            velocities + (approach_derivative + braking_velocity_change) * self.velocity,
        )

    @staticmethod
    def fit_until_hit(times: Array, positions: Array, bases: int, follow_through: float) -> Hitting:
        """Return the movement that best fits `positions` [rad] at `times` [s], with the hit at the last sample."""
        coefficients = _fit_discrete_coefficients(times, positions, bases, has_goal_velocity=True)
        start, displacement, velocity_per_phase, *weights = coefficients
        duration = float(times[-1] - times[0])
        return Hitting(
            weights=np.array(weights),
            start=start,
            goal=start + displacement,
            duration=duration,
            velocity=velocity_per_phase / duration,
            follow_through=follow_through,
        )


def compute_discrete_features(
    phase: Array, basis_count: int, *, has_goal_velocity: bool = False, basis_indices: np.ndarray | None = None
) -> Array:
    """Return the (phases, coefficients) matrix that maps a discrete movement's coefficients to its positions.

    The coefficients are the start, the displacement, the goal velocity if `has_goal_velocity`, and then the weights:
    those of `basis_indices`, or all of them.
    """
    basis_indices = np.arange(basis_count) if basis_indices is None else basis_indices
    profiles = [np.ones_like(phase), _compute_minimum_jerk(phase)[0]]
    if has_goal_velocity:
        profiles.append(_compute_velocity_profile(phase)[0])
    features = np.empty((len(profiles) + len(basis_indices), len(phase)))
    features[: len(profiles)] = profiles
    basis = features[len(profiles) :]
    _compute_gaussian_basis(phase, basis_count, basis_indices, basis)
    basis *= _compute_window(phase, (basis_count - 1) / BASIS_WIDTH)[0]
    return features.T


def _fit_discrete_coefficients(times: Array, positions: Array, basis_count: int, *, has_goal_velocity: bool) -> Array:
    """Return the coefficients of `compute_discrete_features` that best fit `positions`, one row for each."""
    phase = (times - times[0]) / (times[-1] - times[0])
    task_count = 3 if has_goal_velocity else 2
    size = task_count + basis_count
    gram, moments = np.zeros((size, size)), np.zeros((size, *positions.shape[1:]))
    for start in range(0, len(phase), FIT_BLOCK_SIZE):
        block = slice(start, start + FIT_BLOCK_SIZE)
        indices = _find_active_bases(phase[block], basis_count)
        features = compute_discrete_features(
            phase[block], basis_count, has_goal_velocity=has_goal_velocity, basis_indices=indices
        )
        features[:, :task_count] *= TASK_FEATURE_SCALE
        rows = np.concatenate([np.arange(task_count), task_count + indices])
        gram[rows[:, None], rows] += features.T @ features
        moments[rows] += features.T @ positions[block]
    coefficients = _solve_normal_equations(gram, moments, len(phase))
    coefficients[:task_count] *= TASK_FEATURE_SCALE
    return coefficients


@dataclass(frozen=True, kw_only=True)
class Rhythmic(Movement):
    """A periodic movement around the goal. It fades in from the start in the first cycle, and out in the last."""

    period: float  # [s]
    amplitude: float = 1.0

    @property
    def time_scale(self) -> float:
        return self.period

    def rollout_cycle(self, times: Array) -> Trajectory:
        """Return the positions [rad] and velocities [rad/s] of the limit cycle at `times` [s], without the fading."""
        basis, basis_derivative = compute_von_mises_basis(times / self.period, len(self.weights))
        positions = self.goal + self.amplitude * basis @ self.weights
        return positions, self.amplitude / self.period * basis_derivative @ self.weights

    def rollout(self, times: Array) -> Trajectory:
        positions, velocities = self.rollout_cycle(times)
        fade_duration = min(self.period, self.duration / 2)
        (fade_in, fade_in_rate), (fade_out, fade_out_rate) = (
            _compute_minimum_jerk(np.clip(margin / fade_duration, 0, 1)[:, None])
            for margin in (times, self.duration - times)
        )
        envelope = fade_in * fade_out
        envelope_rate = (fade_in_rate * fade_out - fade_in * fade_out_rate) / fade_duration
        displacement = positions - self.start
        return self.start + envelope * displacement, envelope * velocities + envelope_rate * displacement

    @staticmethod
    def fit(times: Array, positions: Array, bases: int) -> Rhythmic:
        """Return the movement with `bases` basis functions that best fits `positions` [rad] at `times` [s].

        The period is the peak of the power spectrum, refined by a grid search on the least-squares residual.
        """
        times, centre = times - times[0], positions.mean(axis=0)
        duration, deviations, uniform_times = float(times[-1]), positions - centre, np.linspace(0, times[-1], 4096)
        resampled_deviations = np.stack([np.interp(uniform_times, times, column) for column in deviations.T])
        power = (np.abs(np.fft.rfft(resampled_deviations, 8 * len(uniform_times))) ** 2).sum(axis=0)
        cycle_count = (12 + int(power[12:].argmax())) / 8  # at least 1.5 cycles

        def compute_residual(candidate_count: float) -> float:
            basis = compute_von_mises_basis(times * candidate_count / duration, bases)[0]
            return float(np.square(basis @ _solve_ridge_regression(basis, deviations) - deviations).sum())

        for search_radius in (0.25, 0.05, 0.01, 0.002):
            cycle_count = min((cycle_count + search_radius * np.linspace(-1, 1, 9)).tolist(), key=compute_residual)
        weights = _solve_ridge_regression(compute_von_mises_basis(times * cycle_count / duration, bases)[0], deviations)
        return Rhythmic(weights=weights, start=centre, goal=centre, duration=duration, period=duration / cycle_count)


class Stepper:
    """Integrates a movement as a dynamical system in steps of `period` [s]. A perturbed state converges to the path."""

    def __init__(self, movement: Movement, period: float) -> None:
        self._movement, self._period, self._step_count = movement, period, 0
        frequency = NATURAL_FREQUENCY / movement.time_scale
        self._transition = math.exp(-frequency * period) * np.array(
            [[1 + frequency * period, period], [-(frequency**2) * period, 1 - frequency * period]]
        )
        self._forcing = np.zeros(0)

    def step(self, state: Array) -> Array:
        """Return the state one period after `state`, the positions and velocities with shape (2, joints)."""
        index = self._step_count % FORCING_BLOCK_SIZE
        if index == 0:
            times = (self._step_count + np.arange(FORCING_BLOCK_SIZE + 1)) * self._period
            states = np.stack(self._movement.rollout(times), axis=1)
            self._forcing = states[1:] - self._transition @ states[:-1]
        self._step_count += 1
        return self._transition @ state + self._forcing[index]
