"""The training of stage 1: fit the background models and the segmenter, then learn to center objects."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from controllers.client import RobotClient
from learning.common.networks import to_float_tensor
from learning.common.progress import ProgressCallback
from learning.common.worker_pool import WorkerPool
from learning.reach.context import TrainingContext
from learning.reach.fixation.background import BackgroundModel, fit_background_model
from learning.reach.fixation.gaze import GazeTransitions, compute_centering_reward
from learning.reach.fixation.head_motion import Detection, move_head, observe_gaze_inputs, track_detection
from learning.reach.fixation.localization import downsample_image
from learning.reach.fixation.policy import MIN_OBJECT_DENSITY, FixationPolicy
from learning.reach.fixation.segmenter import ObjectSegmenter, SceneImages, fit_segmenter
from learning.reach.simulated_robot import ObjectKind

MOVES_PER_EPISODE = 3
SCENE_OBJECT_KINDS = (ObjectKind.BALL, ObjectKind.VISUAL, ObjectKind.SOLID)


def train_fixation(
    context: TrainingContext, workers: WorkerPool, policy: FixationPolicy, report_progress: ProgressCallback
) -> list[float]:
    """Train `policy`, and return the mean reward after a head move in each round."""
    config = context.config
    report_progress(0.0, "capturing objects and the arm")
    scenes = workers.run_shards(partial(_collect_scene_images, context, policy), config.scene_count)
    wait_for_segmenter = workers.submit_job(partial(_train_segmenter, context, scenes))
    report_progress(0.1, "capturing the empty scene")
    views = workers.run_shards(partial(_collect_background_views, context, policy), config.view_count)
    left_images, right_images, head_angles = map(torch.cat, zip(*views))
    report_progress(0.2, "fitting the background models and the segmenter")
    context.seed_generators("background")
    fit_background_models(policy, [left_images, right_images], head_angles, config.background_steps, workers)
    policy.segmenter = wait_for_segmenter()

    batches: list[GazeTransitions] = []
    mean_rewards = []
    for round_index in range(config.gaze_rounds):
        report_progress(0.6 + 0.2 * round_index / config.gaze_rounds, "centering objects")
        transitions = workers.run_shards(
            partial(_collect_gaze_transitions, context, policy, round_index), config.gaze_episodes
        )
        context.check_sample_count(len(transitions), "too few objects were detected against the empty scene")
        batches.append(GazeTransitions.concatenate(transitions))
        mean_rewards.append(float(compute_centering_reward(batches[-1].next_coordinates).mean()))
        context.seed_generators("gaze", round_index)
        policy.gaze_learner.fit_transitions(GazeTransitions.concatenate(batches), config.gaze_steps)
    return mean_rewards


def capture_background_view(
    client: RobotClient, policy: FixationPolicy, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Move the head to a random pose, and return both downsampled images and the head angles [rad]."""
    # Sampling slightly beyond the search range makes the model as accurate at its boundary as at its center.
    move_head(client, policy.sample_head_angles(rng, 1.08))
    left_image, right_image, head_angles = observe_gaze_inputs(client)
    return downsample_image(left_image), downsample_image(right_image), head_angles


def fit_background_models(
    policy: FixationPolicy,
    images: list[Tensor],
    head_angles: Tensor,
    step_count: int,
    workers: WorkerPool | None = None,
) -> None:
    """Replace the background models of `policy` with new ones, fitted to the left and right downsampled `images`."""
    jobs = [
        partial(_fit_camera, camera_images, policy.normalize_camera_angles(head_angles, camera_index), step_count, seed)
        for camera_index, (camera_images, seed) in enumerate(zip(images, torch.randint(2**62, (2,)).tolist()))
    ]
    policy.background_models = torch.nn.ModuleList((workers or WorkerPool()).run_jobs(jobs))


def _fit_camera(images: Tensor, camera_angles: Tensor, step_count: int, seed: int) -> BackgroundModel:
    torch.manual_seed(seed)
    return fit_background_model(images, camera_angles, step_count)


def _collect_background_views(
    context: TrainingContext, policy: FixationPolicy, shard: range
) -> list[tuple[Tensor, Tensor, Tensor]]:
    robot, rng = context.create_robot(), context.seed_generators("views", shard.start)
    views = []
    for _ in shard:
        robot.clear_table(rng)
        views.append(capture_background_view(robot.client, policy, rng))
    return views


def _collect_scene_images(context: TrainingContext, policy: FixationPolicy, shard: range) -> list[SceneImages]:
    robot, rng = context.create_robot(), context.seed_generators("triplets", shard.start)
    scene_count = len(shard)
    scenes = []

    def capture_images() -> list[np.ndarray]:
        return [image[0].numpy() for image in observe_gaze_inputs(robot.client)[:2]]

    for scene_index in range(scene_count):
        if scene_index in (scene_count // 2, 2 * scene_count // 3, 5 * scene_count // 6):
            robot.randomize_table_surface(rng)
        robot.randomize_lighting(rng)
        robot.clear_table(rng)
        move_head(robot.client, policy.sample_head_angles(rng, 0.5))
        empty_images = capture_images()
        robot.show_object(rng, SCENE_OBJECT_KINDS[shard[scene_index] % len(SCENE_OBJECT_KINDS)])
        object_images = capture_images()
        robot.show_object(rng, None)
        robot.randomize_arm_pose(rng, rng.uniform(0.3, 1.0))
        scenes += [SceneImages(*images) for images in zip(empty_images, object_images, capture_images())]
    return scenes


def _train_segmenter(context: TrainingContext, scenes: list[SceneImages]) -> ObjectSegmenter:
    return fit_segmenter(scenes, context.config.segmenter_steps, context.seed_generators("recogniser"))


@torch.no_grad()
def _collect_gaze_transitions(
    context: TrainingContext, policy: FixationPolicy, round_index: int, shard: range
) -> list[GazeTransitions]:
    robot, rng = context.create_robot(), context.seed_generators("objects", round_index, shard.start)
    transitions = []

    def detect_object() -> Detection:
        left_image, right_image, head_angles = observe_gaze_inputs(robot.client)
        coordinates, density = policy.detect_object(left_image, right_image, head_angles)
        return Detection(coordinates, head_angles, bool(density > MIN_OBJECT_DENSITY))

    def select_head_angles(detection: Detection) -> Tensor:
        noise = to_float_tensor(rng.normal(0, 0.15 / 3**round_index, 3))
        head_change = policy.gaze_learner.policy(detection.coordinates, detection.head_angles)
        return policy.clamp_to_search_range(detection.head_angles + head_change + noise)

    for _ in shard:
        robot.spawn_object(rng, ObjectKind.VISUAL)
        move_head(robot.client, policy.sample_head_angles(rng, 0.5))
        transitions += track_detection(robot.client, detect_object, select_head_angles, MOVES_PER_EPISODE)[0]
    return transitions
