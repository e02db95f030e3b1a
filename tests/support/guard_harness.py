"""A harness that runs the servo tick without physics, on fake motors that lag, sag, jam and fail on request."""

from itertools import chain

import numpy as np

from controllers.guard.interface import GuardSettings
from controllers.guard.state_machine import Guard
from controllers.messages import Enable, Heartbeat, Target
from controllers.servo import Servo
from hal.clock import VirtualClock
from hal.devices import Devices
from hal.errors import DeviceError
from hal.values import JointState, Touch


class FakeMotors:
    """Implements `Motors` with a first-order `lag` [s], between `lower_stops` and `upper_stops` [rad]."""

    def __init__(self, part, clock):
        joint_count = len(part.joints)
        self.clock, self.position = clock, np.array(part.home)
        self.goal, self.powered = [0.0] * joint_count, False  # real servos keep an old goal while unpowered
        self.lag, self.position_error = 0.0, 0.0
        self.lower_stops, self.upper_stops = np.full(joint_count, -np.inf), np.full(joint_count, np.inf)
        self.effort, self.temperature = [0.0] * joint_count, 30.0
        self.frozen_sample, self.is_disconnected = None, False
        self.calls = []

    def advance_time(self, period):
        if self.powered:
            position = self.position + (self.goal - self.position) * period / (period + self.lag)
            self.position = np.minimum(np.maximum(position, self.lower_stops), self.upper_stops)

    def jam_joint(self, index):
        self.lower_stops[index] = self.upper_stops[index] = self.position[index]

    def unjam_joints(self):
        self.lower_stops[:], self.upper_stops[:] = -np.inf, np.inf

    def _check_connection(self):
        if self.is_disconnected:
            raise DeviceError("no reply")

    def read(self):
        self._check_connection()
        return self.frozen_sample or JointState(
            self.clock.now(), (self.position + self.position_error).tolist(), self.effort, self.temperature
        )

    def held(self):
        self._check_connection()
        return self.goal if self.powered else None

    def enable(self, position):
        self._check_connection()
        self.calls.append("enable")
        self.goal, self.powered = list(position), True

    def write(self, position):
        self._check_connection()
        if not self.powered:
            raise DeviceError("not enabled")
        self.goal = list(position)

    def release(self):
        self.calls.append("release")
        self.powered = False

    def close(self):
        self.calls.append("close")


class IdealMotors(FakeMotors):
    """Reaches each goal within one tick. It ignores `lag`, the stops and the injected errors, and so is much faster."""

    def advance_time(self, period):
        if self.powered:
            self.position = self.goal

    def read(self):
        return JointState(self.clock.now(), self.position, self.effort, self.temperature)


class FakeTactile:
    """Implements `Tactile`. `pressed` is the set of the names of the pressed zones."""

    def __init__(self, zones, clock):
        self.zones, self.clock, self.pressed, self.frozen_sample = zones, clock, set(), None

    def read(self):
        return self.frozen_sample or Touch(self.clock.now(), [zone in self.pressed for zone in self.zones])

    def tare(self):
        self.pressed = set()

    def close(self):
        pass


class GuardHarness:
    """A servo and guard on fake devices and a virtual clock. It keeps every joint command, event and mode."""

    def __init__(self, rig, *, start=None, enable=True, period=0.002, motor_type=FakeMotors, **settings):
        self.rig, self.period, self.clock = rig, period, VirtualClock()
        self.motors = {name: motor_type(part, self.clock) for name, part in rig.parts.items()}
        self.arm, self.tactile = self.motors["arm"], FakeTactile(rig.zones, self.clock)
        if start is not None:
            self.arm.position = np.array(start)
        self.guard = Guard(rig, GuardSettings(period=period, **settings))
        self.servo = Servo(self.guard, Devices(self.motors, self.tactile))
        self.sent_rows, self.events, self.modes = [], [], []
        if enable:
            self.run_tick(Enable())

    @property
    def now(self):
        return self.clock.now()

    @property
    def command(self):
        """The arm's last position command [rad]."""
        return np.array(self.servo.output.commands["arm"])

    @property
    def sent_positions(self):
        """All position commands [rad] so far, as (ticks, joints)."""
        return np.array(self.sent_rows)

    def run_tick(self, *commands):
        """Run one tick with `commands`, advance the clock, and return the guard's output."""
        now = self.clock.now()
        self.servo.read_sensors()
        output = self.servo.run_control_step(now, commands)
        self.sent_rows.append([*chain(*output.commands.values())])
        if self.modes[-1:] != [output.mode]:
            self.modes.append(output.mode)
        self.events += output.events
        self.clock.sleep_until(now + self.period)
        for motors in self.motors.values():
            motors.advance_time(self.period)
        return output

    def run_for(self, seconds, stop_condition=lambda: False):
        """Run ticks with a heartbeat for `seconds`, or until `stop_condition()`. Return the elapsed time [s]."""
        start_time = self.now
        while self.now < start_time + seconds and not stop_condition():
            self.run_tick(Heartbeat())
        return self.now - start_time

    def run_until_mode(self, mode, timeout):
        """Return the time [s] until the guard is in `mode`, or `timeout` if it never is."""
        return self.run_for(timeout, stop_condition=lambda: self.guard.mode == mode)

    def run_until_at_rest(self, timeout):
        """Return the time [s] until no part moves, or `timeout` if one still does."""
        return self.run_for(timeout, stop_condition=lambda: not self.guard.is_moving)

    def make_target(self, goal, duration=0.05, part="arm", lifetime=100.0):
        """Return a target that reaches `goal` [rad] after `duration` [s], and expires after `lifetime` [s]."""
        return Target(part, [self.now + duration], [list(map(float, goal))], self.now + lifetime)

    def send_goal(self, goal, duration=0.05, part="arm", lifetime=100.0):
        """Run one tick with the target that `make_target` returns."""
        self.run_tick(self.make_target(goal, duration, part, lifetime))

    def send_offset(self, joint, change, duration=0.05, **options):
        """Run one tick with a target that moves the arm's joint with the index `joint` by `change` [rad]."""
        goal = self.command
        goal[joint] += change
        self.send_goal(goal, duration, **options)

    def start_steady_motion(self, joint=0, change=1.0, duration=1.5, **options):
        """Send an offset, and run until the arm has accelerated to a steady speed."""
        self.send_offset(joint, change, duration, **options)
        self.run_for(0.3)
        assert abs(self.sent_rows[-1][joint] - self.sent_rows[-2][joint]) > 0

    def assert_within_limits(self):
        assert_within_limits(self.rig, self.sent_rows, self.period)

    def assert_fault(self, kind, device):
        assert self.guard.fault.kind == kind
        assert self.guard.fault.device == device


def compute_peak_rate_fractions(rig, sent_rows, period):
    """Return the peak velocity, acceleration and jerk of `sent_rows` [rad], as fractions of their limits."""
    limits = np.array([(joint.max_velocity, joint.max_acceleration, joint.max_jerk) for joint in rig.joints]).T
    return [
        float((np.abs(np.diff(sent_rows, order, axis=0)) / period**order / limits[order - 1]).max())
        for order in (1, 2, 3)
    ]


def assert_within_limits(rig, sent_rows, period):
    """Assert that the commands `sent_rows` [rad], `period` [s] apart, respect all four kinds of joint limit."""
    sent_rows = np.asarray(sent_rows)
    lower, upper = np.array([(joint.lower, joint.upper) for joint in rig.joints]).T
    assert np.isfinite(sent_rows).all()
    # A joint that starts outside its range may stay there, but must never move further out than it has been.
    assert (sent_rows[1:] >= np.minimum(lower, np.maximum.accumulate(sent_rows)[:-1]) - 1e-9).all()
    assert (sent_rows[1:] <= np.maximum(upper, np.minimum.accumulate(sent_rows)[:-1]) + 1e-9).all()
    assert max(compute_peak_rate_fractions(rig, sent_rows, period)) <= 1 + 1e-6
