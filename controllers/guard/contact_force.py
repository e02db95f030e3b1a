"""Estimation of the contact force from the arm's efforts and its dynamics. docs/safety.md describes the method."""

import math
from collections import deque
from operator import mul

import numpy as np

from controllers.guard.dynamics import ArmDynamics
from hal.rig import Rig
from hal.values import Array, JointState, Vector, compute_joint_distance

FORCE_WINDOW = 0.05  # [s] over which `max_contact_force` is a mean
BLOCK_FRACTION = 0.45  # of max_contact_force: the estimated force that counts as a block
FRICTION_FRACTION = 0.05  # of max_effort
MODEL_MARGIN = 1.15  # factor on the torques that the model predicts
LAG_FRACTION = 0.7  # of the rig's lag: the shortest time constant expected of a servo
JITTER_TIME_CONSTANT = 0.5  # [s] with which the estimate of timing jitter decays
MAX_JITTER = 1.5  # times the rig's lag; after a longer pause, a servo has come to rest
RELINEARIZATION_DISTANCE = 0.1  # [rad]


class ContactForceMonitor:
    """Estimates the force at the tool from the efforts that inertia, gravity and friction cannot explain."""

    def __init__(self, rig: Rig, period: float) -> None:
        arm = rig.arm
        self._arm, self._dynamics = arm, ArmDynamics(rig)
        self.block_force = BLOCK_FRACTION * rig.safety.max_contact_force  # [N]
        self._friction = FRICTION_FRACTION * np.array([joint.max_effort for joint in arm.joints])
        self._window_length = math.ceil((arm.delay + 2 * arm.lag) / period) + 2
        # A first-order filter, as a matrix from recent command velocities to those of a servo that follows them.
        history_length = self._window_length + math.ceil(2 * arm.lag / period) + 1
        gain = period / (period + LAG_FRACTION * arm.lag)
        ages = np.subtract.outer(np.arange(history_length), np.arange(history_length))
        response = np.tril(gain * (1 - gain) ** np.abs(ages))
        response[:, 0] /= gain
        filters = [response[1:], np.diff(response, axis=0) / period]
        self._filters = np.stack(filters)[:, -self._window_length :]
        self._velocities: deque[Vector] = deque(maxlen=history_length)
        self._zeros = [0.0] * len(arm.joints)
        self._is_new_sample = False
        self._jitter, self._jitter_decay = 0.0, math.exp(-period / JITTER_TIME_CONSTANT)
        self._max_jitter = MAX_JITTER * arm.lag
        self._sample_time = self._sample_interval = math.nan
        self._linearize_model(arm.home)
        self.reset()

    def reset(self) -> None:
        """Ignore the efforts for one window. Call this after a step in the command, which may cause any effort."""
        self._velocities.extend([self._zeros] * self._filters.shape[2])
        self._blanking_ticks = self._window_length

    def _linearize_model(self, position: Vector) -> None:
        self._position, terms = position, self._dynamics.compute_terms(position)
        self._terms, self._mass_magnitudes = terms, np.abs(terms.mass_matrix)
        self._force_map = self._dynamics.compute_force_map(terms.jacobian).tolist()
        lever_arms = np.linalg.norm(terms.jacobian, axis=0).clip(min=1 / self._dynamics.max_force_gain)
        self._inverse_lever_arms = (1 / lever_arms).tolist()
        self._inertia_roots = np.sqrt(np.abs(terms.mass_matrix.diagonal()))
        # An arm may cancel gravity although its rig does not say so, so any torque from zero to gravity's is expected.
        self._half_gravity = (not self._arm.cancels_gravity) * MODEL_MARGIN / 2 * terms.gravity
        self._gravity_force = self.compute_force(2 * self._half_gravity)
        self._last_effort: Vector = self._zeros  # [N m] whose force in this model is `_last_force` [N]
        self._last_force = 0.0

    def record_tick(self, velocity: Vector, sample_time: float, stall_time: float) -> None:
        """Store the commanded `velocity` [rad/s], and update the jitter estimate.

        `sample_time` [s] is that of the arm's reading. `stall_time` [s] covers the ticks skipped before this one.
        """
        self._velocities.append(velocity)
        self._blanking_ticks -= self._blanking_ticks > 0
        # This runs in every tick, where comparisons are measurably faster than calls to max and min.
        jitter = self._jitter * self._jitter_decay
        jitter = stall_time if stall_time > jitter else jitter
        self._is_new_sample = sample_time != self._sample_time
        if self._is_new_sample:
            interval = sample_time - self._sample_time
            interval_change = abs(interval - self._sample_interval)
            jitter = interval_change if interval_change > jitter else jitter  # this ignores the initial NaN
            self._sample_time, self._sample_interval = sample_time, interval
        self._jitter = self._max_jitter if jitter > self._max_jitter else jitter

    def estimate_force(self, state: JointState, min_force: float) -> float:
        """Return the contact force [N] that the efforts in `state` indicate.

        The result is zero if the efforts are too small for `min_force` [N], as in most ticks, if the sample is repeated
        or follows a `reset`, and if the unexplained efforts oppose the commanded motion.
        """
        threshold = min_force - self._gravity_force
        if self._blanking_ticks or not self._is_new_sample:
            return 0.0
        max_gain = self._dynamics.max_force_gain
        if math.dist(state.effort, self._zeros) * max_gain <= threshold:  # fast path
            return 0.0
        self._update_model(state.position)
        # `compute_force` is a seminorm, so its last result and the change of the efforts give an upper bound.
        if self._last_force + math.dist(state.effort, self._last_effort) * max_gain <= threshold:  # fast path
            return 0.0
        self._last_effort, self._last_force = state.effort, self.compute_force(state.effort)
        if self._last_force <= threshold:  # fast path
            return 0.0
        excess = self.compute_excess(state)
        is_braking = excess @ np.sum(self._velocities, axis=0) < 0
        return 0.0 if is_braking else self.compute_force(excess)

    def _update_model(self, position: Vector) -> None:
        if math.dist(position, self._position) <= RELINEARIZATION_DISTANCE:  # fast path
            return
        if compute_joint_distance(position, self._position) > RELINEARIZATION_DISTANCE:
            self._linearize_model(position)

    def compute_excess(self, state: JointState) -> Array:
        """Return the amount [N m] by which each effort lies outside the interval that recent commands explain."""
        self._update_model(state.position)
        rates = self._filters @ np.array(self._velocities)  # (velocity and acceleration, ticks, joints)
        min_rates, max_rates = rates.min(axis=1, initial=0.0), rates.max(axis=1, initial=0.0)
        speeds, scale = np.maximum(max_rates[0], -min_rates[0]), MODEL_MARGIN / 2
        coriolis = math.sqrt(speeds @ self._mass_magnitudes @ speeds) * speeds.sum() / 2 * self._inertia_roots
        center = self._terms.mass_matrix @ (scale * (max_rates[1] + min_rates[1])) + self._half_gravity
        radius = self._mass_magnitudes @ (scale * (max_rates[1] - min_rates[1])) + np.abs(self._half_gravity)
        # A command that arrives irregularly makes a stiff servo decelerate and accelerate again.
        jitter = np.abs(self._terms.mass_matrix @ rates[0].T).max(axis=1) * self._jitter / self._arm.lag**2
        radius += coriolis + jitter + self._friction
        deviation = state.effort - center
        return deviation - np.minimum(np.maximum(deviation, -radius), radius)

    def compute_force(self, torques: Vector | Array) -> float:
        """Return the force [N] at the tool that best fits `torques` [N m], or that one joint implies, if larger."""
        values = torques.tolist() if isinstance(torques, np.ndarray) else torques
        x_row, y_row, z_row = self._force_map
        fitted_force = math.hypot(math.sumprod(x_row, values), math.sumprod(y_row, values), math.sumprod(z_row, values))
        return float(max(fitted_force, *map(abs, map(mul, values, self._inverse_lever_arms))))

    def get_recent_speeds(self) -> Array:
        """Return each joint's largest commanded speed [rad/s] within the arm's delay and lag."""
        return np.abs(self._velocities).max(axis=0)
