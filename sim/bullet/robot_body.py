"""Loads the rig's URDF into PyBullet."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from hal.errors import BadInput
from hal.rig import Rig
from hal.urdf import parse_model
from sim.bullet.client import BulletClient, BulletError
from sim.bullet.culling import MeshCuller
from sim.bullet.meshes import encode_stl
from sim.mesh_uris import EMBEDDED_MESH_PREFIX, decode_mesh, expand_data_uri
from sim.scene import get_scene


def _prepare_urdf(rig: Rig, directory: Path, *, keep_visuals: bool) -> str:
    """Return the rig's URDF with absolute mesh paths, or without visuals. Embedded meshes are written to `directory`.

    PyBullet opens visual meshes even if told to ignore them, and those of a policy's embedded rig may not exist here.
    """
    robot = ElementTree.fromstring(rig.model)
    for link in [] if keep_visuals else robot.findall("link"):
        link[:] = [element for element in link if element.tag != "visual"]
    for index, mesh in enumerate(robot.findall("link/visual/geometry/mesh")):
        filename = expand_data_uri(mesh.get("filename", ""))
        if filename.startswith(EMBEDDED_MESH_PREFIX):
            try:
                data = encode_stl(decode_mesh(filename))
            except ValueError as error:
                raise BadInput(f"rig {rig.name} has a corrupt embedded mesh: {error}") from error
            filename = str(directory / f"{index}.stl")
            Path(filename).write_bytes(data)
        if not Path(filename).is_file():
            raise BadInput(f"rig {rig.name} has the visual mesh {filename}, which does not exist")
        mesh.set("filename", str(Path(filename).resolve()))
    return ElementTree.tostring(robot, encoding="unicode")


class RobotBody:
    """The rig's robot as a body in one client. `flags` are those of `loadURDF`."""

    def __init__(self, client: BulletClient, rig: Rig, flags: int) -> None:
        self._client = client
        with tempfile.TemporaryDirectory() as directory:
            path, keep_visuals = Path(directory, "robot.urdf"), not flags & client.URDF_IGNORE_VISUAL_SHAPES
            path.write_text(_prepare_urdf(rig, path.parent, keep_visuals=keep_visuals), encoding="utf-8")
            try:
                self.id = client.loadURDF(str(path), useFixedBase=True, flags=flags | client.URDF_USE_INERTIA_FROM_FILE)
            except BulletError as error:
                raise BadInput(f"PyBullet cannot load the model of rig {rig.name}") from error
            self.culler = MeshCuller(client, self.id)
        model, offsets = parse_model(rig.model), get_scene(rig).offsets
        names = [client.getJointInfo(self.id, index)[12].decode() for index in range(client.getNumJoints(self.id))]
        self.links = {model.root: -1} | {name: index for index, name in enumerate(names)}  # PyBullet's link indices
        for pair in model.allowed_overlaps:  # PyBullet collides the capsules, which may overlap while the links do not.
            first, second = (self.links[model.capsules[index].link] for index in pair)
            client.setCollisionFilterPair(self.id, self.id, first, second, enableCollision=0)
        movable_joints = [model.joints[name] for name in names if model.joints[name].is_movable]  # with mimic joints
        self.joints = [replace(joint, offset=joint.offset + offsets.get(joint.name, 0.0)) for joint in movable_joints]
        self.indices = [self.links[joint.child] for joint in self.joints]
        self._zero_velocities = [(0.0,)] * len(self.joints)

    def set_joint_positions(self, angles: Mapping[str, float]) -> None:
        """Teleport the joints to `angles` [rad], at rest. A mimic joint follows its leader."""
        positions = [(joint.ratio * angles[joint.leader] + joint.offset,) for joint in self.joints]
        # One call for all joints, because PyBullet recomputes every link's pose after each.
        self._client.resetJointStatesMultiDof(self.id, self.indices, positions, self._zero_velocities)
