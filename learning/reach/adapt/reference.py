"""The reference of an adaptation: a simulation of the rig on which the policy's networks were trained.

An adapted policy keeps the trained weights unchanged, so each adaptation is fitted against the same reference and
replaces the previous correction.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from controllers.policy.loader import Policy
from deploy.backends.registry import get_backend
from deploy.terminal.output import print_message
from hal.rig import Rig, load_rig, parse_rig
from hal.rig_files import BUNDLED_RIG_DIRECTORY
from learning.common.networks import to_float_tensor
from learning.common.worker_pool import WorkerPool
from learning.reach.adapt.data_collection import measure_simulated_gaze_and_lag
from learning.reach.models import INITIALIZER_PREFIX, ReachModels

REFERENCE_KEY = "reference"  # The embedded tensor that holds a `Reference` as JSON.
POSES_PER_JOB = 20  # Each job creates a simulation.
PROBE_POSE_COUNT = 8
MAX_PROBE_ERROR = 0.04  # [rad], median; the shipped hand-eye model has an error of 0.02 on its own training rig
# The graph initializers that hold the first four fields of `Correction`, in an adapted policy without a reference.
CORRECTION_INITIALIZERS = ("touch/offsets", "touch/old_centre", "touch/new_centre", "touch/to_old")


class Correction(msgspec.Struct, frozen=True):
    """The buffers of an `InputAdapter`, which map a rig's readings to those of the training rig."""

    joint_offsets: list[float] = msgspec.field(name="offsets")
    training_gaze_center: list[float] = msgspec.field(name="old_centre")
    new_gaze_center: list[float] = msgspec.field(name="new_centre")
    gaze_transform: list[list[float]] = msgspec.field(name="to_old")
    lag_compensation: float = msgspec.field(name="lead")


class Reference(NamedTuple):
    """A rig to simulate, and the correction that maps it to the training rig."""

    rig: Rig | None  # None if the training rig is unknown; the hand-eye model then approximates it.
    correction: Correction | None = None  # None if `rig` is the training rig itself.

    def measure_gaze_and_lag(
        self, models: ReachModels, arm_poses: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, float]:
        """Return the gaze [rad] at the hand in each of `arm_poses`, and the arm's lag [s], on the training rig."""
        if self.rig is None:
            return models.handeye_model(arm_poses).detach(), models.rig.arm.lag
        models, correction = models._replace(rig=self.rig), self.correction
        if correction is None:
            return measure_simulated_gaze_and_lag(models, arm_poses, rng)
        shifted_poses = arm_poses - to_float_tensor(correction.joint_offsets)
        gazes, lag = measure_simulated_gaze_and_lag(models, shifted_poses, rng)
        centered_gazes = gazes - to_float_tensor(correction.new_gaze_center)
        transform = to_float_tensor(correction.gaze_transform)
        mapped_gazes = to_float_tensor(correction.training_gaze_center) + centered_gazes @ transform
        is_undetected = (gazes == models.handeye_model(shifted_poses)).all(1, keepdim=True)
        gazes = torch.where(is_undetected, models.handeye_model(arm_poses), mapped_gazes)
        return gazes, lag * (1 - correction.lag_compensation)

    def encode_tensors(self) -> dict[str, Tensor]:
        """Return this reference as JSON in a byte tensor, for `embed_weights`."""
        reference_json = msgspec.json.encode({"rig": self.rig, "correction": self.correction})
        return {REFERENCE_KEY: torch.frombuffer(bytearray(reference_json), dtype=torch.uint8)}


class ReferenceMeasurement:
    """Measures `reference` in the poses that `add_pose` receives, in jobs that run while the robot still moves."""

    def __init__(self, reference: Reference, models: ReachModels, workers: WorkerPool, seed: int) -> None:
        self._measure, self._workers, self._seed = partial(reference.measure_gaze_and_lag, models), workers, seed
        self._pending_poses: list[Tensor] = []
        self._waiters: list[Callable[[], tuple[Tensor, float]]] = []

    def add_pose(self, arm_pose: Tensor) -> None:
        """Queue `arm_pose` [rad], which has the shape (1, joints)."""
        self._pending_poses.append(arm_pose)
        if len(self._pending_poses) == POSES_PER_JOB:
            self._submit_pending_poses()

    def wait_for_result(self) -> tuple[Tensor, float]:
        """Return the result of `Reference.measure_gaze_and_lag` for all poses."""
        if self._pending_poses:
            self._submit_pending_poses()
        gazes, lags = zip(*(wait_for_job() for wait_for_job in self._waiters))
        return torch.cat(gazes), fmean(lags)

    def _submit_pending_poses(self) -> None:
        rng = np.random.default_rng([self._seed, 1 + len(self._waiters)])
        self._waiters.append(self._workers.submit_job(partial(self._measure, torch.cat(self._pending_poses), rng)))
        self._pending_poses = []


def load_reference(policy: Policy, models: ReachModels) -> Reference:
    """Return the reference of `policy`, whose embedded models are `models`."""
    if "adapted" not in policy.contract.training:
        return Reference(models.rig)
    graph = onnx.load(policy.path).graph
    initializers = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    if (reference_json := initializers.get(INITIALIZER_PREFIX + REFERENCE_KEY)) is not None:
        fields = msgspec.json.decode(reference_json.tobytes(), type=dict[str, Any])
        rig = fields["rig"] and parse_rig(fields["rig"], f"the reference rig in policy {policy.path}")
        return Reference(rig, msgspec.convert(fields["correction"], Correction | None))
    # Only after a simulated adaptation does the policy's rig describe the robot to which its correction was fitted.
    is_simulated = not get_backend(policy.contract.training["adapted"]["backend"]).is_physical
    return _infer_reference(policy.path, models, _read_correction(graph, initializers) if is_simulated else None)


def _read_correction(graph: onnx.GraphProto, initializers: dict[str, np.ndarray]) -> Correction | None:
    """Return the correction in the graph of an adapted policy that stores no reference, or None if it has none."""
    if not initializers.keys() >= set(CORRECTION_INITIALIZERS):
        return None
    # The exporter renames the lag compensation, which is the first factor of (command - angles), and may fold it away
    # if it is zero.
    differences = {node.output[0] for node in graph.node if list(node.input) == ["touch_command", "touch_arm"]}
    products = (node for node in graph.node if node.op_type == "Mul" and differences & set(node.input))
    factors = (initializers[name].item() for node in products for name in node.input if name in initializers)
    offsets, training_center, new_center, transform = (initializers[name].tolist() for name in CORRECTION_INITIALIZERS)
    return Correction(offsets, training_center, new_center, transform, lag_compensation=next(factors, 0.0))


def _infer_reference(policy_path: Path, models: ReachModels, correction: Correction | None) -> Reference:
    """Return the candidate reference that agrees with the hand-eye model of an adapted policy that stores none."""
    stride = max(len(models.approach_poses) // PROBE_POSE_COUNT, 1)
    arm_poses = models.approach_poses[::stride][:PROBE_POSE_COUNT]

    def measure_error(reference: Reference) -> float:
        gazes, _ = reference.measure_gaze_and_lag(models, arm_poses, np.random.default_rng(0))
        errors = (gazes - models.handeye_model(arm_poses)).norm(dim=1)
        return errors.where(errors > 0, np.inf).median().item()  # An error of zero means that detection failed.

    if correction and measure_error(corrected_reference := Reference(models.rig, correction)) < MAX_PROBE_ERROR:
        return corrected_reference
    rigs = [load_rig(path.stem) for path in sorted(BUNDLED_RIG_DIRECTORY.glob("*.toml"))]
    rigs += [] if models.rig in rigs else [models.rig]
    rigs = [rig for rig in rigs if rig.scene and rig.cameras and rig.arm.names == models.rig.arm.names]
    errors = [measure_error(Reference(rig)) for rig in rigs]
    if min(errors, default=np.inf) < MAX_PROBE_ERROR:
        return Reference(rigs[errors.index(min(errors))])
    print_message(
        f"warning: policy {policy_path} is adapted and its training rig is unknown, so the fit uses its hand-eye "
        "model alone. Adapting the policy that `learn reach` wrote is more accurate."
    )
    return Reference(None)
