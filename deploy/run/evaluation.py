"""Runs the remaining episodes of an evaluation, on one robot or on workers, and saves the combined result."""

from dataclasses import replace

import msgspec

from controllers.policy.loader import Policy
from deploy.evaluation.batches import MAX_SINGLE_BATCH_SIZE, run_batches
from deploy.evaluation.directory import REPORT_FILE, EvaluationDirectory, list_recordings
from deploy.run.assembly import open_run
from deploy.run.config import RunConfig, group_into_ranges
from deploy.run.options import RunOptions
from deploy.run.result import RunResult, find_evaluation_fault
from deploy.runtime.messages import ServoEnded
from deploy.terminal.output import print_message


def run_evaluation(
    config: RunConfig, policy: Policy | None, options: RunOptions, directory: EvaluationDirectory
) -> RunResult:
    """Run the episodes that `directory` lacks. Returns the result of all of its episodes, which is also saved there."""
    metrics = directory.metrics
    if earlier_episode_count := len(metrics.episode_ends):
        print_message(f"{earlier_episode_count} of {config.episode_count} episodes have already been run.")
    if not directory.remaining_episodes:
        result = RunResult.from_metrics(config, metrics, ServoEnded())
    elif _uses_workers(options):
        stop_reason = run_batches(config, directory, options.scheduler_address, options.worker_count)
        fault = find_evaluation_fault(config, metrics.episode_ends[earlier_episode_count:])
        result = RunResult.from_metrics(config, metrics, ServoEnded(fault, stop_reason or ""))
    else:
        segment_config = msgspec.structs.replace(config, episode_ranges=group_into_ranges(directory.remaining_episodes))
        with (
            directory.reserve_recording_path(options.log_path) as log_path,
            open_run(segment_config, policy, log_path, metrics, options) as run,
        ):
            run.runner.run()
        result = run.get_result()
    return _save_result(result, directory)


def _uses_workers(options: RunOptions) -> bool:
    is_parallelizable = options.fast and not options.single_robot_option
    return options.requests_workers or (is_parallelizable and options.episode_count > MAX_SINGLE_BATCH_SIZE)


def _save_result(result: RunResult, directory: EvaluationDirectory) -> RunResult:
    """Add the directory's paths to `result` and save it. Returns it, with `error` set if it could not be written."""
    segment_paths = tuple(list_recordings(directory.path))
    result = replace(
        result,
        output_directory=directory.path,
        segment_paths=segment_paths,
        log_path=result.log_path or next(iter(segment_paths), None),
        report_path=directory.path / REPORT_FILE if segment_paths else None,
    )
    save_error = directory.save_result(result.to_json())
    if error := result.error or save_error:
        return replace(result, error=error, report_path=None)
    return result
