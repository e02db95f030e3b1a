"""Speed and distance limits near the surfaces that a rig declares: its `keep_clear` boxes and its workspace floor."""

import numpy as np

from controllers.guard.contact_force import FORCE_WINDOW
from controllers.guard.effort_limits import estimate_stall
from hal.rig import Rig
from hal.values import Array

SURFACE_MARGIN = 0.02  # [m] within which the contact speed applies, since a surface may be closer than declared
APPROACH_TAPER = 0.05  # [m] beyond that margin, over which the limit on the approach speed rises to infinity
TANGENTIAL_TAPER = 0.02  # [m], the same for motion along a surface
CONTACT_STIFFNESS = 10_000.0  # [N/m] assumed for a hand on a surface
RIGID_SPEED_FRACTION = 0.5  # of the hand's contact speed, for the arm's links, which are rigid
REACTION_TIME = 0.025  # [s] from contact to unloading, without the arm's delay


class DeclaredSurfaces:
    """Limits for a fixed set of points on the robot.

    Each point has a sphere of `radii` [m] around it. `is_on_arm` is true for the points on links before the hand, and
    `home_points` has their (1, 3, points) positions [m] at home.
    """

    def __init__(self, rig: Rig, radii: Array, is_on_arm: np.ndarray, home_points: Array) -> None:
        boxes = np.array([(box.lower, box.upper) for box in rig.safety.keep_clear]).reshape(-1, 2, 3)
        self._centers = boxes.mean(axis=1)[:, None, :, None]
        self._half_sizes = (boxes[:, 1] - boxes[:, 0])[:, None, :, None] / 2
        self._floor_height, self._radii = rig.safety.workspace.lower[2], radii
        max_surface_height = boxes[:, 1, 2].max(initial=self._floor_height)
        self._unrestricted_heights = max_surface_height + SURFACE_MARGIN + APPROACH_TAPER + radii
        max_force, delay, stall = rig.safety.max_contact_force, rig.arm.delay, estimate_stall(rig)
        # [m/s]: slow enough to unload in time, unless the effort caps alone keep the force within the limit.
        hand_speed = max_force / 2 / (CONTACT_STIFFNESS * (REACTION_TIME + delay))
        self._contact_speeds = np.maximum(
            np.where(is_on_arm, RIGID_SPEED_FRACTION, 1.0) * hand_speed,
            (max_force - stall.force) * FORCE_WINDOW / max(stall.mass, 1e-9),
        )
        # The arm's links are rigid, so they push with the stall force throughout the delay, at any speed.
        is_delay_too_long = stall.force * delay / FORCE_WINDOW > max_force
        # This excludes the base, which stands on the table and so is within the margin at home.
        is_clear_at_home = (self._compute_box_distances(home_points) > radii + SURFACE_MARGIN).all(axis=(0, 1))
        # The indices of the points that must stay outside the margin of every box.
        (self.keep_out_points,) = (is_on_arm & is_clear_at_home & is_delay_too_long).nonzero()

    def _compute_box_distances(self, points: Array) -> Array:
        """Return the (boxes, poses, points) signed distances [m], which are negative inside a box."""
        excess = np.abs(points - self._centers) - self._half_sizes
        return _compute_exterior_distances(excess) + np.minimum(excess.max(axis=2), 0.0)

    def compute_intrusions(self, points: Array) -> Array:
        """Return the (poses, keep_out_points) depths [m] by which those points are within the margin of a box."""
        distances = self._compute_box_distances(points[:, :, self.keep_out_points]).min(axis=0, initial=1.0)
        return self._radii[self.keep_out_points] + SURFACE_MARGIN - distances

    def compute_speed_ratios(self, points: Array, speeds: Array, interval: float) -> Array | None:
        """Return the (steps, points) ratios of each speed to its limit, or None if no limit is exceeded.

        `points` [m] is (steps + 1, 3, points), sampled every `interval` [s]. `speeds` [m/s] is (steps, points).
        """
        is_candidate = (points[:, 2] < self._unrestricted_heights)[1:] & (speeds > self._contact_speeds)
        if not is_candidate.any():  # fast path
            return None
        (candidates,) = is_candidate.any(axis=0).nonzero()
        positions = points.take(candidates, axis=2)
        box_distances = _compute_exterior_distances(np.abs(positions - self._centers) - self._half_sizes)
        distances = np.concatenate([box_distances, np.maximum(positions[None, :, 2] - self._floor_height, 0.0)])
        approach_speeds = (distances[:, :-1] - distances[:, 1:]) / interval
        # This is the whole speed, except for a component that leads away from the surface.
        passing_speeds = np.sqrt(np.maximum(speeds[:, candidates] ** 2 - np.minimum(approach_speeds, 0.0) ** 2, 0.0))
        clearance = np.maximum(distances[:, 1:] - (self._radii[candidates] + SURFACE_MARGIN), 0.0)
        weighted_speeds = np.maximum(
            np.maximum(approach_speeds, 0.0) * (1 - clearance / APPROACH_TAPER),
            passing_speeds * (1 - clearance / TANGENTIAL_TAPER),
        )
        candidate_ratios = weighted_speeds.max(axis=0) / self._contact_speeds[candidates]
        if candidate_ratios.max() <= 1:
            return None
        ratios = np.zeros(speeds.shape)
        ratios[:, candidates] = candidate_ratios
        return ratios


def _compute_exterior_distances(excess: Array) -> Array:
    """Return the (boxes, poses, points) distances [m], zero inside a box, from the `excess` [m] on each of the axes."""
    positive_excess = np.maximum(excess, 0.0)
    return np.sqrt(np.einsum("bsap,bsap->bsp", positive_excess, positive_excess))
