"""The validation of a target: it plans a motion within the joint limits, checks its path, and slows it if needed."""

from typing import NamedTuple

import numpy as np

from controllers.guard.collision_model import CollisionModel, Violation
from controllers.guard.limiter import Limiter, Motion, Segment
from controllers.guard.slicing import Sliced
from controllers.messages import EventKind, Target
from hal.values import Array

SLOWDOWN_MARGIN = 1.15  # factor on the duration at which a motion would exactly meet a speed limit
MAX_SLOWDOWN_ATTEMPTS = 3
MIN_SEGMENT_DURATION = 0.15  # [s] of motion away from surfaces that justifies a stop between two speeds


class ValidationResult(NamedTuple):
    is_accepted: bool
    motion: Motion | None  # to the target, or the braking after a refusal; None keeps the current motion
    events: list[tuple[EventKind, str]]  # the kind and detail of each modification, and of the refusal
    added_duration: float = 0.0  # [s] by which the Cartesian speed limits lengthened the motion


class TargetPlanner:
    """Plans for the part `name`. Without a `collision_model`, only the joint limits apply.

    `coupled_limiter` is the hand's limiter for the arm, and the arm's for the hand. No limiter's state is modified.
    """

    def __init__(self, name: str, collision_model: CollisionModel | None) -> None:
        self._name, self._collision_model = name, collision_model

    def plan_target(
        self, target: Target, now: float, limiter: Limiter, coupled_limiter: Limiter | None = None
    ) -> Sliced[ValidationResult]:
        """Return the motion that follows `target` from `now` [s] within every limit, or a refusal."""
        requested_goal, events = target.goal, []
        goal = limiter.clip_goal(requested_goal)
        if goal != requested_goal:
            events.append((EventKind.JOINT_LIMIT, "target clipped to a joint position limit"))
        motion = (yield from limiter.plan_timed_path(target, now)) if target.is_path else None
        if motion is None:
            motion = next(limiter.plan_motions(goal, target.times[-1] - now), None)
            if target.is_path:
                detail = "a timed path exceeds the joint limits, so only its last waypoint is used"
                events.append((EventKind.PATH_CHANGED, detail))
        if motion is None:
            detail = "target refused: no motion to it is within the joint limits"
            return ValidationResult(False, limiter.plan_braking(), [(EventKind.JOINT_LIMIT, detail)])
        violation = first_violation = yield from self._check_motion(motion, coupled_limiter)
        duration = max(motion.duration, 1e-6)
        # A goal may be reached more slowly. A timed path has no meaning at another speed, so it is refused.
        for attempt in range(0 if target.is_path else MAX_SLOWDOWN_ATTEMPTS):
            if not (violation and violation.overspeed_factor):
                break
            yield
            if violation.speed_ratios is None or violation.poses is None:
                segments: list[Segment] = [(goal, SLOWDOWN_MARGIN * violation.overspeed_factor * motion.duration)]
            else:
                segments = _plan_slow_segments(
                    violation.poses, violation.speed_ratios, motion.duration, allow_split=attempt == 0
                )
                segments[-1] = (goal, segments[-1][1])
            if slower_motion := limiter.plan_segments(segments):
                motion = slower_motion
                slowdown = max(motion.duration / duration / 2, 1.0) if len(segments) == 1 else 1.0
                violation = yield from self._check_motion(motion, coupled_limiter, slowdown)
        if violation:
            events.append((violation.kind, f"target refused: {violation.detail}"))
            return ValidationResult(False, limiter.plan_braking(), events)
        # Every reach slows down near a surface, so that is not reported as an event.
        if first_violation and first_violation.kind is not EventKind.APPROACH_SPEED:
            events.append((first_violation.kind, f"target slowed: {first_violation.detail}"))
        return ValidationResult(True, motion, events, max(motion.duration - duration, 0.0))

    def _check_motion(
        self, motion: Motion, coupled_limiter: Limiter | None, slowdown: float = 1.0
    ) -> Sliced[Violation | None]:
        """Return the first violation that `motion` would cause, together with the coupled part's current motion."""
        model = self._collision_model
        if model is None:
            return None
        if coupled_limiter and self._name == "hand":
            arm_motion = coupled_limiter.get_remaining_motion()
            arm_goal = arm_motion.at_time(arm_motion.duration)[0]
            violation = yield from model.check_combined_motion(arm_motion, motion)
            return violation or (yield from model.check_finger_approach(arm_goal, motion))
        hand_pose = coupled_limiter.position if coupled_limiter else []
        violation = yield from model.check_arm_motion_in_slices(motion, hand_pose, slowdown)
        if coupled_limiter and coupled_limiter.motion and not violation:
            return (yield from model.check_combined_motion(motion, coupled_limiter.get_remaining_motion()))
        return violation


def _plan_slow_segments(poses: Array, speed_ratios: Array, duration: float, *, allow_split: bool) -> list[Segment]:
    """Return segments through `poses` that are slow enough for the steps whose `speed_ratios` exceed 1.

    `duration` [s] is that of the original motion. With `allow_split`, earlier and later steps keep their speed.
    """
    step_count = len(speed_ratios)
    interval, overspeed_steps = duration / step_count, (speed_ratios > 1).nonzero()[0].tolist()
    slow_start, slow_end = overspeed_steps[0], overspeed_steps[-1] + 1
    slow_start = slow_start if allow_split and slow_start * interval > MIN_SEGMENT_DURATION else 0
    slow_end = slow_end if allow_split and (step_count - slow_end) * interval > MIN_SEGMENT_DURATION else step_count
    step_sizes = np.abs(poses[1:] - poses[:-1]).max(axis=1) + 1e-12
    segments: list[Segment] = []
    for start, end in ((0, slow_start), (slow_start, slow_end), (slow_end, step_count)):
        if start < end:
            # [s/rad] of a constant joint speed that keeps every step of the segment within its limit
            inverse_speed = interval * float((speed_ratios[start:end] / step_sizes[start:end]).max())
            min_duration = max(inverse_speed * float(step_sizes[start:end].sum()), (end - start) * interval)
            segments.append((poses[end].tolist(), SLOWDOWN_MARGIN * min_duration))
    return segments
