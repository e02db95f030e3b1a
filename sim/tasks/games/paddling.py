"""A ball on an elastic string, bounced on a racket. It is dropped from above the racket when the grip opens."""

import math
from typing import ClassVar

import numpy as np

from sim.physics import ToolState
from sim.tasks.games.game import BALL_RADIUS, GRAVITY_VECTOR, RACKET, RELEASE_ANGLE, Game, Viewpoint

STRING_REST_LENGTH = 0.1  # [m]
STRING_STIFFNESS, STRING_DAMPING = 40.0, 0.6  # [N/m] and [N s/m], for each kilogram of ball
DRAG_COEFFICIENT = 0.14  # [1/m]
DROP_HEIGHT, MAX_DROP_OFFSET = 0.26, 0.005  # [m]
REQUIRED_BOUNCE_COUNT = 100
MIN_BOUNCE_HEIGHT = 0.1  # [m]


class Paddling(Game):
    shapes: ClassVar = [RACKET]
    viewpoint = Viewpoint((0.45, 0.0, 0.55), 1.8, 15.0)
    string_offset = 0.0

    def __init__(self, tool: ToolState, rng: np.random.Generator) -> None:
        super().__init__(tool, rng)
        offset = rng.uniform(-MAX_DROP_OFFSET, MAX_DROP_OFFSET, 3)
        self.ball_position = tool.position + np.array([0, 0, DROP_HEIGHT]) + offset
        self._is_held, self._consecutive_bounces = True, 0
        self._bounce_height = self._apex_height = math.nan  # [m] of the current flight
        self.result.points = 0.0

    def _advance_ball(self, tool: ToolState, period: float) -> None:
        self._is_held &= tool.grip < RELEASE_ANGLE
        if self._is_held or self.ball_position is None:
            return
        string_vector = self.ball_position - tool.position
        length, tension = math.hypot(*string_vector.tolist()), 0.0
        if length > STRING_REST_LENGTH:
            damping_force = STRING_DAMPING * float((self._velocity - tool.velocity) @ string_vector) / length
            tension = max(STRING_STIFFNESS * (length - STRING_REST_LENGTH) + damping_force, 0.0)
        drag = DRAG_COEFFICIENT * math.hypot(*self._velocity.tolist()) * self._velocity
        self._velocity = self._velocity + period * (GRAVITY_VECTOR - tension / length * string_vector - drag)
        start, self.ball_position = self.ball_position, self.ball_position + period * self._velocity
        self._apex_height = max(self._apex_height, self.ball_position[2])
        if (reflected_position := self._resolve_racket_collision(start, self.ball_position, tool)) is not None:
            self.ball_position = reflected_position
            self._count_bounce(reflected_position[2])

    def _count_bounce(self, height: float) -> None:
        """Update the result for a bounce at `height` [m]. The points are the longest series of high enough bounces."""
        is_high_enough = self._apex_height - max(self._bounce_height, height) >= MIN_BOUNCE_HEIGHT
        self._consecutive_bounces = self._consecutive_bounces + 1 if is_high_enough else 0
        self._bounce_height, self._apex_height = height, height - BALL_RADIUS
        self.result.points = points = max(self.result.points or 0.0, self._consecutive_bounces)
        if points >= REQUIRED_BOUNCE_COUNT:
            self.result.record_success()
        else:
            self.result.record_failure(f"fewer than {REQUIRED_BOUNCE_COUNT} bounces in a row")
