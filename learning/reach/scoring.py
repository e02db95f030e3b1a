"""The metrics of each stage, measured against ground truth. No result of this module is used for learning."""

from collections.abc import Callable

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from hal.rig import HEAD_JOINTS
from learning.common.networks import to_float_tensor
from learning.reach.context import TrainingContext
from learning.reach.fixation.head_motion import get_arm_angles
from learning.reach.fixation.localization import IMAGE_SIZE
from learning.reach.fixation.policy import FixationPolicy
from learning.reach.handeye.model import HandEyeModel
from learning.reach.simulated_robot import ObjectKind, SimulatedRobot
from sim.camera_model import compute_centering_error, compute_finger_centroid, compute_gaze_angles
from sim.scene import get_scene
from sim.tasks.reach import TEST_MESHES

TEST_SEED = 2**32  # Above the maximum of --seed, so that a later `deploy eval` is independent of these tests.


def measure_fixation_errors(
    context: TrainingContext, fixation_policy: FixationPolicy, shard: range
) -> list[tuple[float, ...]]:
    """Return, for each index of `shard`, the fixation errors [px] on the ball and on a held-out object."""
    robot, rng = context.create_robot(), context.seed_generators("score fixation", shard.start)

    def measure_error(kind: ObjectKind) -> float:
        robot.spawn_object(rng, kind, TEST_MESHES)
        fixation_policy.fixate_object(robot.client)
        return compute_fixation_error(robot)

    return [(measure_error(ObjectKind.BALL), measure_error(ObjectKind.VISUAL)) for _ in shard]


def compute_fixation_error(robot: SimulatedRobot) -> float:
    """Return the object's distance [px] from the image center, in the camera where that distance is larger."""
    client, target = robot.client, robot.get_true_state().target
    return IMAGE_SIZE * compute_centering_error(client.rig, client.get_joint_positions(), target or ())


@torch.no_grad()
def compute_handeye_error(robot: SimulatedRobot, handeye_model: nn.Module) -> Tensor:
    """Return the three predicted head angles minus those that fixate the fingers in the current pose [rad]."""
    client = robot.client
    true_gaze = compute_gaze_angles(client.rig, compute_finger_centroid(client.rig, client.get_joint_positions()))
    return handeye_model(get_arm_angles(client))[0] - to_float_tensor([true_gaze[name] for name in HEAD_JOINTS])


def measure_handeye_rms_error(context: TrainingContext, handeye_model: HandEyeModel) -> float:
    """Return the RMS norm [rad] of the hand-eye error, over new start poses with the fingers above the table."""
    robot, rng = context.create_robot(), context.seed_generators("score handeye")
    table = get_scene(context.rig).table
    errors = []
    for _ in range(5 * context.config.test_episodes):
        robot.randomize_arm_pose(rng)
        centroid = compute_finger_centroid(context.rig, robot.client.get_joint_positions())
        if np.all(table.lower[:2] <= centroid[:2]) and np.all(centroid[:2] <= table.upper[:2]):
            errors.append(compute_handeye_error(robot, handeye_model))
    return float(torch.stack(errors).square().sum(1).mean().sqrt())


def measure_success_rate(
    env: gymnasium.Env, predict_actions: Callable[[np.ndarray], np.ndarray], episode_count: int, min_rate: float = 0
) -> float:
    """Return the fraction of `episode_count` held-out episodes that end in a touch.

    As soon as the result can no longer reach `min_rate`, return the success rate of the episodes run so far.
    """
    failure_count = 0
    for episode_index in range(episode_count):
        observation, info = env.reset(seed=None if episode_index else TEST_SEED)
        terminated, truncated = False, not info["fixated"]
        while not (terminated or truncated):
            observation, _, terminated, truncated, _ = env.step(predict_actions(observation[None])[0])
        failure_count += not terminated
        if 1 - failure_count / episode_count < min_rate:
            return 1 - failure_count / (episode_index + 1)
    return 1 - failure_count / episode_count
