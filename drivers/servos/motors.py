"""The `Motors` implementation for one part of a rig whose joints are bus servos."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import ClassVar

from drivers.connection_pool import ConnectionPool
from drivers.servos.bus import ServoBus, ServoGroup
from drivers.servos.checks import create_limiters, get_present_position, raise_first_failure, run_servo_checks
from drivers.servos.dynamixel import DynamixelX
from drivers.servos.effort import SPEED_CAP_FACTOR, EffortEstimator
from drivers.servos.feetech import FeetechSts
from drivers.servos.median_filter import MedianFilter
from drivers.servos.options import BusOptions, parse_bus_options
from drivers.servos.protocol import RADIANS_PER_TICK, TICKS_PER_TURN, ServoProtocol
from drivers.servos.registers import create_column_reader
from drivers.servos.transport import BusServo, BusTransport
from hal.clock import Clock
from hal.devices import CheckResult
from hal.errors import BadInput, DeviceError
from hal.rig import HeadPart, Part
from hal.values import JointState, Vector

# [rad] by which a joint may be outside its servo's limits when it is enabled. A limit may coincide with the mechanical
# stop, into which the weight of the resting arm presses the joint.
MAX_ENABLE_STEP = 0.05
MIN_HEAD_PERIOD = 0.0035  # [s], so that a head on a separate bus does not add a cycle to every tick of a fast arm
TEMPERATURE_WINDOW = 15  # The length of the median filter. An STS3215's temperature readings spike under load.
COLUMN_NAMES = ("position", "velocity", "load", "torque", "temperature", "duty_cap")  # The registers of each tick.
_bus_pool: ConnectionPool[ServoBus] = ConnectionPool()


class BusMotors:
    """Position-controlled bus servos. Parts with the same `port` share one `ServoBus`."""

    protocol: ClassVar[ServoProtocol]
    never_waits = True

    def __init__(self, part: Part, clock: Clock) -> None:
        """Connect and check the servos of `part`, without writing to them."""
        options = parse_bus_options(part)
        self._part = part
        self._clock = clock
        self._servos = servos = self.create_servos(part)
        self._group = ServoGroup(servos, MIN_HEAD_PERIOD if isinstance(part, HeadPart) else 0.0)
        self._bus = bus = _bus_pool.acquire(
            Path(options.port).resolve(), self, lambda: ServoBus(self.protocol, options.port, options.baud)
        )
        try:
            other_servos = [servo for group in bus.groups for servo in group.servos]
            self._check_bus_compatibility(options, other_servos)
            raise_first_failure(run_servo_checks(bus, part, servos, other_servos))
        except BaseException:
            _bus_pool.release(self)
            raise
        bus.groups.append(self._group)
        encoders = [part.calibration[name] for name in part.names]
        self._conversions = [  # The zero [ticks], the scale [rad/tick] and the limits [ticks] of each encoder.
            (float(encoder.zero), encoder.sign * RADIANS_PER_TICK, encoder.lowest, encoder.highest)
            for encoder in encoders
        ]
        self._read_columns = create_column_reader(servos, *COLUMN_NAMES)
        self._columns_update_count = -1  # The bus's `update_count` when `_columns` was read.
        self._checked_health: object = None  # The inputs of the last health check, which repeats when they change.
        self._limiters = create_limiters(self.protocol, servos, part)
        self._effort_estimator = EffortEstimator(self._limiters, [encoder.sign for encoder in encoders])
        self._limit_settings = {
            servo: self.protocol.get_limit_settings(servo, SPEED_CAP_FACTOR * joint.max_velocity)
            for servo, joint in zip(servos, part.joints)
        }
        self._temperature_filter = MedianFilter(TEMPERATURE_WINDOW)
        for _ in range(TEMPERATURE_WINDOW // 2):
            bus.read_block(servos, self.protocol.motion_block, max_attempts=1)
            self._state = self._decode_state(min(servo.sample_time for servo in servos))
        goals = [servo["goal"] if servo["torque"] == 1 else get_present_position(servo) for servo in servos]
        is_powered = any(servo["torque"] == 1 for servo in servos)
        self._held_position: Vector | None = self._convert_to_radians(goals) if is_powered else None

    @classmethod
    def create_servos(cls, part: Part) -> list[BusServo]:
        """Return an empty control table for each joint of `part`."""
        ids = parse_bus_options(part).ids
        return [BusServo(cls.protocol, ids[name], name) for name in part.names]

    @classmethod
    def open_transport(cls, part: Part) -> closing[BusTransport]:
        """Return a context manager with exclusive register-level access to the port of `part`."""
        options = parse_bus_options(part)
        return closing(BusTransport(cls.protocol, options.port, options.baud))

    @classmethod
    def examine(cls, part: Part, _clock: Clock) -> Iterator[CheckResult]:
        """Yield the results of all connection checks, for `deploy doctor`."""
        with cls.open_transport(part) as transport:
            yield from run_servo_checks(transport, part, cls.create_servos(part))

    def _check_bus_compatibility(self, options: BusOptions, other_servos: list[BusServo]) -> None:
        bus = self._bus
        if bus.protocol is not self.protocol or bus.baud != options.baud:
            raise BadInput(
                f"all servos on {options.port} must have the same protocol and baud rate, but the rig has "
                f"{bus.protocol.name} at {bus.baud} and {self.protocol.name} at {options.baud}"
            )
        if duplicate_ids := {servo.id for servo in other_servos} & set(options.ids.values()):
            raise BadInput(f"id {min(duplicate_ids)} is assigned to two joints on {options.port}")

    def _convert_to_radians(self, positions: Sequence[int]) -> list[float]:
        return [scale * (ticks - zero) for (zero, scale, _, _), ticks in zip(self._conversions, positions)]

    def _convert_to_ticks(self, position: Vector) -> list[int]:
        """Return `position` [rad] in ticks, clipped to the servos' limits. A servo ignores a goal outside them."""
        return [
            lowest if (ticks := round(zero + angle / scale)) < lowest else highest if ticks > highest else ticks
            for (zero, scale, lowest, highest), angle in zip(self._conversions, position)
        ]

    def _get_columns(self) -> list[Sequence[int]]:
        """Return each servo's value of each register in `COLUMN_NAMES`."""
        if self._columns_update_count != self._bus.update_count:
            self._columns, self._columns_update_count = self._read_columns(), self._bus.update_count
        return self._columns

    def read(self) -> JointState:
        """Poll the bus and return the latest sample, which has the timestamp of its oldest servo reading."""
        bus, group, servos = self._bus, self._group, self._servos
        bus.poll_bus()
        if (health := (bus.health_update_count, group.pending_writes)) != self._checked_health:
            self._checked_health = health
            for servo in servos:
                self._check_health(servo)
        if bus.has_missed_reply:
            for servo in servos:
                if servo.consecutive_misses > 1 and self._clock.now() - servo.sample_time > 0.75 * self._part.max_age:
                    raise DeviceError(f"{servo} does not respond on {bus.port.path}")
        if group.error:
            raise group.error
        if (sample_time := min([servo.sample_time for servo in servos])) != self._state.time:
            self._state = self._decode_state(sample_time)
        return self._state

    def _decode_state(self, sample_time: float) -> JointState:
        positions, velocities, loads, torques, temperatures, _ = self._get_columns()
        if 0 in torques:
            positions = [get_present_position(servo) for servo in self._servos]
        return JointState(
            sample_time,
            self._convert_to_radians(positions),
            self._effort_estimator.compute_efforts(loads, velocities, torques),
            self._temperature_filter.add_sample(max(temperatures)),
        )

    def _check_health(self, servo: BusServo) -> None:
        """Latch the first error of the part's servos until `enable`, since `servo` may clear its own."""
        group, protocol = self._group, self.protocol
        if group.error:
            return
        if servo["error"]:
            group.error = DeviceError(f"{servo} reports {protocol.format_error_flags(servo)}")
        elif group.is_enabled and not group.pending_writes:
            # After a reset, the next goal enables a Feetech servo again, but does not restore its caps.
            acceleration_cap = self._limit_settings[servo]["acceleration_cap"]
            if not servo["torque"] or servo["speed_cap"] == 0 or servo["acceleration_cap"] != acceleration_cap:
                group.error = DeviceError(f"{servo} has lost its torque or its caps, as after a supply brownout")
            elif protocol.watchdog_settings and servo["watchdog"] < 0:
                group.error = DeviceError(f"{servo} stopped because its bus watchdog expired")

    def held(self) -> Vector | None:
        return self._held_position

    def enable(self, position: Vector) -> None:
        """Queue the writes that enable the servos at `position` [rad]. Raise `DeviceError` if a joint would jump."""
        protocol, goals = self.protocol, self._convert_to_ticks(position)
        for servo, requested_position, clipped_position in zip(self._servos, position, self._convert_to_radians(goals)):
            if abs(clipped_position - requested_position) > MAX_ENABLE_STEP:
                raise DeviceError(
                    f"{servo} is at {requested_position:.2f} rad, "
                    f"beyond its position limit of {clipped_position:.2f}, and would jump",
                    remedy="move it into its range by hand",
                )
            # Enabling the torque reduces the raw encoder count modulo one turn, and the offset is added afterwards.
            raw_position = get_present_position(servo) - protocol.offset_sign * servo["offset"]
            if not (protocol.wraps_offset or servo["torque"] or 0 <= raw_position < TICKS_PER_TURN):
                raise DeviceError(
                    f"{servo} is past its encoder wraparound (raw position {raw_position}) and could move a whole turn",
                    remedy="move it into its range by hand, or remount its horn and calibrate again",
                )
        self._held_position = position
        group = self._group
        group.is_enabled, group.goals, group.error = True, (), None
        group.pending_writes = self._generate_enable_writes(goals)

    def _generate_enable_writes(self, goals: list[int]) -> Iterator[list[bytes]]:
        """Yield the writes of the caps, then of `goals` [ticks], then of the torque enable.

        The caps come first because a goal alone enables a Feetech servo. The torque comes last because a servo would
        otherwise move to its previous goal.
        """
        protocol, servos, write_and_verify = self.protocol, self._servos, self._bus.write_and_verify
        if profiles := {servo: settings for servo in servos if (settings := protocol.get_profile_settings(servo))}:
            yield from write_and_verify(dict.fromkeys(profiles, protocol.unlock_settings))
            yield from write_and_verify(profiles)
        yield from write_and_verify(
            {
                servo: self._limit_settings[servo] | {"duty_cap": limiter.stall_duty_cap}
                for servo, limiter in zip(servos, self._limiters)
            }
        )
        yield from write_and_verify({servo: {"goal": goal} for servo, goal in zip(servos, goals)})
        yield from write_and_verify({servo: {"torque": 1} | protocol.watchdog_settings for servo in servos})

    def write(self, position: Vector) -> None:
        """Queue the goal `position` [rad] with any changed duty caps, and start a bus cycle if one is due."""
        if not self._group.is_enabled:
            raise DeviceError("the motors are not enabled")
        self._held_position = position
        positions, velocities, _, _, _, previous_caps = self._get_columns()
        goals, duty_caps = self._convert_to_ticks(position), {}
        for servo, limiter, goal, ticks, velocity, previous_cap in zip(
            self._servos, self._limiters, goals, positions, velocities, previous_caps
        ):
            if (duty_cap := limiter.get_duty_cap(goal - ticks, velocity)) != previous_cap:
                duty_caps[servo.id] = duty_cap
        self._group.goals, self._group.duty_caps = goals, duty_caps
        self._bus.poll_bus(after_write=True)

    def release(self) -> None:
        """Queue the writes that disable the torque."""
        self._held_position = None
        self._group.is_enabled = False
        self._group.pending_writes = self._generate_release_writes()

    def _generate_release_writes(self) -> Iterator[list[bytes]]:
        """Yield the writes that disable the torque and then restore the power-on caps.

        LeRobot does not write the caps, so it would otherwise run the arm with reduced speed and torque.
        """
        servos, write_and_verify = self._servos, self._bus.write_and_verify
        yield from write_and_verify({servo: {"torque": 0} | self._watchdog_off_settings for servo in servos})
        yield from write_and_verify({servo: {"duty_cap": servo["duty_limit"], "speed_cap": 0} for servo in servos})

    @property
    def _watchdog_off_settings(self) -> dict[str, int]:
        return dict.fromkeys(self.protocol.watchdog_settings, 0)

    def flush_writes(self) -> None:
        """Block until the last `enable`, `write` or `release` has been sent and the servos have replied."""
        self._bus.flush_writes(self._group)

    @property
    def lost_reply_count(self) -> int:
        """The number of replies that were missing, corrupt or late."""
        return sum(servo.lost_reply_count for servo in self._servos)

    def close(self) -> None:
        """Disconnect, and leave enabled servos holding their goal. Raise `DeviceError` if their state is unverified."""
        group, bus = self._group, self._bus
        if group not in bus.groups:
            return
        try:
            self.flush_writes()
            if group.is_enabled:  # An expired watchdog would make the servo reject the next program's goals.
                group.pending_writes = bus.write_and_verify(
                    {
                        servo: self._watchdog_off_settings | {"duty_cap": limiter.stall_duty_cap}
                        for servo, limiter in zip(self._servos, self._limiters)
                    }
                )
                self.flush_writes()
            if unresponsive_servos := bus.read_block(self._servos, self.protocol.health_block):
                raise DeviceError(f"no response from {', '.join(map(str, unresponsive_servos))} on {bus.port.path}")
            if self._held_position is None and (powered_servos := [servo for servo in self._servos if servo["torque"]]):
                raise DeviceError(f"{powered_servos[0]} did not disable its torque")
        finally:
            bus.groups.remove(group)
            _bus_pool.release(self)


class Dynamixel(BusMotors):
    """The driver for Dynamixel X series servos on Protocol 2.0."""

    protocol = DynamixelX()


class Feetech(BusMotors):
    """The driver for Feetech STS3215 servos."""

    protocol = FeetechSts()
