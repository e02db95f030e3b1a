"""Estimated masses are plausible, and `max_effort` follows what the arm requires rather than a placeholder."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from controllers.guard.dynamics import ArmDynamics
from support.urdf_fixtures import ROD, format_inertial, format_joint, format_link, run_init, write_three_joint_urdf


def get_link_masses(rig):
    links = ElementTree.fromstring(rig.model).findall("link")
    return {link.get("name"): float(link.find("inertial/mass").get("value")) for link in links}


def test_overlapping_shapes_and_envelope_add_no_mass():
    lower = format_link("lower", ROD, 0.09)
    collision = lower[lower.index("<collision>") : lower.index("</link>")]
    envelope = format_link("envelope", '<cylinder radius="0.04" length="0.1"/>', 0.09)
    urdf = write_three_joint_urdf(
        lower=lower.replace(collision, 3 * collision),
        extra_elements=envelope + format_joint("mount", "fixed", "lower", "envelope", 0),
    )
    masses = get_link_masses(run_init(urdf).rig)
    assert masses["lower"] == pytest.approx(1000 * math.pi * 0.015**2 * (0.12 + 4 / 3 * 0.015), rel=0.05)
    assert masses["envelope"] == 0


def test_estimated_masses_are_reduced_to_what_efforts_carry():
    links = {name: format_link(name, '<cylinder radius="0.05" length="0.1"/>', 0.09) for name in ("upper", "lower")}
    generated = run_init(write_three_joint_urdf(effort=3, **links))
    horizontal_effort = ArmDynamics(generated.rig).compute_terms([0, np.pi / 2, 0]).gravity[1]
    assert abs(horizontal_effort) == pytest.approx(0.6 * 3, rel=0.05)
    assert "estimated masses are reduced" in generated.notes


def test_arm_of_several_tonnes_is_simulated_with_its_masses():
    inertial = format_inertial(1234.567, 50).replace("<mass", '<origin xyz="0.213 0.137 0.571" rpy="0.3 0.2 0"/><mass')
    links = {name: format_link(name, ROD, 0.09, inertial) for name in ("turret", "upper", "lower")}
    generated = run_init(write_three_joint_urdf(effort=0, **links))
    assert get_link_masses(generated.rig)["lower"] == pytest.approx(1234.567)
    assert "implausibly heavy" in generated.notes


def test_notes_give_the_size_and_total_mass():
    generated = run_init(write_three_joint_urdf())
    height, mass = re.search(r"x ([\d.]+) m and has a mass of ([\d.]+) kg\.", generated.notes).groups()
    assert float(height) == pytest.approx(0.535, abs=0.01)  # The capsules' rounded ends add 0.055 m.
    assert float(mass) == pytest.approx(sum(get_link_masses(generated.rig).values()), abs=0.05)


@pytest.mark.parametrize(("effort", "note"), [(1000, "treated as a placeholder"), (0.1, "cannot carry the arm")])
def test_placeholder_effort_is_replaced_by_required_effort(effort, note):
    generated = run_init(write_three_joint_urdf(effort=effort))
    weight_effort = 9.81 * 0.5 * (0.08 + 0.26)
    assert 1.2 * weight_effort < generated.rig.arm.joints[1].max_effort < 1.5 * weight_effort
    assert max(joint.max_effort for joint in generated.rig.arm.joints) < 1.5 * weight_effort
    assert note in generated.notes
