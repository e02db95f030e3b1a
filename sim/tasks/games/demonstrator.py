"""A scripted substitute for kinesthetic teaching. It knows the arm and the games, and has human-like errors.

Learners get only what a recording would contain: times and joint readings.
"""

import math
from typing import NamedTuple

import numpy as np

from hal.kinematics import KinematicChain, NearestSolution, compute_finite_differences
from hal.rig import Rig
from hal.urdf import parse_model
from hal.values import Array
from sim.tasks.games import tennis, throwing
from sim.tasks.games.game import RACKET_RESTITUTION

SAMPLE_RATE = 100  # [Hz] of a demonstration
ENCODER_NOISE = 1e-4  # [rad] standard deviation
NORMAL_WEIGHT = 0.3  # [m] scales the tool's unit normal against its position in inverse kinematics
Z_AXIS = np.array([0.0, 0.0, 1.0])
SWING_DURATION = 1.8  # [s]
SWING_START = np.array([0.72, 0.0, 0.6])  # [m]
# [m] weights of evenly spaced Gaussian basis functions for the cup's x and z offsets from SWING_START. The path swings
# the ball up on the far side of the cup.
SWING_WEIGHTS = np.array(
    [
        [0.332, 0.172, 0.003, 0.325, 0.002, -0.021, -0.256, 0.2, 0.064, -0.027, 0.48, -0.509],
        [-0.017, -0.587, -0.666, -0.066, 0.18, 0.038, 0.214, -0.122, -0.044, -0.018, -0.199, -0.009],
    ]
)
TENNIS_READY_POSE = np.array([0.0, 0.55, 0.0, 1.85, 0.0, 0.6, 0.0])  # [rad]


class Demonstration(NamedTuple):
    times: Array  # [s] from zero
    positions: Array  # [rad] of the arm's joints
    release_time: float = 0.0  # [s] at which the grip opens


def _compute_minimum_jerk_stroke(start: Array, goal: Array, velocity: Array, duration: float) -> tuple[Array, Array]:
    """Return the times [s] and positions of the minimum-jerk path from rest at `start` to `goal` at `velocity`."""
    phase = np.linspace(0, 1, round(duration * 5 * SAMPLE_RATE))[:, None]
    distance, end_slope = goal - start, velocity * duration
    higher_terms = 7 * end_slope - 15 * distance + phase * (6 * distance - 3 * end_slope)
    return phase[:, 0] * duration, start + phase**3 * (10 * distance - 4 * end_slope + phase * higher_terms)


def _solve_return_velocity(position: Array, flight_time: float = 0.7) -> Array:
    """Return the velocity [m/s] that takes a ball from `position` [m] to the far half's center in `flight_time` [s]."""
    velocity = (tennis.FAR_HALF_CENTER - position) / flight_time + Z_AXIS * tennis.GRAVITY * flight_time / 2
    start = position + 10 * Z_AXIS  # 10 m higher, so that the ball cannot bounce
    for _ in range(6):
        state: tennis.BallState = (*start.tolist(), *velocity.tolist())
        for _ in range(round(flight_time / tennis.INTEGRATION_STEP)):
            state = tennis.step_ball(state, tennis.INTEGRATION_STEP)[0]
        velocity = velocity + (tennis.FAR_HALF_CENTER + 10 * Z_AXIS - state[:3]) / flight_time
    return velocity


class ScriptedDemonstrator:
    ready_pose = TENNIS_READY_POSE

    def __init__(self, rig: Rig, rng: np.random.Generator) -> None:
        self._rig, self._rng, model = rig, rng, parse_model(rig.model)
        self._chain = KinematicChain(model, rig.arm.names)
        tool_weights = self._chain.compute_link_weights(rig.safety.tool, model.compute_link_poses({}))
        self._tool_vector_weights = np.c_[tool_weights[:, 3], -NORMAL_WEIGHT * tool_weights[:, 0]]

    def demonstrate_paddling(self) -> Demonstration:
        """Return ten seconds of paddling, whose phase, amplitude and center all drift."""
        times, period = np.arange(0, 10, 1 / SAMPLE_RATE), self._rng.uniform(0.36, 0.38)
        warped_times = times + self._sample_tremor(times, 0.008, 1)[:, 0]
        amplitude = 0.035 * (1 + self._sample_tremor(times, 0.1, 1)[:, 0])
        heights = amplitude * np.sin(math.tau * warped_times / period)
        path = np.array([0.7, 0.0, 0.6]) + self._sample_tremor(times, 0.005, 3) + heights[:, None] * Z_AXIS
        positions = self._solve_joint_path(path, self._sample_tremor(times, 0.015, 2))
        return self._add_encoder_noise(times, positions, release_time=1.7 * period)

    def demonstrate_cup_swing(self) -> Demonstration:
        """Return one attempt at ball-in-a-cup, which starts and ends at rest."""
        times = np.arange(0, SWING_DURATION + 0.005, 1 / SAMPLE_RATE)
        phase, basis_count = times / SWING_DURATION, SWING_WEIGHTS.shape[1]
        basis = np.exp(-0.5 * np.subtract.outer(phase * (basis_count - 1), np.arange(basis_count)) ** 2)
        envelope = np.sin(math.pi * phase)[:, None] ** 3
        x, z = SWING_WEIGHTS @ basis.T
        path = SWING_START + envelope * (np.stack([x, 0 * z, z], axis=1) + self._sample_tremor(times, 0.008, 3))
        positions = self._solve_joint_path(path, envelope * self._sample_tremor(times, 0.02, 2))
        return self._add_encoder_noise(times, positions)

    def demonstrate_throw(self) -> Demonstration:
        """Return a throw at the bull, up to the release. Its error is about 2 degrees in direction and 4% in speed."""
        start = np.array([0.0, -0.35, 0.0, -0.1, 0.0, -0.5, 0.0])
        goal = np.array([0.0, -0.25, 0.0, -0.05, 0.0, -0.15, 0.0])
        joint_velocity = np.array([0.0, 2.4, 0.0, 4.0, 0.0, 4.0, 0.0])
        tool_vector, jacobian = self._linearize_tool_vector(goal)
        position, velocity = tool_vector[:3], jacobian[:3] @ joint_velocity
        distance, rise = throwing.WALL_X - position[0], throwing.BOARD_CENTER[1] - position[2]
        scale = distance / velocity[0] * math.sqrt(9.81 / 2 / (distance * velocity[2] / velocity[0] - rise))
        goal[0] += self._rng.choice([-1, 1]) * self._rng.uniform(0.02, 0.05)
        scale *= 1 + self._rng.choice([-1, 1]) * self._rng.uniform(0.025, 0.05)
        times, positions = _compute_minimum_jerk_stroke(start, goal, scale * joint_velocity, 0.5)
        tremor = np.sin(math.pi * times / times[-1])[:, None] ** 3 * self._sample_tremor(times, 0.01, len(start))
        return self._add_encoder_noise(times, positions + tremor, release_time=times[-1])

    def demonstrate_strike(self, launch_state: tennis.BallState, elapsed_time: float) -> Demonstration:
        """Return a stroke from `elapsed_time` [s] after the launch until the hit. Like a beginner's, it is too fast."""
        rng, (crossing_time, state) = self._rng, tennis.predict_crossing(launch_state)
        position, incoming_velocity = np.array(state[:3]), np.array(state[3:])
        outgoing_velocity = _solve_return_velocity(position)
        normal = (outgoing_velocity - incoming_velocity) / np.linalg.norm(outgoing_velocity - incoming_velocity)
        speed = (outgoing_velocity + RACKET_RESTITUTION * incoming_velocity) @ normal / (1 + RACKET_RESTITUTION)
        goal = self._solve_inverse_kinematics(
            position - 0.02 * normal + rng.normal(0, 0.025, 3), normal + rng.normal(0, 0.05, 3), TENNIS_READY_POSE
        )
        # The low weight on orientation lets the racket rotate slightly during the stroke.
        jacobian = np.diag([1, 1, 1, 0.2, 0.2, 0.2]) @ self._linearize_tool_vector(goal)[1]
        joint_velocity = np.linalg.solve(jacobian.T @ jacobian + 0.002 * np.eye(len(goal)), jacobian[:3].T @ normal)
        joint_velocity *= speed * rng.normal(1.45, 0.12) / (jacobian[:3] @ joint_velocity @ normal)
        duration = crossing_time - elapsed_time + rng.normal(0, 0.01)
        times, positions = _compute_minimum_jerk_stroke(TENNIS_READY_POSE, goal, joint_velocity, duration)
        tremor = np.sin(math.pi * times / times[-1])[:, None] ** 3 * self._sample_tremor(times, 0.03, len(goal))
        return self._add_encoder_noise(times, positions + tremor)

    def _linearize_tool_vector(self, arm_pose: Array) -> tuple[Array, Array]:
        """Return the tool's position [m] followed by its normal times NORMAL_WEIGHT, and their (6, joints) Jacobian."""
        tool_vector, derivatives = compute_finite_differences(
            lambda poses: self._chain.compute_points(poses, self._tool_vector_weights).mT.reshape(-1, 6), arm_pose
        )
        return tool_vector, derivatives.T

    def _solve_inverse_kinematics(
        self,
        position: Array,
        normal: Array,
        rest_pose: Array,
        initial_guess: Array | None = None,
        iteration_count: int = 12,
    ) -> Array:
        """Return the arm pose [rad] closest to `rest_pose` that gives the tool this `position` [m] and `normal`."""
        target = np.r_[position, NORMAL_WEIGHT * normal / np.linalg.norm(normal)]
        pose, update_rule = rest_pose if initial_guess is None else initial_guess, NearestSolution(rest_pose)
        for _ in range(iteration_count):
            tool_vector, jacobian = self._linearize_tool_vector(pose)
            pose = update_rule.compute_next_position(pose, jacobian, target - tool_vector)
        return pose

    def _solve_joint_path(self, path: Array, tilts: Array) -> Array:
        """Return the arm poses [rad] that move the tool along `path` [m], facing up but for the (x, y) `tilts`."""
        normals = Z_AXIS + np.pad(tilts, ((0, 0), (0, 1)))
        rest_pose = self._solve_inverse_kinematics(path[0], Z_AXIS, np.array(self._rig.arm.home))
        poses = [rest_pose]
        for position, normal in zip(path, normals):
            poses.append(self._solve_inverse_kinematics(position, normal, rest_pose, poses[-1], iteration_count=2))
        return np.array(poses[1:])

    def _sample_tremor(self, times: Array, amplitude: float, column_count: int) -> Array:
        """Return smooth noise between 0.3 and 2 Hz, of shape (len(times), column_count) and RMS near `amplitude`."""
        frequencies, phases = self._rng.uniform(0.3, 2.0, (2, 6, 1, column_count)) * [[[[math.tau]]], [[[100.0]]]]
        return amplitude / math.sqrt(3) * np.sin(frequencies * times[:, None] + phases).sum(axis=0)

    def _add_encoder_noise(self, times: Array, positions: Array, release_time: float = 0.0) -> Demonstration:
        return Demonstration(times, positions + self._rng.normal(0, ENCODER_NOISE, positions.shape), release_time)
