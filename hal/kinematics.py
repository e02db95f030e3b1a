"""Forward kinematics for batches of poses, finite-difference Jacobians, and numerical inverse kinematics.

`RobotModel.compute_link_poses` in hal/urdf.py gives the transform of every link for a single pose. Learners must use
neither module.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from hal.urdf import ModelJoint, RobotModel
from hal.values import Array, Vector

DIFFERENCE_STEP = 1e-6  # [rad] of the finite differences

_BASE_FRAME = np.eye(4)[:3]
_FRAME_ROW = np.dtype((np.void, 4 * 8))


class KinematicChain:
    """One frame for the root and one for each joint that `joint_names` drive. Every link is fixed in one of them.

    A joint's frame is that of its child link, rotated so that its z axis is the joint's axis. Turning the joint is then
    one complex multiplication of the frame's x and y columns, which is much faster than a batch of matrix products.
    """

    def __init__(self, model: RobotModel, joint_names: Sequence[str]) -> None:
        self._model, self._joint_names = model, joint_names
        joints = [joint for joint in model.joints.values() if joint.leader in joint_names]
        self._columns = np.array([joint_names.index(joint.leader) for joint in joints])
        self._mimic_joints = [(row, joint) for row, joint in enumerate(joints) if joint.leader != joint.name]
        self.frames = [model.root, *(joint.child for joint in joints)]  # the link that defines each frame
        self._alignments = [np.eye(4), *map(_compute_axis_alignment, joints)]  # link_from_frame
        zero_poses = model.compute_link_poses({})
        self._joints = []  # the parent's frame index, parent_from_frame at zero, and whether the joint is prismatic
        for joint, alignment in zip(joints, self._alignments[1:]):
            parent_index = self.get_frame_index(joint.parent)
            parent_pose = zero_poses[self.frames[parent_index]] @ self._alignments[parent_index]
            pose = zero_poses[joint.parent] @ (joint.terms[0] + joint.terms[1]) @ alignment
            self._joints.append((parent_index, np.linalg.solve(parent_pose, pose), joint.is_prismatic))

    def get_frame_index(self, link: str) -> int:
        """Return the index of the frame in which `link` is fixed."""
        driven_joints = self._model.get_driven_joints(link, self._joint_names)
        return self.frames.index(driven_joints[-1].child) if driven_joints else 0

    def compute_frames(self, poses: Array) -> Array:
        """Return (poses, 3, 4 * frames): the top three rows of each frame's homogeneous transform, side by side.

        `poses` [rad] is (poses, joints), in the order of `joint_names`.
        """
        angles = poses.T.take(self._columns, axis=0).astype(float, copy=False)
        for row, joint in self._mimic_joints:
            angles[row] = joint.ratio * angles[row] + joint.offset
        rotations = np.exp(-1j * angles).repeat(3, axis=1)
        frames = np.empty((len(self.frames), 3 * len(poses), 4))
        frames[0].reshape(-1, 3, 4)[:] = _BASE_FRAME
        xy_columns = frames.view(complex)[1:, :, 0]
        for row, (parent_index, transform, is_prismatic) in enumerate(self._joints):
            frame = frames[parent_index].dot(transform, frames[row + 1])
            if is_prismatic:
                frame[:, 3] += angles[row].repeat(3) * frame[:, 2]
            else:
                xy_column = xy_columns[row]
                xy_column *= rotations[row]
        # Moving whole rows of four values is several times faster than transposing single values.
        return frames.view(_FRAME_ROW).transpose(1, 0, 2).copy().view(float).reshape(len(poses), 3, -1)

    def compute_points(self, poses: Array, weights: Array) -> Array:
        """Return the (poses, 3, points) positions [m] of the points that `weights` (4 * frames, points) defines."""
        return (self.compute_frames(poses).reshape(3 * len(poses), -1) @ weights).reshape(len(poses), 3, -1)

    def compute_link_weights(self, link: str, link_poses: Mapping[str, Array]) -> Array:
        """Return the (4 * frames, 4) matrix that maps the result of `compute_frames` to the transform of `link`.

        `link_poses`, from `RobotModel.compute_link_poses`, sets the joints that are not in this chain.
        """
        weights, frame_index = np.zeros((len(self.frames), 4, 4)), self.get_frame_index(link)
        frame_pose = link_poses[self.frames[frame_index]] @ self._alignments[frame_index]
        weights[frame_index] = np.linalg.solve(frame_pose, link_poses[link])
        return weights.reshape(-1, 4)


def _compute_axis_alignment(joint: ModelJoint) -> Array:
    """Return a (4, 4) rotation whose z column is the axis of `joint` in the frame of its child link."""
    generator = np.linalg.solve(joint.terms[0] + joint.terms[1], joint.terms[2])  # of the motion at zero
    z_axis = generator[:3, 3] if joint.is_prismatic else generator[[2, 0, 1], [1, 2, 0]]
    x_axis = np.eye(3)[np.abs(z_axis).argmin()]
    x_axis = x_axis - (x_axis @ z_axis) * z_axis
    x_axis /= np.linalg.norm(x_axis)
    alignment = np.eye(4)
    alignment[:3, :3] = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis])
    return alignment


@cache
def _get_difference_offsets(joint_count: int, step: float) -> Array:
    return step * np.eye(joint_count + 1, joint_count, -1)


def compute_finite_differences(
    batch_function: Callable[[Array], Array], position: Vector | Array, step: float = DIFFERENCE_STEP
) -> tuple[Array, Array]:
    """Return the value of `batch_function` at `position` [rad], and its (joints, ...) forward-difference derivatives.

    `batch_function` maps (poses, joints) to (poses, ...), and is called once.
    """
    values = batch_function(_get_difference_offsets(len(position), step) + position)
    return values[0], (values[1:] - values[0]) / step


def compute_jacobian(forward: Callable[[Array], Array], position: Vector | Array) -> tuple[Array, Array]:
    """Return the value of `forward`, which maps one pose to a vector, and its (outputs, joints) Jacobian."""
    value, derivatives = compute_finite_differences(lambda poses: np.array(list(map(forward, poses))), position)
    return value, np.ascontiguousarray(derivatives.T)


def compute_damped_step(jacobian: Array, error: Vector | Array, damping: float) -> Array:
    """Return the damped least-squares joint step [rad] for `error`: J^T (J J^T + damping I)^-1 error."""
    jacobian_transpose = np.ascontiguousarray(jacobian.T)
    return jacobian_transpose @ np.linalg.solve(
        jacobian_transpose.T @ jacobian_transpose + damping * np.eye(len(jacobian)), error
    )


class UpdateRule(Protocol):
    """One iteration of inverse kinematics."""

    def compute_next_position(self, position: Array, jacobian: Array, error: Array) -> Array: ...


@dataclass(frozen=True)
class DampedLeastSquares:
    """A Levenberg-Marquardt update within the joint limits `lower` and `upper` [rad]."""

    lower: Array
    upper: Array
    min_damping: float = 1e-5
    error_damping: float = 0.1  # factor on the squared error, which is added to `min_damping`

    def compute_next_position(self, position: Array, jacobian: Array, error: Array) -> Array:
        damping = float(self.min_damping + self.error_damping * error @ error)
        step = compute_damped_step(jacobian, error, damping)
        # Solve again without the joints that the first step would push into a limit that they have reached.
        is_saturated = np.where(step > 0, position >= self.upper, position <= self.lower)
        step = compute_damped_step(np.where(is_saturated, 0.0, jacobian), error, damping)
        return np.clip(position + step, self.lower, self.upper)


@dataclass(frozen=True)
class NearestSolution:
    """A pseudoinverse update that resolves redundancy toward `reference` [rad]. It ignores the joint limits."""

    reference: Array
    singular_value_cutoff: float = 1e-3  # relative to the largest singular value

    def compute_next_position(self, position: Array, jacobian: Array, error: Array) -> Array:
        pseudoinverse = np.linalg.pinv(jacobian, self.singular_value_cutoff)
        return self.reference + pseudoinverse @ (error + jacobian @ (position - self.reference))


def solve_inverse_kinematics(
    forward: Callable[[Array], Array],
    target: Array,
    initial_position: Array,
    update_rule: UpdateRule,
    *,
    max_iterations: int,
    step_tolerance: float = 0.0,
) -> Array:
    """Return joint angles [rad] at which `forward` approaches `target`. The caller must check the remaining error.

    The iteration ends after `max_iterations`, or once every joint moves by less than `step_tolerance` [rad].
    """
    position = initial_position
    for _ in range(max_iterations):
        value, jacobian = compute_jacobian(forward, position)
        position, previous_position = update_rule.compute_next_position(position, jacobian, target - value), position
        if np.abs(position - previous_position).max() < step_tolerance:
            break
    return position
