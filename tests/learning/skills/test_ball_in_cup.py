"""`learn skill ball-in-cup`, interrupted and resumed without access to ground truth, and its policy file."""

import json
import signal
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from controllers.messages import Tick
from hal.rig import load_rig
from hal.values import Track
from learning.skills.ball_in_cup import BallInCup
from support.commands import (
    make_startup_environment,
    read_records,
    run_deploy,
    run_learn,
    start_command,
    wait_for_exit,
    wait_until,
    write_rig,
)
from support.guard_harness import assert_within_limits
from support.learning.ground_truth import STARTUP_CODE

pytestmark = pytest.mark.slow

COMMAND = ("skill", "ball-in-cup", "--out", "cup", "--episodes", 5, "--json")
RELAXED_LAG = ("^lag = 0.005", "lag = 0.02\nmax_age = 0.4")


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Run the training once, and keep the result of each step."""
    with chdir(directory := tmp_path_factory.mktemp("training")):
        environment = make_startup_environment(STARTUP_CODE)
        log_path = Path("cup/trials.jsonl")
        process = start_command("learn", *COMMAND, "--seed", 1, "--trials", 25, "--workers", 2, env=environment)
        wait_until(lambda: log_path.exists() and log_path.read_text().count("\n") > 8)
        process.send_signal(signal.SIGINT)
        interrupted_run = wait_for_exit(process)
        with log_path.open("a") as log:
            log.write('{"won":true,"reward":0.')
        return SimpleNamespace(
            directory=directory / "cup",
            interrupted=interrupted_run,
            without_resume=run_learn(*COMMAND),
            with_other_method=run_learn(*COMMAND, "--resume", "--method", "power"),
            resumed=run_learn(*COMMAND, "--resume", env=environment),
            after_finishing=run_learn(*COMMAND, "--resume"),
            serial=run_learn(*COMMAND, "--out", "serial", "--seed", 1, "--workers", 1),
        )


def run_policy(training, *options):
    return run_deploy("run", "--policy", training.directory / "ball-in-cup.onnx", *options)


def test_interrupted_training_exits_130(training):
    assert training.interrupted.returncode == 130


def test_unfinished_run_requires_resume(training):
    assert "--resume" in training.without_resume.stderr


def test_resume_refuses_another_method(training):
    assert "another method" in training.with_other_method.stderr


def test_finished_run_is_never_overwritten(training):
    assert "never overwritten" in training.after_finishing.stderr


def test_skill_is_learned_without_ground_truth(training):
    assert "sitecustomize" not in training.resumed.stderr, "the check for ground truth was not installed"
    assert training.resumed.json["demonstration_miss_m"] > 0.05
    assert training.resumed.json["imitation_success_rate"] == 0
    assert training.resumed.json["success_rate"] == 1


def test_resume_keeps_the_saved_options(training):
    assert training.resumed.json["trials"] == 25
    assert training.resumed.json["seed"] == 1


def test_training_without_a_number_of_trials_stops_when_it_has_learned(training):
    assert training.serial.json["trials"] < BallInCup.trial_counts["newton"]
    assert training.serial.json["success_rate"] == 1


def test_trials_depend_on_neither_the_workers_nor_an_interruption(training):
    serial_lines, resumed_lines = (
        Path(training.directory.parent, name, "trials.jsonl").read_text().splitlines()[1:] for name in ("serial", "cup")
    )
    assert serial_lines[:25] == resumed_lines


def test_resume_discards_an_incomplete_line(training):
    assert len([json.loads(line) for line in (training.directory / "trials.jsonl").read_text().splitlines()]) == 26


@pytest.mark.parametrize("name", ["curve.png", "ball-in-cup.mp4"])
def test_training_writes_its_plot_and_video(training, name):
    assert (training.directory / name).stat().st_size > 10_000


def test_policy_stays_within_the_limits(training):
    result = run_policy(training, "--fast", "--json")
    assert result.returncode == 0
    assert result.json["safety_events"] == {}
    positions = [tick.sent for tick in read_records(result.json["log"], Tick) if tick.episode]
    assert_within_limits(load_rig("wam"), positions, 0.002)


def test_tracker_has_the_specified_rate_and_noise(training):
    tracks = [
        track for track in read_records(run_policy(training, "--fast", "--json").json["log"], Track) if track.tool
    ]
    assert np.diff([track.time for track in tracks]).mean() == pytest.approx(1 / 60, rel=0.01)
    assert np.std([track.tool for track in tracks[-15:]], axis=0).mean() == pytest.approx(0.003, rel=0.4)


def test_reduced_speed_is_reported_as_a_rehearsal(training):
    assert "rehearsed" in run_policy(training, "--fast", "--speed", 0.5).stdout


@pytest.mark.realtime
def test_policy_succeeds_in_real_time(training):
    assert run_policy(training).returncode == 0


@pytest.mark.realtime
def test_policy_swings_the_ball_through_the_bridge(training):
    rig_path = write_rig(RELAXED_LAG, RELAXED_LAG, ("max_age = 0.15", "max_age = 0.5"), base="wam")
    result = run_policy(training, "--backend", "hil", "--robot", rig_path, "--json")
    assert result.json["fault"] is None
    assert np.ptp([track.ball[2] for track in read_records(result.json["log"], Track) if track.ball]) > 0.5
