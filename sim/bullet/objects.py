"""Creates the visual or the collision body of a `SceneObject`."""

from functools import cache
from pathlib import Path

import numpy as np

from hal.rig import Point
from hal.values import Array
from sim.bullet.client import DATA_DIRECTORY, IDENTITY_ORIENTATION, BulletClient
from sim.bullet.meshes import read_vertices
from sim.state import SceneObject

MESH_SCALE = 0.015 / 0.045  # [1/m] the mesh scale that matches a ball, divided by the ball's radius


def _get_asset_path(scene_object: SceneObject, suffix: str) -> Path:
    name = f"{scene_object.mesh_index:03}"
    return DATA_DIRECTORY / "random_urdfs" / name / f"{name}{suffix}"


@cache
def _read_mesh_bounds(mesh_path: Path) -> tuple[Array, Array]:
    """Return the lower and upper corner of the bounding box of an OBJ file."""
    vertices = read_vertices(mesh_path)
    return vertices.min(axis=0), vertices.max(axis=0)


def _read_color(scene_object: SceneObject) -> list[float]:
    """Return the RGBA color in the object's URDF."""
    urdf = _get_asset_path(scene_object, ".urdf").read_text()
    return [float(channel) for channel in urdf.split('rgba="')[1].split('"')[0].split()]


def create_object_body(
    client: BulletClient, scene_object: SceneObject, center: Point, ball_radius: float, *, is_solid: bool
) -> int:
    """Return the id of a new static body at `center` [m]. An object without a `size` is scaled to `ball_radius` [m].

    A solid body collides as its convex hull and is not rendered. Any other is rendered and does not collide.
    """
    mesh_path, size = _get_asset_path(scene_object, ".obj"), scene_object.size
    lower, upper = _read_mesh_bounds(mesh_path)
    scale = np.divide(size, upper - lower) if size else np.full(3, MESH_SCALE * scene_object.scale * ball_radius)
    orientation = client.getQuaternionFromEuler([0, 0, scene_object.yaw])
    mesh_center = scale * (lower + upper) / 2 if size else np.zeros(3)
    origin = client.multiplyTransforms(center, orientation, -mesh_center, IDENTITY_ORIENTATION)[0]
    geometry = {"shapeType": client.GEOM_MESH, "fileName": str(mesh_path), "meshScale": scale.tolist()}
    if is_solid:
        return int(client.createMultiBody(0, client.createCollisionShape(**geometry), -1, origin, orientation))
    visual_shape = client.createVisualShape(**geometry, rgbaColor=_read_color(scene_object))
    return int(client.createMultiBody(0, -1, visual_shape, origin, orientation))
