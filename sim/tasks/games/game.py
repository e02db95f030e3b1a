"""The base class of the games. Positions are in the frame of the arm's base, which is 0.7 m above the floor."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from hal.rig import Point
from hal.values import Array
from sim.physics import ToolState
from sim.tasks.base import TaskResult, TaskStatus

GRAVITY_VECTOR = np.array([0.0, 0.0, -9.81])  # [m/s^2]
FLOOR_HEIGHT = -0.7  # [m]
BALL_RADIUS = 0.02  # [m]
RACKET_RADIUS = 0.076  # [m]
RACKET_RESTITUTION = 0.78
RELEASE_ANGLE = 0.2  # [rad] of the hand's first joint, at which the grip releases a ball or a dart


class VisualShape(NamedTuple):
    """A piece of equipment, for rendering only. A cylinder's axis is x."""

    kind: Literal["box", "cylinder"]
    size: tuple[float, ...]  # [m] half extents, or radius and length
    position: Point  # [m]
    color: Point  # RGB
    is_attached_to_tool: bool = False  # if so, `position` is in the tool's frame
    roll: float = 0.0  # [rad] about x


class Viewpoint(NamedTuple):
    """The camera of a game's video."""

    target: Point  # [m]
    distance: float  # [m]
    yaw_degrees: float


RACKET = VisualShape("cylinder", (RACKET_RADIUS, 0.008), (0, 0, 0), (0.75, 0.1, 0.1), is_attached_to_tool=True)


class Game(ABC):
    """The ball dynamics and the rules of one episode. The ball is too light to affect the arm."""

    shapes: ClassVar[list[VisualShape]]
    viewpoint: ClassVar[Viewpoint]
    string_offset: ClassVar[float | None] = None  # [m] below the tool's center at which a string is attached, if any

    def __init__(self, tool: ToolState, rng: np.random.Generator) -> None:
        self._previous_tool, self._rng = tool, rng
        self.ball_position: Array | None = None  # [m]; None while the ball is not in play
        self._velocity: Array = np.zeros(3)  # [m/s] of the ball
        self.result = TaskResult(TaskStatus.FAILURE, "nothing happened")

    def step(self, tool: ToolState, period: float) -> None:
        """Advance by `period` [s], at the end of which the tool is in the state `tool`."""
        self._advance_ball(tool, period)
        self._previous_tool = tool

    @abstractmethod
    def _advance_ball(self, tool: ToolState, period: float) -> None:
        """Update the ball and `result`. `self._previous_tool` is the tool's state at the start of the step."""

    def _resolve_racket_collision(self, start: Array, end: Array, tool: ToolState) -> Array | None:
        """Reflect a ball that hits the racket between `start` and `end` [m], and return its position; else None."""
        if (end_gap := (end - tool.position) @ tool.normal - BALL_RADIUS) >= -1e-9:
            return None
        start_gap = (start - self._previous_tool.position) @ self._previous_tool.normal - BALL_RADIUS
        normal_velocity = (self._velocity - tool.velocity) @ tool.normal
        if not (start_gap >= -1e-9 and normal_velocity < 0):
            return None
        if np.linalg.norm(end - tool.position - (end_gap + BALL_RADIUS) * tool.normal) > RACKET_RADIUS:
            return None
        self._velocity = self._velocity - (1 + RACKET_RESTITUTION) * normal_velocity * tool.normal
        return end - (1 + RACKET_RESTITUTION) * end_gap * tool.normal
