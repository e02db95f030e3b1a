"""A pool of local worker processes that never outlive their parent. Evaluation and training both use it."""

import ctypes
import multiprocessing
import os
import platform
import re
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from drivers.children import SINGLE_THREAD_ENVIRONMENT, set_parent_death_signal
from hal.errors import ReachstackError

# Parameters of glibc's mallopt, with their values [bytes]: M_TRIM_THRESHOLD, and M_MMAP_THRESHOLD at its maximum.
MALLOC_SETTINGS = {-1: 256 << 20, -3: 32 << 20}
WORKER_ENVIRONMENT = SINGLE_THREAD_ENVIRONMENT | {"MKL_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
WORKER_MEMORY = 500_000_000  # [bytes] that an evaluation's worker needs, with a margin
MEMORY_INFO_PATH, CGROUP_MEMORY_LIMIT_PATH = Path("/proc/meminfo"), Path("/sys/fs/cgroup/memory.max")


def get_default_worker_count(worker_memory: int = WORKER_MEMORY) -> int:
    """Return the number of usable cores, or fewer if that many times `worker_memory` [bytes] is not available."""
    worker_count = os.process_cpu_count() or 1
    with suppress(OSError):  # Only Linux has these files.
        if match := re.search(r"MemAvailable:\s*(\d+) kB", MEMORY_INFO_PATH.read_text()):
            worker_count = min(worker_count, 1024 * int(match[1]) // worker_memory)
        if (limit := CGROUP_MEMORY_LIMIT_PATH.read_text().strip()).isdigit():  # A container's limit, or "max".
            worker_count = min(worker_count, int(limit) // worker_memory - 1)  # The parent process counts too.
    return max(worker_count, 1)


def configure_allocator() -> None:
    """Make glibc reuse freed memory. Returning it to the kernel costs a page fault per 4 kB in the next job."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)


class ProcessPool:
    def __init__(self, executor: ProcessPoolExecutor) -> None:
        self._executor = executor
        self._workers: set[multiprocessing.process.BaseProcess] = set()

    def submit[Result](self, job: Callable[[], Result]) -> Future[Result]:
        """Schedule the picklable `job`, and return its future. A new worker starts if none is idle."""
        existing_children = multiprocessing.active_children()
        with _use_worker_environment():
            try:
                return self._executor.submit(job)
            finally:
                self._workers.update(set(multiprocessing.active_children()).difference(existing_children))

    def kill_workers(self) -> None:
        """Kill every worker, discarding the unfinished jobs."""
        for worker in self._workers:
            worker.kill()


@contextmanager
def open_process_pool(worker_count: int, initializer: Callable[[], None] | None = None) -> Iterator[ProcessPool]:
    """Yield a pool of up to `worker_count` spawned processes, each of which first calls `initializer`.

    A normal exit from the block waits for the workers to finish, and an exception kills them. The death of a worker
    raises `ReachstackError`.
    """
    context = multiprocessing.get_context("spawn")
    executor = ProcessPoolExecutor(worker_count, context, _initialize_worker, (os.getpid(), initializer))
    pool = ProcessPool(executor)
    try:
        yield pool
        executor.shutdown()  # A killed worker would leak its libraries' semaphores.
    except BrokenExecutor as error:
        remedy = "if memory ran out, " + ("try fewer --workers" if worker_count > 1 else "close other programs")
        raise ReachstackError(f"a worker process has died; {remedy}") from error
    finally:
        pool.kill_workers()
        executor.shutdown(cancel_futures=True)


def _initialize_worker(parent_pid: int, initializer: Callable[[], None] | None) -> None:
    set_parent_death_signal(parent_pid)
    configure_allocator()
    if initializer:
        initializer()


@contextmanager
def _use_worker_environment() -> Iterator[None]:
    """Make a process started in this block inherit single-threaded BLAS and a blocked SIGINT.

    Inherited settings apply before the worker's first import. Ctrl-C is then handled by the parent alone.
    """
    saved_environment = os.environ.copy()
    saved_signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    os.environ.update(WORKER_ENVIRONMENT)
    try:
        yield
    finally:
        for name in WORKER_ENVIRONMENT:
            if name in saved_environment:
                os.environ[name] = saved_environment[name]
            else:
                del os.environ[name]
        signal.pthread_sigmask(signal.SIG_SETMASK, saved_signal_mask)
