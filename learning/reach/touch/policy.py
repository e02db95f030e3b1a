"""The deployed reach policy, which maps joint readings to joint changes, and the encoders of its input features.

A gaze error is the head's gaze minus the gaze that would fixate the hand, whitened by the hand-eye model. Its unit is
therefore one standard deviation of the gazes that the model was fitted to.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hal.rig import HEAD_JOINTS, HeadPart, Part
from learning.common.networks import build_mlp, to_float_tensor
from learning.reach.handeye.model import HandEyeModel
from learning.reach.touch.table_surface import TableSurface
from learning.reach.touch.task import MAX_JOINT_CHANGE

FINE_ERROR_SCALE = 0.3  # The gaze error at which the fine-error feature starts to saturate.
LEVER_ROTATION_SCALE = 0.4  # [rad] at which the lever-rotation feature starts to saturate
HIDDEN_SIZE = 128


class FeatureEncoder(nn.Module):
    """Maps arm angles and head angles [rad] to `feature_count` features, of which the first are the posture."""

    joint_count: int
    feature_count: int

    def encode_gaze(self, head_angles: Tensor) -> Tensor:
        """Return the part of the encoding that depends only on `head_angles`, which are constant in a reach."""
        raise NotImplementedError

    def encode_arm(self, arm_angles: Tensor, gaze: Tensor) -> Tensor:
        """Return the features of `arm_angles`, given the result of `encode_gaze`."""
        raise NotImplementedError

    def forward(self, arm_angles: Tensor, head_angles: Tensor) -> Tensor:
        return self.encode_arm(arm_angles, self.encode_gaze(head_angles))

    def get_posture(self, features: Tensor) -> Tensor:
        """Return each joint's offset [rad] from its home angle."""
        return features[..., : self.joint_count]


class HandEyeEncoder(FeatureEncoder):
    """The posture, and features derived from the hand-eye model."""

    home_lever_arms: Tensor

    def __init__(self, handeye_model: HandEyeModel) -> None:
        super().__init__()
        self.handeye_model = handeye_model
        self.table_surface = TableSurface()
        self.joint_count = len(handeye_model.home)
        self.feature_count = 9 + 8 * self.joint_count
        self.register_buffer("home_lever_arms", self._compute_hand_features(handeye_model.home[None])[1].detach())

    def _compute_hand_features(self, arm_angles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gaze that fixates the hand, and the lever arms, softly normalized to a length below 1."""
        hand_gaze, lever_arms = self.handeye_model.compute_gaze_and_lever_arms(arm_angles)
        return hand_gaze, lever_arms * (lever_arms.square().sum(1, keepdim=True) + 0.1**2).rsqrt()

    def encode_gaze(self, head_angles: Tensor) -> Tensor:
        return self.handeye_model.whiten_gaze(self.table_surface(head_angles))

    def encode_arm(self, arm_angles: Tensor, gaze: Tensor) -> Tensor:
        """Return the posture, the gaze error, its fine version, the gaze, the lever rotations and the lever arms."""
        hand_gaze, lever_arms = self._compute_hand_features(arm_angles)
        error = gaze - self.handeye_model.whiten_gaze(hand_gaze)
        fine_error = error * (error.square().sum(1, keepdim=True) + FINE_ERROR_SCALE**2).rsqrt()
        squared_rotations = (lever_arms - self.home_lever_arms)[: self.joint_count].square().sum(1).T + 1e-4
        rotations = 3 * (squared_rotations / (squared_rotations + LEVER_ROTATION_SCALE**2)).sqrt()
        posture = arm_angles - self.handeye_model.home
        return torch.cat([posture, error, 3 * fine_error, 2 * gaze, rotations, lever_arms.flatten(0, 1).T], 1)

    def compute_table_normal(self) -> Tensor:
        """Return the unit gaze error that is perpendicular to the table. Its sign is arbitrary."""
        return F.normalize(torch.linalg.solve(self.handeye_model.whitening, self.table_surface.axes[:, 0]), dim=0)

    def compute_up_direction(self, arm_poses: Tensor) -> Tensor:
        """Return the direction away from the table, in the frame of `get_jacobian`, for a hand in `arm_poses` [rad].

        The sign follows from the hand being above the table in the home pose.
        """
        model = self.handeye_model
        home, normal = model.home[None], self.compute_table_normal()
        home_height = -self.get_gaze_error(self(home, self.table_surface.center[None])) @ normal
        gaze_direction = model.whitening @ normal * home_height.sign()
        return model.compute_ascent_direction(arm_poses if len(arm_poses) else home, gaze_direction)

    def get_jacobian(self, features: Tensor) -> Tensor:
        """Return (batch, joints, 3): the direction in which each joint moves the hand, with a length of up to 1."""
        return features[:, -3 * self.joint_count :].unflatten(1, (self.joint_count, 3))

    def get_lever_rotations(self, features: Tensor) -> Tensor:
        """Return how far the hand's offset from each joint's axis has rotated from the home pose, from 0 to 1."""
        return features[..., self.joint_count + 9 : 2 * self.joint_count + 9] / 3

    def get_gaze_error(self, features: Tensor) -> Tensor:
        """Return the gaze error (..., 3)."""
        return features[..., self.joint_count : self.joint_count + 3]


class JointAngleEncoder(FeatureEncoder):
    """Features of the joint angles alone, so that a comparison of rewards does not depend on the hand-eye model."""

    home: Tensor
    head_home: Tensor

    def __init__(self, arm: Part, head: HeadPart) -> None:
        super().__init__()
        self.joint_count = len(arm.joints)
        self.feature_count = 3 + 3 * self.joint_count
        self.register_buffer("home", to_float_tensor(arm.home))
        self.register_buffer("head_home", to_float_tensor([head.home[head.names.index(name)] for name in HEAD_JOINTS]))

    def encode_gaze(self, head_angles: Tensor) -> Tensor:
        return 8 * (head_angles - self.head_home)

    def encode_arm(self, arm_angles: Tensor, gaze: Tensor) -> Tensor:
        """Return the posture, its scaled sines and cosines, and the head's scaled offset from home."""
        posture = arm_angles - self.home
        return torch.cat([posture, 2 * posture.sin(), 2 * (posture.cos() - 1), gaze], 1)


class ReachPolicy(nn.Module):
    """A feature encoder, followed by a feedforward actor."""

    def __init__(self, feature_encoder: FeatureEncoder) -> None:
        super().__init__()
        self.feature_encoder = feature_encoder
        joint_count = feature_encoder.joint_count
        input_size = feature_encoder.feature_count + joint_count
        self.actor = build_mlp(input_size, HIDDEN_SIZE, HIDDEN_SIZE, joint_count, output_scale=0.1)

    def compute_logits(self, features: Tensor, velocity: Tensor) -> Tensor:
        """Return the action before the tanh that bounds it."""
        return self.actor(torch.cat([features, velocity], 1))

    def forward(self, arm_angles: Tensor, velocity: Tensor, head_angles: Tensor) -> Tensor:
        """Return the joint changes [rad] of one step."""
        return MAX_JOINT_CHANGE * self.compute_logits(self.feature_encoder(arm_angles, head_angles), velocity).tanh()

    @torch.no_grad()
    def predict_actions(self, observations: np.ndarray) -> np.ndarray:
        """Return actions in [-1, 1] for rows of `observations`, both as the Gymnasium environment defines them."""
        joint_count = self.feature_encoder.joint_count
        inputs = torch.from_numpy(observations).split([joint_count, joint_count, 3], 1)
        return (self(*inputs) / MAX_JOINT_CHANGE).numpy()
