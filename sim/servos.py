"""The generic servo model: a first-order lag with latency, backlash, compliance and encoder noise."""

import math
from collections import deque
from operator import add

import numpy as np

from hal.rig import ActuatorImperfections, Part

NOISE_SAMPLE_COUNT = 251  # sampled once and then cycled, because sampling costs more than the rest of a tick


class ServoGroup:
    """The simulated servos of one part of the rig. Lists have one entry for each joint."""

    def __init__(self, part: Part, imperfections: ActuatorImperfections, period: float) -> None:
        self._part, self._nominal_imperfections, self._period = part, imperfections, period
        self.goal: list[float] | None = None  # [rad]; None while the whole part is unpowered
        self.unpowered: set[int] = set()  # indices of the joints that are unpowered although `goal` is set
        self.max_efforts = [joint.max_effort for joint in part.joints]  # [N m]
        self.stops = [(joint.lower, joint.upper) for joint in part.joints]  # [rad] mechanical; the physics sets them
        self.friction = [imperfections.friction * max_effort for max_effort in self.max_efforts]  # [N m]
        self._set_dynamics(imperfections, part.lag, np.random.default_rng(0))
        self.reset_position(part.home)

    def _set_dynamics(self, imperfections: ActuatorImperfections, lag: float, rng: np.random.Generator) -> None:
        self.imperfections, self._half_backlash = imperfections, imperfections.play / 2
        self.gain = self._period / (self._period + lag)  # gives the same time constant at any period
        self._fractional_delay, delay_steps = math.modf(imperfections.latency / self._period)
        self._goal_history: deque[list[float]] = deque(maxlen=int(delay_steps) + 2)
        noise_shape = NOISE_SAMPLE_COUNT, len(self.max_efforts)
        self._noise: list[list[float]] = rng.normal(0, imperfections.noise, noise_shape).tolist()

    def randomize_dynamics(self, rng: np.random.Generator) -> None:
        """Scale the rig's latency, noise, compliance, backlash and lag by random factors (domain randomization)."""
        nominal = self._nominal_imperfections
        latency_scale, noise_scale = rng.uniform(0, 2, 2).tolist()
        compliance_scale, backlash_scale, lag_scale = rng.uniform([0.5, 0.0, 0.6], [1.2, 1.3, 1.2]).tolist()
        imperfections = ActuatorImperfections(
            latency=latency_scale * nominal.latency,
            compliance=compliance_scale * nominal.compliance,
            play=backlash_scale * nominal.play,
            noise=noise_scale * nominal.noise,
        )
        self._set_dynamics(imperfections, lag_scale * self._part.lag, rng)

    def reset_position(self, position: list[float]) -> None:
        """Put the joints at rest at `position` [rad], and discard their goal history."""
        self.goal = self.goal and position
        self.effective_goal: list[float] | None = None  # [rad] `goal` after latency and backlash
        self._goal_history.clear()
        self._reading_count = 0
        self.update_state(position, [0.0] * len(position))
        self.reading = position  # without noise, so that the held pose does not depend on the previous torque state

    def set_joint_goal(self, index: int, goal: float) -> None:
        """Set the `goal` [rad] of one joint. Emulated servos receive their goals separately."""
        self.goal = list(self.goal or self.position)
        self.goal[index] = goal

    def update_effective_goal(self) -> None:
        """Pass `goal` through the delay line and the backlash dead band. Call this once for each physics step."""
        if self.goal is None:
            self.effective_goal = None
            self._goal_history.clear()
            return
        history, fractional_delay, half_backlash = self._goal_history, self._fractional_delay, self._half_backlash
        history.append(self.goal)
        effective_goal = []
        for angle, older_goal, newer_goal in zip(
            self.effective_goal or self.position, history[0], history[len(history) > 1]
        ):
            goal = newer_goal + fractional_delay * (older_goal - newer_goal)
            if angle < goal - half_backlash:
                effective_goal.append(goal - half_backlash)
            elif angle > goal + half_backlash:
                effective_goal.append(goal + half_backlash)
            else:
                effective_goal.append(angle)
        self.effective_goal = effective_goal

    def update_state(self, position: list[float], effort: list[float]) -> None:
        """Store the true `position` [rad] and `effort` [N m], and derive the noisy encoder `reading`."""
        self.position, self.effort = position, effort
        self._reading_count += 1
        self.reading = list(map(add, position, self._noise[self._reading_count % NOISE_SAMPLE_COUNT]))

    def step_without_physics(self) -> None:
        """Advance massless joints by one period, with the first-order lag only."""
        gain, goals = self.gain, self.effective_goal or self.position
        position = [angle + gain * (goal - angle) for angle, goal in zip(self.position, goals)]
        for index in self.unpowered:
            position[index] = self.position[index]
        self.update_state(position, self.effort)
