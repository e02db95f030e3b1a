"""Actor-critic learning on short rollouts through the learned dynamics model.

One action changes the return of a reach very little, so a state-action critic learns its effect slowly. The model gives
that effect as an analytic gradient, and lets the policy train from far more start poses than the robot has visited.
"""

import copy
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from learning.common.networks import build_mlp
from learning.reach.touch.collector import Episode
from learning.reach.touch.contact_statistics import ContactStatistics
from learning.reach.touch.dynamics_model import DynamicsModel
from learning.reach.touch.jacobian_controller import JacobianController
from learning.reach.touch.policy import HandEyeEncoder, ReachPolicy
from learning.reach.touch.reward import Reward, ShapedReward
from learning.reach.touch.rollout_reward import (
    compute_plain_rollout_rewards,
    compute_rollout_rewards,
    compute_step_success_probability,
)

ROLLOUT_COUNT = 128
HORIZON = 8  # steps of one rollout
MAX_EPISODE_STEPS = 100  # of a model episode, which consists of consecutive rollouts
CRITIC_STEP_STRIDE = 3  # Consecutive states are nearly equal, so the critic trains on only some steps.
MAX_LIMIT_EXCESS = 0.3  # [rad] beyond a joint limit, at which a model episode ends
DISCOUNT = 0.98
TD_LAMBDA = 0.9
TARGET_UPDATE_RATE = 0.1
ACTION_NOISE = 0.14  # Applied in every second rollout, so the policy learns to keep a margin from contacts.
SATURATION_COST = 5e-4  # Keeps the actor's logits out of the flat regions of tanh.
MAX_GRADIENT_RATIO = 6.0  # Each rollout's gradient norm is clipped to this multiple of the median.
# In this fraction of the model episodes, the object is lower than the ball by up to this gaze distance.
LOWER_OBJECT_FRACTION = 0.3
MAX_HEIGHT_OFFSET = 0.09


class _EpisodeState(NamedTuple):
    """The state of the model episodes between two rollouts, with one row for each episode."""

    arm_angles: Tensor
    velocity: Tensor
    head_angles: Tensor
    touch_probability: Tensor  # cumulative
    height_offset: Tensor


class _Rollout(NamedTuple):
    """HORIZON steps of all model episodes."""

    states: Tensor  # (1 + HORIZON, ROLLOUT_COUNT, size): the features and the velocity, from before the first step
    logits: list[Tensor]  # The actor's output in each step.
    arm_angles: list[Tensor]  # after each step
    final_velocity: Tensor


class TouchLearner(nn.Module):
    """Trains `reach_policy`. With `plain_reward`, the rollouts have that reward and no approach funnel."""

    _episode_steps: Tensor

    def __init__(self, reach_policy: ReachPolicy, dynamics_model: DynamicsModel, plain_reward: Reward | None) -> None:
        super().__init__()
        encoder = reach_policy.feature_encoder
        self.reach_policy = reach_policy
        self.dynamics_model = dynamics_model
        self.contact_statistics = None if plain_reward else ContactStatistics(cast(HandEyeEncoder, encoder))
        self.critic = build_mlp(encoder.feature_count + encoder.joint_count, 128, 128, 1, output_scale=0.1)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self._actor_optimizer = torch.optim.Adam(reach_policy.actor.parameters(), betas=(0.8, 0.98), fused=True)
        self._critic_optimizer = torch.optim.Adam(self.critic.parameters(), betas=(0.8, 0.98), fused=True)
        # Checkpoints store each optimizer under its index in this list.
        self.optimizers = [self._actor_optimizer, self._critic_optimizer, dynamics_model.optimizer]
        self._reward = plain_reward or ShapedReward()
        self._episode_state: _EpisodeState | None = None
        self.register_buffer("_episode_steps", torch.full((ROLLOUT_COUNT,), MAX_EPISODE_STEPS), persistent=False)

    @torch.no_grad()
    def add_episode(self, episode: Episode) -> None:
        """Store a real episode for the dynamics model and the contact statistics."""
        self.dynamics_model.add_episode(episode)
        if self.contact_statistics:
            self.contact_statistics.add_episode(episode)

    def update_policy(
        self,
        learning_rate: float,
        penalty_scale: float,
        expert_policy: JacobianController | None = None,
        behavior_cloning_weight: float = 0.0,
    ) -> None:
        """Take one optimizer step of the actor and one of the critic, on one batch of rollouts.

        `penalty_scale` multiplies the costs of contacts and rejections; at full scale from the start, the hand would
        never approach the ball. `behavior_cloning_weight` weights the actions of `expert_policy`, relative to the
        gradient norm of the median rollout.
        """
        start = self._reset_finished_episodes()
        is_noiseless = torch.arange(ROLLOUT_COUNT) % 2
        rollout = self._run_rollout(start, is_noiseless)
        touch_probability, rewards = self._compute_rewards(start, rollout, is_noiseless, penalty_scale)
        success = compute_step_success_probability(touch_probability)
        returns = self._compute_lambda_returns(rollout.states, rewards, success)
        survival_probabilities = torch.cat([torch.ones(1, ROLLOUT_COUNT), (1 - success.detach()).cumprod(0)])

        actor_loss = _compute_actor_loss(start, rollout, returns, expert_policy, behavior_cloning_weight)
        _step_with_clipping(self._actor_optimizer, actor_loss, learning_rate)
        steps = slice(0, HORIZON, CRITIC_STEP_STRIDE)
        values = self.critic(rollout.states[steps].detach())[..., 0]
        value_errors = F.smooth_l1_loss(values, returns[steps].detach(), reduction="none")
        critic_loss = (survival_probabilities[steps] * value_errors).mean()
        _step_with_clipping(self._critic_optimizer, critic_loss, 2 * learning_rate)
        with torch.no_grad():
            for target_parameter, parameter in zip(self.target_critic.parameters(), self.critic.parameters()):
                target_parameter.lerp_(parameter, TARGET_UPDATE_RATE)

        self._episode_state = start._replace(
            arm_angles=rollout.arm_angles[-1].detach(),
            velocity=rollout.final_velocity.detach(),
            touch_probability=touch_probability[-1, :, None].detach(),
        )
        # The predicted touch probability never reaches 1. Without the threshold, an episode would continue inside the
        # ball.
        has_ended = (torch.rand(ROLLOUT_COUNT) > survival_probabilities[-1]) | (touch_probability[-1] > 0.8)
        # The model has no data beyond the joint limits.
        lower_limits, upper_limits = self.dynamics_model.joint_limits
        final_angles = self._episode_state.arm_angles
        limit_excess = torch.maximum(lower_limits - final_angles, final_angles - upper_limits).amax(1)
        has_ended |= ~(limit_excess < MAX_LIMIT_EXCESS)
        self._episode_steps = torch.where(has_ended, MAX_EPISODE_STEPS, self._episode_steps + HORIZON)

    def _sample_start_state(self) -> _EpisodeState:
        """Return a mixture of states at rest, visited states, and states shortly before a touch.

        A state at rest takes each joint angle from a different real start pose.
        """
        model, joint_count = self.dynamics_model, self.reach_policy.feature_encoder.joint_count
        arm_angles, head_angles = model.initial_states.sample_batch(ROLLOUT_COUNT * joint_count)
        columns = [
            arm_angles.view(ROLLOUT_COUNT, joint_count, joint_count).diagonal(dim1=1, dim2=2),
            torch.zeros(ROLLOUT_COUNT, joint_count),
            head_angles[:ROLLOUT_COUNT],
        ]
        for buffer, probability in ((model.states, 0.4), (model.terminal_states, 0.25)):
            if buffer.row_count:
                is_selected = torch.rand(ROLLOUT_COUNT, 1) < probability
                columns = [torch.where(is_selected, *pair) for pair in zip(buffer.sample_batch(ROLLOUT_COUNT), columns)]
        height_offset = MAX_HEIGHT_OFFSET * torch.rand(ROLLOUT_COUNT, 1)
        height_offset = height_offset * (torch.rand(ROLLOUT_COUNT, 1) < LOWER_OBJECT_FRACTION)
        return _EpisodeState._make([*columns, torch.zeros(ROLLOUT_COUNT, 1), height_offset])

    def _reset_finished_episodes(self) -> _EpisodeState:
        """Return the current state, in which each finished episode is replaced by a new one."""
        new_state = self._sample_start_state()
        is_finished = self._episode_steps >= MAX_EPISODE_STEPS
        self._episode_steps[is_finished] = 0
        column_pairs = zip(new_state, self._episode_state or new_state)
        return _EpisodeState._make(torch.where(is_finished[:, None], *pair) for pair in column_pairs)

    def _run_rollout(self, start: _EpisodeState, is_noiseless: Tensor) -> _Rollout:
        encoder = self.reach_policy.feature_encoder
        arm_angles, velocity, head_angles = start.arm_angles, start.velocity, start.head_angles
        gaze = encoder.encode_gaze(head_angles)
        features = encoder.encode_arm(arm_angles, gaze)
        noise_scale = ACTION_NOISE * (1 - is_noiseless[:, None])
        initial_state = torch.cat([features, velocity], 1)
        logits, poses, velocities = [], [], []
        # No gradient flows through the policy's inputs, so one batched encoder pass afterwards provides all gradients.
        for step in range(HORIZON):
            if step:
                with torch.inference_mode():
                    features = encoder.encode_arm(arm_angles, gaze)
            logits.append(self.reach_policy.compute_logits(features, velocity.detach()))
            action = logits[-1].tanh() + noise_scale * torch.randn_like(arm_angles)
            arm_angles, velocity = self.dynamics_model.predict_motion(arm_angles, velocity, action)
            poses.append(arm_angles)
            velocities.append(velocity)
        later_features = encoder.encode_arm(torch.cat(poses), gaze.repeat(HORIZON, 1)).unflatten(0, (HORIZON, -1))
        states = torch.cat([initial_state[None], torch.cat([later_features, torch.stack(velocities)], 2)])
        return _Rollout(states, logits, poses, velocity)

    def _compute_rewards(
        self, start: _EpisodeState, rollout: _Rollout, is_noiseless: Tensor, penalty_scale: float
    ) -> tuple[Tensor, Tensor]:
        """Return the cumulative touch probability and the reward of each step."""
        features = rollout.states[..., : self.reach_policy.feature_encoder.feature_count]
        previous_probability = start.touch_probability[:, 0]
        if self.contact_statistics is None:
            return compute_plain_rollout_rewards(
                self.dynamics_model, self._reward, features, previous_probability, penalty_scale
            )
        return compute_rollout_rewards(
            self.dynamics_model,
            self.contact_statistics,
            self._reward,
            features,
            previous_probability,
            penalty_scale * start.height_offset[:, 0],
            is_noiseless,
            penalty_scale,
        )

    def _compute_lambda_returns(self, states: Tensor, rewards: Tensor, success: Tensor) -> Tensor:
        """Return the TD(λ) return (HORIZON, ROLLOUT_COUNT) of each step. Only a touch is terminal."""
        values = self.target_critic(states[1:])[..., 0]
        discounts = DISCOUNT * (1 - success)
        returns = [values[-1]]
        for reward, discount, value in zip(*(reversed(tensor.unbind()) for tensor in (rewards, discounts, values))):
            returns.append(reward + discount * torch.lerp(value, returns[-1], TD_LAMBDA))
        return torch.stack(returns[:0:-1])


def _compute_actor_loss(
    start: _EpisodeState,
    rollout: _Rollout,
    returns: Tensor,
    expert_policy: JacobianController | None,
    behavior_cloning_weight: float,
) -> Tensor:
    """Return a surrogate loss whose gradient ascends `returns`, with clipping for each rollout."""
    logits = torch.stack(rollout.logits)
    action_gradient = torch.stack(torch.autograd.grad(returns[0].mean(), rollout.logits))
    # Deep inside an obstacle the gradient is a hundred times larger, and would dominate all other rollouts.
    gradient_norms = action_gradient.square().sum((0, 2), keepdim=True).sqrt()
    median_norm = gradient_norms.median()
    action_gradient = action_gradient * (MAX_GRADIENT_RATIO * median_norm / (gradient_norms + 1e-12)).clamp(max=1)
    loss = SATURATION_COST * logits.square().mean() - (logits * action_gradient).sum()
    if expert_policy and behavior_cloning_weight > 0:
        with torch.no_grad():
            arm_angles = torch.cat([start.arm_angles, *rollout.arm_angles[:-1]])
            expert_actions = expert_policy(arm_angles, start.head_angles.repeat(HORIZON, 1)).view_as(logits)
        loss = loss + behavior_cloning_weight * median_norm * (logits.tanh() - expert_actions).square().sum()
    return loss


def _step_with_clipping(optimizer: torch.optim.Optimizer, loss: Tensor, learning_rate: float) -> None:
    """Take one step on the parameters of `optimizer` alone, with the gradient norm clipped to 1.

    A gradient that is not finite is discarded, since it would end the training.
    """
    group = optimizer.param_groups[0]
    group["lr"] = learning_rate
    optimizer.zero_grad()
    loss.backward(inputs=group["params"])
    if nn.utils.clip_grad_norm_(group["params"], 1.0).isfinite():
        optimizer.step()
