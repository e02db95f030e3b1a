"""The metrics of `deploy eval`, checked against its recording and against a run on a cluster."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from controllers.guard.interface import GuardSettings
from controllers.messages import Tick
from controllers.policy.loader import load_policy
from deploy.recording.records import EpisodeStart, Step
from deploy.run.config import RunConfig
from deploy.runtime.lockstep_runner import LockstepRunner
from hal.rig import load_rig
from hal.urdf import parse_model
from hal.values import Track
from support.commands import SHIPPED_POLICY_PATH, call_deploy, run_deploy, write_policy
from support.deploy.dask_cluster import start_cluster
from support.deploy.evaluation import read_episode_column, read_evaluation_records

EPISODE_COUNT = 3
COMMAND = ("eval", "--policy", SHIPPED_POLICY_PATH, "--fast", "--episodes", EPISODE_COUNT, "--json")


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """Evaluate the shipped policy in one process."""
    directory = tmp_path_factory.mktemp("evaluation") / "out"
    result = call_deploy(*COMMAND, "--out", directory).json
    ticks = read_evaluation_records(Tick, directory=directory)
    return SimpleNamespace(
        directory=directory,
        result=result,
        margins=result["closest_approach"],
        ticks=ticks,
        ticks_by_episode=[list(group) for _, group in itertools.groupby(ticks, lambda tick: tick.episode)],
    )


def read_float_column(name, directory):
    return [float(cell) for cell in read_episode_column(name, directory)]


def test_position_margins_match_the_measured_positions(evaluation, rig):
    for index, joint in enumerate(rig.joints):
        positions = [tick.measured[index] for tick in evaluation.ticks]
        expected = min(min(positions) - joint.lower, joint.upper - max(positions))
        assert evaluation.margins["position_margin"][joint.name] == pytest.approx(expected, abs=1e-4)


def test_effort_fractions_match_the_measured_efforts(evaluation, rig):
    for index, joint in enumerate(rig.joints):
        expected = max(abs(tick.effort[index]) for tick in evaluation.ticks) / joint.max_effort
        assert evaluation.margins["effort_share"][joint.name] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("degree", "derivative"), [(1, "velocity"), (2, "acceleration"), (3, "jerk")])
def test_derivative_fractions_match_finite_differences_of_the_commands(evaluation, rig, degree, derivative):
    for index, joint in enumerate(rig.joints):
        max_difference = max(
            np.abs(np.diff([tick.sent[index] for tick in ticks], degree)).max() for ticks in evaluation.ticks_by_episode
        )
        expected = max_difference * rig.rate**degree / getattr(joint, f"max_{derivative}")
        assert evaluation.margins[f"{derivative}_share"][joint.name] == pytest.approx(expected, abs=1e-4)


def test_the_tool_speed_fraction_matches_forward_kinematics(evaluation, rig):
    model, hand_positions = parse_model(rig.model), dict(zip(rig.hand.names, rig.hand.home))
    link_poses = [
        model.compute_link_poses(hand_positions | dict(zip(rig.arm.names, tick.sent)))
        for tick in evaluation.ticks_by_episode[0]
    ]
    points = [[poses[capsule.link] @ end for capsule in model.capsules for end in capsule.ends] for poses in link_poses]
    max_speed = np.linalg.norm(np.diff(points, axis=0), axis=2).max() * rig.rate
    fraction = read_float_column("tool_speed_share", evaluation.directory)[0]
    assert fraction == pytest.approx(max_speed / rig.safety.max_tool_speed, abs=1e-4)


def test_the_workspace_margin_is_the_height_of_the_palm(evaluation):
    assert 0.05 < evaluation.margins["workspace_margin"]["arm"] < 0.2, "the ball's top is 0.1 m above the lower bound"


def test_the_temperature_margin_is_relative_to_the_maximum(evaluation):
    assert evaluation.margins["temperature_margin"]["arm"] == 75 - 30


def test_the_time_to_touch_is_accurate_to_one_policy_step(evaluation):
    steps = read_evaluation_records(Step, directory=evaluation.directory)
    start_time = next(step.time for step in steps if step.stage == "touch")
    touch_time = next(tick.time for tick in evaluation.ticks_by_episode[0] if tick.pressed[-1])
    times_to_touch = read_float_column("time_to_touch", evaluation.directory)
    assert -0.003 <= times_to_touch[0] - (touch_time - start_time) <= 0.053
    assert evaluation.result["time_to_touch_s"]["max"] == max(times_to_touch)


def test_a_cluster_gives_the_same_episodes_as_one_process(evaluation):
    with start_cluster() as address:
        result = run_deploy(*COMMAND, "--out", "out", "--scheduler", address).json
    assert result["episodes"] == EPISODE_COUNT
    expected_states = [start.setup for start in read_evaluation_records(EpisodeStart, directory=evaluation.directory)]
    assert [start.setup for start in read_evaluation_records(EpisodeStart)] == expected_states
    for name in ("episode", "outcome", "time_to_touch", "safety_events"):
        assert read_episode_column(name) == read_episode_column(name, evaluation.directory)
    for name in ("peak_force", "position_margin", "effort_share"):
        assert read_float_column(name, "out") == pytest.approx(read_float_column(name, evaluation.directory), rel=1e-3)


def test_tracker_samples_do_not_depend_on_earlier_episodes():
    """Workers start at different episodes, and must still reproduce the episodes of one process."""
    rig = load_rig("wam")
    policy = load_policy(Path(write_policy(joints=rig.arm.names, max_steps=3)))

    def track_second_episode(first_episode):
        records = []
        config = RunConfig(
            mode="eval",
            rig=rig,
            backend="sim",
            guard_settings=GuardSettings(period=1 / rig.rate),
            episode_count=2,
            episode_ranges=[(first_episode, 2)],
        )
        LockstepRunner(config, policy, records.append).run()
        start_time = next(record.time for record in records if isinstance(record, Tick) and record.episode == 2)
        tracks = [record for record in records if isinstance(record, Track) and record.tool]
        return np.array([(track.time - start_time, *track.tool) for track in tracks if track.time > start_time])

    assert track_second_episode(1)[range(7)] == pytest.approx(track_second_episode(2)[range(7)], abs=1e-9)
