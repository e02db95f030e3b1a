"""The workspace box, the speed limits and self-collision, checked against PyBullet and the model's link poses."""

import numpy as np
import pytest
from msgspec.structs import replace

from controllers.guard.collision_model import CollisionModel
from controllers.guard.limiter import Limiter
from controllers.guard.slicing import run_to_completion
from controllers.messages import Target
from hal.rig import Box
from hal.urdf import parse_model
from sim.bullet.physics import BulletPhysics
from sim.state import InitialState
from support.guard_harness import GuardHarness

LOW_POSE = [0.0, 0.9, 0.0, -1.35, 0.0, 0.8916, 0.0]  # palm down, a little above the table
FOLDED_POSE = [0.0, 0.55, 0.0, -1.35, 0.0, 2.08, 0.0]
EXTENDED_POSE = [0, 1.4, 0, 0, 0, 0, 0]
ROTATED_POSE = [1.0, 0.6, 0, 0, 0, 0, 0]


def replace_workspace(rig, lower, upper):
    return replace(rig, safety=replace(rig.safety, workspace=Box(lower, upper)))


def compute_link_paths(rig, harness, links, stride=5):
    """Return the (samples, links, 3) commanded positions [m] of the links' origins, for every `stride` ticks."""
    model, names = parse_model(rig.model), [joint.name for joint in rig.joints]
    poses = [model.compute_link_poses(dict(zip(names, sent_row))) for sent_row in harness.sent_rows[::stride]]
    return np.array([[pose[link][:3, 3] for link in links] for pose in poses])


def test_refused_target_brakes_without_a_fault(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.send_offset(1, 1.2, 3.0)  # through the floor of the box
    assert harness.run_until_at_rest(1) < 0.1
    assert harness.guard.event_counts == {"workspace": 1}
    assert harness.guard.fault is None
    harness.send_offset(0, 0.02)
    assert harness.guard.is_moving


def test_path_whose_middle_leaves_the_workspace_is_refused(rig):
    harness = GuardHarness(replace_workspace(rig, (-1, -1, -1), (0.6, 1, 2)), start=[-1.2, *rig.arm.home[1:]])
    harness.send_offset(0, 2.4, 5.0)
    assert harness.guard.event_counts == {"workspace": 1}
    assert not harness.guard.is_moving


def test_arm_outside_the_workspace_may_only_move_inward(rig):
    harness = GuardHarness(replace_workspace(rig, (-1, -1, -1), (0.6, 1, 2)), start=[0.3, *rig.arm.home[1:]])
    harness.send_offset(0, -0.1, 0.5)
    assert not harness.guard.is_moving
    harness.send_offset(0, 1.0, 2.0)
    assert harness.guard.is_moving


def test_workspace_check_uses_the_current_finger_pose(rig):
    low_pose = [0.0, 0.9, 0.0, -1.35, 0.0, 0.89, 0.0]
    for fingers, is_refused in ((0.25, False), (0.9, True)):
        harness = GuardHarness(replace_workspace(rig, (-1, -1, -0.08), (1, 1, 2)))
        harness.send_goal([1.05, fingers, fingers, fingers], part="hand")
        harness.run_for(0.5)
        harness.send_goal(np.add(low_pose, [0, 0.26, 0, 0, 0, -0.26, 0]), 3.0)
        assert bool(harness.guard.event_counts) == is_refused


@pytest.mark.parametrize("speed", [1.0, 0.25])
def test_tool_never_exceeds_its_speed_cap(rig, speed):
    harness = GuardHarness(rig, speed=speed, start=[0, 1.0, 0, -0.3, 0, 0.2, 0], period=0.002 / speed)
    rng = np.random.default_rng(0)
    for _ in range(40):
        harness.send_goal(harness.command + rng.uniform(-1, 1, 7) * rng.uniform(0.1, 0.4))
        harness.run_for(0.15 / speed)
    path = compute_link_paths(rig, harness, ["palm"], stride=1)[:, 0]
    max_speed = np.linalg.norm(np.diff(path, axis=0), axis=1).max() / harness.period
    assert 0.7 < max_speed / (speed * rig.safety.max_tool_speed) <= 1
    assert harness.guard.event_counts["tool-speed"] > 0


def test_self_collision_of_hand_and_arm_is_refused(rig):
    harness = GuardHarness(rig)
    harness.send_goal(FOLDED_POSE, 2.0)
    assert harness.guard.event_counts == {"self-collision": 1}
    assert "link_5" in harness.events[0].detail


def test_arm_that_starts_in_self_collision_may_unfold(rig):
    harness = GuardHarness(rig, start=FOLDED_POSE)
    harness.send_goal(rig.arm.home, 2.0)
    assert harness.guard.is_moving


def test_self_collision_check_agrees_with_pybullet(rig):
    unbounded_rig, rng = replace_workspace(rig, (-9, -9, -9), (9, 9, 9)), np.random.default_rng(1)
    scene_without_table = replace(rig.scene, table=Box((5, 5, -9), (6, 6, -8)))
    physics = BulletPhysics(replace(rig, scene=scene_without_table), 0.002)
    harness = GuardHarness(unbounded_rig, dry_run=True)
    lower, upper = np.array([(joint.lower, joint.upper) for joint in rig.arm.joints]).T
    results = []  # pairs of PyBullet's result and the guard's
    for _ in range(300):
        goal = lower + (upper - lower) * rng.beta(0.5, 0.5, 7)
        physics.reset_state(InitialState(dict(zip(rig.arm.names, goal))))
        events = harness.run_tick(harness.make_target(goal, 30.0)).events
        results.append((physics.has_collision(), any(event.kind == "self-collision" for event in events)))
    assert (True, False) not in results
    assert results.count((True, True)) > 10
    assert results.count((False, False)) > 3 * results.count((False, True))


def test_goal_above_the_speed_cap_is_slowed(rig):
    harness = GuardHarness(rig, start=EXTENDED_POSE)
    harness.send_goal(ROTATED_POSE)
    harness.run_for(2)
    assert harness.command == pytest.approx(ROTATED_POSE)
    assert [event.detail[:13] for event in harness.events] == ["target slowed"]


def test_timed_path_above_the_speed_cap_is_refused(rig):
    harness = GuardHarness(rig, start=EXTENDED_POSE)
    harness.run_tick(Target("arm", [harness.now + 1.3], [ROTATED_POSE], harness.now + 9, [[0.0] * 7]))
    assert not harness.guard.is_moving
    assert harness.guard.event_counts == {"tool-speed": 1}


def test_speed_cap_applies_to_a_fast_elbow_with_a_slow_tool(rig):
    rig = replace(rig, safety=replace(rig.safety, max_tool_speed=0.25))
    harness = GuardHarness(rig, period=0.008, start=[0.0, 1.5, 0.0, 2.05, 0.0, -0.9, 0.0])
    harness.send_goal(np.add(harness.command, [1.0, 0, 0, 0, 0, 0, 0]))
    harness.run_until_at_rest(9)
    paths = compute_link_paths(rig, harness, ["link_4", "palm"])
    elbow_speed, palm_speed = np.linalg.norm(np.diff(paths, axis=0), axis=2).max(axis=0) / (5 * harness.period)
    assert palm_speed < elbow_speed <= rig.safety.max_tool_speed


def test_approach_is_slowed_only_near_the_table_and_does_not_expire(rig):
    harness = GuardHarness(rig, start=[0.0, 0.4, *LOW_POSE[2:]])
    harness.send_goal(np.add(LOW_POSE, [0, 0.15, 0, 0, 0, 0, 0]), lifetime=0.8)
    harness.run_until_at_rest(3)
    path = compute_link_paths(rig, harness, ["palm"])[:, 0]
    speeds = np.linalg.norm(np.diff(path, axis=0), axis=1) / (5 * harness.period)
    assert harness.events == []
    assert harness.command[1] == pytest.approx(LOW_POSE[1] + 0.15)
    assert speeds[path[1:, 2] < 0.14].max() < 0.3 < 0.7 < speeds[path[1:, 2] > 0.3].max()


@pytest.mark.parametrize(("change", "is_slowed"), [([0.3, 0], True), ([0, -0.3], False)])
def test_motion_near_the_table_is_slowed_unless_it_leads_away(rig, change, is_slowed):
    durations = []
    for keep_clear in (rig.safety.keep_clear[:1], ()):
        harness = GuardHarness(
            replace(rig, safety=replace(rig.safety, keep_clear=keep_clear)), start=[0.0, 1.04, *LOW_POSE[2:]]
        )
        harness.send_goal(np.add(harness.command, [*change, 0, 0, 0, 0, 0]))
        durations.append(harness.run_until_at_rest(3))
    assert (durations[0] > 1.3 * durations[1]) == is_slowed


def test_fast_timed_path_near_a_surface_is_refused(rig):
    harness = GuardHarness(rig, start=LOW_POSE)
    harness.run_tick(Target("arm", [harness.now + 0.35], [[0.0, 1.07, *LOW_POSE[2:]]], harness.now + 9, [[0.0] * 7]))
    assert harness.guard.is_moving is False
    assert harness.guard.event_counts == {"approach-speed": 1}


@pytest.mark.parametrize(("delay", "is_refused"), [(0.0, False), (0.04, True)])
def test_long_delay_keeps_arm_links_out_of_keep_clear_boxes(rig, delay, is_refused):
    harness = GuardHarness(replace(rig, arm=replace(rig.arm, delay=delay)), start=[*LOW_POSE[:5], -0.6, 0.0])
    harness.send_offset(1, 0.37, 3.0)
    assert ["keep_clear" in event.detail for event in harness.events] == is_refused * [True]


@pytest.mark.parametrize(("floor", "is_refused"), [(-1.0, False), (0.09, True)])
def test_finger_motion_that_leaves_the_workspace_is_refused(rig, floor, is_refused):
    harness = GuardHarness(replace_workspace(rig, (-1, -1, floor), (1, 1, 2)), start=LOW_POSE)
    harness.send_goal([1.05, 1.2, 1.2, 1.2], part="hand")
    assert harness.guard.is_moving == (not is_refused)
    assert harness.guard.event_counts == ({"workspace": 1} if is_refused else {})


@pytest.mark.parametrize("parts", [["arm", "hand"], ["hand", "arm"]])
def test_combined_arm_and_finger_motion_that_leaves_the_workspace_is_refused(rig, parts):
    harness = GuardHarness(replace_workspace(rig, (-1, -1, 0.09), (1, 1, 2)), start=[0.0, 0.7, *LOW_POSE[2:]])
    goals = {"arm": LOW_POSE, "hand": [1.05, 1.2, 1.2, 1.2]}
    harness.run_tick(*(harness.make_target(goals[part], 2.0, part) for part in parts))
    assert [(event.kind, event.device) for event in harness.events] == [("workspace", parts[1])]


def test_speed_cap_applies_to_the_fingertips(rig):
    harness = GuardHarness(replace(rig, safety=replace(rig.safety, max_tool_speed=0.1)))
    harness.send_goal([1.05, 1.2, 1.2, 1.2], part="hand")
    assert harness.run_until_at_rest(5) > 1.0
    assert [(event.device, event.detail[:13]) for event in harness.events] == [("hand", "target slowed")]


def test_speed_of_the_arm_is_not_blamed_on_resting_fingers(rig):
    arm, hand = Limiter(rig.arm, 0.002, 1.0), Limiter(rig.hand, 0.002, 1.0)
    arm.reset_position(EXTENDED_POSE)
    model, arm_motion = CollisionModel(rig, 1.0), next(arm.plan_motions(ROTATED_POSE))
    assert model.check_arm_motion(arm_motion, rig.hand.home).kind == "tool-speed"
    assert run_to_completion(model.check_combined_motion(arm_motion, hand.get_remaining_motion())) is None


def test_fingers_close_more_slowly_near_a_surface(rig):
    durations, rig = [], replace(rig, arm=replace(rig.arm, delay=0.04))
    for start in (rig.arm.home, [0.0, 1.0, *LOW_POSE[2:]]):
        harness = GuardHarness(rig, start=start)
        harness.send_goal([1.05, 1.2, 1.2, 1.2], part="hand")
        durations.append(harness.run_until_at_rest(5))
        assert harness.events == []
        assert harness.sent_rows[-1][8] == pytest.approx(1.2)
    assert durations[1] > 2 * durations[0]
