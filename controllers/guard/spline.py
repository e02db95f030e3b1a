"""A quintic spline through timed waypoints, with continuous acceleration."""

import bisect
import math

import numpy as np

from controllers.guard.slicing import Sliced, run_to_completion
from hal.values import Array, Vector

MotionState = tuple[list[float], list[float], list[float]]  # position, velocity and acceleration of each joint

BLOCK_SIZE = 384  # segments times joints whose coefficients and bounds are computed at once
BLOCK_OVERLAP = 2  # waypoints on either side of a block on which its finite differences depend

# The inverted matrix has the value, first and second derivative of u^0 .. u^5 at u = 0, and then at u = 1.
_HERMITE_MATRIX = np.linalg.inv(
    [[1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0], [0, 0, 2, 0, 0, 0], [1] * 6, [0, 1, 2, 3, 4, 5], [0, 0, 2, 6, 12, 20]]
)
_POWERS = np.arange(6)
# (power, derivative, boundary condition)
_COEFFICIENT_MATRIX = np.stack(
    [np.linalg.matrix_power(np.diag(_POWERS[1:], 1), order) @ _HERMITE_MATRIX for order in range(4)], axis=1
)
_SAMPLE_BASIS = np.linspace(0, 1, 33)[:, None] ** _POWERS
_SECOND_DIFFERENCE_BASIS = np.diff(_SAMPLE_BASIS, 2, axis=0)


class Spline:
    """Quintic segments that start in the state `start` at time zero and pass each of `positions` at its time [s].

    Without `velocities`, they are estimated by finite differences, and the spline ends with zero velocity. The segments
    are computed in blocks, when they are first needed.
    """

    def __init__(self, start: MotionState, times: Vector, positions: Array, velocities: Array | None) -> None:
        self._start, self._knots, self._positions, self._velocities = start, [0.0, *times], positions, velocities
        self._joint_count, self._segment_count = len(start[0]), len(times)
        self._block_length = math.ceil(BLOCK_SIZE / self._joint_count)
        self._blocks: dict[int, Array] = {}  # each (segment, power, derivative and joint)
        self.duration = self._knots[-1]

    def _compute_block(self, block_index: int) -> Array:
        """Store a block for `at_time`, and return its (power, derivative, segment, joint) coefficients."""
        first_segment = block_index * self._block_length
        first_knot = max(first_segment - BLOCK_OVERLAP, 0)
        last_knot = first_segment + self._block_length + BLOCK_OVERLAP
        knots = np.array(self._knots[first_knot : last_knot + 1])
        # The derivatives at an end of the window are right only if the spline ends there. Otherwise they are unused.
        start_position = self._positions[first_knot - 1] if first_knot else self._start[0]
        position = np.vstack([start_position, self._positions[first_knot:last_knot]])
        if self._velocities is None:
            velocities = np.gradient(position, knots, axis=0)[1:]
            velocities[-1] = 0.0
        else:
            velocities = self._velocities[first_knot:last_knot]
        velocity = np.vstack([self._start[1], velocities])
        acceleration = np.gradient(velocity, knots, axis=0, edge_order=2 if len(knots) > 2 else 1)
        acceleration[0] = self._start[2]
        window = slice(first_segment - first_knot, first_segment - first_knot + self._block_length + 1)
        states = np.array([position, velocity, acceleration])[:, window]
        time_scales = np.diff(knots[window])[:, None] ** _POWERS[:4, None, None]
        boundary_conditions = np.vstack([states[:, :-1] * time_scales[:3], states[:, 1:] * time_scales[:3]])
        coefficients = _COEFFICIENT_MATRIX.reshape(-1, 6) @ boundary_conditions.reshape(6, -1)
        coefficients = coefficients.reshape(6, 4, -1, self._joint_count) / time_scales
        self._blocks[block_index] = coefficients[:, :3].transpose(2, 0, 1, 3).reshape(-1, 6, 3 * self._joint_count)
        return coefficients

    def at_time(self, time: float) -> MotionState:
        knots, count = self._knots, self._joint_count
        index = bisect.bisect_right(knots, time, hi=self._segment_count) - 1
        block_index, offset = divmod(index, self._block_length)
        if block_index not in self._blocks:
            self._compute_block(block_index)
        fraction = (time - knots[index]) / (knots[index + 1] - knots[index])
        square = fraction * fraction
        powers = (1.0, fraction, square, square * fraction, square * square, square * square * fraction)
        values = np.array(powers).dot(self._blocks[block_index][offset]).tolist()
        return values[:count], values[count : 2 * count], values[2 * count :]

    def compute_bounds(self) -> tuple[Array, Array]:
        """Return lower and upper bounds, each (4, joints), on position, velocity, acceleration and jerk."""
        return run_to_completion(self.compute_bounds_in_slices())

    def compute_bounds_in_slices(self) -> Sliced[tuple[Array, Array]]:
        """Return the result of `compute_bounds`. Huge waypoints overflow, and give infinite or NaN bounds."""
        shape = 4, -1, self._joint_count
        minima, maxima = np.full((4, self._joint_count), np.inf), np.full((4, self._joint_count), -np.inf)
        for block_index in range(math.ceil(self._segment_count / self._block_length)):
            with np.errstate(all="ignore"):
                coefficients = self._compute_block(block_index).reshape(6, -1)
            yield
            with np.errstate(all="ignore"):
                # Between two samples, a curve deviates by about an eighth of their second difference.
                differences = _SECOND_DIFFERENCE_BASIS @ coefficients
                margins = np.abs(differences, out=differences).max(axis=0) / 4
                values = _SAMPLE_BASIS @ coefficients
                minima = np.minimum(minima, (values.min(axis=0) - margins).reshape(shape).min(axis=1))
                maxima = np.maximum(maxima, (values.max(axis=0) + margins).reshape(shape).max(axis=1))
            yield
        return minima, maxima
