"""The reward of each step of a model rollout: the task reward on the model's predictions, minus regularizing costs.

Both public reward functions take these arguments:

- `features`, (1 + steps, rollouts, features), starts with the state before the first step.
- `previous_probability`, (rollouts,), is the probability that the episode had reached a touch before this rollout.
- `penalty_scale` multiplies the costs of contacts, rejections and fast or low approaches.

They return the cumulative touch probability (1 + steps, rollouts) and the rewards (steps, rollouts). Heights and
distances are gaze errors, as defined in `learning.reach.touch.policy`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from learning.reach.touch.contact_statistics import ContactStatistics
from learning.reach.touch.dynamics_model import DynamicsModel
from learning.reach.touch.policy import HandEyeEncoder
from learning.reach.touch.reward import Reward

POSTURE_COST = 0.008  # for postures far from home, where the model has little data
REJECTION_COST = 0.3  # A target that the guard rejects would have caused a collision.
PAPER_COST_SCALE = 0.15  # Scales those two costs, which would otherwise outweigh the shaping of the paper's rewards.
ORIENTATION_COST = 0.15  # for a hand orientation that differs from that of clean touches
PENETRATION_COST = 0.03  # as a fraction of the contact penalty, per step and per unit of the contact logit
PRECISION_BONUS = 1.0  # The maximum additional reward for a centered touch in the right orientation.
TARGET_OVERSHOOT = 0.08  # The shaping aims this far below a touch, so hovering is never optimal.
MAX_TOUCH_DISTANCE = 0.35  # A touch that the model predicts beyond this distance is discarded.
TOUCH_LOGIT_BIAS = 0.7  # Subtracted from the touch logit, so the hand aims slightly past the touch.

# In a lateral or tilted approach a finger makes contact first, so the hand must stay above a funnel around the target.
FUNNEL_DEPTH = 0.55
FUNNEL_WIDTH = 0.2
FUNNEL_TILT = 0.75  # The orientation error that counts as much as a lateral distance of FUNNEL_WIDTH.
BELOW_FUNNEL_COST = 0.8  # per unit of distance below the funnel
INSIDE_CONTACT_SCALE = 0.4  # Scales the contact penalty inside the funnel, where the full one would prevent descent.
# The remaining height has a cost up to MAX_PENALIZED_HEIGHT, so the hand never stops short of the object.
HEIGHT_COST = 0.25
MAX_PENALIZED_HEIGHT = 0.25
SPEED_COST = 0.25  # for descending too fast or, inside the funnel, too slowly
# The permitted descent per step is FINAL_DESCENT + BRAKING_GAIN * height².
FINAL_DESCENT = 0.007
BRAKING_GAIN = 0.3
OBSTRUCTION_PROBABILITY = 0.95  # that a contact prevents a later touch, if the hand-eye model is not available


def compute_rollout_rewards(
    model: DynamicsModel,
    statistics: ContactStatistics,
    reward: Reward,
    features: Tensor,
    previous_probability: Tensor,
    height_offset: Tensor,
    is_noiseless: Tensor,
    penalty_scale: float,
) -> tuple[Tensor, Tensor]:
    """Return the cumulative touch probability and the rewards of the default training.

    In each rollout the object's top is `height_offset` below the ball's, which the policy does not observe. Only
    rollouts with `is_noiseless` pay the speed cost.
    """
    encoder, target = statistics.feature_encoder, statistics.estimate_target()
    is_lower_object = height_offset > 0
    _, touch_logits, contact_logits, rejection_logits = model.predict_outcome(features).unbind(2)
    all_heights, all_squared_lateral = target.decompose_error(encoder.get_gaze_error(features))
    height, squared_lateral = all_heights[1:], all_squared_lateral[1:]
    orientation_error = statistics.compute_orientation_error(encoder.get_lever_rotations(features[1:]))
    funnel_error = squared_lateral / FUNNEL_WIDTH**2 + (orientation_error / FUNNEL_TILT).square()
    distance = _compute_distance(height + TARGET_OVERSHOOT, squared_lateral)
    outside_fraction = funnel_error / (1 + funnel_error)  # 0 on the funnel's axis, and 1 far outside it

    # The model predicts some false touches far from the ball. It has no data below the ball's top, so the funnel
    # determines the touch of a lower object.
    ball_probability = (touch_logits[1:] - TOUCH_LOGIT_BIAS).sigmoid()
    ball_probability = ball_probability * ((MAX_TOUCH_DISTANCE - distance.detach()) / 0.04).sigmoid()
    lower_probability = ((-height_offset - height) / 0.015).sigmoid() * ((0.35 - outside_fraction) / 0.05).sigmoid()
    cumulative_probability = _accumulate_probability(
        previous_probability, torch.where(is_lower_object, lower_probability, ball_probability)
    )
    success = compute_step_success_probability(cumulative_probability)
    precision = (-4 * _compute_distance(height + height_offset, squared_lateral) - 1.5 * orientation_error).exp()

    # A contact is penalized once, so it never outweighs a touch. The softplus keeps a gradient deep inside an obstacle.
    contact = contact_logits.sigmoid().cummax(0).values.diff(dim=0) + PENETRATION_COST * F.softplus(contact_logits[1:])
    contact_scale = torch.where(
        is_lower_object, outside_fraction.square(), INSIDE_CONTACT_SCALE + (1 - INSIDE_CONTACT_SCALE) * outside_fraction
    )
    contact = contact * contact_scale.detach()

    funnel_violation = (
        outside_fraction * (FUNNEL_DEPTH * outside_fraction - height).relu() * target.down_direction.norm()
    )
    costs = ORIENTATION_COST * orientation_error + penalty_scale * (
        BELOW_FUNNEL_COST * funnel_violation + REJECTION_COST * F.softplus(rejection_logits[1:])
    )
    speed_error = _compute_speed_error(all_heights + TARGET_OVERSHOOT, 1 - outside_fraction.detach(), penalty_scale)
    costs = costs + SPEED_COST * is_noiseless * speed_error
    costs = costs + HEIGHT_COST * (1 - success) * (height + TARGET_OVERSHOOT).clamp(0, MAX_PENALIZED_HEIGHT)
    costs = costs + _compute_posture_cost(model, features)
    rewards = reward(success, penalty_scale * contact, distance) + PRECISION_BONUS * success * precision - costs
    return cumulative_probability, rewards


def compute_plain_rollout_rewards(
    model: DynamicsModel, reward: Reward, features: Tensor, previous_probability: Tensor, penalty_scale: float
) -> tuple[Tensor, Tensor]:
    """Return the cumulative touch probability and the rewards, for `reward` without the approach funnel.

    If the features have no gaze error, the hand-eye model enters only through the shaping distance that `model` has
    learned to predict.
    """
    distance, touch_logits, contact_logits, rejection_logits = model.predict_outcome(features).unbind(2)
    if isinstance(model.feature_encoder, HandEyeEncoder):
        distance = model.feature_encoder.get_gaze_error(features).norm(dim=2)
    # Rollouts pass through obstacles, and could find touches behind them that no real episode can disprove.
    touch_probability = (touch_logits - TOUCH_LOGIT_BIAS).sigmoid() * (
        1 - OBSTRUCTION_PROBABILITY * (contact_logits - 1).sigmoid().cummax(0).values
    )
    cumulative_probability = _accumulate_probability(previous_probability, touch_probability[1:])
    costs = REJECTION_COST * F.softplus(rejection_logits[1:]) + _compute_posture_cost(model, features)
    success = compute_step_success_probability(cumulative_probability)
    rewards = reward(success, penalty_scale * contact_logits[1:].sigmoid(), distance[1:])
    return cumulative_probability, rewards - PAPER_COST_SCALE * penalty_scale * costs


def compute_step_success_probability(cumulative_probability: Tensor) -> Tensor:
    """Return the probability that each step ends in a touch, given that no earlier step did."""
    return cumulative_probability.diff(dim=0) / (1 - cumulative_probability[:-1])


def _accumulate_probability(previous_probability: Tensor, probabilities: Tensor) -> Tensor:
    """Return the cumulative touch probability: the running maximum of `previous_probability` and `probabilities`.

    The object is static, so the probability increases only when the hand moves closer, and not while it hovers.
    """
    return torch.cat([previous_probability[None], 0.999 * probabilities]).cummax(0).values


def _compute_speed_error(heights: Tensor, inside_fraction: Tensor, penalty_scale: float) -> Tensor:
    """Return a Huber loss on descending too fast or, inside the funnel, too slowly.

    If only excess speed had a cost, a policy with a slightly uncertain speed would do best by never descending.
    """
    descent, remaining_height = -heights.diff(dim=0), heights[1:].detach().relu()
    excess_speed = (descent / (FINAL_DESCENT + BRAKING_GAIN * remaining_height.square()) - 1).relu()
    speed_deficit = (1 - descent / FINAL_DESCENT).relu()
    error = penalty_scale * excess_speed + inside_fraction.square() * (remaining_height > 0) * speed_deficit
    return F.huber_loss(error, torch.zeros_like(excess_speed), reduction="none")


def _compute_posture_cost(model: DynamicsModel, features: Tensor) -> Tensor:
    return POSTURE_COST * model.feature_encoder.get_posture(features[1:]).square().sum(2)


def _compute_distance(height: Tensor, squared_lateral: Tensor) -> Tensor:
    """Return a smoothed distance in which the lateral component counts double, so the hand descends vertically."""
    return (4 * squared_lateral + height.square() + 1e-3).sqrt()
