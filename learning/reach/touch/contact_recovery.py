"""The deployed policy's reaction to a finger contact: it lifts the hand, and then approaches again.

The actor is trained in a model without obstacles, and has no memory. On its own it would keep pushing, and after the
guard's retreat it would repeat the same path.
"""

from typing import cast

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from controllers.policy.contract import RecurrentState, Stage
from hal.rig import Rig
from learning.reach.touch.policy import HandEyeEncoder, ReachPolicy
from learning.reach.touch.stall_recovery import STALL_STATES, StallRecovery
from learning.reach.touch.task import MAX_JOINT_CHANGE, build_tactile_touch_stage, build_touch_stage

RECOVERY_STEPS = 10  # after a contact
BLEND_STEPS = 5  # In the last recovery steps, control returns gradually to the actor.
LIFT_SPEED = 0.6  # as a fraction of the maximum action

# These tensor names are stored in the policy's contract.
COUNTDOWN_STATE = RecurrentState("touch_wary", "touch_still_wary")


class ContactRecovery(nn.Module):
    """Wraps `reach_policy`. The lift direction is computed for a hand in `approach_poses` [rad]."""

    up_direction: Tensor

    def __init__(self, reach_policy: ReachPolicy, feature_encoder: HandEyeEncoder, approach_poses: Tensor) -> None:
        super().__init__()
        self.reach_policy = reach_policy
        self.feature_encoder = feature_encoder
        self.register_buffer("up_direction", feature_encoder.compute_up_direction(approach_poses))

    def forward(
        self, arm_angles: Tensor, velocity: Tensor, head_angles: Tensor, finger_contacts: Tensor, countdown: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the joint changes [rad], and the next value of `countdown`, the remaining recovery steps."""
        features = self.feature_encoder(arm_angles, head_angles)
        countdown = torch.maximum(RECOVERY_STEPS * finger_contacts.amax(1, keepdim=True), (countdown - 1).relu())
        reach_action = self.reach_policy.compute_logits(features, velocity).tanh()
        lift_action = LIFT_SPEED * self.feature_encoder.get_jacobian(features) @ self.up_direction
        lift_weight = (countdown / BLEND_STEPS).clamp(max=1)
        return MAX_JOINT_CHANGE * torch.lerp(reach_action, lift_action, lift_weight), countdown


def build_deployed_stage(rig: Rig, reach_policy: ReachPolicy, approach_poses: Tensor) -> tuple[Stage, nn.Module]:
    """Return the touch stage and the module to export for it.

    A policy that uses the hand-eye model gets stall recovery, and contact recovery if the fingers have tactile zones.
    """
    feature_encoder = reach_policy.feature_encoder
    stage, module = build_touch_stage(rig), cast(nn.Module, reach_policy)
    if not isinstance(feature_encoder, HandEyeEncoder):
        return stage, module
    if len(rig.zones) > 1:
        stage = replace(build_tactile_touch_stage(rig), memory=[COUNTDOWN_STATE])
        module = ContactRecovery(reach_policy, feature_encoder, approach_poses)
    home = feature_encoder.handeye_model.home
    return replace(stage, memory=[*stage.memory, *STALL_STATES]), StallRecovery(module, home)
