"""The worker pool runs every job once, in any of its processes, and returns the results in order."""

import os
from functools import partial

import pytest
import torch

from hal.errors import ReachstackError
from learning.common.worker_pool import WorkerPool, split_range, start_worker_pool
from support.learning.training import restore_process_state


@pytest.fixture(autouse=True)
def restored_process_state():
    with restore_process_state():
        yield


@pytest.fixture(scope="module")
def workers():
    with restore_process_state(), start_worker_pool(3) as workers:
        yield workers


def test_results_are_in_the_order_of_the_jobs(workers):
    assert workers.run_jobs(partial(pow, base, 2) for base in range(20)) == [base**2 for base in range(20)]


@pytest.mark.parametrize("item_count", [0, 2, 10])
def test_shards_cover_every_item_once(workers, item_count):
    assert workers.run_shards(list, item_count) == list(range(item_count))


def test_a_worker_index_selects_one_process(workers):
    process_ids = [workers.submit_job(os.getpid, worker_index)() for worker_index in (0, 1, 2, 1)]
    assert process_ids[0] == os.getpid()
    assert len(set(process_ids)) == 3
    assert process_ids[3] == process_ids[1]


def test_the_error_of_a_child_is_raised_in_the_caller(workers):
    with pytest.raises(ValueError, match="invalid literal"):
        workers.submit_job(partial(int, "x"), 1)()


def test_the_death_of_a_child_is_reported():
    with pytest.raises(ReachstackError, match="has died"), start_worker_pool(2) as workers:
        workers.submit_job(partial(os._exit, 1), 1)()


def test_a_job_in_the_calling_process_leaves_its_random_state_unchanged():
    random_state = torch.get_rng_state()
    WorkerPool().run_jobs([partial(torch.rand, 3)])
    assert torch.equal(torch.get_rng_state(), random_state)


def test_the_default_worker_count_is_the_core_count(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    with start_worker_pool() as workers:
        assert workers.worker_count == 1


def test_shards_differ_in_length_by_at_most_one():
    assert [len(shard) for shard in split_range(10, 4)] == [2, 3, 2, 3]
