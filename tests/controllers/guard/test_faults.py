"""Enabling, faults and the fault latch."""

import math

import numpy as np
import pytest

from controllers.guard.interface import GuardSettings
from controllers.guard.state_machine import Guard
from controllers.messages import Abort, Enable, Heartbeat, Hold, Mode, OperatorStop, Release, Reset, Target
from controllers.servo import Servo
from hal.clock import VirtualClock
from hal.devices import Devices
from hal.errors import Fault, Faulted, FaultKind
from hal.values import JointState
from support.guard_harness import FakeMotors, GuardHarness

POLICY_CRASH = Abort(Fault(FaultKind.POLICY_CRASH, "policy", "the process exited"))


def assert_brakes_and_latches(harness, kind, device):
    harness.assert_fault(kind, device)
    assert harness.run_until_mode(Mode.FAULTED, 1) < 0.1
    held_position = harness.command
    harness.send_goal(held_position + 0.03), Hold(), Enable()
    harness.run_for(0.1)
    assert (harness.command == held_position).all()
    assert harness.guard.mode == Mode.FAULTED
    assert harness.arm.powered
    assert [event.kind for event in harness.events if event.fault] == [kind]
    harness.assert_within_limits()


def test_output_starts_disabled(rig):
    harness = GuardHarness(rig, enable=False)
    harness.send_offset(0, 0.03)
    harness.run_for(0.1)
    assert not harness.guard.is_moving
    assert not any(motors.calls for motors in harness.motors.values())


def test_enable_holds_the_measured_position_instead_of_an_old_goal(rig):
    harness = GuardHarness(rig, start=rig.arm.park)
    harness.run_tick(Release())
    harness.arm.position[0] -= 1.0
    moved_position = harness.arm.position.copy()
    harness.run_tick(Enable())
    harness.run_for(0.1)
    assert harness.arm.calls == ["enable", "release", "enable"]
    assert np.abs(harness.arm.position - moved_position).max() < 1e-12


@pytest.mark.parametrize(("sag", "is_kept"), [(0.004, True), (0.5, False), (math.nan, False)])
def test_powered_arm_keeps_its_goal_only_if_it_is_plausible(rig, sag, is_kept):
    harness = GuardHarness(rig, enable=False)
    harness.arm.powered, harness.arm.goal = True, np.add(rig.arm.home, [0, sag, 0, 0, 0, 0, 0]).tolist()
    goal = harness.arm.goal
    harness.run_tick(Enable())
    assert harness.arm.goal == (goal if is_kept else rig.arm.home)
    assert "release" not in harness.arm.calls


def test_failed_first_reading_enables_nothing(rig):
    motors = {name: FakeMotors(part, VirtualClock()) for name, part in rig.parts.items()}
    motors["hand"].is_disconnected = True
    with pytest.raises(Faulted, match="hand"):
        Servo(Guard(rig, GuardSettings(period=0.002)), Devices(motors, None))
    assert not motors["arm"].calls


def test_fault_before_enabling_keeps_the_motors_off_until_a_reset(rig):
    harness = GuardHarness(rig, enable=False)
    harness.run_tick(POLICY_CRASH, Enable())
    assert not harness.arm.powered
    harness.run_tick(Reset(), Enable())
    assert harness.arm.powered


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("field", ["times", "positions", "velocities", "expiry_time"])
def test_non_finite_target_brakes_in_the_same_tick(rig, field, value):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    fields = {
        "times": [harness.now + 1],
        "positions": [rig.arm.home],
        "velocities": [[0.0] * 7],
        "expiry_time": harness.now + 9,
    }
    fields[field] = {"times": [value], "expiry_time": value}.get(field, [[0.0] * 6 + [value]])
    harness.run_tick(Target("arm", **fields))
    assert np.diff(harness.sent_positions[-3:, 0], 2) < -1e-9
    assert_brakes_and_latches(harness, "non-finite", "policy")


def test_reset_clears_a_fault_only_after_the_stop(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.run_tick(POLICY_CRASH, Reset())
    assert_brakes_and_latches(harness, "policy-crash", "policy")
    harness.run_tick(Reset())
    harness.run_for(0.1)
    assert not harness.guard.is_moving, "a reset does not resume the old motion"
    harness.start_steady_motion()
    assert harness.modes == [Mode.HOLDING, Mode.RUNNING, Mode.STOPPING, Mode.FAULTED, Mode.HOLDING, Mode.RUNNING]


@pytest.mark.parametrize(
    "target",
    [
        Target("leg", [9.0], [[0.0]], 99.0),
        Target("arm", [9.0], [[0.0] * 6], 99.0),
        Target("arm", [], [], 99.0),
        Target("arm", [9.0, 9.0], [[0.0] * 7] * 2, 99.0),
        Target("arm", [9.0], [[0.0] * 7] * 2, 99.0),
        Target("arm", [9.0], [[0.0] * 7], 99.0, [[0.0]]),
        Target("arm", list(range(9, 2009)), [[0.0] * 7] * 2000, 99.0),
    ],
)
def test_malformed_target_is_a_fault(rig, target):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.run_tick(target)
    assert_brakes_and_latches(harness, "bad-target", "policy")


@pytest.mark.parametrize("field", ["position", "effort", "temperature", "time"])
def test_non_finite_reading_is_a_fault(rig, field):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    fields = {"time": harness.now, "position": harness.arm.goal, "effort": [0.0] * 7, "temperature": 30.0}
    harness.arm.frozen_sample = JointState(
        **fields | {field: [math.nan] * 7 if field in ("position", "effort") else math.nan}
    )
    harness.run_tick()
    assert_brakes_and_latches(harness, "non-finite", "arm")


def test_missing_heartbeat_brakes_within_150_ms(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    last_heartbeat_time = harness.now
    while harness.guard.mode == Mode.RUNNING and harness.now < last_heartbeat_time + 1:
        harness.run_tick()
    assert 0.1 < harness.now - last_heartbeat_time < 0.15
    assert_brakes_and_latches(harness, "heartbeat", "policy")


def test_missing_heartbeat_while_holding_faults_after_the_idle_timeout(rig):
    harness = GuardHarness(rig, period=0.05)
    for _ in range(100):
        harness.run_tick()
    assert harness.guard.fault is None
    for _ in range(120):
        harness.run_tick()
    assert harness.guard.fault.kind == "heartbeat"


def test_target_that_expires_during_its_motion_is_a_fault(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion(lifetime=0.4)
    assert harness.run_for(1, stop_condition=lambda: harness.guard.fault) == pytest.approx(0.1, abs=0.005)
    assert_brakes_and_latches(harness, "expired", "arm")


def test_reached_target_does_not_expire(rig):
    harness = GuardHarness(rig)
    harness.send_offset(0, 0.02, lifetime=0.2)
    harness.run_for(0.5)
    assert harness.guard.fault is None


def test_expired_target_is_never_followed(rig):
    harness = GuardHarness(rig)
    harness.send_offset(0, 0.02, lifetime=-0.01)
    assert_brakes_and_latches(harness, "expired", "policy")
    assert np.ptp(harness.sent_positions, axis=0).max() == 0


def test_late_target_is_dropped_without_a_fault(rig):
    harness = GuardHarness(rig)
    harness.send_offset(0, 0.02, duration=-0.01)
    assert not harness.guard.is_moving
    assert harness.guard.event_counts == {"late": 1}
    assert harness.guard.fault is None


@pytest.mark.parametrize("name", ["arm", "hand", "head", "tactile"])
def test_frozen_sensor_becomes_stale_after_max_age(rig, name):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    device = harness.motors.get(name, harness.tactile)
    device.frozen_sample = device.read()
    assert 0 <= harness.run_for(1, stop_condition=lambda: harness.guard.fault) - rig.devices[name].max_age < 0.006
    command_at_fault = harness.command[0]
    assert_brakes_and_latches(harness, "stale-sensor", name)
    assert harness.command[0] > command_at_fault, "the arm must not be sent back to a stale reading"


@pytest.mark.parametrize("skew", [3600.0, -3600.0])
def test_sample_from_another_clock_is_stale(rig, skew):
    harness = GuardHarness(rig)
    harness.arm.frozen_sample = JointState(harness.now + skew, rig.arm.home, [0.0] * 7, 30.0)
    harness.run_tick()
    assert harness.guard.fault.kind == "stale-sensor"


def test_device_error_leaves_the_other_devices_braked_and_powered(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.motors["hand"].is_disconnected = True
    harness.run_tick()
    assert "no reply; it may still be powered" in harness.guard.fault.detail
    assert_brakes_and_latches(harness, "device-error", "hand")
    assert harness.arm.goal == harness.command.tolist()


def test_overheating_warns_before_it_faults(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.arm.temperature = rig.arm.warn_temperature
    harness.run_for(0.1)
    assert harness.guard.mode == Mode.HOLDING
    assert harness.guard.overheat_warning.device == "arm"
    assert harness.guard.fault is None
    assert harness.guard.event_counts == {"hot": 1}
    harness.start_steady_motion()  # motion is still allowed, so that the arm can park
    harness.arm.temperature = rig.arm.max_temperature
    harness.run_tick()
    assert_brakes_and_latches(harness, "overheat", "arm")


def test_operator_stop_blocks_every_later_command(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.run_tick(OperatorStop("Ctrl-C"))
    assert harness.run_until_mode(Mode.HOLDING, 1) < 0.1
    harness.run_tick(Reset(), Enable(), harness.make_target(rig.arm.home), Release(skip_park_check=True))
    assert harness.guard.is_moving is False
    assert harness.arm.powered is True
    assert harness.guard.stop_reason == "Ctrl-C"
    assert harness.guard.event_counts == {"operator-stop": 1}


def test_release_requires_the_park_pose(rig):
    harness = GuardHarness(rig)
    harness.run_tick(Release())
    assert harness.arm.powered


def test_release_outside_the_park_pose_requires_a_robot_at_rest(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.run_tick(Release(skip_park_check=True))
    assert harness.arm.powered
    harness.run_tick(Hold())
    harness.run_for(0.2)
    harness.run_tick(Release(skip_park_check=True))
    assert not harness.arm.powered


def test_stall_causes_no_position_step(rig):
    harness = GuardHarness(rig)
    harness.start_steady_motion()
    harness.clock.sleep_until(harness.now + 10 * harness.period)
    harness.run_for(0.1)
    harness.assert_within_limits()


def test_dry_run_reports_each_fault_once_without_moving(rig):
    harness = GuardHarness(rig, dry_run=True)
    harness.send_goal([math.nan] * 7)
    harness.send_goal([math.nan] * 7)
    harness.send_offset(1, 1.2, 3.0)
    harness.send_offset(0, 0.02)
    assert not harness.guard.is_moving
    harness.arm.position[0] = 1.0  # moved_position by hand
    harness.run_tick(Heartbeat())
    assert harness.command[0] == 1.0
    assert [event.kind for event in harness.events] == ["non-finite", "workspace"]
    assert harness.guard.fault is None
    assert not harness.arm.calls


@pytest.mark.parametrize("is_moving", [True, False])
def test_position_jump_is_a_fault_and_is_not_followed(rig, is_moving):
    harness = GuardHarness(rig)
    if is_moving:
        harness.start_steady_motion()
    initial_command = harness.command
    harness.arm.position_error = np.array([0, 0, 0, 0, 0, 0, math.tau])
    harness.run_tick()
    assert_brakes_and_latches(harness, "sensor-jump", "arm")
    assert harness.command[1:] == pytest.approx(initial_command[1:])


def test_enable_at_a_new_position_is_not_a_jump(rig):
    harness = GuardHarness(rig)
    harness.arm.position, harness.arm.powered = np.array(rig.arm.park), False
    harness.run_tick(Release(skip_park_check=True), Enable())
    assert harness.command.tolist() == rig.arm.park
    assert not harness.events
