"""Renders one image with PyBullet's software renderer."""

import math

import cv2
import numpy as np

from hal.rig import Light, Point
from hal.values import Image
from sim.bullet.client import BulletClient

DEFAULT_LIGHT_DIRECTION = Light().direction


def render_image(
    client: BulletClient,
    view_matrix: list[float],
    field_of_view: float,
    width: int,
    height: int,
    light_direction: Point = DEFAULT_LIGHT_DIRECTION,
) -> tuple[Image, np.ndarray]:
    """Return the RGB image, and the mask of the pixels that show a body. `field_of_view` [rad] is vertical."""
    projection = client.computeProjectionMatrixFOV(math.degrees(field_of_view), width / height, 0.05, 10.0)
    _, _, pixels, _, bodies = client.getCameraImage(
        width, height, view_matrix, projection, lightDirection=light_direction
    )
    # A PyBullet that was built without NumPy returns flat tuples.
    image = np.asarray(pixels, dtype=np.uint8).reshape(height, width, 4)
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)), np.reshape(bodies, (height, width)) >= 0
