"""Runs a skill's episodes on several cores.

Each job starts from a new environment, and the division into jobs is fixed. The results therefore depend neither on the
number of workers nor on which of them runs a job.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched

from deploy.evaluation.process_pool import ProcessPool, get_default_worker_count, open_process_pool
from hal.rig import Rig
from learning.skills.environment import SkillEnvironment, check_rig

MAX_DEFAULT_WORKERS = 20  # the largest batch of trials; starting a further worker would cost more than it saves


class SkillWorkers:
    """Runs picklable jobs in `process_pool`. If that is None, a job runs in this process when its result is needed."""

    def __init__(self, rig: Rig, process_pool: ProcessPool | None = None) -> None:
        self._rig, self._process_pool = rig, process_pool

    def submit_job[Result](self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Queue `job`, and return a function that waits for its result."""
        return self._process_pool.submit(job).result if self._process_pool else job

    def submit_episodes[Item, Result](
        self, run_episode: Callable[[SkillEnvironment, Item], Result], items: Sequence[Item], items_per_job: int = 1
    ) -> Iterator[Result]:
        """Queue `run_episode` for each of `items`, and return an iterator that waits for the results in order."""
        waiters = [
            self.submit_job(partial(_run_episodes, self._rig, run_episode, job_items))
            for job_items in batched(items, items_per_job, strict=False)
        ]
        return (result for wait_for_results in waiters for result in wait_for_results())


@contextmanager
def start_skill_workers(rig: Rig, worker_count: int | None) -> Iterator[SkillWorkers]:
    """Yield `worker_count` workers. None selects one for each core, up to MAX_DEFAULT_WORKERS."""
    worker_count = worker_count or min(get_default_worker_count(), MAX_DEFAULT_WORKERS)
    if worker_count == 1:
        yield SkillWorkers(rig)
        return
    with open_process_pool(worker_count) as process_pool:
        for _ in range(worker_count):  # A trivial job starts a worker, whose imports overlap with the demonstration.
            process_pool.submit(partial(check_rig, rig))
        yield SkillWorkers(rig, process_pool)


def _run_episodes[Item, Result](
    rig: Rig, run_episode: Callable[[SkillEnvironment, Item], Result], items: Sequence[Item]
) -> list[Result]:
    environment = SkillEnvironment(rig)
    return [run_episode(environment, item) for item in items]
