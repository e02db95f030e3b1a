"""The guard's state for one part of the rig: the arm, the hand or the head."""

import math
from typing import NamedTuple

from msgspec import UNSET

from controllers.guard.collision_model import CollisionModel
from controllers.guard.contact_monitors import TrackingErrorMonitor
from controllers.guard.limiter import Limiter
from controllers.guard.slicing import run_to_completion
from controllers.guard.target_planner import TargetPlanner, ValidationResult
from controllers.messages import Target
from hal.rig import Part
from hal.values import Vector, compute_joint_distance


class Prevalidation(NamedTuple):
    """The result for a target with a `planning_time`, computed before the tick that applies it."""

    target: Target
    snapshots: list[object]  # of the group's `limiters`, in the state from which the motion starts
    result: ValidationResult


class JointGroupState:
    """The limiter, tracking error monitor and newest reading of one part."""

    def __init__(self, name: str, part: Part, limiter: Limiter, collision_model: CollisionModel | None) -> None:
        self.name, self.part, self.limiter = name, part, limiter
        self.limiters = [limiter]  # on which a validation depends; the arm and the hand each add the other's
        self.planner, self.tracking = TargetPlanner(name, collision_model), TrackingErrorMonitor(part)
        self.measured_position: Vector = part.home  # [rad] of the newest finite reading
        self.expiry_time = math.inf  # [s] by which the current motion must have ended
        self.prevalidation: Prevalidation | None = None

    def format_joint_names(self, joint_indices: list[int]) -> str:
        return ", ".join(self.part.names[index] for index in joint_indices)

    def describe_block(self) -> str:
        return f"{self.format_joint_names(self.tracking.overloaded_joints)} cannot follow the command"

    def brake(self) -> None:
        """Stop as fast as the limits allow. If that would cross a position limit, keep the current motion."""
        if motion := self.limiter.plan_braking():
            self.limiter.follow_motion(motion)
        self.expiry_time = math.inf

    def move_unchecked(self, goal: Vector) -> None:
        """Move to `goal` [rad] within the joint limits, without a collision check.

        The guard uses this for short moves only: back along a path that was checked, or to the measured position.
        """
        if motion := next(self.limiter.plan_motions(self.limiter.clip_goal(goal)), None):
            self.limiter.follow_motion(motion)

    def hold_position(self, held_goal: Vector | None) -> None:
        """Hold `held_goal` [rad], the goal of motors that are already powered, or else the measured position.

        Powered motors keep a plausible goal, since a new goal at the sagged position would let the arm sink further.
        """
        measured_position = self.measured_position
        goal = measured_position if held_goal is None else held_goal
        max_error = self.part.sag + self.part.max_gap
        is_plausible = math.isfinite(sum(goal)) and compute_joint_distance(goal, measured_position) <= max_error
        self.limiter.reset_position(goal if is_plausible else measured_position)
        self.tracking.reset()

    def limit_grip(self) -> None:
        """Limit the goal of each blocked finger to `max_gap` beyond its measured position. It keeps pressing."""
        if motion := self.limiter.motion:
            goal, max_gap = motion.at_time(motion.duration)[0], self.part.max_gap
            limited_goal = list(goal)
            for index in self.tracking.overloaded_joints:
                measured_angle = self.measured_position[index]
                command_error, goal_error = self.limiter.position[index] - measured_angle, goal[index] - measured_angle
                if command_error * goal_error > 0 and abs(goal_error) > 1.1 * max_gap:
                    limited_goal[index] = measured_angle + math.copysign(max_gap, goal_error)
            if limited_goal != goal:
                self.move_unchecked(limited_goal)

    def validate_target(self, target: Target, now: float, *, is_dry_run: bool) -> ValidationResult:
        """Return the motion that follows `target` from `now` [s] within every limit, or a refusal.

        A dry run follows no motion, and its command is the noisy reading, so it needs no exact prediction.
        """
        stored = self.prevalidation
        if (
            stored
            and stored.target is target
            and (is_dry_run or stored.snapshots == [limiter.get_snapshot() for limiter in self.limiters])
        ):
            return stored.result
        planning_time = now if target.planning_time is UNSET else target.planning_time
        return run_to_completion(self.planner.plan_target(target, planning_time, *self.limiters))
