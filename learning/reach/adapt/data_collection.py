"""All robot motion of an adaptation: the cameras capture the empty table, and then the hand above it."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from controllers.client import RobotClient
from controllers.planning.path_executor import PathExecutor
from controllers.policy.network import Observation
from controllers.policy.stage_executor import StageExecutor
from hal.errors import ReachstackError
from hal.rig import HandPart
from learning.common.networks import to_float_tensor
from learning.common.progress import ProgressCallback
from learning.reach.fixation.head_motion import Detection, get_arm_angles, get_head_limits, move_head
from learning.reach.fixation.policy import GAZE_STAGE, FixationPolicy
from learning.reach.fixation.train import capture_background_view
from learning.reach.handeye.detector import HandDetector
from learning.reach.models import ReachModels
from learning.reach.simulated_robot import SimulatedRobot
from learning.reach.touch.task import build_touch_stage

# [m] above the nearest collision-free pose, since the rig is known to differ from its model
CLEARANCE_RANGE = 0.02, 0.1
OSCILLATION_AMPLITUDE = 0.04  # [rad] of each joint while the lag is measured
MAX_GAZE_PERTURBATION = 0.08  # [rad] added to the first gaze at the hand, which makes the field of view observable
PERTURBED_POSE_COUNT = 25  # at least; they are spread evenly over all poses
CENTERING_TOLERANCE = 0.025  # [rad] within which the gaze policy's own error is below that of a detection
OFFSET_MEDIAN_WINDOW = 9  # poses
GAZE_OBSERVATION_COUNT = 4


class TableViews(NamedTuple):
    """Downsampled images of the empty table on the new rig."""

    left_images: Tensor
    right_images: Tensor
    head_angles: Tensor  # [rad]


class AdaptationData(NamedTuple):
    """The measurements of the hand and the arm on the new rig. Angles are in radians."""

    arm_angles: Tensor  # One row for each pose in which the hand was detected.
    arm_commands: Tensor
    head_angles: Tensor  # (poses, 2, 3): at the first gaze, and then at the centered one
    coordinates: Tensor  # (poses, 2, 4): the hand's detection at those two gazes
    lag: float  # [s] by which the arm trails its command
    gaze_observations: list[Observation]  # The exported gaze stage is verified on these.


@torch.no_grad()
def capture_table_views(
    client: RobotClient,
    fixation_policy: FixationPolicy,
    view_count: int,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
) -> TableViews:
    """Move the arm to its park pose, and capture `view_count` views. The motors must be enabled already."""
    PathExecutor(client).move_to(client.rig.arm.park)
    client.move_parts({name: part.home for name, part in client.rig.parts.items() if name != "arm"})
    views = []
    for view_index in range(view_count):
        report_progress(0.3 * view_index / view_count, "capturing the empty table")
        views.append(capture_background_view(client, fixation_policy, rng))
    return TableViews._make(map(torch.cat, zip(*views)))


@torch.no_grad()
def collect_adaptation_data(
    client: RobotClient,
    models: ReachModels,
    pose_count: int,
    rng: np.random.Generator,
    report_progress: ProgressCallback,
    on_pose_measured: Callable[[Tensor], None],
) -> AdaptationData:
    """Detect the hand in `pose_count` poses, and measure the lag. The robot ends parked, with its motors released.

    `on_pose_measured` receives each row of the result's `arm_angles`, with the shape (1, joints).
    """
    rig, fixation_policy, path_executor = client.rig, models.fixation_policy, PathExecutor(client)
    detector = HandDetector(client, cast(HandPart, rig.hand), suppresses_flicker=True)
    samples: list[tuple[Tensor, ...]] = []
    gaze_observations: list[Observation] = []
    gaze_offsets = [torch.zeros(1, 3)]  # The measured gaze at the hand minus the predicted one.
    for pose_index, pose in enumerate(_sample_pose_sequence(models.approach_poses, pose_count, rng)):
        report_progress(0.3 + 0.7 * pose_index / pose_count, "detecting the hand")
        if not path_executor.move_above(pose, rng.uniform(*CLEARANCE_RANGE)):
            continue
        predicted_gaze = models.handeye_model(get_arm_angles(client))
        median_offset = torch.cat(gaze_offsets[-OFFSET_MEDIAN_WINDOW:]).median(0).values
        gaze = predicted_gaze + median_offset
        if pose_index % max(pose_count // PERTURBED_POSE_COUNT, 1) == 0:
            gaze += to_float_tensor(rng.uniform(-MAX_GAZE_PERTURBATION, MAX_GAZE_PERTURBATION, 3))
        detections = _center_hand(client, detector, fixation_policy, gaze)
        if len(detections) == 2:
            head_angles = torch.stack([detection.head_angles for detection in detections], 1)
            coordinates = torch.stack([detection.coordinates for detection in detections], 1)
            arm_command = to_float_tensor([client.status.command["arm"]])
            samples.append((get_arm_angles(client), arm_command, head_angles, coordinates))
            on_pose_measured(samples[-1][0])
            gaze_offsets.append(_compute_centering_angles(fixation_policy, detections[1]) - predicted_gaze)
        if len(gaze_observations) < GAZE_OBSERVATION_COUNT:
            gaze_observations.append(StageExecutor(client, GAZE_STAGE).get_observation())
    client.move_parts({"hand": rig.parts["hand"].home})
    path_executor.move_to(rig.arm.home)
    lag = measure_lag(client)
    path_executor.park()
    if len(samples) < pose_count / 2:
        raise ReachstackError(
            f"both cameras detected the hand in only {len(samples)} of {pose_count} poses, and half are required; "
            "turn the head towards the table, and check that the left and right cameras are not swapped"
        )
    return AdaptationData._make([*map(torch.cat, zip(*samples)), lag, gaze_observations])


@torch.no_grad()
def measure_simulated_gaze_and_lag(
    models: ReachModels, arm_poses: Tensor, rng: np.random.Generator
) -> tuple[Tensor, float]:
    """Return the gaze [rad] at the hand in each of `arm_poses`, and the lag [s], in a simulation of `models.rig`.

    The errors of the hand-eye model and of the detector cancel when the new rig's data is compared with these values.
    Where the hand is not detected, the gaze is the hand-eye model's prediction.
    """
    robot = SimulatedRobot(models.rig)
    gazes = models.handeye_model(arm_poses)
    robot.clear_table(rng)
    lag = measure_lag(robot.client)
    detector = HandDetector(robot.client, cast(HandPart, models.rig.hand), suppresses_flicker=True)
    for pose_index, pose in enumerate(arm_poses.tolist()):
        robot.set_arm_pose(pose, rng)
        for detection in _center_hand(robot.client, detector, models.fixation_policy, gazes[pose_index, None]):
            gazes[pose_index] = _compute_centering_angles(models.fixation_policy, detection)
    return gazes, lag


def measure_lag(client: RobotClient) -> float:
    """Return the time [s] by which the arm trails its command, measured while all its joints oscillate."""
    executor = StageExecutor(client, build_touch_stage(client.rig))
    tracking_errors, velocities = [], []
    for angle_change in np.diff(OSCILLATION_AMPLITUDE * np.sin(np.linspace(0, 4 * np.pi, 41))).tolist():
        executor.execute_action([angle_change] * len(client.rig.arm.joints))
        tracking_errors.append(np.subtract(client.status.command["arm"], client.status.position["arm"]))
        velocities.append(client.status.command_velocity["arm"])
    client.stop_and_wait()
    centered_velocities = np.array(velocities) - np.mean(velocities, axis=0)
    return float((centered_velocities * tracking_errors).sum() / (np.square(centered_velocities).sum() + 1e-9))


def _center_hand(
    client: RobotClient, detector: HandDetector, fixation_policy: FixationPolicy, head_angles: Tensor
) -> list[Detection]:
    """Detect the hand from `head_angles`, center it, and detect it again. Return the detections up to a failure.

    If the hand is centered already, the first detection is also returned as the second.
    """
    detections = []
    for _ in range(2):
        move_head(client, head_angles.clamp(*get_head_limits(client.rig)))
        if not (detection := detector.detect_hand()).is_valid:
            break
        detections.append(detection)
        head_angles = _compute_centering_angles(fixation_policy, detection)
        if (head_angles - detection.head_angles).abs().max() < CENTERING_TOLERANCE:
            return [detections[0], detection]
    return detections


def _compute_centering_angles(fixation_policy: FixationPolicy, detection: Detection) -> Tensor:
    return detection.head_angles + fixation_policy.gaze_learner.policy(detection.coordinates, detection.head_angles)


def _sample_pose_sequence(approach_poses: Tensor, pose_count: int, rng: np.random.Generator) -> list[list[float]]:
    """Return `pose_count` random rows of `approach_poses`, sorted into a nearest-neighbor path."""
    remaining_poses = list(approach_poses[rng.integers(len(approach_poses), size=pose_count).tolist()])
    path = [approach_poses.mean(0)]
    while remaining_poses:
        path.append(remaining_poses.pop(int((torch.stack(remaining_poses) - path[-1]).abs().amax(1).argmin())))
    return [pose.tolist() for pose in path[1:]]
