"""The last step of a training: export the policy, then evaluate the file with the same runner as `deploy eval`."""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from controllers.guard.interface import GuardSettings
from controllers.policy.loader import load_policy
from controllers.policy.network import Observation
from controllers.policy.stage_executor import StageExecutor
from deploy.evaluation.metrics import RunMetrics
from deploy.recording.records import EpisodeEnd
from deploy.run.config import RunConfig
from deploy.run.options import BackendName, RunMode
from deploy.runtime.lockstep_runner import LockstepRunner
from hal.rig import Rig
from learning.common.onnx_export import TorchStage, export_graph
from learning.common.policy_file import write_policy
from learning.common.worker_pool import WorkerPool
from learning.reach.context import TrainingContext
from learning.reach.fixation.policy import FOLLOW_STAGE, GAZE_STAGE, FixationPolicy
from learning.reach.models import embed_weights
from learning.reach.scoring import TEST_SEED
from learning.reach.simulated_robot import ObjectKind

POLICY_FILE = "touch.onnx"
# The export is verified on the observations of this many episodes and steps.
VERIFICATION_EPISODES = 20
VERIFICATION_GAZE_STEPS = 2
VERIFICATION_TOUCH_STEPS = 50


def build_gaze_stage(fixation_policy: FixationPolicy) -> TorchStage:
    """Return the gaze stage for export, without observations. Its graph also has the follow stage's output."""
    return TorchStage(GAZE_STAGE, fixation_policy, [], [*GAZE_STAGE.output_names, *FOLLOW_STAGE.output_names])


def export_policy(
    context: TrainingContext,
    workers: WorkerPool,
    gaze: TorchStage,
    touch: TorchStage,
    path: Path,
    embedded_weights: dict[str, Tensor],
) -> float:
    """Write the policy to `path`, and return its maximum difference [rad] from torch over new episodes."""
    episode_count = min(VERIFICATION_EPISODES, context.config.test_episodes)
    for gaze_observations, touch_observations in workers.run_shards(
        partial(_record_episodes, context, gaze, touch), episode_count
    ):
        gaze.observations.extend(gaze_observations)
        touch.observations.extend(touch_observations)
    training_metadata = {"command": "learn reach", "seed": context.seed, "torch": str(torch.__version__)}
    training_metadata |= msgspec.to_builtins(context.config)
    return write_reach_policy(path, context.rig, workers, gaze, touch, training_metadata, embedded_weights)


def _record_episodes(
    context: TrainingContext, gaze: TorchStage, touch: TorchStage, shard: range
) -> list[tuple[list[Observation], list[Observation]]]:
    """Return the observations of both stages in one new episode for each index of `shard`."""
    robot, rng = context.create_robot(), context.seed_generators("export", shard.start)

    def record_observations(trained_stage: TorchStage, step_count: int) -> list[Observation]:
        executor, observations = StageExecutor(robot.client, trained_stage.stage), []
        for _ in range(step_count):
            observations.append(executor.get_observation())
            executor.execute_action(trained_stage.compute_action(observations[-1]))
        return observations

    episodes = []
    for _ in shard:
        robot.spawn_object(rng, ObjectKind.BALL)
        gaze_observations = record_observations(gaze, VERIFICATION_GAZE_STEPS)
        robot.randomize_arm_pose(rng)
        episodes.append((gaze_observations, record_observations(touch, VERIFICATION_TOUCH_STEPS)))
    return episodes


def write_reach_policy(
    path: Path,
    rig: Rig,
    workers: WorkerPool,
    gaze: TorchStage,
    touch: TorchStage,
    training_metadata: dict[str, Any],
    embedded_weights: dict[str, Tensor],
) -> float:
    """Write the policy to `path`, and return its maximum difference [rad] from torch over the stages' observations.

    `embedded_weights` are stored for `load_reach_models`.
    """
    stages = [gaze, touch]
    gaze_graph, touch_graph = workers.run_jobs(partial(export_graph, stage) for stage in stages)
    embed_weights(touch_graph, embedded_weights)
    if gaze.stage is GAZE_STAGE:
        stages.append(gaze._replace(stage=FOLLOW_STAGE))
    return write_policy(path, rig, stages, [gaze_graph, touch_graph], training_metadata)


def evaluate_policy_file(context: TrainingContext, workers: WorkerPool, policy_path: Path) -> dict[str, Any]:
    """Return the summary entries `success_rate` and `test_episodes` of the policy at `policy_path`."""
    episode_ends = workers.run_shards(partial(_run_test_episodes, context, policy_path), context.config.test_episodes)
    success_count = sum(episode_end.success for episode_end in episode_ends)
    return {"success_rate": success_count / len(episode_ends), "test_episodes": len(episode_ends)}


def _run_test_episodes(context: TrainingContext, policy_path: Path, shard: range) -> list[EpisodeEnd]:
    run_config = RunConfig(
        mode=RunMode.EVAL,
        rig=context.rig,
        backend=BackendName.SIM,
        guard_settings=GuardSettings(period=1 / context.rig.rate),
        episode_count=len(shard),
        seed=TEST_SEED + shard.start,
    )
    metrics = RunMetrics(run_config)
    LockstepRunner(run_config, load_policy(policy_path), metrics).run()
    return metrics.episode_ends
