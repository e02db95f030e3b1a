"""The position, velocity, acceleration and jerk limits hold for any input, and a valid motion is not modified."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from controllers.guard import spline
from controllers.messages import Heartbeat, Hold, Reset, Target
from hal.rig import Box
from support.guard_harness import GuardHarness, IdealMotors, assert_within_limits, compute_peak_rate_fractions

TICKS_PER_SEED = 5000
SHARD_COUNT = 2  # of the long adversarial run, so that it can use two cores
ANY_NUMBER = st.one_of(st.floats(-4, 4), st.floats(), st.sampled_from([2.96, -2.09, 1e-12]))


@pytest.fixture(scope="module")
def unbounded_rig(rig):
    """A rig without a workspace box or speed cap, so that many more targets reach the joint limits."""
    safety = replace(rig.safety, max_tool_speed=100.0, workspace=Box((-9, -9, -9), (9, 9, 9)))
    return replace(rig, safety=safety)


@given(
    goals=st.lists(
        st.tuples(st.lists(ANY_NUMBER, min_size=7, max_size=7), st.integers(1, 120)), min_size=1, max_size=6
    ),
    duration=st.floats(0, 2),
    speed=st.sampled_from([1.0, 0.25]),
)
def test_arbitrary_targets_violate_no_limit(unbounded_rig, goals, duration, speed):
    harness = GuardHarness(unbounded_rig, speed=speed)
    for goal, tick_count in goals:
        harness.run_tick(Reset(), harness.make_target(goal, duration))
        harness.run_for(tick_count * harness.period)
    harness.run_for(0.01)
    harness.assert_within_limits()


def sample_adversarial_command(harness, rng):
    name = rng.choice(["arm", "arm", "arm", "hand", "head"])
    part, status, now = harness.rig.parts[name], harness.servo.get_status(harness.now), harness.now
    position, speed = np.array(status.command[name]), np.array(status.command_velocity[name])
    lower, upper = np.array([(joint.lower, joint.upper) for joint in part.joints]).T
    joint_count, kind = len(position), rng.integers(20)
    if kind == 0:
        return Hold()
    if kind < 5:  # a path that continues the present motion, from gentle to impossible
        times = np.cumsum(np.full(rng.integers(1, 30), rng.choice([harness.period, 0.01, 0.05])))[:, None]
        amplitude, frequency = rng.normal(size=joint_count) * 10 ** rng.uniform(-3, 0.5), rng.uniform(1, 15)
        positions = position + speed * times + amplitude * (1 - np.cos(frequency * times))
        velocities = (speed + amplitude * frequency * np.sin(frequency * times)).tolist() if kind < 4 else None
        return Target(name, (now + times[:, 0]).tolist(), positions.tolist(), now + 100, velocities)
    goal = [
        rng.uniform(lower, upper),
        rng.normal(size=joint_count) * 10.0 ** rng.integers(1, 308),
        np.where(speed > 0, lower, upper),  # reverse at maximum velocity
        np.where(speed > 0, upper + 1, lower - 1),  # run into the limits
        position + rng.normal(size=joint_count) * 10 ** rng.uniform(-12, -1),
    ][kind % 5]
    duration, lifetime = rng.choice([0.0, harness.period, 0.05, 0.05, 1.0, 1e9]), 100.0
    if rng.random() < 0.01:
        goal[rng.integers(joint_count)] = rng.choice([math.nan, math.inf, -math.inf])
    elif rng.random() < 0.02:
        duration, lifetime = rng.choice([-0.1, 0.05]), rng.choice([-0.01, 0.02, 100.0])
    return harness.make_target(goal, float(duration), str(name), float(lifetime))


def assert_adversarial_run_within_limits(rig, unbounded_rig, seeds):
    """Send random commands for TICKS_PER_SEED ticks with each of `seeds`, which select the rig, period and speed."""
    peak_fractions, kinds = np.zeros(3), set()
    for seed in seeds:
        rng, selected_rig = np.random.default_rng(seed), unbounded_rig if seed % 3 else rig
        start = np.array(rig.arm.home) + (seed % 4 == 0) * np.array([3.1, 0, 0, 0, -3.0, 0, 0])
        period, speed = float(rng.choice([0.001, 0.002, 0.0125])), float(rng.choice([1, 1, 1, 0.9, 0.25]))
        harness = GuardHarness(selected_rig, start=start, period=period, speed=speed, motor_type=IdealMotors)
        while len(harness.sent_rows) < TICKS_PER_SEED:
            harness.run_tick(Reset(), sample_adversarial_command(harness, rng))
            harness.run_for(
                harness.period * (rng.choice([0, 1, 3, 20, 50, 200], p=[0.3, 0.2, 0.2, 0.15, 0.1, 0.05]) - 0.5)
            )
        sent_positions = harness.sent_positions
        assert_within_limits(rig, sent_positions, period)
        peak_fractions = np.maximum(peak_fractions, compute_peak_rate_fractions(rig, sent_positions, period))
        kinds |= set(harness.guard.event_counts)
    assert peak_fractions.min() > 0.99, "the run must reach every limit"
    assert kinds >= {"non-finite", "expired", "late", "joint-limit", "tool-speed", "self-collision"}


def test_short_adversarial_run_violates_no_limit(rig, unbounded_rig):
    assert_adversarial_run_within_limits(rig, unbounded_rig, range(3))


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARD_COUNT))
def test_long_adversarial_run_violates_no_limit(rig, unbounded_rig, request, shard):
    """`make soak` runs this for ten million ticks in all."""
    seeds = range(request.config.getoption("--adversarial-ticks") // TICKS_PER_SEED)
    assert_adversarial_run_within_limits(rig, unbounded_rig, np.array_split(seeds, SHARD_COUNT)[shard].tolist())


def compute_smooth_path(times, size):
    """Return the offsets and velocities of a path that starts at rest with continuous acceleration."""
    return size * np.sin(2 * times) ** 3, size * 6 * np.sin(2 * times) ** 2 * np.cos(2 * times)


@given(size=st.lists(st.floats(-0.2, 0.2), min_size=7, max_size=7), chunk_length=st.integers(5, 100))
def test_valid_path_is_sent_unmodified(rig, size, chunk_length):
    harness = GuardHarness(rig)
    times = harness.period * np.arange(1, 401)
    offsets, velocities = compute_smooth_path(times[:, None], np.array(size))
    path, times = rig.arm.home + offsets, times + harness.now
    for tick in range(300):
        window = slice(tick, tick + chunk_length)
        target = Target(
            "arm", times[window].tolist(), path[window].tolist(), harness.now + 1, velocities[window].tolist()
        )
        harness.run_tick(target if tick % (chunk_length - 1) == 0 else Heartbeat())
    assert np.abs(harness.sent_positions[1:, :7] - path[:300]).max() < 1e-9
    assert not harness.events


@pytest.mark.parametrize("has_velocities", [True, False])
@pytest.mark.parametrize("block_size", [1, 14, 60])
def test_spline_does_not_depend_on_its_block_size(monkeypatch, has_velocities, block_size):
    rng = np.random.default_rng(0)
    start, times = tuple(rng.normal(size=(3, 7)).tolist()), np.cumsum(rng.uniform(0.5, 1, 28)).tolist()
    positions, velocities = rng.normal(size=(2, 28, 7))
    reference = spline.Spline(start, times, positions, velocities if has_velocities else None)
    monkeypatch.setattr(spline, "BLOCK_SIZE", block_size)
    path = spline.Spline(start, times, positions, velocities if has_velocities else None)
    for time in np.linspace(0, times[-1], 100):
        np.testing.assert_allclose(path.at_time(time), reference.at_time(time), atol=1e-9)
    np.testing.assert_allclose(path.compute_bounds(), reference.compute_bounds(), atol=1e-9)


def test_path_sent_before_a_stall_is_delayed_but_not_modified(rig):
    harness = GuardHarness(rig)
    times = harness.period * np.arange(1, 401)
    offsets, velocities = compute_smooth_path(times[:, None], np.full(7, 0.02))
    path = rig.arm.home + offsets
    target = Target(
        "arm", (harness.now + times).tolist(), path.tolist(), harness.now + 1, velocities.tolist(), stall_time=0.0
    )
    harness.clock.sleep_until(harness.now + 20 * harness.period)
    harness.run_tick(target)
    harness.run_for(0.7)
    assert np.abs(harness.sent_positions[1:301, :7] - path[:300]).max() < 1e-9
    assert not harness.events


def test_ramp_at_80_percent_speed_is_not_slowed_by_lag(rig):
    harness, speed = GuardHarness(rig), 0.8 * rig.arm.joints[0].max_velocity
    harness.arm.lag = 3 * harness.period
    times = harness.period * np.arange(1, 501)
    fraction = np.minimum(times / 0.3, 1.0)
    ramp = speed * (0.3 * (fraction**3 - fraction**4 / 2) + np.maximum(times - 0.3, 0))
    for angle, velocity in zip(ramp, speed * (3 * fraction**2 - 2 * fraction**3)):
        goal = [angle, *rig.arm.home[1:]]
        harness.run_tick(
            Target("arm", [harness.now + harness.period], [goal], harness.now + 0.1, [[velocity] + [0.0] * 6])
        )
    assert np.abs(harness.sent_positions[1:, 0] - ramp).max() < 1e-9
    assert not harness.events


def test_single_waypoint_is_reached_on_time_along_a_straight_line(rig):
    harness, change = GuardHarness(rig), np.array([0.3, -0.1, 0, 0.2, 0, 0, 0.05])
    harness.send_goal(rig.arm.home + change, 1.0)
    assert harness.run_until_at_rest(2) == pytest.approx(1.0, abs=0.005)
    displacement = harness.sent_positions[:, :7] - rig.arm.home
    assert np.abs(displacement - displacement[:, :1] / change[0] * change).max() < 0.002


def test_steps_at_30_hz_are_interpolated_within_limits_at_1_khz(rig):
    harness = GuardHarness(rig, period=0.001)
    for step in range(40):
        harness.send_goal(np.add(rig.arm.home, 0.1 * math.sin(step / 3)), 1 / 30)
        harness.run_for(1 / 30)
    harness.run_tick(Hold())
    harness.run_for(0.3)
    assert np.ptp(harness.sent_positions[:, 0]) > 0.1
    assert_within_limits(rig, [harness.sent_rows[0]] * 3 + harness.sent_rows, harness.period)


@pytest.mark.parametrize("side", [1, -1])
def test_joint_brakes_before_its_position_limit(rig, side):
    harness = GuardHarness(rig)
    harness.send_offset(6, side * 100.0)
    harness.run_for(2)
    assert side * harness.command[6] == pytest.approx(rig.arm.joints[6].upper, abs=1e-5)
    assert harness.guard.event_counts == {"joint-limit": 1}
    assert harness.servo.get_tick_record().requested[6] == side * 100.0
    harness.assert_within_limits()


@pytest.mark.parametrize("side", [1, -1])
def test_path_that_cannot_stop_before_a_limit_becomes_a_goal(rig, side):
    harness = GuardHarness(rig, start=[*rig.arm.home[:6], side * 2.7])
    end = [*rig.arm.home[:6], side * 3.04]
    harness.run_tick(Target("arm", [harness.now + 0.5], [end], harness.now + 9, [[0.0] * 6 + [side * 1.4]]))
    harness.run_for(1)
    assert harness.command == pytest.approx(end)
    assert harness.guard.event_counts == {"path-changed": 1}
    harness.assert_within_limits()


def test_path_that_ends_accelerating_at_the_velocity_limit_violates_no_limit(rig):
    harness = GuardHarness(rig)
    times = harness.period * np.arange(1, 136)
    acceleration = np.minimum(times / 0.02, 1) * 9.0
    velocity = np.cumsum(acceleration - np.diff(acceleration, prepend=0) / 2) * harness.period
    position = (
        np.cumsum(velocity - np.diff(velocity, prepend=0) / 2 - np.diff(acceleration, prepend=0) * harness.period / 12)
        * harness.period
    )
    assert 0 < rig.arm.joints[6].max_velocity - velocity[-1] < 9.0**2 / (2 * 2000)
    rows = [[*rig.arm.home[:6], angle] for angle in position]
    harness.run_tick(
        Target(
            "arm", (harness.now + times).tolist(), rows, harness.now + 9, [[0.0] * 6 + [value] for value in velocity]
        )
    )
    harness.run_for(1)
    harness.assert_within_limits()


def test_joint_outside_its_range_only_moves_inward_slowly(rig):
    joint = rig.arm.joints[6]
    harness = GuardHarness(rig, start=[*rig.arm.home[:6], joint.upper + 0.2])
    harness.send_offset(6, 1.0)
    harness.run_for(0.3)
    assert (harness.sent_positions[:, 6] == joint.upper + 0.2).all()
    harness.send_offset(6, -1.0)
    harness.run_for(0.5)
    assert harness.command[6] < joint.upper + 0.15
    assert np.abs(np.diff(harness.sent_positions[:, 6])).max() / harness.period <= 0.1 * joint.max_velocity + 1e-9
    assert harness.guard.fault is None


def test_joint_within_tolerance_of_its_limit_moves_at_full_speed(rig):
    harness = GuardHarness(rig, start=[*rig.arm.home[:6], rig.arm.joints[6].upper + 0.002])
    harness.send_offset(6, -0.5)
    assert harness.run_until_at_rest(2) < 0.5
    assert not harness.events


def test_reduced_speed_only_scales_time(rig):
    full_speed, quarter_speed = GuardHarness(rig), GuardHarness(rig, speed=0.25)
    for harness, time_scale in ((full_speed, 1), (quarter_speed, 4)):
        for step in range(6):
            harness.send_offset(step % 3, 0.05, 0.05 * time_scale)
            harness.run_for(0.05 * time_scale - 1.5 * harness.period)
    assert np.abs(quarter_speed.sent_positions[::4] - full_speed.sent_positions).max() < 1e-9


def test_reduced_speed_does_not_slow_braking(rig):
    harness = GuardHarness(rig, speed=0.25)
    harness.start_steady_motion(6, 1.0, 0.1)
    harness.run_tick(Hold())
    assert harness.run_until_at_rest(1) < 0.04


def test_target_during_hard_braking_respects_the_reduced_velocity_limit(rig):
    harness = GuardHarness(rig, speed=0.25)
    harness.start_steady_motion(6, 1.0, 0.1)
    harness.tactile.pressed = {"outer_1"}
    harness.run_for(0.022)
    harness.send_offset(6, 0.01)
    harness.run_for(1)
    assert np.abs(np.diff(harness.sent_positions[:, 6])).max() / harness.period <= 0.25 * rig.arm.joints[6].max_velocity


@pytest.mark.parametrize("duration", [0.0, 1e200])
def test_path_with_zero_or_huge_duration_becomes_a_goal(rig, duration):
    harness, goal = GuardHarness(rig), [0.01, *rig.arm.home[1:]]
    harness.run_tick(Target("arm", [harness.now + duration], [goal], harness.now + 9, [[0.0] * 7]))
    harness.run_for(0.2)
    assert 0 < harness.command[0] < 0.0101
    harness.assert_within_limits()


def test_goal_that_ruckig_cannot_plan_is_refused(rig):
    """Ruckig rejects motions of more than two hours."""
    joints = [replace(joint, max_velocity=1e-4) for joint in rig.head.joints]
    harness = GuardHarness(replace(rig, head=replace(rig.head, joints=joints)))
    harness.send_goal([0.7, 0.9, 0.1], part="head")
    assert harness.guard.is_moving is False
    assert harness.guard.event_counts == {"joint-limit": 1}
