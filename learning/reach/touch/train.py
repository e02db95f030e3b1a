"""The training of stage 3. In each round, worker 0 learns from earlier episodes while the others collect new ones.

The learning rates and the exploration noise decay until the final step, which is set once the policy has learned.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch

from learning.common.worker_pool import WorkerPool, split_range
from learning.reach.checkpoint import EpisodeRecord
from learning.reach.context import TrainingContext
from learning.reach.fixation.policy import FixationPolicy
from learning.reach.handeye.model import HandEyeModel
from learning.reach.touch.collector import ROBOT_COUNT, Episode, EpisodeCollector, EpisodeKind, ExplorationNoise
from learning.reach.touch.dynamics_model import DynamicsModel
from learning.reach.touch.jacobian_controller import JacobianController
from learning.reach.touch.learner import TouchLearner
from learning.reach.touch.policy import HandEyeEncoder, JointAngleEncoder, ReachPolicy
from learning.reach.touch.reward import PAPER_REWARDS, ShapedReward

STEPS_PER_ROUND = 250
MAX_COLLECTOR_COUNT = 5  # Each collector batches the forward passes of at least two robots.
# The updates per round, which take about as long as one worker needs to collect the round.
MODEL_UPDATES = 24
POLICY_UPDATES = 8
PAPER_POLICY_UPDATES = 6  # in the longer runs that compare the paper's rewards
MODEL_LEARNING_RATE = 3e-3
POLICY_LEARNING_RATE = 2e-3
INITIAL_ACTION_NOISE = 0.25
FINAL_ACTION_NOISE = 0.1
JOINT_OFFSET_NOISE = 0.12  # [rad] at a success rate of zero, in a training without the Jacobian controller
PROBE_OFFSET_NOISE = 0.14  # gaze distance
INITIAL_PENALTY_SCALE = 0.3
PENALTY_RAMP_STEPS = 14_000  # The penalty scale reaches 1 after approximately this many steps.
UNGUIDED_PENALTY_RAMP_STEPS = 25_000
MIN_PENALTY_FACTOR = 0.3  # Multiplies the penalty scale while the success rate is low.
FULL_PENALTY_SUCCESS_RATE = 0.6  # From this success rate on, a guided training has the full penalty scale.
BEHAVIOR_CLONING_STEPS = 8000  # The weight of the Jacobian controller's actions decays to zero over these steps.
SUCCESS_SMOOTHING = 0.003  # The paper's coefficient for the exponential moving average of the success rate.
# The policy has learned once this fraction of the last episodes succeeded, under the full penalties.
LEARNED_SUCCESS_RATE = 0.9
LEARNED_EPISODE_COUNT = 100
ANNEALING_STEPS = 30_000  # The training then continues for this many steps.

_collector: EpisodeCollector  # It exists in each collecting worker, where its simulators persist between rounds.


class TouchTrainer:
    """Trains a new reach policy on top of `fixation_policy` and `handeye_model`, neither of which changes.

    With `unguided_reward`, it has that reward and no Jacobian controller, behavior cloning, probes or approach funnel.
    """

    def __init__(
        self,
        context: TrainingContext,
        fixation_policy: FixationPolicy,
        handeye_model: HandEyeModel,
        unguided_reward: ShapedReward | None = None,
    ) -> None:
        self._context = context
        self._fixation_policy = fixation_policy
        self._handeye_model = handeye_model.requires_grad_(False)
        arm, config = context.rig.arm, context.config
        context.seed_generators("actor")
        encoder = JointAngleEncoder(arm, context.head) if config.reward_name else HandEyeEncoder(handeye_model)
        self.reach_policy = ReachPolicy(encoder)
        self.dynamics_model = DynamicsModel(arm, encoder, config.touch_steps)
        plain_reward = PAPER_REWARDS[config.reward_name] if config.reward_name else unguided_reward
        self.learner = TouchLearner(self.reach_policy, self.dynamics_model, plain_reward)
        self._has_guidance = plain_reward is None
        self.step_count = 0
        self.learned_step_count: int | None = None  # `step_count` when the policy first met LEARNED_SUCCESS_RATE
        self.episodes: list[EpisodeRecord] = []  # regular episodes only

    @property
    def final_step_count(self) -> int:
        """The step count at which the training ends: `touch_steps`, or fewer once the policy has learned."""
        max_step_count = self._context.config.touch_steps
        return min(max_step_count, (self.learned_step_count or max_step_count) + ANNEALING_STEPS)

    def run_rounds(self, workers: WorkerPool, device: str = "cpu") -> Iterator[str]:
        """Train until `final_step_count`, and yield a status text after each round.

        The updates run on the torch device `device`. The simulators always run on the CPU.
        """
        context, policy = self._context, self.reach_policy
        collector_workers = range(1, workers.worker_count)[:MAX_COLLECTOR_COUNT] or range(1)
        create_collector = partial(
            _create_collector, context, self._fixation_policy, self._handeye_model, policy, self.step_count
        )
        pending_collectors = [
            workers.submit_job(partial(create_collector, robot_indices), worker_index)
            for worker_index, robot_indices in zip(collector_workers, split_range(ROBOT_COUNT, len(collector_workers)))
        ]
        if isinstance(policy.feature_encoder, HandEyeEncoder) and not self.step_count:
            policy.feature_encoder.table_surface.fit_to_fixations(context, workers, self._fixation_policy)
        for wait_for_collector in pending_collectors:
            wait_for_collector()
        context.seed_generators("touch", self.step_count)
        self.learner.to(device)
        for optimizer in self.learner.optimizers:
            optimizer.load_state_dict(optimizer.state_dict())  # This moves a resumed state to its parameters' device.
        # A device context creates new tensors on that device. It slows down every operation, so the CPU omits it.
        device_context = nullcontext() if device == "cpu" else torch.device(device)
        with device_context:
            expert_policy = JacobianController(self._handeye_model) if self._has_guidance else None
        while self.step_count < self.final_step_count:
            progress = self.step_count / self.final_step_count
            is_guided = self._has_guidance and self.step_count < context.config.guided_steps
            noise = self._compute_exploration_noise(progress, is_guided)
            # Arrays are much faster to pickle than tensors.
            policy_state = {key: tensor.numpy(force=True) for key, tensor in policy.state_dict().items()}
            collect_round = partial(_collect_round, policy_state, noise, is_guided)
            pending_rounds = [workers.submit_job(collect_round, worker_index) for worker_index in collector_workers]
            with device_context:
                self._run_updates(progress, expert_policy)
            episodes = [episode for wait_for_episodes in pending_rounds for episode in wait_for_episodes()]
            with device_context:
                self._record_round(episodes)
            yield f"{self.step_count:,} steps, {self._compute_success_rate(100):.0%} touch"
        self.learner.cpu()

    def _record_round(self, episodes: list[Episode]) -> None:
        """Store the `episodes` that ended in a round, and set `learned_step_count` once the policy has learned."""
        self.step_count += STEPS_PER_ROUND
        for episode in episodes:
            self.learner.add_episode(episode)
            if episode.kind is EpisodeKind.REGULAR:
                self.episodes.append((self.step_count, episode.is_success, episode.has_contact))
        # The paper's rewards are compared at equal step counts, so an unguided training never ends early.
        can_end_early = self._has_guidance and self.step_count >= PENALTY_RAMP_STEPS
        if can_end_early and self._compute_success_rate(LEARNED_EPISODE_COUNT) >= LEARNED_SUCCESS_RATE:
            self.learned_step_count = self.learned_step_count or self.step_count

    def _compute_exploration_noise(self, progress: float, is_guided: bool) -> ExplorationNoise:
        action_noise = INITIAL_ACTION_NOISE + (FINAL_ACTION_NOISE - INITIAL_ACTION_NOISE) * progress
        statistics = self.learner.contact_statistics
        if statistics is None:
            return ExplorationNoise(action_noise, JOINT_OFFSET_NOISE * (1 - self._compute_success_rate(100)) ** 2, 0.0)
        probe_offset = 0.0 if is_guided else PROBE_OFFSET_NOISE * float(statistics.compute_distance_scale())
        return ExplorationNoise(action_noise, 0.0, probe_offset)

    def _compute_success_rate(self, episode_count: int) -> float:
        """Return the success rate of the last `episode_count` episodes, or 0 before the first one."""
        return float(np.mean([is_success for _, is_success, _ in self.episodes[-episode_count:]] or [False]))

    def _run_updates(self, progress: float, expert_policy: JacobianController | None) -> None:
        if not self.dynamics_model.transitions.row_count:
            return
        rate_decay = min(1.0, 1.5 * (1 - progress))
        ramp_steps = PENALTY_RAMP_STEPS if self._has_guidance else UNGUIDED_PENALTY_RAMP_STEPS
        penalty_scale = min(1.0, INITIAL_PENALTY_SCALE + (self.step_count / ramp_steps) ** 2)
        # A policy that has stopped approaching the ball because of the penalties would never collect a success again.
        relative_success = self._compute_success_rate(30) / (FULL_PENALTY_SUCCESS_RATE if self._has_guidance else 1.0)
        penalty_scale *= min(1.0, max(relative_success**2, MIN_PENALTY_FACTOR))
        behavior_cloning_weight = 1 - self.step_count / BEHAVIOR_CLONING_STEPS
        self.dynamics_model.update_networks(MODEL_UPDATES, MODEL_LEARNING_RATE * rate_decay)
        for _ in range(PAPER_POLICY_UPDATES if self._context.config.reward_name else POLICY_UPDATES):
            self.learner.update_policy(
                POLICY_LEARNING_RATE * rate_decay, penalty_scale, expert_policy, behavior_cloning_weight
            )


def _create_collector(
    context: TrainingContext,
    fixation_policy: FixationPolicy,
    handeye_model: HandEyeModel,
    reach_policy: ReachPolicy,
    first_step: int,
    robot_indices: range,
) -> None:
    global _collector
    _collector = EpisodeCollector(context, fixation_policy, handeye_model, reach_policy, first_step, robot_indices)


def _collect_round(policy_state: dict[str, np.ndarray], noise: ExplorationNoise, is_guided: bool) -> list[Episode]:
    _collector.reach_policy.load_state_dict({key: torch.from_numpy(array) for key, array in policy_state.items()})
    return _collector.collect_episodes(STEPS_PER_ROUND // ROBOT_COUNT, noise, is_guided=is_guided)


def smooth_successes(successes: Sequence[bool]) -> list[float]:
    """Return the exponential moving average of `successes`, starting from zero."""
    average, averages = 0.0, []
    for is_success in successes:
        average += SUCCESS_SMOOTHING * (is_success - average)
        averages.append(average)
    return averages


def compute_learning_speed(episodes: list[EpisodeRecord]) -> dict[str, int | None]:
    """Return the paper's two measures, each of which is None if it was not reached.

    N1 is the number of episodes up to the first success. N90 is the number of steps after which the smoothed success
    rate stays above 90%.
    """
    successes = [is_success for _, is_success, _ in episodes]
    n90_index = 1 + max((index for index, rate in enumerate(smooth_successes(successes)) if rate < 0.9), default=-1)
    return {
        "n1_episodes": successes.index(True) + 1 if any(successes) else None,
        "n90_steps": episodes[n90_index][0] if n90_index < len(episodes) else None,
    }
