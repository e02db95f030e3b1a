"""Building a rig from a source URDF: the model, the joint limits, the scene and the workspace."""

from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element

import msgspec
import numpy as np
from msgspec.structs import replace

from controllers.guard.collision_model import CollisionModel
from deploy.urdf_import.effort_limits import compute_mass_scale, fit_effort_limits
from deploy.urdf_import.geometry.exact_shapes import ExactShapes
from deploy.urdf_import.geometry.inertia import (
    add_inertials,
    describe_size_and_mass,
    round_heavy_inertials,
    scale_masses,
)
from deploy.urdf_import.geometry.link_geometry import LinkGeometryBuilder
from deploy.urdf_import.geometry.overlaps import add_allowed_overlaps
from deploy.urdf_import.geometry.unchecked_pairs import separate_unchecked_links
from deploy.urdf_import.joint_limits import derive_joint_limits, limit_finger_effort, round_limit
from deploy.urdf_import.joint_partition import (
    JointPartition,
    add_tactile_pad,
    estimate_arm_scale,
    partition_joints,
    select_tool_frame,
)
from deploy.urdf_import.pose_search import HEADINGS, PoseSearch, make_box
from deploy.urdf_import.scene import add_reach_task, add_table
from deploy.urdf_import.source.urdf import SourceUrdf, add_element, build_model, format_names, format_urdf
from hal.rig import FORMAT_VERSION, ArmPart, Box, HandPart, Joint, Rig, SafetyLimits, parse_rig
from hal.urdf import parse_model

SERVO_RATE = 500  # [Hz]
PART_DEFAULTS = {
    "driver": "drivers.remote.client:connect",
    "options": {"address": "tcp://127.0.0.1:5555"},
    "lag": 0.01,
    "sag": 0.01,
    "max_gap": 0.03,
    "warn_temperature": 55.0,
    "max_temperature": 65.0,
}
PRISMATIC_HAND_DEFAULTS = {"sag": 0.002, "max_gap": 0.004}  # [m]
MAX_TOOL_SPEED, MAX_CONTACT_FORCE = 1.0, 140.0  # [m/s], [N], for an arm of scale 1 or more
CONTACT_STIFFNESS, CONTACT_DAMPING = 5000, 50  # [N/m], [N s/m]; the forces of a rigid contact are not meaningful
MAX_BASE_OVERHANG = 0.12  # [m] by which a coarse shape may extend below a base at z = 0, for an arm of scale 1
WORKSPACE_MARGIN = 0.05  # [m], for an arm of scale 1
WORKSPACE_SAMPLE_COUNT = 1000


def build_rig(
    source: SourceUrdf,
    name: str,
    *,
    mesh_directories: list[Path],
    fallback_radius: float | None,
    last_joint: str | None,
    palm_link: str | None,
) -> Rig:
    """Return a validated rig, or raise `ValueError` for what the URDF lacks. Assumptions go into `source.notes`.

    `mesh_directories` are searched first for meshes. A link without a known shape gets capsules of `fallback_radius`
    [m]. `last_joint` is the arm's last joint, and `palm_link` is the tactile palm; both are detected if they are None.
    """
    partition, joints = partition_joints(source, last_joint), derive_joint_limits(source)
    geometry_builder = LinkGeometryBuilder(source, mesh_directories, fallback_radius)
    links = geometry_builder.build_links()
    estimated_mass_links = add_inertials(source, links)
    robot = _build_robot_element(source, links)
    scale = estimate_arm_scale(build_model(robot), partition, joints)
    if palm_link is not None:
        if palm_link not in (valid_links := _get_end_effector_links(robot, partition)):
            raise ValueError(
                f"--palm names {palm_link}; it takes a link with a shape, one of {format_names(valid_links, 20)}"
            )
        tool_link = palm_link
    elif partition.hand:
        home_position = {joint.name: joint.home for joint in joints.values()}
        tool_link = add_tactile_pad(source, robot, partition, home_position, scale)
    else:
        tool_link = select_tool_frame(source, robot, partition)
    _add_contact_compliance(robot, _get_end_effector_links(robot, partition))
    shapes = ExactShapes(robot, geometry_builder.enclosed_meshes)
    add_allowed_overlaps(source, robot, partition.arm, shapes)

    rig = _build_minimal_rig(name, format_urdf(robot), partition, joints, tool_link, scale)
    robot = _limit_estimated_masses(source, rig, robot, estimated_mass_links)
    source.notes.insert(0, describe_size_and_mass(robot))
    round_heavy_inertials(robot)
    rig = _add_scene(source, replace(rig, model=format_urdf(robot)), shapes, scale)
    rig = separate_unchecked_links(source, rig, shapes)
    rig = replace(rig, arm=replace(rig.arm, joints=fit_effort_limits(source, rig)))
    source.notes.append("A URDF does not give `park`, `safety` or a `driver`. Check each before a real run.")
    return parse_rig(msgspec.to_builtins(rig), f"the rig for {source.path}")


def _limit_estimated_masses(source: SourceUrdf, rig: Rig, robot: Element, link_names: list[str]) -> Element:
    """Return `robot` with the estimated masses of `link_names` reduced, if the efforts of `rig` cannot carry them."""
    factor = compute_mass_scale(rig, format_urdf(scale_masses(robot, link_names, 0.0))) if link_names else 1.0
    if factor == 1:
        return robot
    source.notes.append(
        f"The estimated masses are reduced to {factor:.0%}, which is what the URDF's efforts can carry."
    )
    return scale_masses(robot, link_names, factor)


def _get_end_effector_links(robot: Element, partition: JointPartition) -> list[str]:
    """Return the links with a collision shape that the arm's last joint moves."""
    model = build_model(robot)
    return [capsule.link for capsule in model.capsules if model.get_driven_joints(capsule.link, partition.arm[-1:])]


def _add_contact_compliance(robot: Element, link_names: list[str]) -> None:
    for link in robot.findall("link"):
        if link.get("name") in link_names:
            contact = add_element(link, "contact")
            add_element(contact, "stiffness", value=CONTACT_STIFFNESS)
            add_element(contact, "damping", value=CONTACT_DAMPING)


def _build_robot_element(source: SourceUrdf, links: dict[str, Element]) -> Element:
    """Return a <robot> with the source's links and joints, and only the elements that the guard and simulator read."""
    robot = Element("robot", name=source.robot.get("name") or "robot")
    robot.append(links[source.tree.root])
    for child_link, joint in source.tree.joints.items():
        original = source.find_element("joint", joint.name)
        element = add_element(robot, "joint", name=joint.name, type=original.attrib["type"])
        copied_tags = ("parent", "child", "origin", *(("axis", "mimic") if joint.is_movable else ()))
        element.extend(deepcopy([child for child in original if child.tag in copied_tags]))
        if joint.is_movable:
            limit = original.find("limit")
            if joint.leader == joint.name and original.get("type") != "continuous" and limit is not None:
                element.append(deepcopy(limit))
            else:  # lower > upper disables the limits, into which a mimic joint's leader could otherwise drive it
                add_element(element, "limit", lower=1, upper=-1, effort=0, velocity=0)
        robot.append(links[child_link])
    return robot


def _build_minimal_rig(
    name: str, urdf: str, partition: JointPartition, joints: dict[str, Joint], tool_link: str, scale: float
) -> Rig:
    """Return a rig with only an arm and a hand, and an empty workspace."""
    prismatic_joints = {joint.name for joint in parse_model(urdf).joints.values() if joint.is_prismatic}
    fingers = [limit_finger_effort(joints[joint], is_prismatic=joint in prismatic_joints) for joint in partition.hand]
    hand_table = PART_DEFAULTS | {"joints": fingers}
    if prismatic_joints.intersection(partition.hand):
        hand_table |= PRISMATIC_HAND_DEFAULTS
    safety = SafetyLimits(
        tool=tool_link,
        max_tool_speed=round_limit(MAX_TOOL_SPEED * min(scale, 1)),
        max_contact_force=round_limit(MAX_CONTACT_FORCE * min(scale, 1)),
        workspace=make_box([0.0] * 3, [0.0] * 3),
    )
    rig = Rig(
        format=FORMAT_VERSION,
        name=name,
        model=urdf,
        rate=SERVO_RATE,
        safety=safety,
        arm=msgspec.convert(PART_DEFAULTS | {"joints": [joints[joint] for joint in partition.arm]}, ArmPart),
        hand=msgspec.convert(hand_table, HandPart) if fingers else None,
    )
    return parse_rig(msgspec.to_builtins(rig), f"rig {name}")


def _add_scene(source: SourceUrdf, rig: Rig, shapes: ExactShapes, scale: float) -> Rig:
    """Return `rig` with a table, a home pose and a workspace, and with the reaching task if the arm can perform it."""
    if table_height := _estimate_table_height(rig, shapes, scale):
        source.notes.append(
            f"The base extends below the URDF's origin, so the table is assumed to be at {table_height} m."
        )
    search = PoseSearch(rig, table_height, scale)
    if rig.hand and (layout := search.find_reach_layout()):
        rig = add_reach_task(add_table(rig, layout.home, table_height, scale, layout.heading), rig.hand, layout, scale)
        source.notes.append("`head`, `cameras` and `tactile` are for `learn reach`. Remove them if the robot has none.")
    else:
        rig = add_table(rig, search.find_collision_free_pose(), table_height, scale, HEADINGS[0])
        source.notes.append(
            "No area of the table was found in which the palm can reach a ball from above. For `learn reach`, add "
            "`head`, `cameras`, `tactile`, `hand.wiggle` and the ball and head in `scene`, as in the bundled panda."
            if rig.hand
            else "`learn reach` locates the hand by moving a finger, so it needs a URDF with a gripper."
        )
    return replace(rig, safety=replace(rig.safety, workspace=_estimate_workspace(rig, table_height, scale)))


def _estimate_table_height(rig: Rig, shapes: ExactShapes, scale: float) -> float:
    """Return 0, or the height [m] of the base's lowest point if that is far below the URDF's origin."""
    is_moving = [shapes.model.get_driven_joints(capsule.link, rig.arm.names) for capsule in shapes.model.capsules]
    min_height = min(
        (shapes.compute_min_height(index) for index, value in enumerate(is_moving) if not value), default=0
    )
    return 0.0 if min_height > -MAX_BASE_OVERHANG * scale else round(float(min_height), 3)


def _estimate_workspace(rig: Rig, table_height: float, scale: float) -> Box:
    """Return the bounding box of the arm in random poses, with a margin, and with its floor at `table_height` [m]."""
    lower, upper = np.array([(joint.lower, joint.upper) for joint in rig.arm.joints]).T
    poses = np.random.default_rng(0).uniform(lower, upper, (WORKSPACE_SAMPLE_COUNT, len(lower)))
    collision_model = CollisionModel(rig, 1.0)
    starts, ends, radii = collision_model.get_capsules(collision_model.compute_points(poses))
    points, padding = np.concatenate([starts, ends]), radii + WORKSPACE_MARGIN * scale
    min_corner, max_corner = (points - padding).min(axis=(0, 2)).round(2), (points + padding).max(axis=(0, 2)).round(2)
    return make_box([*min_corner[:2], table_height], max_corner)
