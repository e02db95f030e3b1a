"""Position, velocity, acceleration and jerk limits for one part of the rig.

The limiter always follows a complete motion that is within the limits and ends at rest. A new motion starts from the
last command, and replaces the current one only once it is known to meet the same conditions. So no input can leave the
part unable to stop.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import gt
from typing import Protocol

import numpy as np
import ruckig

from controllers.guard.slicing import Sliced
from controllers.guard.spline import MotionState, Spline
from controllers.messages import Target
from hal.rig import Part
from hal.values import Vector

LIMIT_MARGIN = 1e-6  # [rad] between a goal and a position limit, for rounding errors
LIMIT_TOLERANCE = 0.003  # [rad] beyond a position limit that counts as sensor noise
RECOVERY_SPEED_FRACTION = 0.1  # of the velocity limits, while a joint is outside its range
MAX_DURATION = 600.0  # [s] of one motion; Ruckig loses precision on much longer ones
LOOKAHEAD_TIME = 0.008  # [s] of commands that are evaluated at once; each first call after a sleep is slow

Segment = tuple[Vector, float]  # a goal [rad], and the minimum duration [s] of the motion to it


class Motion(Protocol):
    """A joint-space trajectory. The member names are those of `ruckig.Trajectory`, which implements it."""

    duration: float  # [s]

    def at_time(self, time: float) -> MotionState: ...


class _ConcatenatedMotion:
    def __init__(self, first_motion: Motion, second_motion: Motion) -> None:
        self._first_motion, self._second_motion = first_motion, second_motion
        self.duration = first_motion.duration + second_motion.duration

    def at_time(self, time: float) -> MotionState:
        second_time = time - self._first_motion.duration
        return self._first_motion.at_time(time) if second_time <= 0 else self._second_motion.at_time(second_time)


class _RemainingMotion:
    """The part of `motion` after `elapsed` [s], or a standstill in `state` if `motion` is None."""

    def __init__(self, motion: Motion | None, elapsed_time: float, state: MotionState) -> None:
        self._motion, self._elapsed_time, self._state = motion, elapsed_time, state
        self.duration = motion.duration - elapsed_time if motion else 0.0

    def at_time(self, time: float) -> MotionState:
        return self._motion.at_time(self._elapsed_time + time) if self._motion else self._state


class Limiter:
    """Generates one position command per `period` [s], with the part's limits scaled to `speed` (1 is full speed)."""

    def __init__(self, part: Part, period: float, speed: float) -> None:
        self._period, self._speed = period, speed
        self._lookahead_ticks = math.ceil(LOOKAHEAD_TIME / period)
        self._lower_limits = [joint.lower for joint in part.joints]
        self._upper_limits = [joint.upper for joint in part.joints]
        self._max_velocity = [joint.max_velocity * speed for joint in part.joints]
        self._max_acceleration = [joint.max_acceleration * speed**2 for joint in part.joints]
        self._max_jerk = [joint.max_jerk * speed**3 for joint in part.joints]
        self._unscaled_max_jerk = [joint.max_jerk for joint in part.joints]
        self._recovery_velocity = [RECOVERY_SPEED_FRACTION * limit for limit in self._max_velocity]
        self._joint_count = joint_count = len(part.joints)
        self._zeros = [0.0] * joint_count
        self._ruckig = ruckig.Ruckig(joint_count)
        self._goal_input = ruckig.InputParameter(joint_count)
        self._goal_input.max_acceleration = self._max_acceleration
        # Braking uses the unscaled limits, so that a reduced speed does not delay it.
        self._braking_input = ruckig.InputParameter(joint_count)
        self._braking_input.control_interface = ruckig.ControlInterface.Velocity
        self._braking_input.synchronization = ruckig.Synchronization.No
        self._braking_input.max_acceleration = [joint.max_acceleration for joint in part.joints]
        self._braking_input.max_jerk = self._unscaled_max_jerk
        self.motion: Motion | None = None  # None at rest
        self.reset_position(part.home)

    @property
    def state(self) -> MotionState:
        return self.position, self.velocity, self._acceleration

    def reset_position(self, position: Vector) -> None:
        """Set the command to rest at `position` [rad], which may lie outside the limits."""
        self.position, self.velocity, self._acceleration = list(position), self._zeros, self._zeros
        self.motion, self._step_count = None, 0
        self._next_states: list[MotionState] = []  # the commands of the next ticks, the last one first

    def step_to(self, position: Vector) -> None:
        """Stop immediately at `position` [rad], or as near to it as the position limits allow."""
        joints = zip(position, self._lower_limits, self._upper_limits, self.position)
        self.reset_position(
            [min(max(goal, min(lower, angle)), max(upper, angle)) for goal, lower, upper, angle in joints]
        )

    def get_remaining_motion(self) -> Motion:
        return _RemainingMotion(self.motion, self._step_count * self._period, self.state)

    def get_snapshot(self) -> object:
        """Return a value that is equal for two limiters only if all their future commands are."""
        return self.position, self.velocity, self._acceleration, self.motion, self._step_count

    def predict(self, tick_count: int) -> Limiter:
        """Return a copy in the state that `tick_count` calls of `advance` would reach."""
        limiter = copy.copy(self)
        limiter._next_states = []
        if tick_count and self.motion:
            limiter._step_count += tick_count - 1
            limiter.advance()
        return limiter

    def advance(self) -> list[float]:
        """Advance by exactly one period, so that a late tick causes no step, and return the position command [rad]."""
        if self.motion is None:
            return self.position
        self._step_count += 1
        if not self._next_states:
            at_time, duration = self.motion.at_time, self.motion.duration
            for step in range(self._step_count + self._lookahead_ticks - 1, self._step_count - 1, -1):
                if (time := step * self._period) < duration:
                    self._next_states.append(at_time(time))
            if not self._next_states:
                self.reset_position(at_time(duration)[0])
                return self.position
        self.position, self.velocity, self._acceleration = self._next_states.pop()
        return self.position

    def follow_motion(self, motion: Motion) -> None:
        self.motion, self._step_count, self._next_states = motion, 0, []

    def plan_braking(self) -> Motion | None:
        """Return the fastest stop within the limits; None at rest, or if it would cross a position limit."""
        return self.motion and self._solve_trajectory(self._braking_input, self.state)

    def clip_goal(self, goal: Vector) -> list[float]:
        """Return the nearest goal [rad] within the position limits.

        A joint at rest outside its limits stays there if `goal` is further out. Otherwise it returns into its range.
        """
        clipped_goal = list(goal)
        for index, (angle, lower, upper, position) in enumerate(
            zip(goal, self._lower_limits, self._upper_limits, self.position)
        ):
            if not lower + LIMIT_MARGIN <= angle <= upper - LIMIT_MARGIN:
                lower, upper = lower + LIMIT_MARGIN, upper - LIMIT_MARGIN
                should_stay = not self.velocity[index] and (angle <= position < lower or angle >= position > upper)
                clipped_goal[index] = position if should_stay else min(max(angle, lower), upper)
        return clipped_goal

    def plan_segments(self, segments: Sequence[Segment]) -> Motion | None:
        """Return a motion that comes to rest at each segment's goal in turn, or None if one cannot be planned."""
        starts = [self.state, *((list(goal), self._zeros, self._zeros) for goal, _ in segments)]
        plans = (
            next(self.plan_motions(goal, duration, start), None) for (goal, duration), start in zip(segments, starts)
        )
        motions = [motion for motion in plans if motion]
        return reduce(_ConcatenatedMotion, motions) if len(motions) == len(segments) else None

    def plan_motions(self, goal: Vector, duration: float = 0.0, start: MotionState | None = None) -> Iterator[Motion]:
        """Yield motions to `goal` [rad] that are within the limits, the preferred one first.

        The preferred one takes at least `duration` [s]. `start` defaults to the current command.
        """
        request = self._goal_input
        request.target_position = goal
        is_outside_limits = self._is_outside_limits(0.0)
        needs_recovery = is_outside_limits and self._is_outside_limits(LIMIT_TOLERANCE)
        request.max_velocity = self._recovery_velocity if needs_recovery else self._max_velocity
        # Hard braking can leave an acceleration that the scaled jerk would remove too slowly, causing an overshoot.
        needs_unscaled_jerk = self._speed < 1 and (
            is_outside_limits or any(map(gt, map(abs, self._acceleration), self._max_acceleration))
        )
        request.max_jerk = self._unscaled_max_jerk if needs_unscaled_jerk else self._max_jerk
        # Synchronized joints move on a straight line, but may overshoot. Otherwise each joint is time-optimal.
        for is_synchronized in (True, False):
            request.synchronization = ruckig.Synchronization.Phase if is_synchronized else ruckig.Synchronization.No
            request.minimum_duration = min(duration, MAX_DURATION) if is_synchronized and duration > 0 else None
            if motion := self._solve_trajectory(request, start or self.state):
                yield motion

    def plan_timed_path(self, target: Target, now: float) -> Sliced[Motion | None]:
        """Return the unmodified path of `target` from `now` [s], followed by braking; None if that exceeds a limit."""
        times = np.array(target.times) - now
        first_index = int(times.searchsorted(self._period / 2, side="right"))
        if first_index == len(times) or times[-1] > MAX_DURATION:
            return None
        positions = np.asarray(target.positions[first_index:], float)
        velocities = None if target.velocities is None else np.asarray(target.velocities[first_index:], float)
        path = Spline(self.state, times[first_index:].tolist(), positions, velocities)
        yield
        minima, maxima = yield from path.compute_bounds_in_slices()
        max_rates = np.array([self._max_velocity, self._max_acceleration, self._max_jerk])
        lower_limits, upper_limits = (
            np.vstack([self._lower_limits, -max_rates]),
            np.vstack([self._upper_limits, max_rates]),
        )
        if not ((minima >= lower_limits).all() and (maxima <= upper_limits).all()):
            return None
        _, velocity, acceleration = end_state = path.at_time(path.duration)
        # The speed continues to rise while the final acceleration is reduced to zero at the jerk limit.
        overshoot = np.array(acceleration) * np.abs(acceleration) / (2 * np.array(self._unscaled_max_jerk))
        can_brake = (np.abs(np.array(velocity) + overshoot) <= max_rates[0]).all()
        braking_motion = self._solve_trajectory(self._braking_input, end_state) if can_brake else None
        return _ConcatenatedMotion(path, braking_motion) if braking_motion else None

    def _is_outside_limits(self, tolerance: float) -> bool:
        for lower, position, upper in zip(self._lower_limits, self.position, self._upper_limits):
            if not lower - tolerance <= position <= upper + tolerance:
                return True
        return False

    def _solve_trajectory(self, request: ruckig.InputParameter, start: MotionState) -> Motion | None:
        """Return Ruckig's trajectory from `start`; None if it fails, or moves a joint further beyond a limit."""
        request.current_position, request.current_velocity, request.current_acceleration = start
        trajectory = ruckig.Trajectory(self._joint_count)
        try:
            result = self._ruckig.calculate(request, trajectory)
        except ruckig.RuckigError, ValueError:  # ValueError is for error codes that the Python binding lacks
            return None
        for extrema, lower, upper, position in zip(
            trajectory.position_extrema, self._lower_limits, self._upper_limits, self.position
        ):
            if not (
                (extrema.min >= lower or extrema.min >= position - 1e-12)
                and (extrema.max <= upper or extrema.max <= position + 1e-12)
            ):
                return None
        return trajectory if result == ruckig.Result.Working and math.isfinite(trajectory.duration) else None
