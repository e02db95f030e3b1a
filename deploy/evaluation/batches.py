"""Runs a `--fast` evaluation in batches of episodes. Each worker returns its batch's recording and metrics."""

import math
import signal
import tempfile
import threading
from functools import partial
from itertools import batched
from pathlib import Path

from msgspec.structs import replace

from controllers.policy.loader import Policy, parse_policy
from deploy.episodes.policy_side import check_policy_unchanged
from deploy.evaluation.directory import EvaluationDirectory
from deploy.evaluation.executor import open_executor
from deploy.evaluation.metrics import RunMetrics
from deploy.run.assembly import open_run
from deploy.run.config import RunConfig, group_into_ranges
from deploy.runtime.stop_signals import StopReason, set_stop_handler
from deploy.terminal.keyboard import open_keyboard
from deploy.terminal.output import quote_argument
from deploy.terminal.status_line import draw_status, format_progress
from hal.errors import BadInput, ReachstackError

MAX_SINGLE_BATCH_SIZE = 10  # episodes; starting worker processes would take longer than they save
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 5, 25  # episodes

# A worker thread's last policy. Threads must not share one, because its networks hold recurrent state.
_worker_cache = threading.local()


def get_batch_size(episode_count: int) -> int:
    """Return the number of episodes per batch. It must not depend on the worker count, or the results would.

    Each batch has a start-up cost, and workers are idle during the last one. The square root balances the two.
    """
    if episode_count <= MAX_SINGLE_BATCH_SIZE:
        return episode_count
    return min(max(math.isqrt(episode_count) // 2, MIN_BATCH_SIZE), MAX_BATCH_SIZE)


def run_batches(
    config: RunConfig, directory: EvaluationDirectory, scheduler_address: str | None, worker_count: int | None
) -> StopReason | None:
    """Run the remaining episodes of `directory`, and return the reason if a signal or a key stopped them.

    A batch that is in progress at a stop writes nothing, so resuming runs it again.
    """
    batch_size = get_batch_size(config.episode_count)
    batch_configs = (
        replace(config, episode_ranges=group_into_ranges(episode_numbers))
        for episode_numbers in batched(directory.remaining_episodes, batch_size, strict=False)
    )
    run_batch = partial(_run_batch, Path(config.policy_path).read_bytes())
    stop_reason: StopReason | None = None
    is_interruptible, main_thread_id = True, threading.get_ident()

    def handle_stop(reason: StopReason) -> None:
        nonlocal stop_reason, is_interruptible
        if is_interruptible:  # A second signal must not interrupt the cleanup.
            stop_reason, is_interruptible = stop_reason or reason, False
            raise KeyboardInterrupt

    def handle_key(reason: StopReason) -> None:
        """Interrupt the main thread from the keyboard's thread."""
        nonlocal stop_reason
        stop_reason = stop_reason or reason
        signal.pthread_kill(main_thread_id, signal.SIGINT)

    try:
        set_stop_handler(handle_stop)
        with open_keyboard(handle_key), open_executor(scheduler_address, worker_count) as executor:
            for batch_config, (recording_data, metrics) in executor.run_jobs(run_batch, batch_configs):
                directory.add_recording(next(batch_config.iter_episode_numbers()), recording_data, metrics)
                draw_status(format_progress(directory.metrics, config))
    except KeyboardInterrupt:
        return stop_reason or StopReason.CTRL_C
    except ReachstackError as error:
        if isinstance(error, BadInput) or not directory.metrics.episode_ends:
            raise
        resume_options = f"--resume --out {quote_argument(directory.path)}"
        raise ReachstackError(f"{error}\nFinished episodes are kept: add {resume_options}") from error
    finally:
        is_interruptible = False
        draw_status("")
    return None


def _run_batch(policy_data: bytes, config: RunConfig) -> tuple[bytes, RunMetrics]:
    """Run the episodes of `config` on a worker, and return the recording's bytes and the metrics."""
    with tempfile.TemporaryDirectory(prefix="reachstack-") as directory:
        log_path = Path(directory, "batch.mcap")
        with open_run(config, _load_cached_policy(policy_data, config), log_path) as run:
            run.runner.run()
        if run.recorder.error_message:
            raise ReachstackError(f"on a worker, {run.recorder.error_message}")
        return log_path.read_bytes(), run.metrics


def _load_cached_policy(policy_data: bytes, config: RunConfig) -> Policy:
    """Return the policy in `policy_data`, which is parsed only for this thread's first batch of an evaluation."""
    policy: Policy | None = vars(_worker_cache).get("policy")
    if policy is None or policy.sha256 != config.policy_sha256:
        policy = _worker_cache.policy = parse_policy(policy_data, Path(config.policy_path))
        check_policy_unchanged(config, policy)
    return policy
