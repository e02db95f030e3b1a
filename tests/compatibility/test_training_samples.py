"""Checkpoints and trained weights written by the first release. tests/samples/README.md says how each was made."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from controllers.policy.loader import load_policy
from hal.errors import BadInput
from hal.rig import load_rig
from learning.reach import checkpoint
from learning.reach.adapt.reference import load_reference
from learning.reach.context import TrainingContext
from learning.reach.models import create_untrained_models, load_reach_models
from learning.reach.touch.train import TouchTrainer
from learning.skills.darts import Darts
from learning.skills.environment import SkillEnvironment
from learning.skills.train import replay_trials
from learning.skills.trial_log import TrialLogHeader, open_trial_log
from support.commands import run_learn

OUTPUT_DIRECTORY = Path("out")

pytestmark = pytest.mark.usefixtures("copied_samples")


def move_to_output_directory(name):
    OUTPUT_DIRECTORY.mkdir()
    shutil.move(name, OUTPUT_DIRECTORY)


def resume_trial_log():
    """Return the stored header and trials, which override every requested setting but the skill."""
    move_to_output_directory("trials.jsonl")
    requested_header = TrialLogHeader(skill="darts", method="crkr", seed=9, trials=9, rig=load_rig("wam"))
    return open_trial_log(OUTPUT_DIRECTORY, requested_header, ["skill"], resume=True)


def test_a_trial_log_opens_with_its_values():
    header, entries = resume_trial_log()
    assert header.method == "newton"
    assert header.seed == 0
    assert header.trials == 3
    assert not header.stops_early
    assert entries[2].is_success is False
    assert entries[2].reward == pytest.approx(-0.232966, abs=1e-6)
    assert entries[2].error == pytest.approx([-12.598009, 19.596462], abs=1e-6)


def test_a_trial_log_resumes_its_skill():
    header, entries = resume_trial_log()
    skill = Darts(SkillEnvironment(header.rig), header.method, header.seed)
    replay_trials(skill, entries, OUTPUT_DIRECTORY)
    assert skill.learner.trials == 3


def test_a_trial_log_is_refused_after_a_different_demonstration():
    header, entries = resume_trial_log()
    with pytest.raises(BadInput, match="another movement"):
        replay_trials(Darts(SkillEnvironment(header.rig), header.method, 1), entries, OUTPUT_DIRECTORY)


@pytest.mark.parametrize("name", ["touch.onnx", "adapted.onnx"])
def test_the_trained_weights_in_a_policy_give_the_same_action_as_before(name):
    models = load_reach_models(Path(name))
    observation = np.array([[*models.rig.arm.home, *[0] * 7, 0.7, -0.1, 0.1]], np.float32)
    action = models.reach_policy.predict_actions(observation)[0]
    assert action == pytest.approx([-0.3003, 0.2639, -0.1013, -0.9299, 0.145, -0.9999, -0.3297], abs=1e-3)


def test_an_adapted_policy_provides_a_reference_for_another_adaptation():
    path = Path("adapted.onnx")
    assert load_reference(load_policy(path), load_reach_models(path)).rig is not None


def test_a_checkpoint_opens_with_its_progress():
    state, _ = checkpoint.load_checkpoint(Path())
    assert state.touch_steps == 750
    assert len(state.touch_episodes) == 6
    assert list(state.results) == ["fixate", "handeye"]


def test_every_tensor_of_a_checkpoint_is_restored():
    state, tensors = checkpoint.load_checkpoint(Path())
    models = create_untrained_models(state.rig)
    context = TrainingContext(state.rig, state.config, state.seed)
    learner = TouchTrainer(context, models.fixation_policy, models.handeye_model).learner
    modules = {"fixator": models.fixation_policy, "handeye": models.handeye_model, "learner": learner}
    checkpoint.restore_tensors(tensors, modules, learner.optimizers)
    repacked_tensors = checkpoint.pack_tensors(modules, learner.optimizers)
    assert all(torch.equal(repacked_tensors[name], tensor) for name, tensor in tensors.items())
    assert learner.dynamics_model.transitions.write_count == 364


@pytest.mark.slow
def test_a_checkpoint_resumes_to_a_policy():
    move_to_output_directory("checkpoint.npz")
    summary = run_learn("reach", "--out", OUTPUT_DIRECTORY, "--resume", "--json").json
    assert summary["touch"]["steps"] == 1000
    assert summary["fixate"]["unseen_within_2px"] == 0.99
