"""The simulated motors and contacts, driven through the guard."""

import numpy as np
import pytest
from msgspec.structs import replace

from controllers.messages import StartEpisode
from hal.errors import Faulted
from hal.rig import load_rig
from sim.bullet.motors import JointMotors
from sim.bullet.physics import BulletPhysics
from sim.state import InitialState
from support.simulation import LOW_POSE, create_simulated_robot, drive_arm, reset_arm

CLOSED_HAND = [1.05, 1.2, 1.2, 1.2]  # [rad]


@pytest.fixture(scope="module")
def so101_errors_degrees():
    """The position errors of an extended SO-101, after it approaches one pose from below and then from above."""
    rig, extended_pose, errors = load_rig("so101"), np.array([0, 0.7, -0.7, 0, 0]), []
    robot, simulation = create_simulated_robot(rig)
    reset_arm(simulation, rig, extended_pose)
    for sign in (-1, 1):
        for goal in (extended_pose + sign * np.array([0.1, 0.05, 0, 0, 0]), extended_pose):
            robot.move_parts({"arm": goal.tolist()}, 2.0)
        errors.append(np.degrees(robot.status.position["arm"] - extended_pose))
    return np.array(errors)


def test_an_extended_so101_deflects_under_gravity(so101_errors_degrees):
    """The shoulder holds 0.75 N m with a stiffness of 16 N m/rad."""
    assert 2.2 < so101_errors_degrees[:, 1].mean() < 3.3


def test_an_so101_has_backlash(so101_errors_degrees):
    """Expect one degree of backlash, plus the deflection of at most 0.07 N m of friction in each direction."""
    assert 1.1 < so101_errors_degrees[1, 0] - so101_errors_degrees[0, 0] < 1.6


@pytest.mark.parametrize("seed", range(4))
def test_a_table_collision_at_reduced_speed_stays_under_the_force_limit(rig, seed):
    robot, simulation = create_simulated_robot(rig, 0.25 / rig.safety.max_tool_speed)
    offset = np.random.default_rng(seed).uniform(-1, 1, 7) * [0.3, 0.03, 0.3, 0.1, 0.3, 0.3, 1]
    reset_arm(simulation, rig, LOW_POSE + offset)
    with pytest.raises(Faulted, match="blocked"):
        drive_arm(robot, [0, 0.05, 0, 0, 0, 0, 0], 40)
    robot.stop_and_wait()
    result = simulation.get_result()
    assert result.hit_table
    assert 5 < result.peak_force < rig.safety.max_contact_force / 2


@pytest.mark.parametrize(
    ("rig_name", "extended_pose", "step_size", "centering_gain", "move_count", "steps_per_move"),
    [("iiwa", [0, 0.9, 0, -0.4, 0, 0.5, 0], 0.05, 2, 100, 3), ("panda", [0, 1.0, 0, -0.6, 0, 2.5, 0], 0.3, 3, 40, 4)],
)
def test_the_most_aggressive_moves_in_free_space_are_not_reported_as_blocked(
    rig_name, extended_pose, step_size, centering_gain, move_count, steps_per_move
):
    (robot, simulation), rng = create_simulated_robot(load_rig(rig_name)), np.random.default_rng(0)
    reset_arm(simulation, robot.rig, extended_pose)
    for _ in range(move_count):
        deviation = np.subtract(robot.status.command["arm"], extended_pose)
        drive_arm(robot, step_size * np.sign(rng.normal(size=7) - centering_gain * deviation), steps_per_move)
    assert "blocked" not in robot.status.event_counts


def test_the_tool_velocity_is_that_of_the_link_origin_not_of_the_center_of_mass(rig):
    physics = BulletPhysics(rig, 0.001)
    physics.servos["arm"].goal = np.add(rig.arm.home, [0, 0, 0, 0, 0, 0.05, 0]).tolist()
    for _ in range(20):
        previous_tool = physics.get_tool_state()
        physics.step()
    tool = physics.get_tool_state()
    assert tool.velocity == pytest.approx((tool.position - previous_tool.position) / 0.001, abs=1e-3)
    assert np.linalg.norm(tool.velocity) > 0.05


def test_closing_the_hand_moves_the_fingers_but_not_the_arm(rig):
    robot, simulation = create_simulated_robot(rig)
    simulation.reset_state(InitialState(simulation.home_positions), StartEpisode(1))
    simulation.update_renderer(arm_in_view=True)
    robot.move_parts({"head": [0.45, 0.0, 0.0]})
    open_hand_image = robot.capture_frame().left
    robot.move_parts({"hand": CLOSED_HAND})
    assert robot.status.position["hand"] == pytest.approx(CLOSED_HAND, abs=0.01)
    assert robot.status.position["arm"] == pytest.approx(rig.arm.home, abs=1e-3)
    changed_pixel_count = (robot.capture_frame().left != open_hand_image).any(axis=2).sum()
    assert 50 < changed_pixel_count < 2000


def test_an_episode_with_contact_is_independent_of_earlier_episodes_and_other_simulations(rig):
    def run_episode(robot, simulation, base_angle):
        angles = simulation.home_positions | dict(zip(rig.arm.names, [base_angle, *LOW_POSE[1:]]))
        simulation.reset_state(InitialState(angles), StartEpisode(1))
        drive_arm(robot, [0.01, 0.03, 0, 0, 0, 0, 0], 12)
        return robot.status.position["arm"], simulation.get_result()

    new_robot, reused_robot = create_simulated_robot(rig), create_simulated_robot(rig)
    for base_angle in (0.3, -0.2, 0.01):
        run_episode(*reused_robot, base_angle)
    expected_position, expected_result = run_episode(*new_robot, 0.0)
    position, result = run_episode(*reused_robot, 0.0)
    assert expected_result.hit_table
    assert result.hit_table
    assert position == pytest.approx(expected_position, abs=1e-6)
    assert result.peak_force == pytest.approx(expected_result.peak_force, rel=1e-4)


def send_new_goal(physics):
    physics.servos["arm"].set_joint_goal(0, 0.01)


def push_with_the_ball(physics):
    physics.move_ball(tuple(physics.get_tool_state().position + np.array([0.0, 0.01, -0.04])))


def remove_the_effort(physics):
    physics.servos["hand"].max_efforts[1] = 0.0


def record_disturbance(rig, disturb):
    """Return the joint positions and efforts while the robot holds its home pose, and is then disturbed."""
    physics, states = BulletPhysics(rig, 1 / rig.rate), []
    for name, part in rig.parts.items():
        physics.servos[name].goal = part.home
    for index in range(450):
        if index == 400:
            disturb(physics)
        physics.step()
        states.append([*physics.get_joint_positions().values(), *physics.servos["arm"].effort])
    physics.close()
    return np.array(states)


@pytest.mark.parametrize("disturb", [send_new_goal, push_with_the_ball, remove_the_effort])
def test_skipping_the_steps_at_an_equilibrium_changes_no_result(rig, disturb, monkeypatch):
    if disturb is remove_the_effort:  # Gravity then moves the finger.
        rig = replace(rig, arm=replace(rig.arm, cancels_gravity=False))
    states = record_disturbance(rig, disturb)
    monkeypatch.setattr(JointMotors, "is_at_equilibrium", lambda _: False)
    expected_states, joint_count = record_disturbance(rig, disturb), len(rig.joints)
    assert np.array_equal(states[390], states[399]), "these steps were not skipped"
    assert np.abs(states[-1] - states[399]).max() > 1e-4, "the disturbance had no effect"
    assert states[:, :joint_count] == pytest.approx(expected_states[:, :joint_count], abs=1e-7)
    assert states[:, joint_count:] == pytest.approx(expected_states[:, joint_count:], abs=1e-3)
