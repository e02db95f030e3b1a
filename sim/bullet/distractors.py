"""Boxes that move on and behind the table, as a dynamic background for the cameras (`scene.bustle`)."""

import numpy as np

from hal.rig import Scene
from sim.bullet.client import IDENTITY_ORIENTATION, BulletClient
from sim.bullet.room import create_visual_box
from sim.scene import get_center_and_half_extents

MAX_SPEED = 0.3  # [m/s] along each axis


class Distractors:
    """Half of the boxes lie flat on the table, below the hand. The others are upright, behind the arm."""

    def __init__(self, client: BulletClient, scene: Scene) -> None:
        self._client, rng, count = client, np.random.default_rng(0), scene.bustle
        (x, y, z), (half_x, half_y, half_z) = get_center_and_half_extents(scene.table)
        is_flat = (np.arange(count) % 2 == 0)[:, None]
        self._centers = np.where(is_flat, [x, y, z + half_z], [x - 1.6 * half_x, y, z + 0.3 * half_x])
        self._centers[:, 2] += 1e-4 * np.arange(count)
        self._amplitudes = np.where(
            is_flat, [0.85 * half_x, 0.85 * half_y, 0.0], [0.2 * half_x, 2 * half_y, 0.8 * half_x]
        )
        self._frequencies = MAX_SPEED * rng.uniform(0.5, 1, (count, 3)) / np.maximum(self._amplitudes, 0.1)  # [rad/s]
        self._phases = rng.uniform(0, 2 * np.pi, (count, 3))
        half_extents = half_x * rng.uniform(0.06, 0.2, (count, 3)) * np.where(is_flat, [1, 1, 0.01], [0.01, 1.5, 1.5])
        self._bodies = [
            create_visual_box(client, [0, 0, 0], extents, [*rng.random(3), 1.0]) for extents in half_extents.tolist()
        ]

    def update_positions(self, time: float) -> None:
        """Move each box to its position at `time` [s]."""
        if not self._bodies:
            return
        positions = self._centers + self._amplitudes * np.sin(self._frequencies * time + self._phases)
        for body, position in zip(self._bodies, positions):
            self._client.resetBasePositionAndOrientation(body, position, IDENTITY_ORIENTATION)
