"""`learn reach`: a miniature training from camera images to a deployed policy, and its output directory."""

import json
import re
import signal
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from learning.reach.checkpoint import has_checkpoint, load_checkpoint
from support.commands import (
    call_deploy,
    has_exited,
    make_startup_environment,
    run_learn,
    start_command,
    wait_for_exit,
    wait_until,
    write_rig,
)
from support.learning.ground_truth import MARKER_PREFIX, STARTUP_CODE
from support.learning.training import get_rejection_message

# A red ball, a shifted head and a reversed pan joint, none of which the learners may assume.
RIG_CHANGES = (
    (r"ball_colour = .*", "ball_colour = [0.9, 0.1, 0.1]"),
    (r"position = \[1.45, 0.0, 0.8\]", "position = [1.45, 0.1, 0.8]"),
    ("pan_direction = 1", "pan_direction = -1"),
)


def read_saved_touch_steps(output_directory):
    return has_checkpoint(output_directory) and load_checkpoint(output_directory)[0].touch_steps


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """The observations from one training, which is interrupted once, killed once, and then resumed to its end.

    In all its processes, a learner's access to ground truth raises an exception.
    """
    directory = tmp_path_factory.mktemp("training")
    output_directory = directory / "out"
    resume_arguments = ("reach", "--out", output_directory, "--resume", "--workers", 2)
    training = SimpleNamespace(
        directory=directory, output_directory=output_directory, resume_arguments=resume_arguments
    )
    with chdir(directory):
        environment = make_startup_environment(STARTUP_CODE)
        options = ("--robot", write_rig(*RIG_CHANGES), "--seed", 3, "--recipe", "miniature", "--workers", 2, "--json")
        training.fixation_result = run_learn("fixate", "--out", output_directory, *options, env=environment)
        training.skipped_stage_message = get_rejection_message("touch", "--out", output_directory)
        training.missing_resume_message = get_rejection_message("reach", "--out", output_directory)
        training.changed_seed_message = get_rejection_message(*resume_arguments, "--seed", 4)

        process = start_command("learn", *resume_arguments, env=environment)
        assert any(line.startswith("handeye") for line in process.stderr), "the lock is held once a stage reports"
        training.locked_message = get_rejection_message(*resume_arguments)
        process.send_signal(signal.SIGINT)
        training.interrupted_result = wait_for_exit(process)

        process = start_command("learn", *resume_arguments, env=environment)
        try:
            training.saved_touch_steps = wait_until(lambda: read_saved_touch_steps(output_directory), 600)
            training.killed_workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
            process.communicate()

        training.final_result = run_learn(*resume_arguments, "--json", env=environment)
    assert training.final_result.returncode == 0
    training.summary = json.loads((output_directory / "summary.json").read_text())
    return training


@pytest.mark.slow
def test_the_fixation_error_is_below_one_pixel(training):
    assert training.fixation_result.json["fixate"]["error_px"] < 1


@pytest.mark.slow
def test_progress_includes_the_remaining_time(training):
    assert re.search(r"about \d+:\d\d left", training.fixation_result.stderr)


@pytest.mark.slow
def test_a_stage_cannot_be_skipped(training):
    assert "needs `learn handeye" in training.skipped_stage_message


@pytest.mark.slow
def test_an_unfinished_run_requires_resume(training):
    assert "--resume" in training.missing_resume_message


@pytest.mark.slow
def test_resuming_with_another_seed_is_rejected(training):
    assert "another seed" in training.changed_seed_message


@pytest.mark.slow
def test_a_running_training_locks_its_output_directory(training):
    assert "another training" in training.locked_message


@pytest.mark.slow
def test_an_interrupt_exits_with_130_and_prints_the_resume_command(training):
    assert training.interrupted_result.returncode == 130
    assert "--resume" in training.interrupted_result.stderr


@pytest.mark.slow
def test_workers_exit_when_the_training_is_killed(training):
    assert training.killed_workers
    wait_until(lambda: all(map(has_exited, training.killed_workers)))


@pytest.mark.slow
def test_a_killed_training_resumes_from_its_checkpoint(training):
    first_reported_steps = re.search(r"([\d,]+) steps", training.final_result.stderr)[1]
    assert int(first_reported_steps.replace(",", "")) > training.saved_touch_steps


@pytest.mark.slow
def test_the_summary_file_equals_the_json_output(training):
    assert training.summary == training.final_result.json


@pytest.mark.slow
def test_the_summary_includes_the_runs_before_the_resume(training):
    assert training.summary["seed"] == 3
    assert training.summary["fixate"] == training.fixation_result.json["fixate"]
    assert training.summary["wall_s"] > training.fixation_result.json["wall_s"]


@pytest.mark.slow
def test_the_handeye_error_is_small(training):
    assert training.summary["handeye"]["error_rad"] < 0.1


@pytest.mark.slow
def test_the_summary_reports_the_touch_metrics(training):
    assert training.summary["touch"]["n1_episodes"] >= 1
    assert training.summary["touch"].keys() >= {"n90_steps", "success_rate"}


@pytest.mark.slow
def test_the_exported_policy_matches_torch(training):
    assert training.summary["touch"]["export_error_rad"] <= 1e-5


@pytest.mark.slow
def test_the_output_directory_holds_the_policy_and_the_plots(training):
    file_names = {path.name for path in training.output_directory.iterdir()}
    assert file_names >= {"touch.onnx", "curves.png", "detectors.png"}


@pytest.mark.slow
def test_ground_truth_was_forbidden_in_the_worker_processes_too(training):
    assert len(list(training.directory.glob(f"{MARKER_PREFIX}*"))) >= 6


@pytest.mark.slow
def test_a_finished_run_is_not_overwritten(training):
    policy_path = training.output_directory / "touch.onnx"
    policy_bytes = policy_path.read_bytes()
    assert "never overwritten" in get_rejection_message(*training.resume_arguments)
    assert policy_path.read_bytes() == policy_bytes


@pytest.mark.slow
def test_the_policy_contains_no_local_paths(training):
    assert b"site-packages" not in (training.output_directory / "touch.onnx").read_bytes()


@pytest.mark.slow
def test_the_policy_fixates_the_ball_of_its_own_rig(training):
    policy_path = training.output_directory / "touch.onnx"
    result = call_deploy("eval", "--policy", policy_path, "--fast", "--episodes", 5, "--json")
    assert result.returncode == 0
    assert result.json["episodes"] == 5
    assert not any("gaze" in failure_reason for failure_reason in result.json["failures"])


def test_an_unknown_recipe_creates_no_output_directory():
    assert "unknown recipe quick" in get_rejection_message("reach", "--out", "out", "--recipe", "quick")
    assert not Path("out").exists()


def test_an_unavailable_gpu_creates_no_output_directory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA GPU" in get_rejection_message("reach", "--out", "out", "--device", "cuda")
    assert not Path("out").exists()


def test_a_rig_without_finger_motion_creates_no_output_directory():
    assert "wiggle" in get_rejection_message("reach", "--out", "out", "--robot", write_rig((r"^wiggle.*", "")))
    assert not Path("out").exists()


def test_an_existing_policy_is_not_overwritten():
    Path("touch.onnx").write_text("existing")
    assert "never overwritten" in get_rejection_message("reach", "--out", ".")
    assert Path("touch.onnx").read_text() == "existing"


def test_a_damaged_checkpoint_is_rejected():
    Path("out").mkdir()
    Path("out/checkpoint.npz").write_text("not an archive")
    assert "damaged" in get_rejection_message("reach", "--out", "out", "--resume")
