"""The training of stage 2.

Each round fixates the hand in many arm poses, improves the gaze policy, and refits the hand-eye model, which gives the
initial head angles in the next round. The stage ends once the model predicts new samples about as well as those that it
was fitted to, since more poses would then not improve it.
"""

import copy
import math
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor

from learning.common.progress import ProgressCallback
from learning.common.worker_pool import WorkerPool
from learning.reach.context import TrainingContext
from learning.reach.fixation.gaze import GazeLearner, GazePolicy, GazeTransitions, compute_centering_reward
from learning.reach.fixation.head_motion import Detection, get_arm_angles, get_head_limits, move_head, track_detection
from learning.reach.fixation.policy import FixationPolicy
from learning.reach.handeye.detector import HandDetector
from learning.reach.handeye.model import HandEyeModel

MOVES_PER_POSE = 3
MIN_FIXATION_REWARD = 1.7  # This reward corresponds to about 2.5 px from the center of each image.
MAX_RIGID_SAG = 0.02  # [rad]; a more compliant arm still settles between two images, so its edges flicker
# About one fit in four converges to a wrong kinematic chain, so each round compares this many short fits.
CANDIDATE_COUNT = 4
CANDIDATE_STEP_FRACTION = 0.25  # of `handeye_steps`
MAX_GENERALIZATION_RATIO = 1.25  # of the median errors on new samples and on fitted ones, at which the stage ends

PosePair = tuple[Tensor, Tensor]  # Arm angles, and the head angles that fixate the hand [rad].


def train_handeye(
    context: TrainingContext,
    workers: WorkerPool,
    fixation_policy: FixationPolicy,
    handeye_model: HandEyeModel,
    report_progress: ProgressCallback,
) -> list[float]:
    """Train `handeye_model`, and return its RMS error [rad] on each round's new samples before it is fitted to them."""
    config, pose_counts = context.config, context.config.handeye_pose_counts
    gaze_learner = copy.deepcopy(fixation_policy.gaze_learner)
    transitions: list[GazeTransitions] = []
    pose_pairs: list[PosePair] = []
    rms_errors, round_sizes = [], []
    handeye_model.gaze_mean = fixation_policy.home.clone()
    for round_index, pose_count in enumerate(pose_counts):
        report_progress(sum(pose_counts[:round_index]) / sum(pose_counts), f"{len(pose_pairs)} poses fixated")
        samples = workers.run_shards(
            partial(_collect_samples, context, gaze_learner.policy, handeye_model, round_index), pose_count
        )
        transitions += [transition for pose_transitions, _ in samples for transition in pose_transitions]
        new_pairs = [pair for _, pair in samples if pair]
        context.check_sample_count(len(new_pairs), "the cameras detected the finger motion in too few poses")
        pose_pairs += new_pairs
        arm_angles, head_angles = map(torch.cat, zip(*pose_pairs))
        errors = (handeye_model(arm_angles) - head_angles).detach()
        rms_errors.append(float(errors[-len(new_pairs) :].square().mean().sqrt()))
        round_sizes.append(len(new_pairs))
        median_errors = [round_errors.median() for round_errors in errors.norm(dim=1).split(round_sizes)]
        # The first round's poses are all near home, so its errors are not comparable with those of later rounds.
        has_converged = round_index > 1 and median_errors[-1] < MAX_GENERALIZATION_RATIO * median_errors[-2]
        is_last_round = has_converged or round_index == len(pose_counts) - 1
        wait_for_gaze_learner = None
        if not is_last_round and transitions:
            wait_for_gaze_learner = workers.submit_job(
                partial(_fit_gaze_learner, context, gaze_learner, GazeTransitions.concatenate(transitions))
            )
        candidates = workers.run_jobs(
            partial(_fit_candidate, context, handeye_model, arm_angles, head_angles, candidate_index)
            for candidate_index in range(CANDIDATE_COUNT)
        )
        handeye_model.load_state_dict(min(candidates, key=itemgetter(0))[1])
        if wait_for_gaze_learner:
            gaze_learner = wait_for_gaze_learner()
        if is_last_round:
            context.seed_generators("handeye")
            handeye_model.fit_samples(arm_angles, head_angles, config.handeye_steps)
            break
    return rms_errors


def _fit_gaze_learner(context: TrainingContext, gaze_learner: GazeLearner, transitions: GazeTransitions) -> GazeLearner:
    context.seed_generators("hand gaze", len(transitions.head_angles))
    gaze_learner.fit_transitions(transitions, context.config.gaze_steps)
    return gaze_learner


def _fit_candidate(
    context: TrainingContext, model: HandEyeModel, arm_angles: Tensor, head_angles: Tensor, candidate_index: int
) -> tuple[float, dict[str, Tensor]]:
    """Return the loss and the state after a short fit. Candidate 0 continues from `model`, and the others restart."""
    context.seed_generators("handeye", len(arm_angles), candidate_index)
    if candidate_index:
        model.reset_parameters()
    step_count = math.ceil(CANDIDATE_STEP_FRACTION * context.config.handeye_steps)
    return model.fit_samples(arm_angles, head_angles, step_count), model.state_dict()


@torch.no_grad()
def _collect_samples(
    context: TrainingContext,
    gaze_policy: GazePolicy,
    handeye_model: HandEyeModel,
    round_index: int,
    shard: range,
) -> list[tuple[list[GazeTransitions], PosePair | None]]:
    """Return the head moves in a random arm pose for each index of `shard`, and its pair if the hand was fixated."""
    robot, rng = context.create_robot(), context.seed_generators("hand", round_index, shard.start)
    client = robot.client
    lower_limits, upper_limits = get_head_limits(context.rig)
    samples = []

    def compute_centering_angles(detection: Detection) -> Tensor:
        return detection.head_angles + gaze_policy(detection.coordinates, detection.head_angles)

    def is_fixated(detection: Detection) -> bool:
        return bool(compute_centering_reward(detection.coordinates) > MIN_FIXATION_REWARD)

    def select_head_angles(detection: Detection) -> Tensor | None:
        return None if is_fixated(detection) else compute_centering_angles(detection).clamp(lower_limits, upper_limits)

    robot.clear_table(rng)
    detector = HandDetector(client, context.hand, suppresses_flicker=context.rig.arm.sag > MAX_RIGID_SAG)
    for pose_index in shard:
        # The first round has no model to aim the head with, so it keeps the hand near home, inside the field of view.
        # In later rounds a third of the poses stay near home, since reaches end there.
        robot.randomize_arm_pose(rng, 1.0 if round_index and pose_index % 3 else 0.5)
        initial_angles = handeye_model(get_arm_angles(client)) if round_index else handeye_model.gaze_mean
        move_head(client, initial_angles.clamp(lower_limits, upper_limits))
        transitions, detection = track_detection(client, detector.detect_hand, select_head_angles, MOVES_PER_POSE)
        has_pair = detection.is_valid and is_fixated(detection)
        samples.append(
            (transitions, (get_arm_angles(client), compute_centering_angles(detection)) if has_pair else None)
        )
    return samples
