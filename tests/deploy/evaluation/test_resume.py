"""Resuming `deploy eval` after Ctrl-C, a full disk or a kill."""

import os
import resource
import shutil
import signal
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mcap.exceptions import EndOfFile
from mcap.reader import NonSeekingReader

from deploy.evaluation.batches import get_batch_size
from deploy.evaluation.directory import list_recordings
from deploy.recording.records import EpisodeEnd, EpisodeStart
from support.commands import (
    call_deploy,
    has_exited,
    run_deploy,
    start_command,
    wait_for_exit,
    wait_until,
    write_policy,
    write_rig,
)
from support.deploy.evaluation import (
    OUTPUT_OPTIONS,
    read_episode_column,
    read_evaluation_records,
    write_cameraless_rig,
    write_pan_policy,
)
from support.deploy.mcap_decoding import decode_by_topic

BATCH_COMMAND = ("eval", "--fast", "--episodes", 60, *OUTPUT_OPTIONS)
FORMULA_POLICY = "=1+1.onnx"  # Its stage is also named like a spreadsheet formula.


def name_stage_like_formula(contract, _):
    contract["stages"][0]["name"] = "=1+1"


@pytest.fixture(scope="module")
def interrupted_run(tmp_path_factory):
    """Send Ctrl-C to an evaluation on one worker, after its first batch."""
    with chdir(directory := tmp_path_factory.mktemp("interrupted")):
        write_policy(max_steps=3, name=FORMULA_POLICY, until_touch=["palm"], edit=name_stage_like_formula)
        options = "--policy", FORMULA_POLICY, "--workers", 1
        process = start_command("deploy", *BATCH_COMMAND, *options, start_new_session=True)
        wait_until(lambda: list_recordings(Path("out")))
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        return SimpleNamespace(directory=directory, workers=workers, process=wait_for_exit(process))


@pytest.fixture(scope="module")
def resumed_run(interrupted_run, tmp_path_factory):
    """Remove the first batch from a copy of the interrupted evaluation, and resume it with the default workers."""
    directory = shutil.copytree(interrupted_run.directory, tmp_path_factory.mktemp("resumed"), dirs_exist_ok=True)
    with chdir(directory):
        Path("out/eval-0001.mcap").unlink()
        result = call_deploy(*BATCH_COMMAND, "--policy", FORMULA_POLICY, "--resume").json
    return SimpleNamespace(output_directory=directory / "out", result=result)


def test_ctrl_c_keeps_only_whole_batches(interrupted_run):
    process = interrupted_run.process
    assert process.returncode == 130
    assert process.json["episodes"] % get_batch_size(60) == 0
    assert "--resume --out out" in process.stderr


def test_ctrl_c_ends_the_workers(interrupted_run):
    wait_until(lambda: all(map(has_exited, interrupted_run.workers)))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (("--policy", FORMULA_POLICY), "add --resume"),
        (("--resume", "--policy", "other.onnx"), "another policy"),
        (("--resume", "--policy", FORMULA_POLICY, "--robot", "slower.toml"), "another rig"),
        (("--resume", "--policy", FORMULA_POLICY, "--seed", 1), "--seed (0, not 1)"),
        (("--resume", "--policy", FORMULA_POLICY, "--task", "reach"), "--task (None, not reach)"),
    ],
)
def test_only_the_same_evaluation_is_resumed(interrupted_run, options, expected_message):
    shutil.copytree(interrupted_run.directory, ".", dirs_exist_ok=True)
    write_policy("other.onnx")
    write_rig(("max_velocity = 1.48", "max_velocity = 1.4"), name="slower.toml")
    process = call_deploy(*BATCH_COMMAND, *options)
    assert process.returncode == 2
    assert expected_message in process.stderr


def test_resuming_runs_each_missing_episode_once(resumed_run):
    starts = read_evaluation_records(EpisodeStart, directory=resumed_run.output_directory)
    assert resumed_run.result["episodes"] == 60
    assert sorted(start.episode for start in starts) == list(range(1, 61))
    assert read_episode_column("episode", resumed_run.output_directory) == [str(number) for number in range(1, 61)]


def test_resuming_replaces_the_report(resumed_run):
    assert "None of 60 episodes" in (resumed_run.output_directory / "report.html").read_text()


def test_an_outcome_that_looks_like_a_formula_is_escaped_in_the_csv(resumed_run):
    assert set(read_episode_column("outcome", resumed_run.output_directory)) == {"'=1+1 did not succeed in 3 steps"}


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def test_a_full_disk_stops_an_evaluation_on_workers():
    policy = write_policy(change=(0.005,) * 7)
    process = run_deploy("eval", "--policy", policy, "--fast", *OUTPUT_OPTIONS, preexec_fn=limit_file_size)
    assert process.returncode == 1
    assert "File too large" in process.json["error"]


def test_a_full_disk_stops_an_evaluation():
    policy = write_policy(change=(0.005,) * 7)
    options = "--fast", "--episodes", 10, *OUTPUT_OPTIONS
    process = run_deploy("eval", "--policy", policy, *options, preexec_fn=limit_file_size)
    assert process.json["stopped"] == "a failing disk"
    assert process.json["episodes"] < 10
    assert process.returncode == 1
    assert process.stderr.count("error: cannot write") == 1
    assert "--resume" in process.stderr


@pytest.fixture(scope="module")
def killed_hil_run(tmp_path_factory):
    """Kill an evaluation on `hil` after its second episode has started, and resume it."""
    with chdir(directory := tmp_path_factory.mktemp("killed")):
        options = "--robot", write_cameraless_rig(("^start_spread.*", "")), "--backend", "hil", "--episodes", 3
        command = "eval", "--policy", write_pan_policy(3), *options, *OUTPUT_OPTIONS
        process = start_command("deploy", *command)
        wait_until(lambda: len(read_evaluation_records(EpisodeStart)) >= 2)
        children = psutil.Process(process.pid).children()
        process.kill()
        process.communicate()
        wait_until(lambda: all(map(has_exited, children)))
        return SimpleNamespace(
            output_directory=directory / "out",
            killed_recording=Path("out/eval-0001.mcap").read_bytes(),
            outcomes_before_kill=[end.outcome for end in read_evaluation_records(EpisodeEnd)],
            resumed_process=run_deploy(*command, "--resume"),
        )


@pytest.mark.realtime
def test_a_killed_evaluation_reports_every_episode_once_after_resuming(killed_hil_run):
    process, directory = killed_hil_run.resumed_process, killed_hil_run.output_directory
    assert process.returncode == 0
    assert process.json["episodes"] == 3
    assert sum(process.json["failures"].values()) == 3
    assert read_episode_column("episode", directory) == ["1", "2", "3"]
    assert [start.episode for start in read_evaluation_records(EpisodeStart, directory=directory)] == [1, 2, 3]
    assert "None of 3 episodes succeeded" in (directory / "report.html").read_text()


@pytest.mark.realtime
def test_the_episode_in_progress_at_a_kill_is_interrupted(killed_hil_run):
    expected = [*killed_hil_run.outcomes_before_kill, "interrupted"]
    assert read_episode_column("outcome", killed_hil_run.output_directory)[: len(expected)] == expected


@pytest.mark.realtime
def test_the_loop_rate_of_merged_runs_does_not_exceed_the_target(killed_hil_run):
    assert killed_hil_run.resumed_process.json["loop"]["rate_hz"] <= 201


@pytest.mark.realtime
def test_resuming_does_not_modify_a_killed_recording(killed_hil_run):
    assert (killed_hil_run.output_directory / "eval-0001.mcap").read_bytes() == killed_hil_run.killed_recording


@pytest.mark.realtime
def test_the_mcap_package_reads_a_killed_recording(killed_hil_run):
    messages = []
    with (killed_hil_run.output_directory / "eval-0001.mcap").open("rb") as file, pytest.raises(EndOfFile):
        messages.extend(NonSeekingReader(file).iter_messages(log_time_order=False))
    assert [end.outcome for end in decode_by_topic(messages)["/episode/end"]] == killed_hil_run.outcomes_before_kill
