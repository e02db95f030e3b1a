"""Detection of blocked joints from tracking error and effort, and the path along which the arm retreats."""

import math
from collections import deque
from operator import mul, sub

from controllers.guard.limiter import Limiter
from hal.rig import Part
from hal.values import JointState, Vector, compute_joint_distance

BLOCK_DEBOUNCE_TIME = 0.06  # [s] for which a joint must be overloaded to count as blocked
SATURATION_FRACTION = 0.95  # of max_effort, from which a joint counts as being at its effort cap
JUMP_THRESHOLD = 0.15  # [rad] between two samples, beyond what sag and motion explain
CONTACT_EFFORT_FRACTION = 0.4  # of max_effort: the change during tactile contact that counts as a push
GRASP_SETTLE_TIME = 0.2  # [s] after a finger motion within which a pad reports the grasped object
MAX_REFERENCE_DISTANCE = 0.25  # [rad]; over a longer distance, gravity alone may change the efforts as much as a push
PATH_SPACING = 0.02  # [rad] between the stored poses of a path
MAX_HISTORY_LENGTH = 500  # poses


class TrackingErrorMonitor:
    """Finds overloaded joints: those at their effort cap, or with more tracking error than lag and sag explain."""

    def __init__(self, part: Part) -> None:
        self._part = part
        effort_caps = [SATURATION_FRACTION * joint.max_effort for joint in part.joints]
        response_time = part.lag + part.delay / 2
        tolerances = [part.sag + 2 * joint.max_acceleration * response_time**2 for joint in part.joints]
        self._limits = list(zip(range(len(part.joints)), tolerances, effort_caps))
        self._min_tolerance, self._min_effort_cap = min(tolerances), min(effort_caps)
        self._zeros = [0.0] * len(part.joints)
        self._delay, self._max_jump = 2 * part.lag + part.delay, JUMP_THRESHOLD + part.sag
        self._max_plausible_speed = 4 * max(joint.max_velocity for joint in part.joints)
        self._sample_time = -1.0  # earlier than the start of any clock
        self._position: Vector = part.home
        self.reset()

    def reset(self) -> None:
        self.overloaded_joints: list[int] = []
        self.exceeds_max_error = False  # whether a joint's unexplained tracking error exceeds `max_gap`
        self.has_jumped = False  # whether a position changed implausibly fast, so the tracking error is unreliable
        self._overload_start_time = self._sample_time

    @property
    def is_blocked(self) -> bool:
        overload_duration = self._sample_time - self._overload_start_time
        return self.exceeds_max_error or (
            bool(self.overloaded_joints) and overload_duration > BLOCK_DEBOUNCE_TIME - 1e-9
        )

    def update(self, now: float, state: JointState, limiter: Limiter) -> None:
        """Compare the reading `state` with the limiter's command at `now` [s]."""
        sample_time, position, command = state.time, state.position, limiter.position
        if sample_time == self._sample_time:  # a repeated sample adds nothing; `check_sample_age` covers it
            return
        if not self.overloaded_joints:
            self._overload_start_time = sample_time
        self.overloaded_joints, self.exceeds_max_error = [], False
        # The Euclidean norms are cheap upper bounds on the value of each joint.
        error_norm, effort_norm = math.dist(command, position), math.dist(state.effort, self._zeros)
        if error_norm > self._min_tolerance or effort_norm >= self._min_effort_cap:
            delay = self._delay + now - sample_time if now > sample_time else self._delay
            for (index, tolerance, effort_cap), goal, velocity, angle, effort in zip(
                self._limits, command, limiter.velocity, position, state.effort
            ):
                excess_error = abs(goal - angle) - tolerance - delay * abs(velocity)
                if excess_error > 0.0 or abs(effort) >= effort_cap:
                    self.overloaded_joints.append(index)
                    self.exceeds_max_error |= excess_error > self._part.max_gap
        max_change = self._max_jump + self._max_plausible_speed * (sample_time - self._sample_time)
        if self.has_jumped or math.dist(position, self._position) > max_change:
            has_error = bool(self.overloaded_joints) or compute_joint_distance(command, position) > self._part.sag
            self.has_jumped = has_error and (
                self.has_jumped or compute_joint_distance(position, self._position) > max_change
            )
        self._sample_time, self._position = sample_time, position


class ContactEffortMonitor:
    """During tactile contact, finds joints whose effort changed by more than 40% of `max_effort` since it began.

    A grasp is exempt: a grasped object moves with the hand, so the arm's efforts are then those of its own motion.
    """

    def __init__(self, part: Part) -> None:
        self._max_changes = [CONTACT_EFFORT_FRACTION * joint.max_effort for joint in part.joints]
        self._reference: JointState | None = None  # the reading at the start of the contact
        self._grasp_end_time = -math.inf
        self.pushing_joints: list[int] = []

    def update(self, state: JointState, velocity: Vector, is_touching: bool, is_hand_moving: bool) -> None:
        """Set `pushing_joints` from the arm's reading `state` and its commanded `velocity` [rad/s]."""
        self.pushing_joints, reference = [], self._reference
        if is_hand_moving or (is_touching and state.time < self._grasp_end_time):
            self._reference, self._grasp_end_time = None, state.time + GRASP_SETTLE_TIME
        elif not is_touching:
            self._reference = None
        elif reference is None or compute_joint_distance(state.position, reference.position) > MAX_REFERENCE_DISTANCE:
            self._reference = state
        else:
            changes = list(map(sub, state.effort, reference.effort))
            if sum(map(mul, changes, velocity)) > 0:  # false while the arm brakes or moves away from the contact
                self.pushing_joints = [i for i, limit in enumerate(self._max_changes) if abs(changes[i]) > limit]


class PathHistory:
    """The arm's commanded poses, from shortly before it last moved without tactile contact."""

    def __init__(self) -> None:
        self._poses: deque[Vector] = deque(maxlen=MAX_HISTORY_LENGTH)

    def reset(self, pose: Vector) -> None:
        self._poses.clear()
        self._poses.append(pose)

    def add_pose(self, pose: Vector, *, is_touching: bool) -> None:
        last_pose = self._poses[-1]
        if math.dist(pose, last_pose) >= PATH_SPACING and compute_joint_distance(pose, last_pose) >= PATH_SPACING:
            if not is_touching:
                self.reset(last_pose)
            self._poses.append(pose)

    def get_retreat_path(self) -> deque[Vector]:
        """Return the poses in reverse, without the newest, which may be as close to the obstacle as the arm is now."""
        return deque(list(self._poses)[-2::-1] or self._poses)
