"""`deploy run` and `deploy eval` on the virtual clock."""

import json
import signal

import numpy as np
import pytest

from controllers.messages import Event, Tick
from deploy.evaluation.metrics import compute_wilson_interval
from deploy.recording.records import EpisodeEnd, EpisodeStart, Step
from support.commands import (
    SHIPPED_POLICY_PATH,
    call_deploy,
    read_csv_rows,
    read_records,
    run_deploy,
    start_command,
    wait_for_exit,
    wait_for_motion,
    write_policy,
    write_rig,
)
from support.guard_harness import assert_within_limits

FAST_OPTIONS = ("--policy", SHIPPED_POLICY_PATH, "--fast", "--json")
EPISODE_NUMBERS = range(1, 13)


class TestEvaluation:
    @pytest.fixture(scope="class")
    @classmethod
    def output_directory(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("evaluation") / "out"

    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, output_directory):
        return call_deploy("eval", *FAST_OPTIONS, "--episodes", len(EPISODE_NUMBERS), "--out", output_directory)

    def test_the_shipped_policy_touches_the_ball(self, result):
        assert result.returncode == 0
        assert result.json["episodes"] == 12
        assert result.json["fault"] is None
        assert result.json["successes"] >= 11

    def test_the_contact_force_stays_below_its_limit(self, result):
        assert 1 < result.json["peak_force_n"]["p50"] <= result.json["peak_force_n"]["max"] < 140

    def test_the_commands_stay_within_the_joint_limits(self, result, rig):
        ticks = [tick for path in result.json["logs"] for tick in read_records(path, Tick)]
        for episode in EPISODE_NUMBERS:
            assert_within_limits(rig, [tick.sent for tick in ticks if tick.episode == episode], 1 / rig.rate)

    def test_the_saved_summary_equals_the_printed_result(self, result, output_directory):
        assert json.loads((output_directory / "eval.json").read_text()) == result.json

    def test_the_csv_file_has_a_row_for_each_episode(self, result, output_directory):
        rows = read_csv_rows(output_directory / "episodes.csv")
        assert [row["episode"] for row in rows] == [str(number) for number in EPISODE_NUMBERS]

    def test_a_second_evaluation_in_the_same_directory_is_refused(self, result, output_directory):
        second_result = call_deploy("eval", *FAST_OPTIONS, "--out", output_directory)
        assert second_result.returncode == 2
        assert "already holds" in second_result.stderr


def test_the_text_summary_of_an_evaluation_has_a_row_of_limit_margins_for_each_joint(rig):
    result = call_deploy("eval", "--policy", write_policy(max_steps=1), "--fast", "--episodes", 1)
    header, *rows = result.stdout.split("fraction used):\n")[1].splitlines()[: len(rig.joints) + 1]
    assert header.split() == ["to", "a", "limit", "velocity", "acceleration", "jerk", "effort"]
    assert [row.split()[0] for row in rows] == [joint.name for joint in rig.joints]
    assert {len(row) for row in rows} == {len(header)}


def test_the_seed_determines_the_episodes():
    def record_run(execute_command, seed):
        log_path = execute_command("run", *FAST_OPTIONS, "--episodes", 2, "--seed", seed).json["log"]
        return read_records(log_path, Tick, Step, EpisodeStart, EpisodeEnd)

    records = record_run(run_deploy, 5)  # A separate process, so that any dependence on process state is detected.
    assert record_run(call_deploy, 5) == records
    assert record_run(call_deploy, 6) != records


def test_reduced_speed_follows_the_same_path_more_slowly():
    def record_touch_steps(speed):
        result = call_deploy("run", *FAST_OPTIONS, "--speed", speed)
        assert result.returncode == 0
        return [step for step in read_records(result.json["log"], Step) if step.stage == "touch"]

    full_speed_steps, slow_steps = record_touch_steps(1), record_touch_steps(0.25)
    assert slow_steps[10].time - slow_steps[0].time == pytest.approx(4 * 10 * 0.05)
    assert slow_steps[10].observation == pytest.approx(full_speed_steps[10].observation, abs=0.05)


def test_the_arm_does_not_move_without_an_object_in_view():
    rig_path = write_rig((r"^ball_area.*", "ball_area = { lower = [0.6, 0, -0.3], upper = [0.6, 0, -0.3] }"))
    result = call_deploy("run", *FAST_OPTIONS, "--robot", rig_path)
    assert result.returncode == 1
    assert result.json["failures"] == {"gaze did not succeed in 8 steps": 1}
    assert np.ptp([tick.sent[:7] for tick in read_records(result.json["log"], Tick)], axis=0).max() == 0


class TestDryRun:
    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, tmp_path_factory):
        log_path = tmp_path_factory.mktemp("dry_run") / "run.mcap"
        return call_deploy("run", *FAST_OPTIONS, "--log", log_path, "--dry-run", "--fault", "policy-nan@3")

    def test_a_would_be_fault_is_listed_and_not_latched(self, result):
        assert result.returncode == 1
        assert result.json["fault"] is None
        assert "non-finite" in [event["kind"] for event in result.json["would_trip"]]

    def test_every_stage_runs(self, result):
        assert {step.stage for step in read_records(result.json["log"], Step)} == {"gaze", "touch", "follow"}

    def test_no_motor_is_enabled(self, result):
        assert result.json["powered"] is False
        assert np.ptp([tick.measured for tick in read_records(result.json["log"], Tick)], axis=0).max() < 4e-3


def test_ctrl_c_ends_a_fast_evaluation_at_rest_and_with_its_results():
    process = start_command("deploy", "eval", *FAST_OPTIONS, "--log", "run.mcap", "--episodes", 1000)
    wait_for_motion("run.mcap")
    process.send_signal(signal.SIGINT)
    result = wait_for_exit(process)
    assert result.returncode == 130
    assert result.json["stopped"] == "Ctrl-C"
    assert result.json["episodes"] == result.json["successes"] + sum(result.json["failures"].values())
    assert read_records("run.mcap", Tick)[-1].mode == "holding"
    assert read_records("run.mcap", Event)[-1].kind == "operator-stop"


def test_the_confidence_interval_is_the_wilson_score_interval():
    assert compute_wilson_interval(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)
    assert compute_wilson_interval(0, 20) == pytest.approx([0.0, 0.1611], abs=1e-4)
