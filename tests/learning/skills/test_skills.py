"""`learn skill` trains each skill into a policy file that `deploy` runs."""

from pathlib import Path

import pytest

from controllers.client import RobotClient
from controllers.guard.interface import GuardSettings
from controllers.messages import Tick
from controllers.policy.primitive_executor import MovementRejection, PrimitiveExecutor
from deploy.recording.records import Step
from deploy.runtime.lockstep_transport import LockstepTransport
from hal.errors import Faulted
from hal.rig import load_rig
from learning.skills.environment import SkillEnvironment
from learning.skills.train import SKILLS
from support.commands import (
    call_deploy,
    make_startup_environment,
    read_records,
    run_learn,
)
from support.learning.ground_truth import STARTUP_CODE


def train_policy(directory, name, trial_count):
    """Train with the default learner, and return the `deploy` arguments that evaluate the exported file."""
    environment = SkillEnvironment(load_rig("wam"))
    skill = SKILLS[name](environment, next(iter(SKILLS[name].trial_counts)), 0)
    for _ in range(trial_count):
        skill.update_policy(skill.run_trial(environment)[0])
    skill.build_policy().write_file(directory / "skill.onnx", environment.rig, {})
    return "eval", "--policy", directory / "skill.onnx", "--fast", "--json"


@pytest.fixture(scope="module")
def darts_command(tmp_path_factory):
    return train_policy(tmp_path_factory.mktemp("darts"), "darts", 40)


def test_learn_skill_writes_its_outputs_without_ground_truth():
    environment = make_startup_environment(STARTUP_CODE)
    result = run_learn("skill", "ball-in-cup", "--out", "cup", "--trials", 2, "--episodes", 1, env=environment)
    assert result.returncode == 0, result.stderr
    assert "sitecustomize" not in result.stderr, "the check for ground truth was not installed"
    expected = {"ball-in-cup.onnx", "ball-in-cup.mp4", "curve.png", "summary.json", "trials.jsonl"}
    assert {path.name for path in Path("cup").glob("[!.]*")} == expected


def test_frozen_tracker_is_a_stale_sensor_fault():
    transport = LockstepTransport(rig := load_rig("wam"), GuardSettings(period=0.002))
    robot = RobotClient(rig, transport)
    robot.enable_motors()
    robot.wait_until(0.5)
    assert 0.03 <= robot.status.time - robot.tracks[-1].time < 0.05
    transport.simulation.devices.tracker.sample_track = lambda: None
    with pytest.raises(Faulted, match=r"stale-sensor \(tracker\)"):
        robot.wait_until(0.7)


@pytest.mark.slow
def test_paddling_succeeds_by_imitation_alone(tmp_path):
    assert call_deploy(*train_policy(tmp_path, "paddling", 0), "--episodes", 1).json["mean_points"] >= 100


def test_darts_hit_the_aimed_number(darts_command):
    assert call_deploy(*darts_command, "--episodes", 15).json["successes"] >= 12


def test_dart_is_not_released_at_reduced_speed(darts_command):
    result = call_deploy(*darts_command, "--episodes", 1, "--speed", 0.3)
    assert result.json["successes"] == 0
    assert max(tick.sent[-1] for tick in read_records(result.json["log"], Tick)) < 0.01


@pytest.mark.slow
def test_blackjack_throws_until_the_score_is_near_ten(tmp_path):
    result = call_deploy(*train_policy(tmp_path, "blackjack", 60), "--episodes", 2)
    steps = read_records(result.json["log"], Step)
    assert result.json["mean_points"] >= 8
    assert len(steps) >= 8
    assert sum(step.done for step in steps) == 2


def test_the_rig_accepts_nearly_all_imitated_table_tennis_strokes():
    rig = load_rig("wam")
    policy = SKILLS["table-tennis"](SkillEnvironment(rig), "newton", 0).build_policy()
    executor = PrimitiveExecutor(rig, policy.stage)
    start_position = {joint.name: joint.home for joint in rig.joints} | policy.stage.action.get_start_position(rig)
    plans = [executor.plan_movement(policy.compute_action(ball), start_position) for ball in policy.observations]
    # Two of these 25 strokes are refused before any learning, and nine with a workspace floor at the pedestal's top.
    assert sum(isinstance(plan, MovementRejection) for plan in plans) <= 3


@pytest.mark.slow
def test_table_tennis_improves_on_its_demonstrations(tmp_path_factory):
    imitated_command = train_policy(tmp_path_factory.mktemp("imitated"), "table-tennis", 0)
    trained_command = train_policy(tmp_path_factory.mktemp("trained"), "table-tennis", 200)
    assert call_deploy(*imitated_command, "--episodes", 15).json["successes"] <= 11
    assert call_deploy(*trained_command, "--episodes", 15).json["successes"] >= 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("juggling",), "paddling"),
        (("darts", "--method", "power"), "crkr"),
        (("darts", "--robot", "so101"), "[tracker]"),
    ],
)
def test_invalid_skill_method_or_rig_is_refused(options, message):
    result = run_learn("skill", *options, "--out", "out")
    assert result.returncode == 2
    assert message in result.stderr
    assert not Path("out").exists()
