"""View frustum culling of the robot's meshes.

PyBullet's software renderer transforms every triangle of every shape, even outside the image, unless the shape is fully
transparent.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from hal.values import Array
from sim.bullet.client import BulletClient
from sim.bullet.meshes import read_vertices

TRANSPARENT = (0.0, 0.0, 0.0, 0.0)
_CORNER_MASK = np.array(list(np.ndindex(2, 2, 2)), bool)


class _Mesh(NamedTuple):
    link_index: int
    shape_index: int  # among the link's visual shapes
    color: tuple[float, ...]  # RGBA


class MeshCuller:
    """Hides those meshes of `body` that a camera cannot see. Their files must exist when it is constructed."""

    def __init__(self, client: BulletClient, body: int) -> None:
        self._client, self._body = client, body
        self._meshes: list[_Mesh] = []
        bounding_boxes, shape_counts = [], Counter[int]()
        for _, link_index, kind, scale, filename, position, orientation, color in client.getVisualShapeData(body):
            if link_index >= 0 and kind == client.GEOM_MESH and len(vertices := read_vertices(filename.decode())):
                vertices = (scale * vertices) @ self._get_rotation(orientation).T + position
                bounding_boxes.append(np.where(_CORNER_MASK, vertices.max(axis=0), vertices.min(axis=0)))
                self._meshes.append(_Mesh(link_index, shape_counts[link_index], color))
            shape_counts[link_index] += 1
        self._corners = np.reshape(bounding_boxes, (-1, 8, 3))  # [m] in each link's frame
        self._link_indices = [mesh.link_index for mesh in self._meshes]
        self._hidden_flags = [False] * len(self._meshes)

    def _get_rotation(self, orientation: tuple[float, ...]) -> Array:
        return np.reshape(self._client.getMatrixFromQuaternion(orientation), (3, 3))

    def cull_meshes(self, position: Array, axes: Array, field_of_view: float) -> None:
        """Hide each mesh whose bounding box is outside one side of a square image, and show the others.

        The camera is at `position` [m], and `axes` has the columns forward, left and up.
        """
        if not self._meshes:
            return
        states = self._client.getLinkStates(self._body, self._link_indices, computeForwardKinematics=True)
        rotations = np.array([self._client.getMatrixFromQuaternion(state[5]) for state in states]).reshape(-1, 3, 3)
        corners = self._corners @ rotations.mT + (np.array([state[4] for state in states]) - position)[:, None]
        slope = math.tan(field_of_view / 2)
        inward_normals = axes @ [[slope] * 4, [1, -1, 0, 0], [0, 0, 1, -1]]
        self._set_hidden_flags(((corners @ inward_normals).max(axis=1) < 0).any(axis=1).tolist())

    def show_meshes(self) -> None:
        self._set_hidden_flags([False] * len(self._meshes))

    def _set_hidden_flags(self, hidden_flags: list[bool]) -> None:
        for mesh, was_hidden, is_hidden in zip(self._meshes, self._hidden_flags, hidden_flags):
            if is_hidden != was_hidden:
                color = TRANSPARENT if is_hidden else mesh.color
                self._client.changeVisualShape(self._body, mesh.link_index, mesh.shape_index, rgbaColor=color)
        self._hidden_flags = hidden_flags
