"""Runs independent jobs on local processes or on a Dask cluster. Jobs and results are passed by value."""

import itertools
import logging
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from deploy.evaluation.process_pool import get_default_worker_count, open_process_pool
from deploy.terminal.output import print_message
from hal.errors import BadInput, ReachstackError, require_extra

MAX_CLUSTER_JOBS = 256  # submitted at a time, because the scheduler keeps each in memory
CONNECT_TIMEOUT = 10.0  # [s]


class Executor:
    def __init__(self, submit: Callable[[Callable[[], Any]], Any], max_concurrent_jobs: int) -> None:
        """`submit` returns a future, either of the standard library or of Dask."""
        self._submit, self._max_concurrent_jobs = submit, max_concurrent_jobs

    def run_jobs[Job, Result](
        self, function: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, Result]]:
        """Yield `(job, function(job))` once for each job, as it finishes. A job's exception is raised here.

        Workers import `function`, so it must be a module-level function or a `partial` of one.
        """
        pending_jobs = iter(jobs)
        running_jobs: dict[Any, Job] = {}
        finished_futures: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def submit_pending_jobs() -> None:
            for job in itertools.islice(pending_jobs, self._max_concurrent_jobs - len(running_jobs)):
                future = self._submit(partial(function, job))  # Dask would search a plain argument for tasks.
                running_jobs[future] = job
                future.add_done_callback(finished_futures.put)

        def wait_for_result() -> tuple[Job, Result]:
            """Also drop the future, because Dask reruns a finished job if it loses a referenced result."""
            future = finished_futures.get()
            return running_jobs.pop(future), future.result()

        submit_pending_jobs()
        while running_jobs:
            yield wait_for_result()
            submit_pending_jobs()


def open_executor(scheduler: str | None = None, workers: int | None = None) -> AbstractContextManager[Executor]:
    """Return an executor on the Dask scheduler at the address `scheduler`, or else on local processes.

    At most `workers` jobs run at a time; locally the default is one per core, if the memory allows. Unfinished jobs
    are discarded when the block exits.
    """
    if workers is not None and workers < 1:
        raise BadInput(f"--workers must be at least 1, not {workers}")
    if scheduler is not None:
        return _open_cluster_executor(scheduler, workers or MAX_CLUSTER_JOBS)
    return _open_local_executor(workers or get_default_worker_count())


@contextmanager
def _open_local_executor(worker_count: int) -> Iterator[Executor]:
    with open_process_pool(worker_count) as pool:
        yield Executor(pool.submit, worker_count + 1)  # With a queued job, no worker waits for this process.
        pool.kill_workers()


@contextmanager
def _open_cluster_executor(address: str, max_concurrent_jobs: int) -> Iterator[Executor]:
    """The scheduler reassigns the job of a lost worker."""
    require_extra("cluster", "distributed")
    from distributed import Client, KilledWorker

    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # It logs a traceback for a lost scheduler.
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BadInput(f"no Dask scheduler responds at {address}; pass the address that it printed") from error
    with client:
        if not client.nthreads():
            print_message(f"Waiting for a worker to join {address}.")
        try:
            yield Executor(partial(client.submit, pure=False), max_concurrent_jobs)
        except KilledWorker as error:
            raise ReachstackError(f"one job has crashed several workers of {address}; see their logs") from error
        except Exception as error:
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ReachstackError(f"the connection to the scheduler at {address} was lost") from error
