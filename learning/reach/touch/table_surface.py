"""The surface, in head-angle space, on which the fixations of objects on the table lie.

Projecting a gaze onto this surface estimates depth more accurately than stereo vergence does.
"""

from functools import partial

import torch
from torch import Tensor, nn

from hal.rig import HEAD_JOINTS
from learning.common.networks import to_float_tensor
from learning.common.worker_pool import WorkerPool
from learning.reach.context import TrainingContext
from learning.reach.fixation.policy import FixationPolicy
from learning.reach.simulated_robot import ObjectKind

FIXATION_COUNT = 60
MAX_CORRECTION = 0.02  # [rad] by which a gaze is moved toward the surface
MONOMIAL_COUNT = 7  # a constant, two linear terms and four quadratic ones


class TableSurface(nn.Module):
    """A quadratic surface over the two principal axes of the fixation angles."""

    center: Tensor  # [rad]
    axes: Tensor  # The columns are the normal and two tangents.
    coefficients: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(3))
        self.register_buffer("axes", torch.zeros(3, 3))
        self.register_buffer("coefficients", torch.zeros(MONOMIAL_COUNT, 1))

    def _decompose_gaze(self, head_angles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normal coordinate of `head_angles`, and the monomials of their tangential coordinates."""
        normal, tangential_component = ((head_angles - self.center) @ self.axes).split([1, 2], 1)
        quadratic_terms = (tangential_component[:, :, None] * tangential_component[:, None]).flatten(1)
        return normal, torch.cat([torch.ones_like(normal), tangential_component, quadratic_terms], 1)

    def forward(self, head_angles: Tensor) -> Tensor:
        """Return `head_angles` [rad] moved onto the surface along its normal, by no more than MAX_CORRECTION."""
        normal, monomials = self._decompose_gaze(head_angles)
        correction = (normal - monomials @ self.coefficients).clamp(-MAX_CORRECTION, MAX_CORRECTION)
        return head_angles - correction * self.axes[:, 0]

    def fit_to_fixations(self, context: TrainingContext, workers: WorkerPool, fixation_policy: FixationPolicy) -> None:
        """Fixate the ball at FIXATION_COUNT random positions, and fit the surface by ridge regression."""
        gazes = workers.run_shards(partial(_collect_gazes, context, fixation_policy), FIXATION_COUNT)
        context.check_sample_count(len(gazes), "the head fixated the ball too rarely")
        head_angles = to_float_tensor(gazes)
        self.center = head_angles.mean(0)
        self.axes = torch.linalg.eigh(head_angles.T.cov()).eigenvectors
        normal, monomials = self._decompose_gaze(head_angles)
        gram_matrix = monomials.T @ monomials + 1e-5 * torch.eye(MONOMIAL_COUNT)
        self.coefficients = torch.linalg.solve(gram_matrix, monomials.T @ normal)


def _collect_gazes(context: TrainingContext, fixation_policy: FixationPolicy, shard: range) -> list[list[float]]:
    """Return the commanded head angles [rad] after each successful fixation, of one for each index of `shard`."""
    robot, rng = context.create_robot(), context.seed_generators("tabletop", shard.start)
    gazes = []
    for _ in shard:
        robot.spawn_object(rng, ObjectKind.BALL)
        if fixation_policy.fixate_object(robot.client):
            gazes.append([robot.client.get_commanded_positions()[name] for name in HEAD_JOINTS])
    return gazes
