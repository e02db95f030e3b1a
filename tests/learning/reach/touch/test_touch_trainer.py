"""When the touch stage ends, and how it uses its workers."""

import pytest
import torch
from msgspec.structs import replace

from learning.common.worker_pool import WorkerPool, start_worker_pool
from learning.reach.config import select_config
from learning.reach.context import TrainingContext
from learning.reach.touch.reward import ShapedReward
from learning.reach.touch.train import ANNEALING_STEPS, PENALTY_RAMP_STEPS, STEPS_PER_ROUND, TouchTrainer
from support.learning.training import load_shipped_models, restore_process_state

pytestmark = pytest.mark.slow


def create_trainer(reward_name="", unguided_reward=None, *, step_count, **config_changes):
    """Return a trainer that resumes at `step_count`, with the shipped policy's table surface."""
    models = load_shipped_models()
    context = TrainingContext(models.rig, replace(select_config("default", reward_name), **config_changes), 0)
    trainer = TouchTrainer(context, models.fixation_policy, models.handeye_model, unguided_reward)
    if not reward_name:
        trainer.reach_policy.feature_encoder.table_surface = models.reach_policy.feature_encoder.table_surface
    trainer.step_count = step_count
    return trainer


@pytest.mark.parametrize(
    ("unguided_reward", "step_count", "failure_interval", "ends_early"),
    [
        (None, PENALTY_RAMP_STEPS, 100, True),
        (None, PENALTY_RAMP_STEPS, 5, False),
        (None, PENALTY_RAMP_STEPS // 2, 100, False),
        (ShapedReward(), PENALTY_RAMP_STEPS, 100, False),
    ],
)
def test_only_a_guided_training_that_succeeds_under_the_full_penalties_ends_early(
    unguided_reward, step_count, failure_interval, ends_early
):
    trainer = create_trainer(unguided_reward=unguided_reward, step_count=step_count)
    trainer.episodes = [(step_count, index % failure_interval > 0, False) for index in range(100)]
    with restore_process_state():
        next(trainer.run_rounds(WorkerPool()))
    expected_step_count = step_count + STEPS_PER_ROUND + ANNEALING_STEPS if ends_early else 90_000
    assert trainer.final_step_count == expected_step_count


def test_a_seed_gives_the_same_weights_for_the_same_worker_count():
    def train_weights(workers):
        trainer = create_trainer(step_count=STEPS_PER_ROUND, touch_steps=3 * STEPS_PER_ROUND)
        list(trainer.run_rounds(workers))
        assert trainer.learner.optimizers[0].state
        return torch.cat([parameter.flatten() for parameter in trainer.reach_policy.actor.parameters()])

    with restore_process_state(), start_worker_pool(3) as workers:
        assert torch.equal(train_weights(workers), train_weights(workers))
