"""The deployed policy's reaction to steps that the guard refuses."""

import numpy as np
import pytest
import torch
from torch import nn

from controllers.messages import EventKind
from controllers.policy.stage_executor import StageExecutor
from learning.reach.simulated_robot import SimulatedRobot
from learning.reach.touch.stall_recovery import ESCAPE_STEPS, STALL_STATES, StallRecovery
from learning.reach.touch.task import build_touch_stage

FOLDED_POSE = [0.2, 1.51, -0.79, -1.28, -0.23, 1.96, 0.0]  # [rad]; the hand is within the clearance of the forearm
WRIST_INDEX = 5


class ConstantPolicy(nn.Module):
    """Always bends the wrist by `joint_change` [rad]."""

    def __init__(self, joint_change):
        super().__init__()
        self.action = joint_change * torch.eye(7)[None, WRIST_INDEX]

    def forward(self, *_inputs):
        return self.action


def run_steps(rig, start_pose, joint_change, step_count):
    """Return the robot's client and the actions, after `step_count` steps of a wrapped ConstantPolicy."""
    policy = StallRecovery(ConstantPolicy(joint_change), torch.tensor(rig.arm.home))
    robot, rng = SimulatedRobot(rig), np.random.default_rng(0)
    robot.clear_table(rng)
    robot.set_arm_pose(start_pose, rng)
    executor = StageExecutor(robot.client, build_touch_stage(rig))
    state, actions = [torch.zeros(1, 7) for _ in STALL_STATES], []
    for _ in range(step_count):
        action, *state = policy(*map(torch.from_numpy, executor.get_observation().values()), *state)
        actions.append(action[0].tolist())
        executor.execute_action(actions[-1])
    return robot.client, np.array(actions)


def test_a_refused_arm_backs_toward_home_and_then_follows_the_policy_again(rig):
    client, actions = run_steps(rig, FOLDED_POSE, 0.05, ESCAPE_STEPS + 2)
    assert client.status.event_counts[EventKind.SELF_COLLISION] >= 1
    assert client.status.position["arm"][WRIST_INDEX] < FOLDED_POSE[WRIST_INDEX] - 0.03
    assert actions[-1] == pytest.approx(actions[0])


@pytest.mark.parametrize("joint_change", [0.0, 0.002, 0.012, 0.05])
def test_accepted_steps_are_unchanged(rig, joint_change):
    _, actions = run_steps(rig, list(rig.arm.home), joint_change, 8)
    assert actions == pytest.approx(np.tile(joint_change * np.eye(7)[WRIST_INDEX], (8, 1)))


def test_repeated_stalls_try_each_joint_alone():
    policy = StallRecovery(ConstantPolicy(0.05), torch.zeros(7))
    state, actions = [torch.zeros(1, 7) for _ in STALL_STATES], []
    for _ in range(9):
        action, *state = policy(torch.ones(1, 7), torch.zeros(1, 7), *state)
        actions.append(action)
    assert (actions[1] < 0).all()
    assert sorted(torch.cat(actions[2:]).nonzero()[:, 1].tolist()) == list(range(7))
