"""The guard's Cartesian checks along a whole motion: the workspace box, the speed limits and self-collision."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from controllers.guard.limiter import Motion
from controllers.guard.slicing import Sliced, run_to_completion
from controllers.guard.surfaces import DeclaredSurfaces
from controllers.messages import EventKind
from hal.kinematics import KinematicChain
from hal.rig import Rig
from hal.urdf import parse_model
from hal.values import Array, Vector

SAMPLE_PERIOD = 0.0125  # [s] between the poses that are checked, at full speed
MAX_SAMPLES = 400
FRAMES_PER_SLICE = 256  # poses times the frames of the kinematic chain that one slice of a check computes
PAIRS_PER_SLICE = 256
SPEED_MARGIN = 0.93  # factor on max_tool_speed, since the peak speed lies between two samples
CLEARANCE = 0.005  # [m] kept between links
FIXED_COORDINATE_TOLERANCE = 1e-3  # [m], for the rounded angles in a URDF


class Violation(NamedTuple):
    """A constraint that a motion would violate."""

    kind: EventKind
    detail: str
    overspeed_factor: float = 0.0  # the ratio of speed to limit, if a speed limit is the constraint
    speed_ratios: Array | None = None  # near a surface: the largest such ratio in each equal time step
    poses: Array | None = None  # [rad] at the ends of those steps


class CollisionModel:
    """The robot as capsules, each fixed in the frame of the last arm joint that moves it.

    A parameter named `points` is a result of `compute_points`.
    """

    def __init__(self, rig: Rig, speed: float) -> None:
        self._rig, self._model = rig, parse_model(rig.model)
        self._sample_period = SAMPLE_PERIOD / speed
        self._max_speed = SPEED_MARGIN * rig.safety.max_tool_speed * speed
        hand_names = rig.hand.names if rig.hand else []
        self._chain = KinematicChain(self._model, rig.arm.names)
        self._hand_chain = KinematicChain(self._model, rig.arm.names + hand_names)
        get_frame_index = self._chain.get_frame_index
        prismatic_names = {joint.name for joint in self._model.joints.values() if joint.is_prismatic}
        self._hand_decimals = [3 if name in prismatic_names else 2 for name in hand_names]
        capsules = self._model.capsules
        self._radii = np.array([capsule.radius for capsule in capsules])
        self._lengths = np.array([np.linalg.norm(capsule.ends[1] - capsule.ends[0]) for capsule in capsules])
        self._allowed_overlaps = np.zeros((len(capsules), len(capsules)))  # [m]
        for pair, depth in self._model.allowed_overlaps.items():
            self._allowed_overlaps[pair] = depth
        links = [capsule.link for capsule in capsules]
        self._origin_links = [rig.safety.tool, *self._chain.frames[1:]]
        self._point_links = [*links, *links, *self._origin_links, *links]
        self._has_finger_capsules = any(self._model.get_driven_joints(link, hand_names) for link in links)
        self._hand_weights = self._compute_hand_weights()
        zero_frames = self._chain.compute_frames(np.zeros((1, len(rig.arm.joints)))).reshape(3, -1, 4).swapaxes(0, 1)
        self._inverse_zero_frames = np.vstack([np.linalg.inv([*frame, [0, 0, 0, 1]]) for frame in zero_frames])
        frame_indices = np.array([get_frame_index(link) for link in self._point_links])
        self._is_own_frame = np.arange(len(zero_frames)).repeat(4)[:, None] == frame_indices
        self.set_hand_pose(rig.hand.home if rig.hand else [])
        self._pairs = self._select_collision_pairs()
        self._surfaces = DeclaredSurfaces(
            rig,
            np.r_[self._radii, self._radii, np.zeros(len(self._origin_links)), self._radii],
            frame_indices < get_frame_index(rig.safety.tool),
            self.compute_points(np.array([rig.arm.home])),
        )
        self._min_distances = (self._radii + CLEARANCE / 2)[self._pairs].sum(axis=0)
        self._min_distances -= self._allowed_overlaps[*self._pairs]
        self._squared_broad_phase_radii = (self._min_distances + self._lengths[self._pairs].sum(axis=0) / 2) ** 2
        box, radii = rig.safety.workspace, np.tile(self._radii, 2)
        self._box_center = np.add(box.upper, box.lower)[:, None] / 2
        self._box_half_size = np.subtract(box.upper, box.lower)[:, None] / 2 - radii
        self._is_moving_end = np.tile([get_frame_index(link) > 0 for link in links], 2)
        self._box_half_size[self._find_fixed_excess()] = np.inf

    def set_hand_pose(self, hand_pose: Vector) -> None:
        """Fix the fingers' capsules at `hand_pose` [rad]. Every checked point is then linear in the arm's frames."""
        self._hand_pose = hand_pose
        pose = np.array([[*[0.0] * len(self._rig.arm.joints), *hand_pose]])
        points, inverses = self._hand_chain.compute_points(pose, self._hand_weights)[0], self._inverse_zero_frames
        self._weights = (inverses[:, :3] @ points + inverses[:, 3:]) * self._is_own_frame

    def _compute_hand_weights(self) -> Array:
        """Return the (4 * frames, points) matrix that maps the arm's and fingers' frames to the checked points."""
        capsules, link_poses = self._model.capsules, self._model.compute_link_poses({})
        weights = {link: self._hand_chain.compute_link_weights(link, link_poses) for link in set(self._point_links)}
        starts, ends = (np.array([weights[capsule.link] @ capsule.ends[i] for capsule in capsules]) for i in (0, 1))
        origins = [weights[link][:, 3] for link in self._origin_links]
        return np.vstack([starts, ends, *origins, (starts + ends) / 2]).T.copy()

    def compute_points(self, poses: Array) -> Array:
        """Return the (poses, 3, points) positions [m] for the arm's `poses` [rad].

        The points are the capsules' starts, their ends, the tool, the joint origins and the capsules' centers.
        """
        return self._chain.compute_points(poses, self._weights)

    def compute_speeds(self, points: Array, interval: float) -> Array:
        """Return the (poses - 1, points) speeds [m/s] of the points on the links, for poses `interval` [s] apart."""
        steps = points[1:] - points[:-1]
        return np.sqrt(np.einsum("sap,sap->sp", steps, steps)) / interval

    def get_capsules(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the capsules' starts and ends, each (poses, 3, capsules), and their radii, all in meters."""
        count = len(self._radii)
        return points[:, :, :count], points[:, :, count : 2 * count], self._radii

    def get_tool_positions(self, points: Array) -> Array:
        """Return the (poses, 3) positions [m] of the tool."""
        return points[:, :, 2 * len(self._radii)]

    def _compute_workspace_excess(self, points: Array) -> Array:
        """Return the (poses, 3, capsule ends) distances [m] beyond the workspace box; negative inside it."""
        return np.abs(points[:, :, : 2 * len(self._radii)] - self._box_center) - self._box_half_size

    def compute_violations(self, points: Array) -> Array:
        """Return the (poses, constraints) depths [m] by which links leave the workspace, collide or enter a box."""
        overlap = self._min_distances - self._compute_axis_distances(points, self._pairs)
        excess = self._compute_workspace_excess(points)[:, :, self._is_moving_end].reshape(len(points), -1)
        return np.hstack([excess, overlap, self._surfaces.compute_intrusions(points)])

    def check_arm_motion(self, motion: Motion, hand_pose: Vector) -> Violation | None:
        """Return the first violation along the arm's `motion` with the fingers at `hand_pose` [rad], if any.

        A constraint that is violated at the start counts only if the motion makes it worse.
        """
        return run_to_completion(self.check_arm_motion_in_slices(motion, hand_pose))

    def check_arm_motion_in_slices(
        self, motion: Motion, hand_pose: Vector, slowdown: float = 1.0
    ) -> Sliced[Violation | None]:
        """Like `check_arm_motion`. A motion that was slowed by `slowdown` needs fewer samples for the same spacing."""
        hand_pose = list(map(round, hand_pose, self._hand_decimals))
        if hand_pose != self._hand_pose:
            self.set_hand_pose(hand_pose)
        weights, (interval, time_blocks) = self._weights, self._plan_samples([motion], self._chain, slowdown)
        too_fast = approach = None
        pose_blocks: list[Array] = []
        ratio_blocks: list[Array] = []
        for times in time_blocks:
            yield
            poses = _sample_poses(motion, times)
            points = self._chain.compute_points(poses, weights)
            yield
            if not pose_blocks:
                get_start_points = points[:1].copy
            speeds = self.compute_speeds(points, interval)
            too_fast = self._check_speed_cap(speeds, too_fast)
            ratios = speeds / self._max_speed
            if (surface_ratios := self._surfaces.compute_speed_ratios(points, speeds, interval)) is not None:
                step, point = divmod(int(surface_ratios.argmax()), speeds.shape[1])
                detail = f"{self._point_links[point]} would move at {speeds[step, point]:.2f} m/s near a surface"
                approach, ratios = approach or detail, np.maximum(ratios, surface_ratios)
            pose_blocks.append(poses[1:] if pose_blocks else poses)
            ratio_blocks.append(ratios.max(axis=1))
            # A motion that must be slowed near a surface is checked again afterwards.
            if not approach and (collision := (yield from self._check_clearance(points, get_start_points))):
                return collision
        if approach:
            ratios, poses = np.concatenate(ratio_blocks), np.concatenate(pose_blocks)
            return Violation(EventKind.APPROACH_SPEED, approach, float(ratios.max()), ratios, poses)
        return too_fast

    def check_combined_motion(self, arm_motion: Motion, hand_motion: Motion) -> Sliced[Violation | None]:
        """Return the first violation that `hand_motion` adds to those of `arm_motion` with fixed fingers, if any."""
        if not self._has_finger_capsules:  # fast path
            return None
        interval, time_blocks = self._plan_samples([arm_motion, hand_motion], self._hand_chain)
        start_pose, too_fast = hand_motion.at_time(0.0)[0], None
        for times in time_blocks:
            yield
            poses = np.hstack([_sample_poses(arm_motion, times), _sample_poses(hand_motion, times)])
            points = self._hand_chain.compute_points(poses, self._hand_weights)
            # The points with fixed fingers are needed only where a limit is exceeded.
            poses[:, -len(start_pose) :] = start_pose
            get_reference = partial(self._hand_chain.compute_points, poses, self._hand_weights)
            speeds = self.compute_speeds(points, interval)
            if speeds.max() > self._max_speed:
                speeds[speeds <= self.compute_speeds(get_reference(), interval) + 1e-9] = 0.0
            too_fast = self._check_speed_cap(speeds, too_fast)
            if collision := (yield from self._check_clearance(points, get_reference)):
                return collision
        return too_fast

    def check_finger_approach(self, arm_position: Vector, hand_motion: Motion) -> Sliced[Violation | None]:
        """Return a violation if `hand_motion` is too fast near a surface with the arm at `arm_position` [rad]."""
        (interval, time_blocks), max_ratio = self._plan_samples([hand_motion], self._hand_chain), 0.0
        for times in time_blocks:
            yield
            poses = np.hstack(
                [np.full((len(times), len(arm_position)), arm_position), _sample_poses(hand_motion, times)]
            )
            points = self._hand_chain.compute_points(poses, self._hand_weights)
            ratios = self._surfaces.compute_speed_ratios(points, self.compute_speeds(points, interval), interval)
            max_ratio = max_ratio if ratios is None else max(max_ratio, float(ratios.max()))
        detail = "a finger would exceed the contact speed near a surface"
        return Violation(EventKind.APPROACH_SPEED, detail, max_ratio) if max_ratio else None

    def _plan_samples(
        self, motions: list[Motion], chain: KinematicChain, slowdown: float = 1.0
    ) -> tuple[float, Iterator[list[float]]]:
        """Return the sample interval [s], and blocks of sample times [s] until the longest motion ends.

        Each block starts with the last time of the previous one, so that every step lies within a block.
        """
        duration = max(1e-6, *(motion.duration for motion in motions))
        step_count = min(max(math.ceil(duration / (slowdown * self._sample_period)), 2), MAX_SAMPLES)
        block_length = math.ceil(FRAMES_PER_SLICE / len(chain.frames))
        return duration / step_count, (
            [step * duration / step_count for step in range(first_step, min(first_step + block_length, step_count) + 1)]
            for first_step in range(0, step_count, block_length)
        )

    def _check_clearance(self, points: Array, get_reference: Callable[[], Array]) -> Sliced[Violation | None]:
        """Return the first violation that is deeper than in the reference, which has one pose or those of `points`."""
        capsules, excess = self._model.capsules, self._compute_workspace_excess(points)
        if excess.max() > 0:
            is_worse = _find_increases(excess, self._compute_workspace_excess(get_reference()))
            if is_worse.any():
                link = capsules[is_worse.any(axis=0).argmax() % len(capsules)].link
                return Violation(EventKind.WORKSPACE, f"{link} would leave the workspace box")

        surfaces = self._surfaces
        if len(surfaces.keep_out_points) and (intrusions := surfaces.compute_intrusions(points)).max() > 0:
            is_worse = _find_increases(intrusions, surfaces.compute_intrusions(get_reference()))
            if is_worse.any():
                link = self._point_links[surfaces.keep_out_points[is_worse.argmax()]]
                return Violation(EventKind.WORKSPACE, f"{link} would come too close to a keep_clear box")

        for first_pair in range(0, len(self._min_distances), PAIRS_PER_SLICE):
            if violation := (yield from self._check_self_collision(points, get_reference, first_pair)):
                return violation
        return None

    def _check_self_collision(
        self, points: Array, get_reference: Callable[[], Array], first_pair: int
    ) -> Sliced[Violation | None]:
        """Like `_check_clearance`, for PAIRS_PER_SLICE collision pairs from the index `first_pair` on."""
        yield
        window = slice(first_pair, first_pair + PAIRS_PER_SLICE)
        # With the poses as the last axis, selecting the pairs copies contiguous blocks.
        centers = points[:, :, -len(self._radii) :].T.copy().take(self._pairs[:, window], axis=0)
        offsets = centers[0] - centers[1]
        squared_distances = np.einsum("pas,pas->ps", offsets, offsets).min(axis=1)
        candidates = first_pair + (squared_distances < self._squared_broad_phase_radii[window]).nonzero()[0]
        if not len(candidates):  # fast path
            return None
        yield
        min_distances, pairs = self._min_distances[candidates], self._pairs.take(candidates, axis=1)
        overlap = min_distances - self._compute_axis_distances(points, pairs)
        if overlap.max() > 0:
            is_worse = _find_increases(overlap, min_distances - self._compute_axis_distances(get_reference(), pairs))
            if is_worse.any():
                first_link, second_link = (self._model.capsules[index].link for index in pairs[:, is_worse.argmax()])
                return Violation(EventKind.SELF_COLLISION, f"{first_link} would collide with {second_link}")
        return None

    def _check_speed_cap(self, speeds: Array, worst_violation: Violation | None) -> Violation | None:
        """Return the violation of the speed cap by `speeds` [m/s], or `worst_violation` unless it is smaller."""
        index = int(speeds.argmax())
        speed = speeds.item(index)
        if speed / self._max_speed <= (worst_violation.overspeed_factor if worst_violation else 1.0):
            return worst_violation
        link = self._point_links[index % speeds.shape[1]]
        return Violation(EventKind.TOOL_SPEED, f"{link} would move at {speed:.2f} m/s", speed / self._max_speed)

    def _compute_axis_distances(self, points: Array, pairs: np.ndarray) -> Array:
        """Return the (poses, pairs) minimum distances [m] between the axes of the two capsules in each of `pairs`."""
        starts, ends = points.take(pairs, axis=2), points.take(pairs + len(self._radii), axis=2)
        return compute_segment_distances(starts, ends - starts, self._lengths.take(pairs))

    def _compute_pair_gaps(self, poses: Array, pairs: np.ndarray) -> Array:
        """Return the (poses, pairs) gaps [m] between the capsules, plus the overlaps that the model allows."""
        distances = self._compute_axis_distances(self.compute_points(poses), pairs)
        return distances - self._radii[pairs].sum(axis=0) + self._allowed_overlaps[*pairs]

    def compute_gaps(self, poses: Array) -> tuple[np.ndarray, np.ndarray, Array]:
        """Return the pairs of non-adjacent capsules, the number of joints between them, and (poses, pairs) gaps [m]."""
        paths = [
            {joint.name for joint in self._model.get_driven_joints(capsule.link, self._rig.arm.names)}
            for capsule in self._model.capsules
        ]
        pairs = np.array(list(itertools.combinations(range(len(paths)), 2)), dtype=int).reshape(-1, 2).T
        joint_counts = np.array([len(paths[first] ^ paths[second]) for first, second in pairs.T])
        pairs, joint_counts = pairs[:, joint_counts >= 2], joint_counts[joint_counts >= 2]
        return pairs, joint_counts, self._compute_pair_gaps(poses, pairs)

    def _find_fixed_excess(self) -> np.ndarray:
        """Return the (3, capsule ends) mask of the coordinates beyond the workspace box that no joint changes.

        A wide turret's capsule extends below the floor in every pose, which must not prevent it from turning.
        """
        excess = self._compute_workspace_excess(self.compute_points(self._sample_joint_ranges()))
        return self._is_moving_end & (excess[0] > 0) & (np.ptp(excess, axis=0) < FIXED_COORDINATE_TOLERANCE)

    def _sample_joint_ranges(self) -> Array:
        """Return the arm's home pose, followed by random poses [rad]."""
        lower, upper = np.array([(joint.lower, joint.upper) for joint in self._rig.arm.joints]).T
        return np.vstack([self._rig.arm.home, lower + (upper - lower) * _sample_range_fractions(len(lower))])

    def _select_collision_pairs(self) -> np.ndarray:
        """Return the (2, pairs) capsule indices to check for self-collision.

        This omits adjacent links, capsules whose overlap at home is deeper than the model allows, and nearby links
        that cannot touch within the joint limits.
        """
        arm, get_frame_index = self._rig.arm, self._chain.get_frame_index
        tool_frame = get_frame_index(self._rig.safety.tool)
        is_on_hand = np.array([get_frame_index(capsule.link) == tool_frame for capsule in self._model.capsules])
        pairs, joint_counts, home_gaps = self.compute_gaps(np.array([arm.home]))
        is_separated = (joint_counts <= 3) & ~is_on_hand[pairs].any(axis=0)
        nearby_pairs = pairs[:, is_separated]
        poses = self._sample_joint_ranges()
        is_separated[is_separated.copy()] = self._compute_pair_gaps(poses, nearby_pairs).min(axis=0) > 2 * CLEARANCE
        return pairs[:, (home_gaps[0] > 0) & np.isfinite(home_gaps[0]) & ~is_separated]


def compute_segment_distances(starts: Array, axes: Array, lengths: Array) -> Array:
    """Return the (poses, pairs) minimum distances [m] between two line segments.

    `starts` and `axes`, from start to end, have the shape (poses, 3, 2, pairs). `lengths` has the shape (2, pairs).
    """
    # NumPy is several times faster on small arrays if they are contiguous and have the same shape.
    vectors = np.concatenate([axes, starts[:, :, :1] - starts[:, :, 1:]], axis=2).transpose(2, 1, 0, 3).copy()
    first_axis, second_axis, offset = vectors[0], vectors[1], vectors[2]
    products = np.einsum("iasp,jasp->ijsp", vectors[:2], vectors[1:])
    axis_product, first_projection, second_projection = products[0, 0], products[0, 1], products[1, 1]
    squared_lengths = (lengths * lengths + 1e-12)[:, None].repeat(len(starts), axis=1)
    first_squared, second_squared = squared_lengths[0], squared_lengths[1]
    determinant = first_squared * second_squared - axis_product * axis_product + 1e-18
    # The closest points lie at these fractions of the two axes. Each is clamped, and the other is then recomputed.
    first_fraction = (axis_product * second_projection - first_projection * second_squared) / determinant
    second_fraction = (axis_product * first_fraction.clip(0.0, 1.0) + second_projection) / second_squared
    second_fraction = second_fraction.clip(0.0, 1.0)
    first_fraction = ((axis_product * second_fraction - first_projection) / first_squared).clip(0.0, 1.0)
    offset += first_axis * first_fraction - second_axis * second_fraction
    offset *= offset
    return np.sqrt(offset[0] + offset[1] + offset[2])


def _sample_poses(motion: Motion, times: list[float]) -> Array:
    """Return the (times, joints) positions [rad] of `motion`, which stays at rest after its end."""
    at_time, duration = motion.at_time, motion.duration
    return np.array([at_time(time if time < duration else duration)[0] for time in times])


@cache
def _sample_range_fractions(joint_count: int) -> Array:
    """Return (500, joint_count) fractions of the joint ranges, denser near the limits, where links come closest."""
    return np.random.default_rng(0).beta(0.4, 0.4, (500, joint_count))


def _find_increases(depths: Array, reference_depths: Array) -> np.ndarray:
    """Return, for each constraint, whether any pose violates it by more than `reference_depths` does."""
    return (depths > np.maximum(reference_depths, 0.0) + 1e-9).any(axis=0)
