"""`learn adapt`: collect data on the new rig, park the robot, fit the corrections, and export the adapted policy."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from controllers.guard.surfaces import REACTION_TIME
from controllers.policy.contract import Signal, Stage
from controllers.policy.loader import load_policy
from controllers.policy.network import Observation
from deploy.api import connect
from deploy.evaluation.process_pool import get_default_worker_count
from deploy.run.options import BackendName
from deploy.terminal.output import print_message
from hal.errors import BadInput, ReachstackError
from hal.files import create_new_file
from hal.rig import Rig, load_rig
from learning.common.onnx_export import TorchStage, export_graph
from learning.common.progress import RemainingTimeEstimator, show_progress
from learning.common.worker_pool import WorkerPool, start_worker_pool
from learning.reach.adapt.adapter import InputAdapter, fit_adapter
from learning.reach.adapt.data_collection import (
    AdaptationData,
    TableViews,
    capture_table_views,
    collect_adaptation_data,
)
from learning.reach.adapt.reference import Reference, ReferenceMeasurement, load_reference
from learning.reach.context import check_required_devices
from learning.reach.export import build_gaze_stage, write_reach_policy
from learning.reach.fixation.policy import GAZE_STAGE, FixationPolicy
from learning.reach.fixation.train import fit_background_models
from learning.reach.models import ReachModels, create_untrained_models, load_reach_models
from learning.reach.touch.contact_recovery import build_deployed_stage

MIN_BACKGROUND_STEPS, BACKGROUND_STEPS_PER_VIEW = 380, 2
MAX_WORKERS = 3  # for the robot, the background models and the reference; further ones would be idle
MAX_FIT_ERROR = 0.03  # [rad]; with a larger hand-eye error the palm would miss the ball


def adapt_policy(
    policy_path: Path,
    output_path: Path,
    *,
    rig_name: str,
    backend: BackendName,
    view_count: int,
    pose_count: int,
    seed: int,
    fast: bool,
    worker_count: int | None,
    **connect_options: Any,
) -> dict[str, Any]:
    """Write the adapted policy to `output_path`, and return the summary. `connect_options` go to `api.connect`."""
    start_time = time.monotonic()
    rig, trained_models = load_rig(rig_name), load_reach_models(policy_path)
    check_required_devices(rig)
    policy = load_policy(policy_path)
    policy.check_binding(rig)
    if rig.arm.names != trained_models.rig.arm.names or not len(trained_models.approach_poses):
        raise BadInput(
            f"policy {policy_path} has no successful training episode with the arm joints of rig {rig.name}; "
            "train a new one"
        )
    create_new_file(output_path, "policy").close()  # An unusable path is reported before the robot moves.
    output_path.unlink()
    reference = load_reference(policy, trained_models)
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    models = _transfer_models(trained_models, rig)

    # In real time, jobs must not compete with the servo loop. One worker runs them once the robot is parked.
    with start_worker_pool(min(worker_count or get_default_worker_count(), MAX_WORKERS) if fast else 1) as workers:
        if export_worker := workers.worker_count - 1:  # It is idle until the views are captured.
            workers.submit_job(_load_exporter, export_worker)
        measurement = ReferenceMeasurement(reference, trained_models, workers, seed)
        print_message("The table must be empty, and nothing else in view may move until the arm does.")
        with connect(rig_name, backend=backend.value, fast=fast, cameras=True, **connect_options) as handle:
            client = handle.get_enabled_client()
            robot_start_time = client.status.time
            estimator = RemainingTimeEstimator({"adapt": (0.8 * view_count + 2 * pose_count) / client.speed})
            with show_progress("adapt", estimator) as report_progress:
                views = capture_table_views(client, models.fixation_policy, view_count, rng, report_progress)
                wait_for_backgrounds = workers.submit_job(
                    partial(_fit_backgrounds, models.fixation_policy, views, seed)
                )
                data = collect_adaptation_data(client, models, pose_count, rng, report_progress, measurement.add_pose)
            robot_time = client.status.time - robot_start_time

        print_message("The robot is parked. Fitting.")
        models.fixation_policy.background_models = wait_for_backgrounds()
        adaptation = {"from": policy.sha256, "backend": backend.value, "seed": seed}
        metadata = policy.contract.training | {"adapted": adaptation}
        final_job = partial(
            _fit_and_export, output_path, rig, models, reference, data, measurement.wait_for_result(), metadata
        )
        initial_error, final_error = workers.submit_job(final_job, export_worker)()
    return {
        "policy": str(output_path),
        "rig": rig.name,
        "robot_time_s": round(robot_time, 1),
        "wall_s": round(time.monotonic() - start_time, 1),
        "poses": len(data.arm_angles),
        "lag_s": data.lag,
        "handeye_error_before_rad": initial_error,
        "handeye_error_rad": final_error,
        "log": handle.log,
    }


def _load_exporter() -> None:
    """Export a trivial graph, since the first export in a process spends most of its time on imports."""
    stage = replace(GAZE_STAGE, inputs=GAZE_STAGE.inputs[-1:])
    observation: Observation = {stage.inputs[0].tensor: np.zeros((1, len(stage.inputs[0].names)), np.float32)}
    export_graph(TorchStage(stage, torch.nn.Tanh(), [observation], [stage.action.tensor]))


def _fit_and_export(
    output_path: Path,
    rig: Rig,
    models: ReachModels,
    reference: Reference,
    data: AdaptationData,
    training_gazes_and_lag: tuple[torch.Tensor, float],
    metadata: dict[str, Any],
) -> tuple[float, float]:
    """Write the adapted policy, and return the hand-eye error [rad] before and after the fit."""
    stage, deployed_module = build_deployed_stage(rig, models.reach_policy, models.approach_poses)
    adapter, initial_error, final_error = fit_adapter(models, deployed_module, data, *training_gazes_and_lag)
    if final_error > MAX_FIT_ERROR:
        raise ReachstackError(
            f"the hand-eye error after the fit is {final_error:.3f} rad, above the limit of {MAX_FIT_ERROR} rad: rig "
            f"{rig.name} differs too much from the policy's. Correct its [scene], and train a new policy"
        )
    gaze = build_gaze_stage(models.fixation_policy)._replace(observations=data.gaze_observations)
    touch = _build_adapted_stage(rig, stage, adapter, data)
    embedded_weights = models.get_tensors() | reference.encode_tensors()
    write_reach_policy(output_path, rig, WorkerPool(), gaze, touch, metadata, embedded_weights)
    return initial_error, final_error


def _transfer_models(trained_models: ReachModels, rig: Rig) -> ReachModels:
    """Return `trained_models` with a fixation policy that has the search range of `rig`, and untrained backgrounds."""
    fixation_policy = create_untrained_models(rig).fixation_policy.requires_grad_(False)
    fixation_policy.gaze_learner = trained_models.fixation_policy.gaze_learner
    fixation_policy.segmenter = trained_models.fixation_policy.segmenter
    return trained_models._replace(fixation_policy=fixation_policy)


def _fit_backgrounds(fixation_policy: FixationPolicy, views: TableViews, seed: int) -> torch.nn.ModuleList:
    """Return the background model of each camera."""
    torch.manual_seed(seed)
    step_count = MIN_BACKGROUND_STEPS + BACKGROUND_STEPS_PER_VIEW * len(views.head_angles)
    fit_background_models(fixation_policy, [views.left_images, views.right_images], views.head_angles, step_count)
    return fixation_policy.background_models


def _build_adapted_stage(rig: Rig, stage: Stage, adapter: InputAdapter, data: AdaptationData) -> TorchStage:
    """Return `stage` with the arm command as its first input, and the poses of `data` as its observations."""
    stage = replace(stage, inputs=[Signal("touch_command", "command", rig.arm.names, "rad"), *stage.inputs])
    # Near a surface the guard slows an arm with a delay by this factor, so the approach needs more steps.
    stage = replace(stage, max_steps=round(stage.max_steps * (1 + rig.arm.delay / REACTION_TIME)))
    zero_inputs = {signal.tensor: np.zeros((1, len(signal.names)), np.float32) for signal in stage.inputs}
    rows = zip(data.arm_commands[:, None].numpy(), data.arm_angles[:, None].numpy(), data.head_angles[:, 1:].numpy())
    observations: list[Observation] = [
        zero_inputs | {"touch_command": command, "touch_arm": arm_angles, "touch_head": head_angles}
        for command, arm_angles, head_angles in rows
    ]
    return TorchStage(stage, adapter, observations)
