"""`deploy eval --fast` on worker processes."""

import os
import pty
from contextlib import chdir
from pathlib import Path

import pytest

from deploy.evaluation import process_pool
from deploy.evaluation.directory import list_recordings
from support.commands import call_deploy, start_command, wait_for_exit, wait_until, write_policy
from support.deploy.evaluation import OUTPUT_OPTIONS, read_episode_column

EPISODE_COUNT = 11  # three batches
OPTIONS_BY_DIRECTORY = {"default": (), "one_worker": ("--workers", 1), "one_process": ("--log", "run.mcap")}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Run the same evaluation with each of `OPTIONS_BY_DIRECTORY`."""
    with chdir(directory := tmp_path_factory.mktemp("batches")):
        policy = write_policy(change=(0.02,) * 7, max_steps=3)
        for name, options in OPTIONS_BY_DIRECTORY.items():
            call_deploy("eval", "--policy", policy, "--fast", "--episodes", EPISODE_COUNT, "--out", name, *options)
    return directory


def test_a_fast_evaluation_runs_in_batches_by_default(directory):
    names = [path.name for path in list_recordings(directory / "default")]
    assert names == ["eval-0001.mcap", "eval-0006.mcap", "eval-0011.mcap"]


def test_the_results_do_not_depend_on_the_worker_count(directory):
    assert (directory / "default/episodes.csv").read_text() == (directory / "one_worker/episodes.csv").read_text()


def test_one_process_gives_the_same_episodes_in_one_recording(directory):
    assert len(list_recordings(directory / "one_process")) == 1
    margins, expected = (
        [float(cell) for cell in read_episode_column("position_margin", directory / name)]
        for name in ("one_process", "default")
    )
    assert len(margins) == EPISODE_COUNT
    assert margins == pytest.approx(expected, rel=1e-3)


def test_a_key_stops_the_workers():
    master_fd, slave_fd = pty.openpty()
    options = "--policy", write_policy(max_steps=1), "--fast", "--episodes", 100_000, "--workers", 1
    process = start_command("deploy", "eval", *options, *OUTPUT_OPTIONS, stdin=slave_fd)
    wait_until(lambda: list_recordings(Path("out")))
    os.write(master_fd, b" ")
    result = wait_for_exit(process)
    os.close(master_fd)
    os.close(slave_fd)
    assert (result.returncode, result.json["stopped"]) == (130, "a key")


@pytest.mark.parametrize(
    ("available_megabytes", "cgroup_limit", "expected"),
    [(64_000, "max", 8), (1600, "max", 3), (100, "max", 1), (64_000, "2500000000", 4)],
)
def test_the_default_worker_count_fits_the_cores_and_the_memory(
    monkeypatch, available_megabytes, cgroup_limit, expected
):
    Path("meminfo").write_text(f"MemTotal: 99000000 kB\nMemAvailable:   {1000 * available_megabytes} kB\n")
    Path("memory.max").write_text(f"{cgroup_limit}\n")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(process_pool, "MEMORY_INFO_PATH", Path("meminfo"))
    monkeypatch.setattr(process_pool, "CGROUP_MEMORY_LIMIT_PATH", Path("memory.max"))
    assert process_pool.get_default_worker_count() == expected
