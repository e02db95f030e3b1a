"""Collects episodes from several simulated robots at once, with one batched forward pass of the policy per step."""

from collections import deque
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import torch

from learning.common.networks import to_float_tensor
from learning.reach.context import TrainingContext
from learning.reach.fixation.policy import FixationPolicy
from learning.reach.handeye.model import HandEyeModel
from learning.reach.touch.jacobian_controller import JacobianController
from learning.reach.touch.policy import ReachPolicy
from learning.reach.touch.reward import compute_shaping_distances
from learning.reach.touch.task import MAX_JOINT_CHANGE, StepOutcome, TouchObservation, TouchTask

ROBOT_COUNT = 10
EPISODES_PER_FIXATION = 10  # Model rollouts combine every start pose with every gaze, so few ball positions suffice.
# The first robots do motor babbling: short random moves, which meet the table and the arm's own links from many sides.
BABBLING_ROBOT_COUNT = 1
BABBLING_STEPS = 20
# The next robot probes the edges of the palm pad: it starts near home, and its gaze input is offset from the object.
PROBE_ROBOT_INDEX = BABBLING_ROBOT_COUNT
PROBE_SPREAD = 0.25  # as a fraction of the start range
PROBE_STEPS = 45
# The last percent of failures comes from rare start poses, so start poses that caused a problem are repeated.
RETRY_PROBABILITY = 0.2
MAX_RETRY_SEEDS = 100
# Each robot's noise multiplier. Some have almost none, so the data includes states where the noiseless policy stalls.
NOISE_SCALES = np.r_[np.ones(BABBLING_ROBOT_COUNT), np.linspace(0.0, 1.5, ROBOT_COUNT - BABBLING_ROBOT_COUNT)][:, None]
MAX_EPISODE_NOISE = 1.5  # Bounds the noise that is sampled once per episode. As an action, it often saturates.
NOISE_CORRELATION = 0.6  # Noise that is correlated over a few steps is not filtered out by the acceleration limit.

# The columns of `Episode.outcomes`, in the order of StepOutcome's fields.
SUCCESS_COLUMN, CONTACT_COLUMN, REJECTION_COLUMN, FREE_MOTION_COLUMN = range(4)


class EpisodeKind(Enum):
    """The purpose of an episode. Only REGULAR episodes count in the success rate."""

    REGULAR = auto()  # An attempt at the task from a new start pose.
    RETRY = auto()
    BABBLING = auto()
    PROBE = auto()


class ExplorationNoise(NamedTuple):
    """Noise amplitudes. The policy corrects action noise within centimeters; the other two persist for an episode."""

    action: float  # as a fraction of the maximum action
    joint_offset: float  # [rad] added to the observed arm angles
    probe_offset: float  # The gaze distance added to a probe's gaze input. Zero disables probes.


class Episode(NamedTuple):
    """One episode. The first three arrays have one row more than there are steps."""

    arm_angles: np.ndarray  # [rad]
    velocities: np.ndarray  # [rad/s], as commanded
    head_angles: np.ndarray  # [rad], as commanded
    actions: np.ndarray  # in [-1, 1]
    outcomes: np.ndarray  # one column for each field of StepOutcome
    distances: np.ndarray  # The shaping distance after each step, or zeros.
    kind: EpisodeKind

    @property
    def is_success(self) -> bool:
        return bool(self.outcomes[-1, SUCCESS_COLUMN])

    @property
    def has_contact(self) -> bool:
        """Whether any step had a contact other than the palm's."""
        return bool(self.outcomes[:, CONTACT_COLUMN].any())


class _Step(NamedTuple):
    observation: TouchObservation
    action: np.ndarray
    outcome: StepOutcome


class EpisodeCollector:
    """Runs `reach_policy` on the robots `robot_indices`, out of ROBOT_COUNT.

    `first_step` selects the random stream of a resumed training.
    """

    def __init__(
        self,
        context: TrainingContext,
        fixation_policy: FixationPolicy,
        handeye_model: HandEyeModel,
        reach_policy: ReachPolicy,
        first_step: int,
        robot_indices: range,
    ) -> None:
        self.reach_policy = reach_policy
        self._handeye_model = handeye_model
        self._jacobian_controller = JacobianController(handeye_model)
        self._reward_name = context.config.reward_name
        self._rng = context.seed_generators("explore", first_step, robot_indices.start)
        self._robot_indices = robot_indices
        self._noise_scales = NOISE_SCALES[robot_indices]
        self._tasks = [
            TouchTask(context.create_robot(), fixation_policy, self._rng, EPISODES_PER_FIXATION) for _ in robot_indices
        ]
        robot_count = len(robot_indices)
        action_shape = (robot_count, reach_policy.feature_encoder.joint_count)
        self._episode_noise = np.zeros(action_shape)
        self._action_noise = np.zeros(action_shape)
        self._retry_seeds: deque[int] = deque(maxlen=MAX_RETRY_SEEDS)
        self._pose_seeds = [0] * robot_count
        self._episode_kinds = [EpisodeKind.REGULAR] * robot_count
        self._probes_enabled = False
        self._trajectories: list[list[_Step]] = [[] for _ in self._tasks]
        self._observations = [self._start_episode(robot_index) for robot_index in range(robot_count)]

    @torch.inference_mode()
    def collect_episodes(self, step_count: int, noise: ExplorationNoise, *, is_guided: bool) -> list[Episode]:
        """Run `step_count` steps of each robot, and return the episodes that ended.

        The others continue in the next call. With `is_guided`, the Jacobian controller acts instead of the policy.
        """
        self._probes_enabled = noise.probe_offset > 0
        episodes = []
        for _ in range(step_count):
            actions = self._sample_actions(noise, is_guided=is_guided)
            for robot_index, (task, action, trajectory) in enumerate(zip(self._tasks, actions, self._trajectories)):
                observation, outcome = task.step((MAX_JOINT_CHANGE * action).tolist())
                trajectory.append(_Step(self._observations[robot_index], action, outcome))
                if _is_episode_over(self._episode_kinds[robot_index], len(trajectory), outcome):
                    episodes.append(self._finish_episode(robot_index, observation))
                    observation = self._start_episode(robot_index)
                self._observations[robot_index] = observation
        return episodes

    def _sample_actions(self, noise: ExplorationNoise, *, is_guided: bool) -> np.ndarray:
        """Return one noisy action in [-1, 1] for each robot."""
        arm_angles, velocities, head_angles = map(torch.from_numpy, _stack_observations(self._observations))
        arm_angles = arm_angles + to_float_tensor(noise.joint_offset * self._noise_scales * self._episode_noise)
        if EpisodeKind.PROBE in self._episode_kinds:
            probe_index = self._episode_kinds.index(EpisodeKind.PROBE)
            probe_noise = np.resize(self._episode_noise[probe_index], 3)
            gaze_offset = to_float_tensor(noise.probe_offset * probe_noise / MAX_EPISODE_NOISE)
            head_angles[probe_index] += gaze_offset @ self._handeye_model.whitening.inverse()
        if is_guided:
            actions = self._jacobian_controller(arm_angles, head_angles).numpy()
        else:
            actions = (self.reach_policy(arm_angles, velocities, head_angles) / MAX_JOINT_CHANGE).numpy()
        is_babbling = [kind is EpisodeKind.BABBLING for kind in self._episode_kinds]
        actions[is_babbling] = self._episode_noise[is_babbling]
        white_noise = self._rng.normal(size=self._action_noise.shape)
        self._action_noise = NOISE_CORRELATION * self._action_noise + (1 - NOISE_CORRELATION**2) ** 0.5 * white_noise
        return np.clip(actions + noise.action * self._noise_scales * self._action_noise, -1, 1).astype(np.float32)

    def _select_episode_kind(self, robot_index: int) -> EpisodeKind:
        if robot_index < BABBLING_ROBOT_COUNT:
            return EpisodeKind.BABBLING
        if robot_index == PROBE_ROBOT_INDEX and self._probes_enabled:
            return EpisodeKind.PROBE
        if self._retry_seeds and self._rng.random() < RETRY_PROBABILITY:
            return EpisodeKind.RETRY
        return EpisodeKind.REGULAR

    def _start_episode(self, robot_index: int) -> TouchObservation:
        kind = self._select_episode_kind(self._robot_indices[robot_index])
        pose_seed = self._retry_seeds.popleft() if kind is EpisodeKind.RETRY else int(self._rng.integers(2**63))
        self._episode_kinds[robot_index], self._pose_seeds[robot_index] = kind, pose_seed
        joint_count = self._episode_noise.shape[1]
        self._episode_noise[robot_index] = self._rng.uniform(-MAX_EPISODE_NOISE, MAX_EPISODE_NOISE, joint_count)
        return self._tasks[robot_index].reset(pose_seed, spread=PROBE_SPREAD if kind is EpisodeKind.PROBE else 1.0)

    def _finish_episode(self, robot_index: int, final_observation: TouchObservation) -> Episode:
        observations, actions, outcomes = zip(*self._trajectories[robot_index])
        self._trajectories[robot_index].clear()
        kind = self._episode_kinds[robot_index]
        needs_retry = any(outcome.has_contact or outcome.is_rejected or outcome.is_truncated for outcome in outcomes)
        if needs_retry and kind in (EpisodeKind.REGULAR, EpisodeKind.RETRY):
            self._retry_seeds.append(self._pose_seeds[robot_index])
        arm_angles, velocities, head_angles = _stack_observations([*observations, final_observation])
        distances = compute_shaping_distances(
            self._reward_name, self._tasks[robot_index].robot, self._handeye_model, arm_angles[1:], head_angles[1:]
        )
        outcome_rows = np.array(outcomes, np.float32)
        return Episode(arm_angles, velocities, head_angles, np.array(actions), outcome_rows, distances, kind)


def _is_episode_over(kind: EpisodeKind, step_count: int, outcome: StepOutcome) -> bool:
    ends_babbling = kind is EpisodeKind.BABBLING and (step_count == BABBLING_STEPS or outcome.is_rejected)
    ends_probe = kind is EpisodeKind.PROBE and (step_count == PROBE_STEPS or outcome.has_contact)
    return outcome.is_success or outcome.is_truncated or ends_babbling or ends_probe


def _stack_observations(observations: list[TouchObservation]) -> list[np.ndarray]:
    """Return one array for each signal, with one row for each of `observations`."""
    return [np.concatenate(signal) for signal in zip(*observations)]
