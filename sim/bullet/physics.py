"""The `Physics` protocol in PyBullet: the motors and contacts of one rig in its scene."""

import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from hal.rig import ActuatorImperfections, Point, Rig
from hal.urdf import parse_model
from sim.bullet.client import HIDDEN_POSITION, IDENTITY_ORIENTATION, BulletClient
from sim.bullet.motors import JointMotors
from sim.bullet.objects import create_object_body
from sim.bullet.robot_body import RobotBody
from sim.initial_position import get_mechanical_stops
from sim.physics import FORCE_WINDOW, ContactStatistics, ToolState
from sim.scene import GRAVITY, get_center_and_half_extents, get_scene
from sim.state import InitialState
from sim.sts_servos import create_servos

TOUCH_FORCE = 0.5  # [N] at which a tactile zone responds
PALM_FACE_COSINE = 0.98  # a contact normal more than 11 degrees from the palm pad's axis is on the pad's rim


class BulletPhysics:
    """Implements `sim.physics.Physics`, which documents the public methods."""

    def __init__(self, rig: Rig, period: float) -> None:
        scene = get_scene(rig)
        self._rig = rig
        self._client = client = BulletClient()
        client.setGravity(0, 0, -GRAVITY)
        client.setPhysicsEngineParameter(fixedTimeStep=period, deterministicOverlappingPairs=1)
        self._robot = RobotBody(client, rig, client.URDF_USE_SELF_COLLISION | client.URDF_IGNORE_VISUAL_SHAPES)
        table_center, half_extents = get_center_and_half_extents(scene.table)
        table_shape = client.createCollisionShape(client.GEOM_BOX, halfExtents=half_extents)
        self._table_body = client.createMultiBody(0, table_shape, -1, table_center)
        ball_shape = client.createCollisionShape(client.GEOM_SPHERE, radius=scene.ball_radius)
        self._ball_body = client.createMultiBody(0, ball_shape, -1, HIDDEN_POSITION)
        self._object_body: int | None = None
        self._zone_by_link = {self._robot.links[zone]: index for index, zone in enumerate(rig.zones)}
        self._palm_link = self._robot.links[rig.tactile.palm] if rig.tactile else None
        self._jam_constraint: int | None = None
        self._contact_points: Sequence[tuple[Any, ...]] = ()  # of the last step, from `getContactPoints`
        self._recent_forces: deque[float] = deque(maxlen=max(1, round(FORCE_WINDOW / period)))

        imperfections = {str(name): value for name, value in scene.flaws.items()}
        self.servos = {
            name: create_servos(part, imperfections.get(name, ActuatorImperfections()), period, rig.emulator)
            for name, part in rig.parts.items()
        }
        self._motors = JointMotors(client, self._robot, rig, self.servos, period)
        self._set_mechanical_stops()

        self.reset_state(InitialState({joint.name: joint.home for joint in rig.joints}))
        self._disable_adjacent_collisions()

    def _set_mechanical_stops(self) -> None:
        stops = get_mechanical_stops(self._rig)
        for name, part in self._rig.parts.items():
            self.servos[name].stops = [stops[joint] for joint in part.names]
        for index, joint in zip(self._robot.indices, self._robot.joints):
            if joint.limits and (limits := stops.get(joint.name, joint.limits)) != joint.limits:
                self._client.changeDynamics(self._robot.id, index, jointLowerLimit=limits[0], jointUpperLimit=limits[1])

    def _disable_adjacent_collisions(self) -> None:
        """Disable collisions between shapes that overlap by design.

        Those are links with at most one arm joint between them, links that touch in the home pose, and the table with
        the base links that stand on it.
        """
        model, client, robot = parse_model(self._rig.model), self._client, self._robot
        depths = {link: len(model.get_driven_joints(link, self._rig.arm.names)) for link in model.links}
        for first_link, second_link in itertools.combinations(model.links, 2):
            pair = (robot.id, robot.id, robot.links[first_link], robot.links[second_link])
            if abs(depths[first_link] - depths[second_link]) < 2 or client.getClosestPoints(*pair[:2], 0.0, *pair[2:]):
                client.setCollisionFilterPair(*pair, enableCollision=0)
        for link in model.links:
            pair = (robot.id, self._table_body, robot.links[link], -1)
            if depths[link] < 2 and client.getClosestPoints(*pair[:2], 0.0, *pair[2:]):
                client.setCollisionFilterPair(*pair, enableCollision=0)
        client.performCollisionDetection()

    def reset_state(self, state: InitialState) -> None:
        for name, part in self._rig.parts.items():
            if not state.angles.keys().isdisjoint(part.names):
                servos = self.servos[name]
                servos.reset_position(
                    [state.angles.get(joint, angle) for joint, angle in zip(part.names, servos.position)]
                )
        # Bullet caches contacts between steps. Separating the bodies first clears those of earlier episodes.
        self._robot.set_joint_positions({joint.name: joint.home for joint in self._rig.joints})
        self.move_ball(HIDDEN_POSITION)
        self._client.performCollisionDetection()
        self._robot.set_joint_positions(self.get_joint_positions())
        self.place_object(state)
        self._motors.reset()
        self.pressed = [False] * len(self._zone_by_link)
        if self._jam_constraint is not None:
            self.jam_tool()

    def reset_to_resting_pose(self, angles: dict[str, float]) -> None:
        for fraction in np.linspace(0, 1, 201).tolist():
            pose = {
                joint.name: angles[joint.name] + fraction * (joint.park - angles[joint.name])
                for joint in self._rig.joints
            }
            self.reset_state(InitialState(pose))
            if not self.has_collision():
                break

    def place_object(self, state: InitialState) -> None:
        self.move_ball(state.target if state.target and not state.scene_object else HIDDEN_POSITION)
        if self._object_body is not None:
            self._client.removeBody(self._object_body)
            self._object_body = None
        if state.target and state.scene_object and state.scene_object.size:
            ball_radius = get_scene(self._rig).ball_radius
            self._object_body = create_object_body(
                self._client, state.scene_object, state.target, ball_radius, is_solid=True
            )
        self._recent_forces.clear()
        self._statistics = ContactStatistics()
        self.is_palm_on_object = False

    def move_ball(self, position: Point) -> None:
        self._client.resetBasePositionAndOrientation(self._ball_body, position, IDENTITY_ORIENTATION)
        self._motors.wake()

    def get_joint_positions(self) -> dict[str, float]:
        return {
            joint: angle
            for name, part in self._rig.parts.items()
            for joint, angle in zip(part.names, self.servos[name].position)
        }

    def get_tool_state(self) -> ToolState:
        link, hand = self._robot.links[self._rig.safety.tool], self.servos.get("hand")
        state = self._client.getLinkState(self._robot.id, link, computeLinkVelocity=True, computeForwardKinematics=True)
        x, y, z, w = state[5]
        negative_x_axis = (2 * (y * y + z * z) - 1, -2 * (x * y + z * w), 2 * (y * w - x * z))
        position, normal, velocity = np.array([state[4], negative_x_axis, state[6]])
        if any(state[2]):  # PyBullet returns the velocity of the center of mass.
            velocity += np.cross(state[7], position - state[0])
        return ToolState(position, normal, velocity, hand.position[0] if hand else 0.0)

    def has_collision(self) -> bool:
        self._client.performCollisionDetection()
        return any(point[8] < 0 for point in self._client.getContactPoints(self._robot.id))

    def get_contacts(self, max_distance: float = 0.0) -> set[tuple[str, str]]:
        link_names = {index: name for name, index in self._robot.links.items()}
        contacts = set()
        for point in self._client.getContactPoints(self._robot.id):
            other_body, link, other_link, distance = point[2], point[3], point[4], point[8]
            if distance <= max_distance:
                body_name = "table" if other_body == self._table_body else "object"
                contacts.add((link_names[link], link_names[other_link] if other_body == self._robot.id else body_name))
        return contacts

    def get_contact_statistics(self) -> ContactStatistics:
        return self._statistics

    def disable_contacts(self) -> None:
        self._motors.wake()
        for link in self._robot.links.values():
            self._client.setCollisionFilterGroupMask(self._robot.id, link, 0, 0)
        for first_link, second_link in itertools.combinations(self._robot.links.values(), 2):
            self._client.setCollisionFilterPair(
                self._robot.id, self._robot.id, first_link, second_link, enableCollision=0
            )

    def jam_tool(self) -> None:
        self._motors.wake()
        client, body, link = self._client, self._robot.id, self._robot.links[self._rig.safety.tool]
        if self._jam_constraint is not None:
            client.removeConstraint(self._jam_constraint)
        position, orientation = client.getLinkState(body, link, computeForwardKinematics=True)[:2]
        self._jam_constraint = client.createConstraint(
            body, link, -1, -1, client.JOINT_FIXED, [0, 0, 1], [0, 0, 0], position, IDENTITY_ORIENTATION, orientation
        )

    def step(self) -> None:
        for servos in self.servos.values():
            servos.update_effective_goal()
        # Every other body is static, so a step from an equilibrium would only reproduce its state and its contacts.
        if not self._motors.is_at_equilibrium():
            self._motors.apply_commands()
            self._client.stepSimulation()
            self._motors.read_states()
            self._contact_points = self._client.getContactPoints(self._robot.id)
        self._motors.update_servos()
        if head := self.servos.get("head"):  # The head is out of the arm's reach, so only its lag is simulated.
            head.step_without_physics()
        self._update_contacts()

    def _update_contacts(self) -> None:
        client, statistics = self._client, self._statistics
        pressed_flags, total_force, is_palm_on_object = [False] * len(self._zone_by_link), 0.0, False
        for point in self._contact_points:
            other_body, own_link, other_link, normal, force = point[2], point[3], point[4], point[7], point[9]
            if force < TOUCH_FORCE:
                continue
            total_force += force
            statistics.hit_table |= other_body == self._table_body
            for link in (own_link, other_link) if other_body == self._robot.id else (own_link,):
                if link in self._zone_by_link and (link != self._palm_link or self._is_on_palm_face(normal)):
                    pressed_flags[self._zone_by_link[link]] = True
                    is_palm_on_object |= link == self._palm_link and other_body in (self._ball_body, self._object_body)
        if self._jam_constraint is not None:
            total_force += float(np.linalg.norm(client.getConstraintState(self._jam_constraint)[:3]))
        self.pressed, self.is_palm_on_object = pressed_flags, is_palm_on_object
        self._recent_forces.append(total_force)
        if total_force:
            mean_force = sum(self._recent_forces) / (self._recent_forces.maxlen or 1)
            statistics.peak_force = max(statistics.peak_force, mean_force)

    def _is_on_palm_face(self, contact_normal: tuple[float, ...]) -> bool:
        orientation = self._client.getLinkState(self._robot.id, self._palm_link)[5]
        palm_normal = self._client.getMatrixFromQuaternion(orientation)[2::3]
        return bool(-np.dot(palm_normal, contact_normal) > PALM_FACE_COSINE)

    def close(self) -> None:
        self._client.close()
