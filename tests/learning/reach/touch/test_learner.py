"""The touch stage's rewards and its actor-critic learner."""

import pytest
import torch
from msgspec.structs import replace

from learning.common.worker_pool import WorkerPool
from learning.reach.config import REWARD_NAMES, select_config
from learning.reach.context import TrainingContext
from learning.reach.handeye.model import HandEyeModel
from learning.reach.touch.dynamics_model import DynamicsModel
from learning.reach.touch.learner import DISCOUNT, TouchLearner
from learning.reach.touch.policy import JointAngleEncoder, ReachPolicy
from learning.reach.touch.reward import PAPER_REWARDS
from learning.reach.touch.train import TouchTrainer
from support.learning.training import load_shipped_models, restore_process_state


def compute_reward(reward_name, *, success, contact):
    return float(PAPER_REWARDS[reward_name](*torch.tensor([success, contact, 0.6])))


def train_policy_weights(reward_name, handeye_model):
    """Return the flattened weights of a reach policy after 500 steps."""
    models = load_shipped_models()
    config = replace(select_config("default", reward_name), touch_steps=500)
    with restore_process_state():
        trainer = TouchTrainer(TrainingContext(models.rig, config, 0), models.fixation_policy, handeye_model)
        list(trainer.run_rounds(WorkerPool()))
    return torch.cat([parameter.flatten() for parameter in trainer.reach_policy.parameters()])


@pytest.mark.parametrize("reward_name", REWARD_NAMES)
def test_a_touch_earns_a_reward_of_one(reward_name):
    assert compute_reward(reward_name, success=1, contact=0) == 1


@pytest.mark.parametrize(
    ("reward_name", "expected_reward"),
    [
        ("proposedPen", -0.03),
        ("proposed", -0.02),
        ("supervisedPen", -0.025),
        ("sparsePen", -0.0225),
        ("sparse", -0.0125),
    ],
)
def test_a_step_with_a_contact_earns_the_papers_reward(reward_name, expected_reward):
    assert compute_reward(reward_name, success=0, contact=1) == pytest.approx(expected_reward)


@pytest.mark.slow
@pytest.mark.parametrize(("reward_name", "is_independent"), [("sparse", True), ("proposed", False)])
def test_the_handeye_model_affects_the_weights_only_through_a_shaped_reward(reward_name, is_independent):
    models = load_shipped_models()
    weights = train_policy_weights(reward_name, models.handeye_model)
    other_weights = train_policy_weights(reward_name, HandEyeModel(models.rig.arm))
    assert torch.equal(weights, other_weights) is is_independent


@pytest.mark.slow
def test_the_critic_bootstraps_at_the_time_limit(rig):
    """With a constant reward and no touch, the value of every state is reward / (1 - discount)."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    encoder = JointAngleEncoder(rig.arm, rig.head)
    policy = ReachPolicy(encoder)
    model = DynamicsModel(rig.arm, encoder, 10)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.outcome_network[-1].bias.fill_(-30)
        model.rejection_network[-1].bias.fill_(-30)
    arm_angles, velocity, head_angles = torch.tensor([rig.arm.home]), torch.zeros(1, 7), torch.zeros(1, 3)
    model.initial_states.add_rows(arm_angles, head_angles)
    model.states.add_rows(arm_angles, velocity, head_angles)
    learner = TouchLearner(policy, model, PAPER_REWARDS["sparse"])
    for _ in range(600):
        learner.update_policy(1e-3, penalty_scale=1.0)
    value = learner.critic(torch.cat([encoder(arm_angles, head_angles), velocity], 1)).item()
    assert value == pytest.approx(-0.0125 / (1 - DISCOUNT), rel=0.1)


def test_a_rollout_of_an_unstable_motion_model_stays_bounded(rig):
    model = DynamicsModel(rig.arm, JointAngleEncoder(rig.arm, rig.head), 10)
    with torch.no_grad():
        model.linear.weight.fill_(-1.0)
        arm_angles, velocity = model.joint_limits[1:] + 0.5, torch.ones(1, 7)
        for _ in range(100):
            arm_angles, velocity = model.predict_motion(arm_angles, velocity, torch.zeros(1, 7))
    assert velocity.abs().max() < 100
