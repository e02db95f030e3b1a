"""The learned model of one step: the motion of the joints, and the contacts and guard rejections at the new pose."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hal.rig import Part
from learning.common.networks import build_mlp, step_optimizer, to_float_tensor
from learning.common.ring_buffer import ColumnBuffer
from learning.reach.touch.collector import FREE_MOTION_COLUMN, REJECTION_COLUMN, Episode, EpisodeKind
from learning.reach.touch.policy import FeatureEncoder
from learning.reach.touch.task import MAX_JOINT_CHANGE

BATCH_SIZE = 400
TERMINAL_STEPS = 8  # The last steps before a touch are stored twice, since touches may be rare.
# `learn adapt` visits poses from the last APPROACH_STEPS steps before a touch.
APPROACH_POSE_CAPACITY = 300
APPROACH_STEPS = 5
DISTANCE_EMBEDDING_SIZE = 6  # The shaping distance is predicted as the norm of a vector of this size.
LABEL_SMOOTHING = 0.001  # The minimum probability of a label, which bounds the model's gradients.
SPARSITY_WEIGHT = 1e-4
HAZARD_WEIGHT = 2.0  # The loss weight of an observed contact or rejection, which leaves a margin around them.


class DynamicsModel(nn.Module):
    """The model's networks, with buffers of the last `capacity` steps to train them on."""

    joint_limits: Tensor  # [rad], (2, joints)
    velocity_limits: Tensor  # [rad/s], (2, joints)

    def __init__(self, arm: Part, feature_encoder: FeatureEncoder, capacity: int) -> None:
        super().__init__()
        joint_count, feature_count = feature_encoder.joint_count, feature_encoder.feature_count
        self.feature_encoder = feature_encoder
        joint_limits = to_float_tensor([(joint.lower, joint.upper) for joint in arm.joints]).T.clone()
        self.register_buffer("joint_limits", joint_limits)
        max_velocity = to_float_tensor([joint.max_velocity for joint in arm.joints])
        self.register_buffer("velocity_limits", torch.stack([-max_velocity, max_velocity]), persistent=False)
        self.linear = nn.Linear(2 * joint_count, 2 * joint_count)
        self.motion_residual = build_mlp(2 * joint_count, 64, 2 * joint_count, output_scale=0.1)
        self.outcome_network = build_mlp(feature_count, 128, 128, 2 + DISTANCE_EMBEDDING_SIZE)
        # Rejections are rare. This network still generalizes from them, since its only input is the posture and a
        # sparsity penalty makes it depend on few joints.
        self.rejection_network = build_mlp(joint_count, 32, 1)
        self.transitions = ColumnBuffer(capacity, 2 * joint_count, 2 * joint_count)  # motion input and output
        self.outcomes = ColumnBuffer(capacity, feature_count, 3, 1)  # features, event labels and shaping distance
        self.terminal_outcomes = ColumnBuffer(capacity, feature_count, 3, 1)
        self.states = ColumnBuffer(capacity, joint_count, joint_count, 3)  # arm angles, velocity and head angles
        self.terminal_states = ColumnBuffer(capacity, joint_count, joint_count, 3)
        self.initial_states = ColumnBuffer(capacity // 10, joint_count, 3)  # arm angles and head angles
        self.approach_poses = ColumnBuffer(APPROACH_POSE_CAPACITY, joint_count)
        networks = (self.linear, self.motion_residual, self.outcome_network, self.rejection_network)
        parameters = [parameter for network in networks for parameter in network.parameters()]
        self.optimizer = torch.optim.AdamW(parameters, weight_decay=0.03, fused=True)

    def _build_motion_input(self, arm_angles: Tensor, velocity: Tensor, action: Tensor) -> Tensor:
        """Return `velocity` and `action`, with the action clipped to the joint limits as the guard clips a target.

        Both are bounded. The model extrapolates badly, so a rollout that passed a limit would otherwise diverge.
        """
        min_action, max_action = (self.joint_limits[:, None] - arm_angles) / MAX_JOINT_CHANGE
        action = torch.clamp(action, min_action.clamp(max=1), max_action.clamp(min=-1))
        return torch.cat([velocity.clamp(*self.velocity_limits), action], 1)

    def _compute_motion_output(self, motion_input: Tensor) -> Tensor:
        return self.linear(motion_input) + self.motion_residual(motion_input)

    def predict_motion(self, arm_angles: Tensor, velocity: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the arm angles [rad] and the commanded velocity [rad/s] after `action`, which is in [-1, 1]."""
        motion_output = self._compute_motion_output(self._build_motion_input(arm_angles, velocity, action))
        angle_change, next_velocity = motion_output.chunk(2, 1)
        return arm_angles + MAX_JOINT_CHANGE * angle_change, next_velocity

    def predict_outcome(self, features: Tensor) -> Tensor:
        """Return (..., 4): the shaping distance, and the logits of a touch, another contact and a rejection."""
        # A distance has a cusp at zero, which a network would smooth out. The vector whose norm it is has none.
        embedding, contact_logits = self.outcome_network(features).split([DISTANCE_EMBEDDING_SIZE, 2], -1)
        distance = 0.3 * embedding.norm(dim=-1, keepdim=True)
        rejection_logit = self.rejection_network(3 * self.feature_encoder.get_posture(features))
        return torch.cat([distance, contact_logits, rejection_logit], -1)

    @torch.no_grad()
    def add_episode(self, episode: Episode) -> None:
        """Store the steps of `episode` in the buffers."""
        arm_angles, velocities, head_angles, actions, outcomes, distances = map(torch.as_tensor, episode[:6])
        if episode.kind is not EpisodeKind.PROBE:
            self.initial_states.add_rows(arm_angles[:1], head_angles[:1])
        self.states.add_rows(arm_angles, velocities, head_angles)
        if episode.kind is EpisodeKind.REGULAR and episode.is_success:
            steps_from_end = min(len(arm_angles), 1 + int(self.approach_poses.write_count) % APPROACH_STEPS)
            self.approach_poses.add_rows(arm_angles[-steps_from_end][None])
        is_free_motion = outcomes[:, FREE_MOTION_COLUMN] > 0
        motion_inputs = self._build_motion_input(arm_angles[:-1], velocities[:-1], actions)
        motion_outputs = torch.cat([arm_angles.diff(dim=0) / MAX_JOINT_CHANGE, velocities[1:]], 1)
        self.transitions.add_rows(motion_inputs[is_free_motion], motion_outputs[is_free_motion])
        # A rejection is labeled at the pose that the arm would have reached.
        is_rejected = outcomes[:, REJECTION_COLUMN, None] > 0
        labeled_poses = torch.where(is_rejected, arm_angles[:-1] + MAX_JOINT_CHANGE * actions, arm_angles[1:])
        outcome_columns = self.feature_encoder(labeled_poses, head_angles[1:]), outcomes[:, :3], distances[:, None]
        self.outcomes.add_rows(*outcome_columns)
        if episode.is_success:
            self.terminal_outcomes.add_rows(*(column[-TERMINAL_STEPS:] for column in outcome_columns))
            state_columns = arm_angles, velocities, head_angles
            self.terminal_states.add_rows(*(column[-TERMINAL_STEPS - 1 : -1] for column in state_columns))

    def update_networks(self, step_count: int, learning_rate: float) -> None:
        """Take `step_count` optimizer steps on random batches from the buffers."""
        self.optimizer.param_groups[0]["lr"] = learning_rate
        positive_weights = to_float_tensor([1.0, HAZARD_WEIGHT, HAZARD_WEIGHT])
        terminal_outcomes = self.terminal_outcomes if self.terminal_outcomes.row_count else self.outcomes
        for _ in range(step_count):
            motion_inputs, motion_outputs = self.transitions.sample_batch(BATCH_SIZE // 4)
            batches = self.outcomes.sample_batch(BATCH_SIZE), terminal_outcomes.sample_batch(BATCH_SIZE // 4)
            features, labels, distances = map(torch.cat, zip(*batches))
            loss = F.smooth_l1_loss(self._compute_motion_output(motion_inputs), motion_outputs, beta=0.1)
            predicted_distances, logits = self.predict_outcome(features).split([1, 3], 1)
            labels = labels.clamp(LABEL_SMOOTHING, 1 - 10 * LABEL_SMOOTHING)
            loss = loss + F.binary_cross_entropy_with_logits(logits, labels, pos_weight=positive_weights)
            if distances.any():
                loss = loss + F.smooth_l1_loss(predicted_distances, distances, beta=0.01)
            loss = loss + SPARSITY_WEIGHT * next(self.rejection_network.parameters()).norm(dim=0).sum()
            step_optimizer(self.optimizer, loss)
