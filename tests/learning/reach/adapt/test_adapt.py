"""`learn adapt`, and the bundled rig `iiwa-moved` on which it is tested."""

import math
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

from controllers.messages import Tick
from controllers.policy.loader import load_policy
from deploy import api
from deploy.policies import SHIPPED_POLICY
from hal.rig import load_rig
from support.commands import read_records, run_learn, write_policy, write_rig
from support.learning.training import evaluate_policy, get_rejection_message


def adapt_policy(policy_path, rig_path, output_path):
    """Return the JSON result of a short adaptation."""
    options = ("--views", 70, "--poses", 25, "--json")
    return run_learn("adapt", "--policy", policy_path, "--robot", rig_path, "--out", output_path, *options).json


@pytest.fixture(scope="module")
def adaptation(tmp_path_factory):
    """The shipped policy, adapted to `iiwa-moved` at a lower servo rate."""
    with chdir(tmp_path_factory.mktemp("adaptation")):
        rig_path = Path(write_rig((r"^\[arm\]", "rate = 100\n[arm]"), base="iiwa-moved")).absolute()
        policy_path = Path("moved.onnx").absolute()
        summary = adapt_policy(SHIPPED_POLICY, rig_path, policy_path)
        log_path = Path(summary["log"]).absolute()
    return SimpleNamespace(rig_path=rig_path, policy_path=policy_path, summary=summary, log_path=log_path)


def test_iiwa_moved_has_the_documented_offsets(rig):
    moved_scene = load_rig("iiwa-moved").scene
    assert math.dist(moved_scene.head.position, rig.scene.head.position) == pytest.approx(0.05, abs=1e-4)
    assert math.degrees(moved_scene.head.yaw - rig.scene.head.yaw) == pytest.approx(5, abs=0.01)
    assert [abs(moved_scene.offsets[name]) for name in rig.arm.names] == [0.02] * 7


def test_iiwa_moved_provides_stereo_images():
    with api.connect("iiwa-moved", fast=True, cameras=True) as robot:
        left_image, right_image = robot.images()
    assert left_image.shape == (200, 200, 3)
    assert right_image.shape == (200, 200, 3)
    assert (left_image != right_image).any()


def test_iiwa_moved_has_the_documented_latency(rig):
    with api.connect("iiwa-moved", fast=True, log="run.mcap") as robot:
        robot.move({"joint_1": 0.5})
    ticks = read_records("run.mcap", Tick)
    command_time = next(tick.time for tick in ticks if tick.sent[0] > 0.25)
    response_time = next(tick.time for tick in ticks if tick.measured[0] > 0.25)
    assert response_time - command_time == pytest.approx(0.04 + rig.arm.lag, abs=0.005)


def test_a_policy_that_is_not_from_learn_reach_is_rejected():
    result = run_learn("adapt", "--policy", write_policy(), "--robot", "iiwa-moved", "--out", "moved.onnx")
    assert result.returncode == 2
    assert "not made by `learn reach`" in result.stderr
    assert not Path("runs").exists()


def test_an_existing_output_file_is_rejected():
    Path("moved.onnx").touch()
    arguments = ("--policy", SHIPPED_POLICY, "--robot", "iiwa-moved", "--out", "moved.onnx")
    assert "File exists" in get_rejection_message("adapt", *arguments)


@pytest.mark.slow
def test_adaptation_reduces_the_handeye_error(adaptation):
    assert adaptation.summary["handeye_error_before_rad"] > 0.05
    assert adaptation.summary["handeye_error_rad"] < 0.01


@pytest.mark.slow
def test_adapted_policy_has_more_steps_on_a_rig_with_a_delay(adaptation):
    stages = load_policy(adaptation.policy_path).contract.stages
    assert next(stage.max_steps for stage in stages if stage.name == "touch") == 260


@pytest.mark.slow
def test_adaptation_ends_with_the_motors_disabled(adaptation):
    assert read_records(adaptation.log_path, Tick)[-1].mode == "disabled"


@pytest.mark.slow
def test_only_the_adapted_policy_touches_on_the_new_rig(adaptation):
    assert evaluate_policy(SHIPPED_POLICY, 3, "--robot", adaptation.rig_path)["successes"] == 0
    assert evaluate_policy(adaptation.policy_path, 8, "--robot", adaptation.rig_path)["successes"] >= 7


@pytest.mark.slow
def test_an_adapted_policy_can_be_adapted_again(adaptation):
    adapt_policy(adaptation.policy_path, adaptation.rig_path, "twice.onnx")
    assert evaluate_policy("twice.onnx", 8, "--robot", adaptation.rig_path)["successes"] >= 7
