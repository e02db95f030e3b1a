"""`learn reach`: the three stages in order, with a checkpoint after each one and periodically during the last."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from deploy.evaluation.output_directory import check_resume, check_same_settings, lock_output_directory
from deploy.terminal.output import print_message, quote_argument
from hal.errors import BadInput
from hal.rig import load_rig
from learning.common.onnx_export import TorchStage
from learning.common.progress import ProgressCallback, RemainingTimeEstimator, show_progress
from learning.common.summary import SUMMARY_FILE, format_metrics, write_summary
from learning.common.worker_pool import WorkerPool, start_worker_pool
from learning.reach import scoring
from learning.reach.checkpoint import (
    CHECKPOINT_FILE,
    TrainingState,
    has_checkpoint,
    load_checkpoint,
    pack_tensors,
    restore_tensors,
    save_checkpoint,
)
from learning.reach.config import StageName, select_config
from learning.reach.context import TrainingContext
from learning.reach.ddpg.train import train_with_ddpg
from learning.reach.export import POLICY_FILE, build_gaze_stage, evaluate_policy_file, export_policy
from learning.reach.fixation.policy import FixationPolicy
from learning.reach.fixation.train import train_fixation
from learning.reach.handeye.model import HandEyeModel
from learning.reach.handeye.train import train_handeye
from learning.reach.models import ReachModels
from learning.reach.plots import plot_detector_examples, plot_learning_curves
from learning.reach.stored_names import FIXATION_PREFIX, HANDEYE_PREFIX, TOUCH_LEARNER_PREFIX
from learning.reach.touch.contact_recovery import build_deployed_stage
from learning.reach.touch.train import ANNEALING_STEPS, PENALTY_RAMP_STEPS, TouchTrainer, compute_learning_speed

CHECKPOINT_INTERVAL = 5000  # touch steps
TRAINING_FRACTION = 0.85  # The fraction of a stage's progress bar that precedes its test.


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options of `learn reach`. None selects the default, or the stored value when a run continues."""

    output_directory: Path
    stage: StageName | None = None  # None runs all remaining stages.
    rig_name: str | None = None
    recipe_name: str | None = None
    reward_name: str | None = None
    seed: int | None = None
    resume: bool = False
    device: str = "cpu"  # The torch device for the touch stage's updates.
    worker_count: int | None = None  # None selects one worker for each core.
    max_minutes: float | None = None  # DDPG only: the limit on each stage's processor time.
    pretrained_policy: Path | None = None  # DDPG only: the source of the first two stages.


def train_reach_policy(options: TrainingOptions) -> dict[str, Any]:
    """Run `options.stage`, or all remaining stages, and return the summary of the stages finished so far."""
    directory = options.output_directory
    config = select_config(options.recipe_name or "default", options.reward_name or "")
    # The context rejects an unsuitable rig before the output directory is created.
    context = TrainingContext(load_rig(options.rig_name or "iiwa"), config, options.seed or 0)
    if options.device != "cpu" and (config.uses_ddpg or not torch.cuda.is_available()):
        cause = "the paper's recipe runs only on the CPU" if config.uses_ddpg else "torch finds no CUDA GPU"
        raise BadInput(f"--device {options.device}: {cause}; omit the option")
    if config.uses_ddpg:
        return train_with_ddpg(
            options.stage,
            directory,
            context,
            max_minutes=options.max_minutes,
            pretrained_policy=options.pretrained_policy,
            resume=options.resume,
        )
    if options.max_minutes or options.pretrained_policy:
        raise BadInput("--minutes and --earlier require --recipe paper")
    with lock_output_directory(directory, activity="training"):
        state, tensors = _load_or_create_state(options, context)
        stages = _select_stages(options, state)
        # A single stage may start from the checkpoint of the previous stage without --resume.
        is_interrupted = bool(tensors) and (options.stage is None or state.touch_steps > 0)
        check_resume(directory, has_run=is_interrupted, resume=options.resume, description="an unfinished run")
        with start_worker_pool(options.worker_count) as workers:
            return ReachTrainer(directory, state, tensors, workers, options.device).run_stages(stages)


def _load_or_create_state(
    options: TrainingOptions, context: TrainingContext
) -> tuple[TrainingState, dict[str, Tensor]]:
    """Return the output directory's checkpoint, which must match every given option, or a new state without tensors."""
    directory, config = options.output_directory, context.config
    if (directory / SUMMARY_FILE).exists() or ((directory / POLICY_FILE).exists() and not has_checkpoint(directory)):
        raise BadInput(f"{directory} holds a finished run, which is never overwritten; choose another --out")
    if not has_checkpoint(directory):
        return TrainingState(rig=context.rig, config=config, seed=context.seed), {}
    state, tensors = load_checkpoint(directory)
    if options.reward_name is None:
        config = replace(config, reward_name=state.config.reward_name)
    elif not state.touch_steps:  # The first two stages do not depend on the reward.
        state.config = replace(state.config, reward_name=config.reward_name)
    for name, option, stored_value, requested_value in (
        ("rig", options.rig_name, state.rig, context.rig),
        ("reward", options.reward_name, state.config.reward_name, config.reward_name),
        ("recipe", options.recipe_name, state.config, config),
        ("seed", options.seed, state.seed, context.seed),
    ):
        if option is not None:
            check_same_settings(directory, {name: stored_value}, {name: requested_value})
    return state, tensors


def _select_stages(options: TrainingOptions, state: TrainingState) -> list[StageName]:
    """Return the stages to run. Raise BadInput if `options.stage` is not the next one."""
    directory, stage = options.output_directory, options.stage
    remaining_stages = [name for name in StageName if name not in state.results]
    if stage is None:
        return remaining_stages
    if stage not in remaining_stages:
        raise BadInput(f"stage {stage} is already done in {directory}")
    if stage != remaining_stages[0]:
        raise BadInput(f"stage {stage} needs `learn {remaining_stages[0]} --out {quote_argument(directory)}` first")
    return [stage]


class ReachTrainer:
    """Trains from `state` and the checkpoint's `tensors`, which are empty for a new run."""

    def __init__(
        self, output_directory: Path, state: TrainingState, tensors: dict[str, Tensor], workers: WorkerPool, device: str
    ) -> None:
        self._output_directory = output_directory
        self._state = state
        self._checkpoint_tensors = tensors
        self._workers = workers
        self._device = device
        self._start_time = time.monotonic() - state.wall_time
        self._context = context = TrainingContext(state.rig, state.config, state.seed)
        context.seed_generators("networks")
        self._fixation_policy = FixationPolicy(context.head)
        self._handeye_model = HandEyeModel(context.rig.arm)
        self._modules: dict[str, nn.Module] = {
            FIXATION_PREFIX: self._fixation_policy,
            HANDEYE_PREFIX: self._handeye_model,
        }
        self._optimizers: list[torch.optim.Adam] = []
        if tensors:
            restore_tensors(tensors, self._modules, [])

    def run_stages(self, stages: list[StageName]) -> dict[str, Any]:
        """Run `stages`, and return the summary. After the touch stage, the summary replaces the checkpoint."""
        state, config = self._state, self._state.config
        stage_functions = {
            StageName.FIXATE: self._run_fixation_stage,
            StageName.HANDEYE: self._run_handeye_stage,
            StageName.TOUCH: self._run_touch_stage,
        }
        reference_durations = {
            StageName.FIXATE: config.segmenter_steps / 45,
            StageName.HANDEYE: sum(config.handeye_pose_counts) / 40,
            StageName.TOUCH: min(config.touch_steps, PENALTY_RAMP_STEPS + ANNEALING_STEPS) / 650,
        }
        estimator = RemainingTimeEstimator({stage: reference_durations[stage] for stage in stages})
        if not self._checkpoint_tensors:
            self._save_checkpoint()
        for stage in stages:
            with show_progress(stage, estimator) as report_progress:
                metrics = stage_functions[stage](report_progress)
            print_message(f"{stage}: {format_metrics(metrics)}")
            state.results[stage.value] = metrics
            if stage is not StageName.TOUCH:
                self._save_checkpoint()
        summary = {"wall_s": round(time.monotonic() - self._start_time, 1), "seed": state.seed, "rig": state.rig.name}
        summary |= state.results
        if StageName.TOUCH in stages:
            summary["policy"] = str(self._output_directory / POLICY_FILE)
            write_summary(self._output_directory, summary)
            (self._output_directory / CHECKPOINT_FILE).unlink()  # It is large, and a finished run cannot be resumed.
        return summary

    def _save_checkpoint(self) -> None:
        self._state.wall_time = time.monotonic() - self._start_time
        save_checkpoint(self._output_directory, self._state, pack_tensors(self._modules, self._optimizers))

    def _run_fixation_stage(self, report_progress: ProgressCallback) -> dict[str, Any]:
        context, workers, fixation_policy = self._context, self._workers, self._fixation_policy
        self._state.curves[StageName.FIXATE.value] = train_fixation(context, workers, fixation_policy, report_progress)
        report_progress(TRAINING_FRACTION, "testing")
        errors = workers.run_shards(
            partial(scoring.measure_fixation_errors, context, fixation_policy), context.config.test_episodes
        )
        ball_errors, held_out_errors = zip(*errors)
        return {
            "error_px": float(np.median(ball_errors)),
            "unseen_within_2px": float(np.mean(np.less_equal(held_out_errors, 2))),
        }

    def _run_handeye_stage(self, report_progress: ProgressCallback) -> dict[str, Any]:
        context, fixation_policy, handeye_model = self._context, self._fixation_policy, self._handeye_model
        curve = train_handeye(context, self._workers, fixation_policy, handeye_model, report_progress)
        self._state.curves[StageName.HANDEYE.value] = curve
        wait_for_error = self._workers.submit_job(partial(scoring.measure_handeye_rms_error, context, handeye_model))
        plot_detector_examples(context, fixation_policy, handeye_model, self._output_directory / "detectors.png")
        return {"error_rad": wait_for_error()}

    def _run_touch_stage(self, report_progress: ProgressCallback) -> dict[str, Any]:
        state = self._state
        trainer = TouchTrainer(self._context, self._fixation_policy, self._handeye_model)
        self._modules[TOUCH_LEARNER_PREFIX] = trainer.learner
        self._optimizers = trainer.learner.optimizers
        trainer.step_count, trainer.episodes = state.touch_steps, state.touch_episodes
        trainer.learned_step_count = state.touch_learned_steps
        if trainer.step_count:
            restore_tensors(self._checkpoint_tensors, self._modules, self._optimizers)
        for status in trainer.run_rounds(self._workers, self._device):
            learned_step_count = trainer.learned_step_count or max(PENALTY_RAMP_STEPS, trainer.step_count)
            expected_step_count = min(state.config.touch_steps, learned_step_count + ANNEALING_STEPS)
            report_progress(TRAINING_FRACTION * trainer.step_count / expected_step_count, status)
            state.touch_steps, state.touch_learned_steps = trainer.step_count, trainer.learned_step_count
            if trainer.step_count % CHECKPOINT_INTERVAL == 0:
                self._save_checkpoint()
        self._save_checkpoint()

        report_progress(TRAINING_FRACTION, "exporting and testing")
        policy_path = self._output_directory / POLICY_FILE
        wait_for_plot = self._workers.submit_job(
            partial(plot_learning_curves, state, self._output_directory / "curves.png")
        )
        export_error = self._export_policy(trainer, policy_path)
        wait_for_plot()
        return {
            **compute_learning_speed(trainer.episodes),
            **evaluate_policy_file(self._context, self._workers, policy_path),
            "learned_steps": trainer.learned_step_count,
            "steps": trainer.step_count,
            "export_error_rad": export_error,
        }

    def _export_policy(self, trainer: TouchTrainer, policy_path: Path) -> float:
        """Write the policy, and return its maximum difference [rad] from torch."""
        rig, approach_poses = self._context.rig, trainer.dynamics_model.approach_poses.get_rows()
        models = ReachModels(rig, self._fixation_policy, self._handeye_model, trainer.reach_policy, approach_poses)
        gaze = build_gaze_stage(self._fixation_policy)
        touch = TorchStage(*build_deployed_stage(rig, trainer.reach_policy, approach_poses), [])
        embedded_weights = {} if self._state.config.reward_name else models.get_tensors()
        return export_policy(self._context, self._workers, gaze, touch, policy_path, embedded_weights)
