"""Renders the room behind a head camera from a cached cubemap.

The camera only rotates about its own center, and the room is static. So the room is rendered once onto the faces of a
cube around the camera, and each frame samples those faces, which takes a tenth of the time of rendering it.
"""

import math
from functools import cache, lru_cache

import cv2
import numpy as np

from hal.rig import Point
from hal.values import Array, Image
from sim.bullet.client import BulletClient
from sim.bullet.images import render_image
from sim.bullet.room import build_room
from sim.scene import RoomAppearance

FACE_FIELD_OF_VIEW = 1.75  # [rad]; the faces overlap, so no face is rendered for only a few border pixels
# Each face's forward, left and up axes, as columns.
_FACE_AXES = np.array([np.roll(np.diag([sign, sign, 1]), axis, axis=0) for axis in range(3) for sign in (1.0, -1.0)])
CELL_SIZE = 0.06  # on the image plane at distance 1; a cell must be smaller than the overlap of two faces
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


@cache
def _compute_ray_matrix(field_of_view: float, size: int) -> Array:
    """Return the matrix from (column, row, 1) to a (forward, left, up) ray through the pixel's lower left corner."""
    slope = math.tan(field_of_view / 2)
    return np.array([[0, 0, 1], [-2 * slope / size, 0, slope], [0, -2 * slope / size, slope * (1 - 2 / size)]])


@cache
def _compute_grid(field_of_view: float, size: int) -> tuple[int, np.ndarray, Array]:
    """Return the cells per side of a grid over the image, and their (column, row) indices and centers [px]."""
    grid_size = math.ceil(2 * math.tan(field_of_view / 2) / CELL_SIZE)
    cell_indices = np.indices((grid_size, grid_size)).reshape(2, -1)
    return grid_size, cell_indices, (cell_indices + 0.5) * (size / grid_size)


@lru_cache(1)
def _create_room_client(appearance: RoomAppearance) -> BulletClient:
    client = BulletClient()
    build_room(client, appearance)
    return client


@lru_cache(64)
def _render_face(appearance: RoomAppearance, position: Point, index: int, size: int) -> Image:
    client, axes = _create_room_client(appearance), _FACE_AXES[index]
    view_matrix = client.computeViewMatrix(position, position + axes[:, 0], axes[:, 2])
    face, _ = render_image(client, view_matrix, FACE_FIELD_OF_VIEW, size, size, appearance.light_direction)
    return np.asarray(cv2.cvtColor(face, cv2.COLOR_RGB2RGBA))  # OpenCV warps four channels faster than three.


def render_background(
    appearance: RoomAppearance, position: Array, axes: Array, field_of_view: float, size: int
) -> Image:
    """Return the square image of the room from `position` [m]. `axes` has the columns forward, left and up."""
    image, ray_matrix = np.zeros((size, size, 4), np.uint8), axes @ _compute_ray_matrix(field_of_view, size)
    face_size = 2 * round(size * math.tan(FACE_FIELD_OF_VIEW / 2) / math.tan(field_of_view / 2) / 2)
    focal_length, (x, y, z) = face_size / 2 / math.tan(FACE_FIELD_OF_VIEW / 2), position.round(6).tolist()
    projection = np.array([[face_size / 2, -focal_length, 0], [face_size / 2 - 1, 0, -focal_length], [1, 0, 0]])
    # The face that each cell of a grid looks at. A face is warped only into the rectangle around its cells.
    grid_size, cell_indices, cell_centers = _compute_grid(field_of_view, size)
    cell_faces = (_FACE_AXES[:, :, 0] @ (ray_matrix[:, :2] @ cell_centers + ray_matrix[:, 2:])).argmax(axis=0)
    for index in sorted(set(cell_faces.tolist())):
        cells = cell_indices[:, cell_faces == index]
        left, top = (cells.min(axis=1) * size // grid_size).tolist()
        right, bottom = (-(-(cells.max(axis=1) + 1) * size // grid_size)).tolist()
        homography = projection @ _FACE_AXES[index].T @ ray_matrix @ [[1, 0, left], [0, 1, top], [0, 0, 1]]
        face, region = _render_face(appearance, (x, y, z), index, face_size), image[top:bottom, left:right]
        cv2.warpPerspective(face, homography, region.shape[1::-1], region, _WARP_FLAGS, cv2.BORDER_TRANSPARENT)
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB))
