"""The `Renderer` protocol in PyBullet."""

import math
from collections.abc import Mapping

import cv2
import numpy as np

from hal.rig import Rig
from hal.values import Image
from sim.bullet.client import HIDDEN_POSITION, IDENTITY_ORIENTATION, BulletClient
from sim.bullet.cubemap import render_background
from sim.bullet.distractors import Distractors
from sim.bullet.images import render_image
from sim.bullet.objects import create_object_body
from sim.bullet.robot_body import RobotBody
from sim.bullet.room import build_room, create_visual_box
from sim.camera_model import CAMERA_SIDES, compute_camera_pose
from sim.scene import RoomAppearance, get_scene
from sim.state import InitialState

OVERVIEW_YAW_DEGREES, OVERVIEW_PITCH_DEGREES = 18, -17


class BulletRenderer:
    """Implements `sim.rendering.Renderer`, which documents the public methods."""

    def __init__(self, rig: Rig, *, window: bool = False) -> None:
        self._rig, self._scene = rig, get_scene(rig)
        self._client = client = BulletClient(window=window)
        if window:
            client.configureDebugVisualizer(client.COV_ENABLE_GUI, 0)
            client.configureDebugVisualizer(client.COV_ENABLE_RENDERING, 0)  # Otherwise each shape waits for a frame.
        self._robot = RobotBody(client, rig, client.URDF_IGNORE_COLLISION_SHAPES)
        self._joint_overrides: Mapping[str, float] = {}
        head_position = np.array(self._scene.head.position)  # The overview shows both the arm's base and the head.
        self._overview_target, self._overview_distance = 0.42 * head_position, 1.06 * np.linalg.norm(head_position)
        ball_color = [*self._scene.ball_colour, 1.0]
        ball_shape = client.createVisualShape(client.GEOM_SPHERE, radius=self._scene.ball_radius, rgbaColor=ball_color)
        self._ball_body = client.createMultiBody(0, -1, ball_shape, HIDDEN_POSITION)
        self._object_body: int | None = None
        self._camera_bodies = {
            side: create_visual_box(client, HIDDEN_POSITION, [0.04, 0.025, 0.025], [0.15, 0.15, 0.17, 1])
            for side in CAMERA_SIDES
        }
        self._distractors = Distractors(client, self._scene)
        self.room_appearance, self.light = RoomAppearance.from_scene(self._scene), self._scene.light
        self._has_room = False
        if window:
            self._ensure_room()
            client.configureDebugVisualizer(client.COV_ENABLE_RENDERING, 1)
            client.resetDebugVisualizerCamera(
                self._overview_distance, OVERVIEW_YAW_DEGREES, OVERVIEW_PITCH_DEGREES, self._overview_target
            )

    def set_state(self, state: InitialState, joint_overrides: Mapping[str, float] | None = None) -> None:
        client, self._joint_overrides = self._client, joint_overrides or {}
        # The cubemap occludes nothing, so an object below the table has to be hidden.
        position = state.target if state.target and state.target[2] > self._scene.table.lower[2] else HIDDEN_POSITION
        ball_position = HIDDEN_POSITION if state.scene_object else position
        client.resetBasePositionAndOrientation(self._ball_body, ball_position, IDENTITY_ORIENTATION)
        if self._object_body is not None:
            client.removeBody(self._object_body)
            self._object_body = None
        if state.scene_object:
            self._object_body = create_object_body(
                client, state.scene_object, position, self._scene.ball_radius, is_solid=False
            )

    def render_camera(self, side: str, angles: Mapping[str, float], size: int, time: float = 0.0) -> Image:
        client, field_of_view = self._client, self._scene.head.field_of_view
        self._distractors.update_positions(time)
        self._robot.set_joint_positions({**angles, **self._joint_overrides})
        for body in self._camera_bodies.values():
            client.resetBasePositionAndOrientation(body, HIDDEN_POSITION, IDENTITY_ORIENTATION)
        position, axes = compute_camera_pose(self._rig, side, angles)
        self._robot.culler.cull_meshes(position, axes, field_of_view)
        view_matrix = client.computeViewMatrix(position, position + axes[:, 0], axes[:, 2])
        foreground, mask = render_image(client, view_matrix, field_of_view, size, size, self.light.direction)
        background = render_background(self.room_appearance, position, axes, field_of_view, size)
        image = cv2.copyTo(foreground, mask.view(np.uint8), background)
        return np.asarray(cv2.transform(image, np.diag(self.light.colour)))

    def _ensure_room(self) -> None:
        """Add the room's bodies for the overview. The head's cameras use the faster cubemap instead."""
        if not self._has_room:
            self._has_room = True
            build_room(self._client, self.room_appearance)

    def set_joint_positions(self, angles: Mapping[str, float]) -> None:
        client = self._client
        self._robot.set_joint_positions(angles)
        self._robot.culler.show_meshes()
        for side, body in self._camera_bodies.items() if self._rig.head else ():
            position, axes = compute_camera_pose(self._rig, side, angles)
            euler_angles = [0.0, -math.asin(axes[2, 0]), math.atan2(axes[1, 0], axes[0, 0])]
            client.resetBasePositionAndOrientation(body, position, client.getQuaternionFromEuler(euler_angles))

    def render_overview(self, angles: Mapping[str, float], width: int, height: int) -> Image:
        self._ensure_room()
        self.set_joint_positions(angles)
        view_matrix = self._client.computeViewMatrixFromYawPitchRoll(
            self._overview_target, self._overview_distance, OVERVIEW_YAW_DEGREES, OVERVIEW_PITCH_DEGREES, 0.0, 2
        )
        return render_image(self._client, view_matrix, 0.85, width, height, self.light.direction)[0]

    def is_open(self) -> bool:
        return bool(self._client.isConnected())

    def close(self) -> None:
        self._client.close()
