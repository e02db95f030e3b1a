"""Each link's mass and inertia: the URDF's values if they are physically valid, else an estimate from its shapes."""

import math
from copy import deepcopy
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from deploy.urdf_import.source.urdf import SourceUrdf, add_element, build_model
from hal.urdf import Capsule, parse_capsule, parse_numbers, parse_origin
from hal.values import Array

DENSITY = 1000.0  # [kg/m^3] over the volume of the capsules
MAX_PLAUSIBLE_MASS = 3000.0  # [kg] of a whole robot; only the largest industrial arms exceed it
PLACEHOLDER_MASS = 0.01  # [kg] of a moving link without a shape, because the engine cannot drive a massless link
PLACEHOLDER_SIZE = 0.01  # [m]
VOLUME_SAMPLE_COUNT = 20_000
MIN_ENVELOPE_FRACTION = 0.5  # of a body's volume, that an envelope encloses
MAX_UNROUNDED_MOMENT = 4.0  # [kg m^2] of a link's mass about its origin, below which PyBullet's rounding is harmless
BINARY_RESOLUTION = 2**-10  # [kg] and [m]
TENSOR_INDICES = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}


def add_inertials(source: SourceUrdf, links: dict[str, Element]) -> list[str]:
    """Add an <inertial> to each of `links`, which must have their shapes. Return the links with an estimated mass."""
    estimated_mass_links, estimated_inertia_links = [], []
    body_capsules: dict[tuple[str, ...], list[Capsule]] = {}  # whose mass is already counted, by rigid body
    masses = {
        name: parse_numbers(source.find_element("link", name).find("inertial/mass"), "value", "0").item()
        for name in links
    }
    for name in sorted(links, key=lambda name: masses[name] <= 0):
        link, mass = links[name], masses[name]
        inertial, joint = source.find_element("link", name).find("inertial"), source.tree.joints.get(name)
        is_movable = bool(joint and joint.is_movable)
        capsules = [parse_capsule(name, shape) for shape in link.findall("collision")]
        ends, radii = _get_end_spheres(capsules)
        counted_capsules = body_capsules.setdefault(source.get_body_id(name), [])
        counted_capsules += capsules if mass > 0 else []
        if inertial is not None and mass > 0:
            centre = parse_origin(inertial)[:3, 3]
            bounding_radius = max(np.linalg.norm(ends - centre, axis=1) + radii, default=math.inf)
            if _is_valid_inertia(inertial, mass * bounding_radius**2):
                add_element(link, "inertial").extend(deepcopy(list(inertial)))
                continue
            if capsules:
                estimated_inertia_links.append(name)
        elif (
            capsules
            and (inertial is None or is_movable)
            and (solid := _measure_added_solid(source, capsules, counted_capsules))
        ):
            mass, centre = DENSITY * solid[0], solid[1]
            counted_capsules += capsules
            estimated_mass_links.append(name)
        else:
            mass, centre = PLACEHOLDER_MASS if is_movable else 0.0, np.zeros(3)
        if capsules:
            size = np.ptp(np.vstack([ends - radii[:, None], ends + radii[:, None]]), axis=0)
        else:
            size = np.full(3, PLACEHOLDER_SIZE)
        add_box_inertial(link, mass, centre, size)
    source.add_note(
        "No mass in the URDF, so it is estimated from the shapes: {}. Efforts depend on it.", estimated_mass_links
    )
    source.add_note(
        "An impossible inertia in the URDF, so it is estimated from the shapes: {}.", estimated_inertia_links
    )
    return estimated_mass_links


def _get_end_spheres(capsules: list[Capsule]) -> tuple[Array, Array]:
    """Return the centres and radii [m] of both ends of each capsule."""
    centres = np.array([end[:3] for capsule in capsules for end in capsule.ends]).reshape(-1, 3)
    return centres, np.repeat([capsule.radius for capsule in capsules], 2)


def _measure_added_solid(
    source: SourceUrdf, capsules: list[Capsule], counted_capsules: list[Capsule]
) -> tuple[float, Array] | None:
    """Return the volume [m^3] and centroid [m] of one link's `capsules` outside `counted_capsules`, by Monte Carlo.

    Return None if that is empty, or if the link is an envelope around the counted shapes, as some URDFs have for
    self-collision checks.
    """
    poses = source.tree.compute_link_poses({})
    link_from_base = np.linalg.inv(poses[capsules[0].link])
    counted_capsules = [
        replace(capsule, ends=capsule.ends @ (link_from_base @ poses[capsule.link]).T) for capsule in counted_capsules
    ]
    centres, radii = _get_end_spheres(capsules + counted_capsules)
    lower, upper = (centres - radii[:, None]).min(axis=0), (centres + radii[:, None]).max(axis=0)
    points = np.random.default_rng(0).uniform(lower, upper, (VOLUME_SAMPLE_COUNT, 3))
    is_inside, is_counted = _detect_inside(points, capsules), _detect_inside(points, counted_capsules)
    is_added = is_inside & ~is_counted
    if not is_added.any() or (is_inside & is_counted).sum() > MIN_ENVELOPE_FRACTION * is_counted.sum():
        return None
    return float(np.prod(upper - lower) * is_added.mean()), points[is_added].mean(axis=0)


def _detect_inside(points: Array, capsules: list[Capsule]) -> np.ndarray:
    """Return whether each of `points` is in any of `capsules`."""
    is_inside = np.zeros(len(points), dtype=bool)
    for capsule in capsules:
        offsets, axis = points - capsule.ends[0, :3], capsule.ends[1, :3] - capsule.ends[0, :3]
        fractions = (offsets @ axis / (axis @ axis + 1e-12)).clip(0, 1)
        is_inside |= np.linalg.norm(offsets - fractions[:, None] * axis, axis=1) < capsule.radius
    return is_inside


def describe_size_and_mass(robot: Element) -> str:
    """Return a note with the size and the total mass of `robot`, which reveal a URDF in other units than m and kg."""
    model = build_model(robot)
    poses = model.compute_link_poses({})
    centres, radii = _get_end_spheres(
        [replace(capsule, ends=capsule.ends @ poses[capsule.link].T) for capsule in model.capsules]
    )
    size = np.ptp(np.vstack([centres - radii[:, None], centres + radii[:, None]]), axis=0)
    mass = sum(parse_numbers(element, "value", "0").item() for element in robot.findall("link/inertial/mass"))
    warning = ", which is implausibly heavy for an arm" if mass > MAX_PLAUSIBLE_MASS else ""
    return (
        f"With all joints at zero, the model measures {' x '.join(f'{length:.2f}' for length in size)} m and has a "
        f"mass of {mass:,.1f} kg{warning}. If the real robot differs much, the URDF is not in m and kg; correct it, "
        "because the collision checks and the effort limits depend on both."
    )


def scale_masses(robot: Element, link_names: list[str], factor: float) -> Element:
    """Return a copy of `robot` in which the mass and inertia of each of `link_names` are multiplied by `factor`."""
    robot = deepcopy(robot)
    for link in robot.findall("link"):
        if link.get("name") in link_names:
            for element in (*link.findall("inertial/mass"), *link.findall("inertial/inertia")):
                element.attrib = {key: f"{factor * float(value):.6g}" for key, value in element.items()}
    return robot


def round_heavy_inertials(robot: Element) -> None:
    """Give each heavy link a diagonal inertia in its own frame, and a mass and centre with few binary digits.

    PyBullet's inverse dynamics rejects a link if (mass * x) * y and (mass * y) * x differ by more than 1e-15. With
    these values, both products are exact.
    """
    for inertial in robot.findall("link/inertial"):
        mass, pose = parse_numbers(inertial.find("mass"), "value", "0").item(), parse_origin(inertial)
        if mass * pose[:3, 3] @ pose[:3, 3] > MAX_UNROUNDED_MOMENT:
            tensor = np.diag(np.diag(pose[:3, :3] @ _parse_tensor(inertial) @ pose[:3, :3].T))
            values = (np.r_[mass, pose[:3, 3]] / BINARY_RESOLUTION).round() * BINARY_RESOLUTION
            mass_text, *coordinates = map(str, values.tolist())
            inertial[:] = []
            add_element(inertial, "origin", xyz=" ".join(coordinates))
            add_element(inertial, "mass", value=mass_text)
            add_element(inertial, "inertia", **{key: tensor[index] for key, index in TENSOR_INDICES.items()})


def _parse_tensor(inertial: Element) -> Array:
    tensor = np.zeros((3, 3))
    for key, (row, column) in TENSOR_INDICES.items():
        tensor[row, column] = tensor[column, row] = parse_numbers(inertial.find("inertia"), key, "0").item()
    return tensor


def _is_valid_inertia(inertial: Element, max_moment: float) -> bool:
    """Return whether the principal moments are positive, obey the triangle inequality and are at most `max_moment`.

    PyBullet's inverse dynamics rejects other tensors, and a placeholder value can give a finger the inertia of an arm.
    """
    minor, middle_moment, major = np.linalg.eigvalsh(_parse_tensor(inertial))
    return bool(minor > 0 and major <= min(minor + middle_moment, max_moment))


def add_box_inertial(link: Element, mass: float, centre: Array, size: Array) -> None:
    """Add the <inertial> of a solid box with `mass` [kg], `centre` [m] and side lengths `size` [m]."""
    tensor = np.diag(mass * (size @ size - size**2) / 12)
    inertial = add_element(link, "inertial")
    add_element(inertial, "origin", xyz=centre)
    add_element(inertial, "mass", value=mass)
    add_element(inertial, "inertia", **{key: tensor[index] for key, index in TENSOR_INDICES.items()})
