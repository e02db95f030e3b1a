"""The hand-eye model, the paper's function f: it maps arm angles to the head angles that would fixate the hand."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hal.rig import Part
from learning.common.networks import build_mlp, minimize_loss, to_float_tensor

BATCH_SIZE = 128


class HandEyeModel(nn.Module):
    """A product of exponentials with learned screw axes, followed by a small network that maps the point to a gaze.

    That structure holds for any chain of revolute joints, and assumes nothing about this arm's lengths, axes or zero
    positions, or about the head. It needs far fewer samples than a generic network, and does not fit the detector's
    errors. A gaze is the three head angles [rad]; `arm_angles` are (batch, joints) [rad].
    """

    home: Tensor  # [rad]
    twist_matrices: Tensor  # (joints, 2, 4, 4): a joint's transform is I + sin(q) * first + (cos(q) - 1) * second
    length_scale: Tensor  # The spread of the hand position over the data, in the chain's arbitrary unit of length.
    gaze_mean: Tensor
    whitening: Tensor

    def __init__(self, arm: Part) -> None:
        super().__init__()
        joint_count = len(arm.joints)
        self.axes = nn.Parameter(torch.zeros(joint_count, 3))
        self.axis_points = nn.Parameter(torch.zeros(joint_count, 3))
        self.linear = nn.Linear(3, 3)
        self.residual = build_mlp(3, 32, 32, 3, output_scale=0.1)
        self.register_buffer("home", to_float_tensor(arm.home))
        self.register_buffer("twist_matrices", torch.zeros(joint_count, 2, 4, 4))
        self.register_buffer("length_scale", torch.ones(()))
        # Statistics of the fitted gazes. Vergence has a small variance, yet it is the only measure of depth.
        self.register_buffer("gaze_mean", torch.zeros(3))
        self.register_buffer("whitening", torch.eye(3))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Sample a new random initialization of the chain."""
        self.axes.normal_()
        self.axis_points.normal_(0, 0.1)
        self.linear.weight.copy_(0.5 * torch.eye(3))
        for parameter in (self.linear.bias, *self.residual[-1].parameters()):
            parameter.zero_()
        self._update_twist_matrices()

    def _update_twist_matrices(self) -> None:
        skew = torch.linalg.cross(torch.eye(3)[None], F.normalize(self.axes)[:, None])
        twist = F.pad(torch.cat([skew, -skew @ self.axis_points[:, :, None]], 2), (0, 0, 0, 1))
        self.twist_matrices = torch.stack([twist, -twist @ twist], 1)

    def _compute_chain(self, arm_angles: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Transform a point through the joints, from the last to the first.

        Return the homogeneous hand position (4, batch), the products of each joint's two twist matrices with the point
        (joints, 2, 4, batch), and the sines and cosines of the angles. The batch dimension is last, which makes these
        small operations faster.
        """
        angles = (arm_angles - self.home).T[:, None]
        sines, cosines = angles.sin(), angles.cos()
        point = torch.eye(4)[:, 3:].expand(4, arm_angles.shape[0])
        products = []
        for twist, sine, cosine_offset in reversed(list(zip(self.twist_matrices.flatten(1, 2), sines, cosines - 1))):
            products.append(twist @ point)
            sine_term, cosine_term = products[-1].chunk(2)
            point = point.addcmul(sine, sine_term).addcmul(cosine_offset, cosine_term)
        return point, torch.stack(products[::-1]).unflatten(1, (2, 4)), sines, cosines

    def _project_to_gaze(self, hand_position: Tensor) -> Tensor:
        projection = self.linear(hand_position[:3].T)
        return self.gaze_mean + projection + self.residual(3 * projection)

    def forward(self, arm_angles: Tensor) -> Tensor:
        """Return the gaze (batch, 3) that fixates the hand."""
        return self._project_to_gaze(self._compute_chain(arm_angles)[0])

    def compute_gaze_and_lever_arms(self, arm_angles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gaze, and the lever arms (2 * joints, 3, batch) in units of `length_scale`.

        The first half of the lever arms are the hand's offsets from each joint's axis, and those of the wrist joints
        encode the hand's orientation. The second half are the same offsets rotated by 90°: the Jacobian's columns.
        """
        hand_position, products, sines, cosines = self._compute_chain(arm_angles)
        # For each joint, the transposed rotation (4, 3, batch) of all the joints before it.
        rotations = [(torch.eye(4, 3) / self.length_scale)[:, :, None].expand(4, 3, arm_angles.shape[0])]
        for twist, sine, cosine_offset in zip(self.twist_matrices[:-1].mT.flatten(1, 2), sines, cosines - 1):
            sine_term, cosine_term = (twist @ rotations[-1].flatten(1)).view(2, 4, 3, -1).unbind()
            rotations.append(rotations[-1].addcmul(sine, sine_term).addcmul(cosine_offset, cosine_term))
        sine_term, cosine_term = (products[:, :, :, None] * torch.stack(rotations)[:, None]).sum(2).unbind(1)
        gaze = self._project_to_gaze(hand_position)
        return gaze, torch.cat(
            [
                sines * sine_term + cosines * cosine_term,
                cosines * sine_term - sines * cosine_term,
            ]
        )

    def compute_ascent_direction(self, arm_angles: Tensor, gaze_direction: Tensor) -> Tensor:
        """Return the unit hand displacement that moves the gaze fastest along `gaze_direction`.

        The gradient is averaged over `arm_angles`, and is in the frame of the lever arms.
        """
        with torch.enable_grad():
            hand_position = self._compute_chain(arm_angles)[0].detach().requires_grad_()
            objective = (self._project_to_gaze(hand_position) @ gaze_direction.detach()).sum()
            (gradient,) = torch.autograd.grad(objective, hand_position)
        return F.normalize(gradient[:3].mean(1), dim=0)

    def whiten_gaze(self, gaze: Tensor) -> Tensor:
        """Return `gaze` in standard deviations along the principal axes of the fitted gazes."""
        return (gaze - self.gaze_mean) @ self.whitening

    def fit_samples(self, arm_angles: Tensor, gazes: Tensor, step_count: int) -> float:
        """Train on pairs of `arm_angles` and `gazes` for `step_count` steps, and return the final loss on all pairs."""
        self.gaze_mean = gazes.mean(0)
        variances, principal_axes = torch.linalg.eigh(gazes.T.cov())
        self.whitening = principal_axes / (variances + 1e-4).sqrt()

        def compute_loss(indices: Tensor) -> Tensor:
            self._update_twist_matrices()
            error = self(arm_angles[indices]) - gazes[indices]
            # A partly occluded hand is detected off center, so the loss grows only linearly with large errors.
            return (error.square().sum(1) + 0.01**2).sqrt().mean() + 0.1 * (error @ self.whitening).norm(dim=1).mean()

        def compute_batch_loss(_progress: float) -> Tensor:
            return compute_loss(torch.randint(len(arm_angles), (BATCH_SIZE,)))

        minimize_loss(compute_batch_loss, self.parameters(), step_count, 0.015)
        with torch.no_grad():
            loss = float(compute_loss(torch.arange(len(arm_angles))))
            self.length_scale = self._compute_chain(arm_angles)[0].std(1).norm()
        return loss
