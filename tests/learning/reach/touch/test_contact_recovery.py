"""The shipped policy's reaction to a finger contact."""

from typing import NamedTuple

import numpy as np
import pytest

from controllers.policy.loader import load_policy
from deploy.policies import SHIPPED_POLICY
from hal.urdf import parse_model
from learning.reach.touch.contact_recovery import BLEND_STEPS, RECOVERY_STEPS
from support.learning.training import evaluate_policy, load_shipped_models


class Recovery(NamedTuple):
    arm_angles: np.ndarray
    normal_action: list[float]
    actions: list[list[float]]  # At the contact, and in each of the following steps.


@pytest.fixture(scope="module")
def recoveries():
    """The actions before and after a contact of one step, in each of 20 approach poses."""
    network, models = load_policy(SHIPPED_POLICY).networks[1], load_shipped_models()
    recoveries = []
    for arm_angles in models.approach_poses[:20].numpy():
        observation = {
            "touch_arm": arm_angles[None],
            "touch_velocity": np.full((1, 7), 0.01, np.float32),  # An arm at rest would count as stalled.
            "touch_head": models.reach_policy.feature_encoder.table_surface.center[None].numpy(),
            "touch_zones": np.zeros((1, 8), np.float32),
        }
        normal_action = network(observation).action
        actions = [network(observation | {"touch_zones": np.eye(8, dtype=np.float32)[2:3]}).action]
        actions += [network(observation).action for _ in range(RECOVERY_STEPS)]
        recoveries.append(Recovery(arm_angles, normal_action, actions))
    return recoveries


def test_a_finger_contact_lifts_the_hand(rig, recoveries):
    robot_model = parse_model(rig.model)

    def compute_tool_height(arm_angles):
        return robot_model.compute_link_poses(dict(zip(rig.arm.names, arm_angles)))[rig.safety.tool][2, 3]

    for arm_angles, _, actions in recoveries:
        for action in actions[: RECOVERY_STEPS - BLEND_STEPS]:
            assert compute_tool_height(arm_angles + action) > compute_tool_height(arm_angles) + 0.01


def test_the_normal_action_returns_after_the_recovery(recoveries):
    for recovery in recoveries:
        assert recovery.actions[-1] == recovery.normal_action


def test_contacts_on_an_unadapted_rig_stay_within_the_force_limit():
    result = evaluate_policy(SHIPPED_POLICY, 5, "--robot", "iiwa-moved")
    assert result["safety_events"]["contact"] >= 1
    assert result["peak_force_n"]["max"] > 5
    assert result["peak_force_n"]["episodes_over"] == 0
