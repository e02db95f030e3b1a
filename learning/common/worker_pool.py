"""The workers of a training: the calling process, which is worker 0, and one child process for each further core.

A job runs on whichever worker is free. It receives a copy of its arguments and must seed its own random numbers, so
its result does not depend on the scheduling.
"""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch

from deploy.evaluation.process_pool import ProcessPool, configure_allocator, get_default_worker_count, open_process_pool

MAX_DEFAULT_WORKERS = 16  # Each worker loads torch and a simulator, and further ones would get too little work.
WORKER_MEMORY = 1_000_000_000  # [bytes]


@dataclass(eq=False)
class _QueuedJob:
    pickled_job: bytes
    worker_index: int | None  # None allows any worker.
    pickled_result: Future[bytes]


class WorkerPool:
    """Runs jobs in this process and in `children`, each of which is a pool of one process.

    This process runs jobs only while it waits for a result. The constructor limits torch to one thread.
    """

    def __init__(self, children: Sequence[ProcessPool] = ()) -> None:
        _configure_torch()
        configure_allocator()
        self.worker_count = 1 + len(children)
        self._queue: list[_QueuedJob] = []
        self._condition = threading.Condition()
        self._is_closed = False
        # An empty job starts each process, so its imports overlap with the caller's work.
        for worker_index, (child, startup) in enumerate([(child, child.submit(int)) for child in children], 1):
            threading.Thread(target=self._dispatch_jobs, args=(worker_index, child, startup), daemon=True).start()

    def submit_job[T](self, job: Callable[[], T], worker_index: int | None = None) -> Callable[[], T]:
        """Queue `job`, and return a function that waits for its result. Jobs start in the order of submission.

        With `worker_index`, only that worker runs it, so it can use global state that an earlier job left there.
        """
        # Pickle immediately. Otherwise torch would put tensors in shared memory while this process still updates them.
        queued_job = _QueuedJob(pickle.dumps(job), worker_index, Future())
        with self._condition:
            self._queue.append(queued_job)
            self._condition.notify_all()
        return lambda: pickle.loads(self._wait_for_result(queued_job))

    def run_jobs[T](self, jobs: Iterable[Callable[[], T]]) -> list[T]:
        """Return the result of each of `jobs`."""
        return [wait_for_result() for wait_for_result in [self.submit_job(job) for job in jobs]]

    def run_shards[T](self, job: Callable[[range], list[T]], item_count: int) -> list[T]:
        """Split `range(item_count)` evenly among the workers, and return the concatenated results of `job` on each."""
        shards = split_range(item_count, self.worker_count)
        return [item for items in self.run_jobs(partial(job, shard) for shard in shards) for item in items]

    def close(self) -> None:
        """Discard the jobs that have not started."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _take_job(
        self, worker_index: int, should_stop: Callable[[], bool], preferred_job: _QueuedJob | None = None
    ) -> _QueuedJob | None:
        """Wait for a job that `worker_index` may run, and remove it from the queue. Return None on `should_stop`."""
        with self._condition:
            while not should_stop():
                if jobs := [job for job in self._queue if job.worker_index in (None, worker_index)]:
                    selected_job = preferred_job if preferred_job in jobs else jobs[0]
                    self._queue.remove(selected_job)
                    return selected_job
                self._condition.wait()
        return None

    def _wait_for_result(self, awaited_job: _QueuedJob) -> bytes:
        while queued_job := self._take_job(0, awaited_job.pickled_result.done, awaited_job):
            with torch.random.fork_rng([]):
                queued_job.pickled_result.set_result(_run_pickled_job(queued_job.pickled_job))
        return awaited_job.pickled_result.result()

    def _dispatch_jobs(self, worker_index: int, child: ProcessPool, startup: Future[int]) -> None:
        startup.exception()  # This waits. If the process has died, its first job reports that.
        while queued_job := self._take_job(worker_index, lambda: self._is_closed):
            try:
                with self._condition:  # `submit` changes the environment variables temporarily.
                    future = child.submit(partial(_run_pickled_job, queued_job.pickled_job))
                queued_job.pickled_result.set_result(future.result())
            except BaseException as error:
                queued_job.pickled_result.set_exception(error)
            with self._condition:
                self._condition.notify_all()


@contextmanager
def start_worker_pool(worker_count: int | None = None) -> Iterator[WorkerPool]:
    """Yield a pool of `worker_count` workers. None selects one for each core, as far as memory allows."""
    worker_count = worker_count or min(get_default_worker_count(WORKER_MEMORY), MAX_DEFAULT_WORKERS)
    with ExitStack() as stack:
        workers = WorkerPool(
            [stack.enter_context(open_process_pool(1, _configure_torch)) for _ in range(1, worker_count)]
        )
        stack.callback(workers.close)
        yield workers


def split_range(item_count: int, shard_count: int) -> list[range]:
    """Return up to `shard_count` consecutive, non-empty ranges of similar lengths that cover `range(item_count)`."""
    bounds = [item_count * index // shard_count for index in range(shard_count + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds) if stop > start]


def _run_pickled_job(pickled_job: bytes) -> bytes:
    return pickle.dumps(pickle.loads(pickled_job)())


def _configure_torch() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments decay into denormal numbers, which are slow.
