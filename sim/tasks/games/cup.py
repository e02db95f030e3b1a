"""Ball-in-a-cup. The ball collides with the cup but not with the arm, and the string collides with nothing."""

import math
from typing import ClassVar

import numpy as np

from hal.values import Array
from sim.physics import ToolState
from sim.tasks.games.game import BALL_RADIUS, GRAVITY_VECTOR, Game, Viewpoint, VisualShape

STRING_LENGTH, INNER_RADIUS, WALL_THICKNESS, CUP_DEPTH = 0.4, 0.034, 0.004, 0.08  # [m]
MAX_START_OFFSET = 0.003  # [m] of the ball, along x and along y
RESTITUTION, FRICTION_COEFFICIENT = 0.3, 0.2
DRAG_RATE = 0.02  # [1/s]
SETTLE_TIME = 0.25  # [s] for which the ball must stay in the cup
_WALL_RADIUS = INNER_RADIUS + WALL_THICKNESS / 2  # [m] of the wall's center line
_CONTACT_DISTANCE = BALL_RADIUS + WALL_THICKNESS / 2  # [m] from that line to the center of a ball that touches it


class BallInCup(Game):
    shapes: ClassVar = [
        VisualShape(
            "cylinder",
            (INNER_RADIUS + WALL_THICKNESS, CUP_DEPTH),
            (CUP_DEPTH / 2, 0, 0),
            (0.8, 0.6, 0.3),
            is_attached_to_tool=True,
        )
    ]
    viewpoint = Viewpoint((0.55, 0.0, 0.45), 1.9, 10.0)
    string_offset = CUP_DEPTH + WALL_THICKNESS

    def __init__(self, tool: ToolState, rng: np.random.Generator) -> None:
        super().__init__(tool, rng)
        offset = rng.uniform(-MAX_START_OFFSET, MAX_START_OFFSET, 2)
        self.ball_position = self._get_anchor(tool) + np.r_[offset, -math.sqrt(STRING_LENGTH**2 - offset @ offset)]
        self._time_in_cup, self._previous_height = 0.0, -STRING_LENGTH
        self.miss_distance: float | None = None  # [m] from the cup's axis, when the ball first descended past the rim

    @staticmethod
    def _get_anchor(tool: ToolState) -> Array:
        """Return the point [m] at which the string is attached to the cup."""
        return tool.position - (CUP_DEPTH + WALL_THICKNESS) * tool.normal

    def _advance_ball(self, tool: ToolState, period: float) -> None:
        if (start := self.ball_position) is None:
            return
        position = start + period * (self._velocity * (1 - DRAG_RATE * period) + period * GRAVITY_VECTOR)
        string_vector = position - self._get_anchor(tool)
        if (length := math.hypot(*string_vector.tolist())) > STRING_LENGTH:
            position = position - (1 - STRING_LENGTH / length) * string_vector
        self._velocity = (position - start) / period
        self.ball_position = self._resolve_cup_collision(position, tool) if length < 2 * CUP_DEPTH else position
        offset = self.ball_position - tool.position
        height = float(offset @ tool.normal)
        radius = math.sqrt(max(offset @ offset - height**2, 0.0))
        if self.miss_distance is None and self._previous_height > BALL_RADIUS >= height:
            self.miss_distance = radius
        self._previous_height = height
        self._time_in_cup = self._time_in_cup + period if -CUP_DEPTH < height < 0 and radius < INNER_RADIUS else 0.0
        if self._time_in_cup >= SETTLE_TIME:
            self.result.record_success()
        else:
            self.result.record_failure("the ball is not in the cup")

    def _resolve_cup_collision(self, position: Array, tool: ToolState) -> Array:
        """Return the ball's `position` [m] after contact with the wall and then the bottom, and update its velocity.

        Each of the two is a line segment in the cup's cross-section.
        """
        for is_wall in (True, False):
            height = float((position - tool.position) @ tool.normal)
            radial_vector = position - tool.position - height * tool.normal
            radius = math.sqrt(radial_vector @ radial_vector) + 1e-12
            bottom_height = -CUP_DEPTH - WALL_THICKNESS / 2
            radial_gap, axial_gap = (
                (radius - _WALL_RADIUS, height - min(max(height, bottom_height), 0.0))
                if is_wall
                else (max(radius - _WALL_RADIUS, 0.0), height - bottom_height)
            )
            if 0 < (gap := math.hypot(radial_gap, axial_gap)) < _CONTACT_DISTANCE:
                normal = (radial_gap / radius * radial_vector + axial_gap * tool.normal) / gap
                position = position + (_CONTACT_DISTANCE - gap) * normal
                self._apply_contact_impulse(normal, tool)
        return position

    def _apply_contact_impulse(self, normal: Array, tool: ToolState) -> None:
        """Apply restitution and Coulomb friction to a ball that approaches a surface with this `normal`."""
        relative_velocity = self._velocity - tool.velocity
        if (normal_velocity := float(relative_velocity @ normal)) < 0:
            slip_velocity = relative_velocity - normal_velocity * normal
            max_friction_impulse = -FRICTION_COEFFICIENT * (1 + RESTITUTION) * normal_velocity
            slip_reduction = min(1.0, max_friction_impulse / (float(np.linalg.norm(slip_velocity)) + 1e-12))
            self._velocity = (
                self._velocity - (1 + RESTITUTION) * normal_velocity * normal - slip_reduction * slip_velocity
            )
