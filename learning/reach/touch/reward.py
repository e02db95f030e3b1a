"""The rewards of the touch stage: the default one, and the five that the paper compares."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import torch
from torch import Tensor

from learning.reach.handeye.model import HandEyeModel
from learning.reach.simulated_robot import SimulatedRobot


class DistanceMetric(Enum):
    """The distance by which a reward is shaped."""

    GAZE = auto()  # [rad] between the head angles and those that would fixate the hand
    PALM = auto()  # [m] from the palm to the ball, which is ground truth


@dataclass(frozen=True)
class ShapedReward:
    """The default reward, with the paper's three terms: success, gaze distance and contact."""

    # The penalty is on the square root of the gaze distance, so its gradient is largest near the ball.
    distance_weight: float = 0.05
    contact_penalty: float = 1.5

    def __call__(self, success: Tensor, contact: Tensor, distance: Tensor) -> Tensor:
        """Return the reward of a step. `success` and `contact` are either indicators or probabilities."""
        return success - (1 - success) * self.distance_weight * distance.sqrt() - self.contact_penalty * contact


@dataclass(frozen=True)
class PaperReward:
    """Equations 10 to 13 of the paper. In a shaped reward, the distance term replaces the time penalty."""

    distance_metric: DistanceMetric | None
    distance_weight: float = 0.0
    time_penalty: float = 0.0
    contact_penalty: float = 0.0

    def __call__(self, success: Tensor, contact: Tensor, distance: Tensor) -> Tensor:
        """Return the reward of a step. `success` and `contact` are either indicators or probabilities."""
        step_penalty = self.time_penalty + self.distance_weight * distance
        return success - (1 - success) * step_penalty - self.contact_penalty * contact


Reward = ShapedReward | PaperReward

PAPER_REWARDS = {
    "proposedPen": PaperReward(DistanceMetric.GAZE, distance_weight=1 / 30, contact_penalty=0.01),
    "proposed": PaperReward(DistanceMetric.GAZE, distance_weight=1 / 30),
    "supervisedPen": PaperReward(DistanceMetric.PALM, distance_weight=1 / 40, contact_penalty=0.01),
    "sparsePen": PaperReward(None, time_penalty=0.0125, contact_penalty=0.01),
    "sparse": PaperReward(None, time_penalty=0.0125),
}


@torch.no_grad()
def compute_shaping_distances(
    reward_name: str,
    robot: SimulatedRobot,
    handeye_model: HandEyeModel,
    arm_angles: np.ndarray,
    head_angles: np.ndarray,
) -> np.ndarray:
    """Return the distance that shapes the paper's reward `reward_name`, for each row of angles [rad].

    The result is zero for a sparse reward, and for the default reward, whose name is empty.
    """
    match PAPER_REWARDS[reward_name].distance_metric if reward_name else None:
        case DistanceMetric.GAZE:
            return np.linalg.norm(handeye_model(torch.from_numpy(arm_angles)).numpy() - head_angles, axis=1)
        case DistanceMetric.PALM:
            return robot.compute_palm_distances(arm_angles)
    return np.zeros(len(arm_angles), np.float32)
