"""The firmware of one emulated bus servo: its control table, its position controller and its protections."""

import math
import random
from abc import ABC, abstractmethod
from typing import ClassVar

from drivers.servos.dynamixel import FULL_PWM, VELOCITY_UNIT, WATCHDOG_UNIT, DynamixelX
from drivers.servos.feetech import FINE_SPEED, FeetechSts
from drivers.servos.protocol import RADIANS_PER_TICK, TICKS_PER_TURN, ServoProtocol
from drivers.servos.registers import ControlTable
from hal.rig import EncoderCalibration, Joint
from sim.actuator_model import ACCELERATION_UNIT, MAX_PROFILE, POSITION_GAINS
from sim.servos import ServoGroup
from sim.sts_servos import Sts3215Group

OVERHEAT_FLAG, OVERLOAD_FLAG = 0x04, 0x20  # in the `error` register
# The XM430-W350 on 12 V, from its manual.
XM430_STALL_TORQUE, XM430_NO_LOAD_SPEED, XM430_TORQUE_PER_LOAD = 4.1, 46 * math.tau / 60, 4.1 / 2.3 * 2.69e-3
XM430_SHUTDOWN_FLAGS = 0x34  # the errors that switch the torque off
DATA_RANGE_ERROR, DATA_LIMIT_ERROR, ACCESS_ERROR = 4, 6, 7  # error numbers of Dynamixel Protocol 2.0
# Measured on driving STS3215: the fraction of readings that spike, and the log-normal size [deg C] of a temperature's.
TEMPERATURE_SPIKE_RATE, TEMPERATURE_SPIKE_MEDIAN, TEMPERATURE_SPIKE_SIGMA = 0.012, 10.0, 0.87
VOLTAGE_SPIKE_RATE, MAX_VOLTAGE_READING = 0.03, 189
VELOCITY_RESOLUTION, VELOCITY_DELAY = 50, 0.016  # [ticks/s] and [s] of an STS3215's velocity reading
OVERLOAD_TIME, OVERLOAD_DUTY_CAP = 2.0, 200  # after this long [s] in overload, an STS3215 limits its duty to this


class Firmware(ControlTable, ABC):
    """What both servo models have in common. It drives one joint of a simulated `ServoGroup`."""

    protocol: ClassVar[ServoProtocol]
    max_temperature: ClassVar[int]  # [deg C]
    factory_settings: dict[str, int]  # by register

    def __init__(self, servo_id: int, joint: Joint, servos: ServoGroup, joint_index: int, sign: int) -> None:
        """The servo starts calibrated as LeRobot leaves it: limits at the joint's stops, and the horn at any angle.

        `sign` is -1 if the ticks decrease while the joint angle increases, and otherwise 1.
        """
        super().__init__(self.protocol.registers)
        self._servos, self._joint_index, self._sign = servos, joint_index, sign
        self.silent = False  # whether it ignores every packet
        self.extra_turn_count = 0  # whole turns that are added to each position reading
        self.eeprom_write_count = 0
        self.goal_error_at_enable = 0.0  # [rad] between the goal and the joint when the torque last came on
        self._packet_time = 0.0  # [s] of the last packet that addressed it
        offset = (servo_id * 1237) % (2 * self.protocol.max_offset) - self.protocol.max_offset
        lower, upper = servos.stops[joint_index]
        center_ticks = TICKS_PER_TURN // 2
        zero_ticks = center_ticks - round(sign * (lower + upper) / 2 / RADIANS_PER_TICK)
        half_range = min(round((upper - lower) / 2 / RADIANS_PER_TICK), center_ticks - 1)
        calibration = {"offset": offset, "lowest": center_ticks - half_range, "highest": center_ticks + half_range}
        self.encoder = EncoderCalibration(id=servo_id, zero=zero_ticks, sign=1 if sign > 0 else -1, **calibration)
        self.mounting_ticks = zero_ticks - self.protocol.offset_sign * offset  # the raw count at a joint angle of 0
        for name, value in (self.factory_settings | calibration | {"id": servo_id}).items():
            self[name] = value
        self._eeprom = self.memory[: self.protocol.eeprom_block.size]
        self.restart()

    def restart(self) -> None:
        """Reload the EEPROM, reset the RAM and switch the torque off, as a power cycle does."""
        self.memory[:] = self._eeprom.ljust(len(self.memory), b"\0")
        for name, value in self.factory_settings.items():
            if self.registers[name].address >= len(self._eeprom):
                self[name] = value
        self._setpoint = self._last_position = self._servos.position[self._joint_index]  # [rad]
        self._velocity = 0.0  # [rad/s]
        self._servos.unpowered.add(self._joint_index)

    def _convert_to_ticks(self, angle: float) -> float:
        """Return the position reading for the joint `angle` [rad], wrapped into one turn but not rounded."""
        raw_ticks = self.mounting_ticks + self._sign * angle / RADIANS_PER_TICK
        return (raw_ticks + self.protocol.offset_sign * self["offset"] + 0.5) % TICKS_PER_TURN - 0.5

    def read(self, address: int, size: int) -> bytes:
        """Return `size` bytes of the control table from `address`, with current sensor readings."""
        ticks = round(self._convert_to_ticks(self._servos.reading[self._joint_index])) % TICKS_PER_TURN
        self["position"] = ticks + TICKS_PER_TURN * self.extra_turn_count
        return bytes(self._sample_sensors()[address : address + size])

    def _store_bytes(self, address: int, data: bytes, *, is_persistent: bool) -> None:
        """Write `data` at `address`. A write to the EEPROM area survives a restart only if `is_persistent`."""
        self.memory[address : address + len(data)] = data
        if address < len(self._eeprom):
            self.eeprom_write_count += 1
            if is_persistent:
                self._eeprom = self.memory[: len(self._eeprom)]

    def _is_written(self, register_name: str, address: int, data: bytes) -> bool:
        """Return whether a write of `data` at `address` includes the register's first byte."""
        return address <= self.registers[register_name].address < address + len(data)

    def step(self, now: float, period: float) -> None:
        """Run the protections and the controller for a physics step of `period` [s] at time `now` [s].

        The position error is computed within one turn. So if the encoder's wraparound lies between the position and
        the goal, the servo turns in the opposite direction.
        """
        servos, index = self._servos, self._joint_index
        if self["temperature"] > self.max_temperature:
            self["error"] |= OVERHEAT_FLAG
        self._apply_protections(now)
        position = goal = servos.position[index]
        self._velocity, self._last_position = (position - self._last_position) / period, position
        if self["torque"] != 1:
            self._setpoint = position
            servos.unpowered.add(index)
        else:
            goal_ticks = min(max(self["goal"], self["lowest"]), self["highest"])
            goal = position + self._sign * RADIANS_PER_TICK * (goal_ticks - self._convert_to_ticks(position))
            if index in servos.unpowered:
                self.goal_error_at_enable = abs(goal - position)
                servos.unpowered.remove(index)
        servos.set_joint_goal(index, self._update_motor(goal, period))

    def record_packet_time(self, now: float) -> None:
        """Record that a packet addressed this servo at `now` [s], which resets a bus watchdog."""
        self._packet_time = now

    @abstractmethod
    def _apply_protections(self, now: float) -> None:
        """Apply the model's overload, shutdown or watchdog behaviour at time `now` [s]."""

    @abstractmethod
    def _update_motor(self, goal: float, period: float) -> float:
        """Apply the caps to the simulated motor, and return the position [rad] that it should follow."""

    @abstractmethod
    def _sample_sensors(self) -> bytearray:
        """Return the memory as a read finds it, with the current load and velocity."""

    @abstractmethod
    def write(self, address: int, data: bytes) -> int:
        """Write `data` to the control table at `address`. Return the protocol's error number, which is 0 on success."""

    @abstractmethod
    def get_status_byte(self, error: int = 0) -> int:
        """Return the status byte of the reply to a request that ended with the error number `error`."""


class DynamixelFirmware(Firmware):
    """An XM430-W350."""

    protocol = DynamixelX()
    max_temperature = 80

    def __init__(self, servo_id: int, joint: Joint, servos: ServoGroup, joint_index: int, sign: int) -> None:
        self.factory_settings = {
            "model": 1020,
            "firmware": 45,
            "baud": 3,
            "mode": 3,
            "duty_limit": FULL_PWM,
            "duty_cap": FULL_PWM,
            "reply_level": 2,
            "voltage": 120,
            "temperature": 30,
        }
        super().__init__(servo_id, joint, servos, joint_index, sign)

    def _apply_protections(self, now: float) -> None:
        if self["error"] & XM430_SHUTDOWN_FLAGS:
            self["torque"] = 0
        if self["torque"] and 0 < self["watchdog"] * WATCHDOG_UNIT < now - self._packet_time:
            self["watchdog"], self["goal"] = -1, round(self._convert_to_ticks(self._setpoint))

    def _update_motor(self, goal: float, period: float) -> float:
        """Goal PWM caps the voltage, part of which back-EMF consumes, so it limits the speed as well as the torque."""
        duty = self["duty_cap"] / FULL_PWM
        max_step = period * min(self["speed_cap"] * VELOCITY_UNIT or math.inf, duty * XM430_NO_LOAD_SPEED)
        self._setpoint += min(max(goal - self._setpoint, -max_step), max_step)
        back_emf = self._velocity * math.copysign(1, self._setpoint - self._last_position) / XM430_NO_LOAD_SPEED
        self._servos.max_efforts[self._joint_index] = XM430_STALL_TORQUE * max(duty - max(back_emf, 0.0), 0.0)
        return self._setpoint

    def _sample_sensors(self) -> bytearray:
        load = self._sign * self._servos.effort[self._joint_index] / XM430_TORQUE_PER_LOAD if self["torque"] else 0
        self["load"] = round(min(max(load, -1000), 1000))
        self["velocity"] = round(self._sign * self._velocity / VELOCITY_UNIT)
        return self.memory

    def write(self, address: int, data: bytes) -> int:
        if address < self.protocol.eeprom_block.size and self["torque"]:
            return ACCESS_ERROR
        if self["watchdog"] < 0 and any(self._is_written(name, address, data) for name in ("goal", "duty_cap")):
            return DATA_RANGE_ERROR
        if self._is_written("goal", address, data):
            register = self.registers["goal"]
            goal_bytes = data[register.address - address :][: register.size].ljust(register.size, b"\0")
            if not self["lowest"] <= register.decode(goal_bytes) <= self["highest"]:
                return DATA_LIMIT_ERROR
        self._store_bytes(address, data, is_persistent=True)
        if self["error"] & XM430_SHUTDOWN_FLAGS:
            self["torque"] = 0
        return 0

    def get_status_byte(self, error: int = 0) -> int:
        return error | self.protocol.alert_mask * bool(self["error"])


class FeetechFirmware(Firmware):
    """An STS3215, whose registers configure the measured actuator model."""

    protocol = FeetechSts()
    max_temperature = 70

    def __init__(self, servo_id: int, joint: Joint, servos: Sts3215Group, joint_index: int, sign: int) -> None:
        self._actuator = actuator = servos.actuators[joint_index]
        actuator.max_torque = math.inf  # only the registers limit it
        self.factory_settings = {
            "firmware": 3 | 10 << 8,
            "model": 777,
            "reply_level": 1,
            "duty_limit": 1000,
            "duty_cap": 1000,
            "phase": 0x0C,
            "position_gain": POSITION_GAINS[servos.settings],
            "overload_threshold": 80,
            "lock": 1,
            "voltage": round(10 * actuator.supply_voltage),
            "temperature": 30,
            "max_acceleration": MAX_PROFILE if servos.settings == "lerobot" else 50,
            "acceleration_multiplier": 1,
        }
        if servos.settings == "lerobot" and joint.name == "gripper":
            self.factory_settings |= {"duty_limit": 500, "duty_cap": 500, "overload_threshold": 25}
        self._rng = random.Random(servo_id)
        self._spikes: dict[str, int] = {}  # readings that are wrong until the next step, by register
        self._velocities: list[float] = [0.0]  # [rad/s] of the last few steps, oldest first
        self._normal_load_time = 0.0  # [s] when the load was last below the overload threshold
        super().__init__(servo_id, joint, servos, joint_index, sign)

    def restart(self) -> None:
        super().restart()
        self._apply_profile()

    def _apply_profile(self) -> None:
        requested_acceleration, limit = self["acceleration_cap"], self["max_acceleration"]
        acceleration = (
            min(requested_acceleration, limit or requested_acceleration)
            if requested_acceleration
            else limit * self["acceleration_multiplier"]
        )
        self._actuator.max_acceleration = acceleration * ACCELERATION_UNIT or math.inf

    def _apply_protections(self, now: float) -> None:
        if 100 * abs(self._actuator.duty) <= self["overload_threshold"] or not self._normal_load_time:
            self._normal_load_time = now
        elif now - self._normal_load_time > OVERLOAD_TIME:
            self["error"] |= OVERLOAD_FLAG

    def _update_motor(self, goal: float, period: float) -> float:
        actuator = self._actuator
        actuator.position_gain = self["position_gain"]
        actuator.max_duty = min(self["duty_cap"], OVERLOAD_DUTY_CAP if self["error"] & OVERLOAD_FLAG else 1000) / 1000
        ticks_per_speed_unit = 1 if self["phase"] & FINE_SPEED else 50
        actuator.max_velocity = self["speed_cap"] * RADIANS_PER_TICK * ticks_per_speed_unit or math.inf
        self._velocities = [*self._velocities[-round(VELOCITY_DELAY / period) :], actuator.velocity]
        self._spikes = self._sample_spikes() if actuator.duty else {}
        return goal

    def _sample_spikes(self) -> dict[str, int]:
        spikes, rng = {}, self._rng
        if rng.random() < TEMPERATURE_SPIKE_RATE:
            excess = TEMPERATURE_SPIKE_MEDIAN * rng.lognormvariate(0, TEMPERATURE_SPIKE_SIGMA)
            spikes["temperature"] = min(self["temperature"] + round(excess), 150)
        if rng.random() < VOLTAGE_SPIKE_RATE:
            spikes["voltage"] = rng.randint(self["voltage"], MAX_VOLTAGE_READING)
        return spikes

    def _sample_sensors(self) -> bytearray:
        """The load register holds the duty cycle, with the sign bit set while it drives towards higher ticks."""
        self["load"] = round(-1000 * self._sign * self._actuator.duty)
        tick_rate = self._sign * self._velocities[0] / RADIANS_PER_TICK
        self["velocity"] = VELOCITY_RESOLUTION * round(tick_rate / VELOCITY_RESOLUTION)
        memory = self.memory.copy()
        for name, value in self._spikes.items():
            memory[self.registers[name].address] = value
        return memory

    def write(self, address: int, data: bytes) -> int:
        # Register 85 is only known to change while the EEPROM is unlocked and the torque is off.
        if self._is_written("max_acceleration", address, data) and (self["lock"] or self["torque"]):
            return 0
        self._store_bytes(address, data, is_persistent=not self["lock"])
        if self._is_written("acceleration_cap", address, data):
            self._apply_profile()
        if self._is_written("goal", address, data):
            self["torque"], self["error"] = 1, self["error"] & ~OVERLOAD_FLAG
        return 0

    def get_status_byte(self, error: int = 0) -> int:
        return self["error"]
