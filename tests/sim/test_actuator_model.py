"""The emulated STS3215, through its registers, against logs of real servos on a pendulum bench."""

import gzip
import json
import math

import numpy as np
import pytest

from drivers.emulators.firmware import FeetechFirmware
from drivers.emulators.robot import PHYSICS_PERIOD
from drivers.servos.protocol import RADIANS_PER_TICK
from drivers.servos.registers import ControlTable
from hal.rig import parse_rig
from sim.bullet.physics import BulletPhysics
from sim.state import InitialState
from support.commands import require_shared_file

PENDULUM_URDF = """<robot name="pendulum">
  <link name="base">
    <inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <joint name="pivot" type="revolute">
    <parent link="base"/><child link="bob"/><origin xyz="0 0 1"/><axis xyz="0 1 0"/><limit lower="-3" upper="3"/>
  </joint>
  <link name="bob">
    <inertial>
      <origin xyz="0 0 {center}"/><mass value="{mass}"/>
      <inertia ixx="1e-6" iyy="1e-6" izz="1e-6" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <collision><geometry><sphere radius="0.01"/></geometry></collision>
  </link>
</robot>"""
WORKSPACE_BOX = {"lower": [-1, -1, -1], "upper": [1, 1, 0]}
RATE_LIMITS = {"max_velocity": 1, "max_acceleration": 1, "max_jerk": 1}


class PendulumBench:
    """One emulated servo that swings a point `mass` [kg] at `length` [m], as on the bench that produced the logs."""

    def __init__(self, *, supply_voltage, position_gain, profile, mass=0.0, length=0.0, position=0.0):
        joint = {"name": "pivot", "lower": -3, "upper": 3, "home": 0, "park": 0, "max_effort": 1}
        arm = {"lag": 0.06, "sag": 0.1, "max_gap": 0.1, "warn_temperature": 55, "max_temperature": 65}
        table = {
            "format": 1,
            "name": "pendulum",
            "model": PENDULUM_URDF.format(mass=mass + 1e-4, center=-length),
            "rate": 200,
            "safety": {"tool": "bob", "max_tool_speed": 1, "max_contact_force": 1, "workspace": WORKSPACE_BOX},
            "arm": arm | {"driver": "drivers.servos.motors:Feetech", "joints": [joint | RATE_LIMITS]},
            "scene": {"table": WORKSPACE_BOX, "flaws": {"arm": {"latency": 0.005, "play": 0.0175, "noise": 0.0005}}},
            "emulator": {"supply_voltage": 12 if supply_voltage > 9 else 5},
        }
        rig = parse_rig(table, "the bench")
        self.physics, self.time = BulletPhysics(rig, PHYSICS_PERIOD), 0.0
        self.physics.reset_state(InitialState({"pivot": position}))
        self.physics.servos["arm"].configure("factory", supply_voltage)
        self.servo = FeetechFirmware(1, rig.arm.joints[0], self.physics.servos["arm"], 0, 1)
        self.write_register("position_gain", position_gain)
        if profile is not None:
            for register, value in (("lock", 0), ("max_acceleration", profile), ("acceleration_cap", profile)):
                self.write_register(register, value)

    def write_register(self, name, value):
        register = self.servo.registers[name]
        self.servo.write(register.address, register.encode(value))

    def step(self, goal):
        """Return the registers after one period with this goal [rad], or without torque if it is None."""
        self.write_register(
            *(("torque", 0) if goal is None else ("goal", round(self.servo.encoder.zero + goal / RADIANS_PER_TICK)))
        )
        self.time += PHYSICS_PERIOD
        self.servo.step(self.time, PHYSICS_PERIOD)
        self.physics.step()
        table = ControlTable(self.servo.registers)
        table.memory[:87] = self.servo.read(0, 87)
        return table

    def get_position(self, table):
        return (table["position"] - self.servo.encoder.zero) * RADIANS_PER_TICK


def replay_log(path):
    """Return the RMS position error [rad], and the correlation of the emulated load with the logged one."""
    log = json.loads(gzip.decompress(path.read_bytes()))
    columns = {key: np.array([entry[key] for entry in log["entries"]], float) for key in log["entries"][0]}
    times = np.arange(columns["timestamp"][0], columns["timestamp"][-1] - PHYSICS_PERIOD, PHYSICS_PERIOD)
    pendulum = PendulumBench(
        supply_voltage=log["vin"],
        position_gain=log["kp"],
        profile=254 if "profile-254" in path.parent.name else 0,
        mass=log["mass"] + log["arm_mass"] / 2,
        length=log["length"],
        position=columns["position"][0],
    )
    register_tables = [
        pendulum.step(goal)
        for goal in np.interp(times + PHYSICS_PERIOD / 2, columns["timestamp"], columns["goal_position"])
    ]
    position, load = (
        np.interp(times + PHYSICS_PERIOD, columns["timestamp"], columns[key]) for key in ("position", "load")
    )
    errors = np.array([pendulum.get_position(table) for table in register_tables]) - position
    return math.sqrt(np.mean(errors**2)), np.corrcoef([table["load"] for table in register_tables], load)[0, 1]


@pytest.fixture(scope="module")
def replay_results():
    """The result of `replay_log` by file name, for each log in which the torque stays on."""
    paths = sorted(require_shared_file("sts3215").glob("*/*.json.gz"))
    results = {path.name: replay_log(path) for path in paths if "lift_and_drop" not in path.name}
    assert len(results) == 16
    return results


def test_the_emulated_position_follows_every_log(replay_results):
    assert {name: error for name, (error, _) in replay_results.items() if error > 0.02} == {}


def test_the_emulated_load_correlates_with_every_log(replay_results):
    assert {name: correlation for name, (_, correlation) in replay_results.items() if correlation < 0.9} == {}


def measure_lag(position_gain, profile, speed):
    """Return the time [s] by which a 7.4 V servo lags behind a ramp of `speed` [rad/s]."""
    pendulum = PendulumBench(supply_voltage=7.4, position_gain=position_gain, profile=profile)
    register_tables = [pendulum.step(speed * PHYSICS_PERIOD * step) for step in range(1, 301)]
    return pendulum.time - pendulum.get_position(register_tables[-1]) / speed


@pytest.mark.parametrize(("position_gain", "min_lag", "max_lag"), [(32, 0.04, 0.05), (16, 0.075, 0.095)])
def test_the_lag_depends_on_the_position_gain(position_gain, min_lag, max_lag):
    assert min_lag < measure_lag(position_gain, 0, 1.0) < max_lag


@pytest.mark.parametrize(("profile", "acceleration"), [(254, 39), (None, 7.7)])
def test_the_motion_profile_lags_a_ramp_by_its_braking_distance(profile, acceleration):
    added_lag = measure_lag(32, profile, 2.0) - measure_lag(32, 0, 2.0)
    assert added_lag == pytest.approx(2.0 / (2 * acceleration), rel=0.15)


def test_the_load_is_opposite_to_the_position_error():
    pendulum = PendulumBench(supply_voltage=5, position_gain=32, profile=0)
    assert [pendulum.step(0.5) for _ in range(10)][-1]["load"] < -500


@pytest.mark.parametrize(
    ("supply_voltage", "mass", "should_fall"), [(5, 0.04, False), (5, 0.1, True), (12, 0.1, False)]
)
def test_friction_holds_only_a_light_load_without_torque(supply_voltage, mass, should_fall):
    pendulum = PendulumBench(
        supply_voltage=supply_voltage, position_gain=32, profile=0, mass=mass, length=0.1, position=1.5
    )
    position = pendulum.get_position([pendulum.step(None) for _ in range(250)][-1])
    assert (position < 1.45) is should_fall


def test_temperature_and_voltage_readings_spike_while_the_servo_drives():
    pendulum = PendulumBench(supply_voltage=12, position_gain=32, profile=0)
    register_tables = [pendulum.step(math.sin(step / 50)) for step in range(5000)]
    assert 0.0005 < np.mean([table["temperature"] >= 55 for table in register_tables]) < 0.005
    assert 0.011 < np.mean([table["voltage"] > 140 for table in register_tables]) < 0.04
