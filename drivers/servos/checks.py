"""The checks that servos must pass before they are enabled.

Connecting stops at the first failure, and `deploy doctor` lists all results.
"""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from drivers.servos.effort import EffortLimiter
from drivers.servos.options import parse_bus_options
from drivers.servos.protocol import RADIANS_PER_TICK, TICKS_PER_TURN, ServoProtocol
from drivers.servos.transport import BusServo, BusTransport
from hal.devices import CheckResult
from hal.errors import DeviceError
from hal.rig import HandPart, Part

ID_CHECK = "ids"  # The name of the check that each servo responds.
CALIBRATION_REMEDY = "run `deploy calibrate`"
TRAVEL_TOLERANCE = round(0.15 / RADIANS_PER_TICK)  # [ticks] by which a reading may exceed the calibrated travel
HEALTH_SAMPLE_COUNT = 5  # A single voltage or temperature reading may be an outlier.


def run_servo_checks(
    transport: BusTransport, part: Part, servos: Sequence[BusServo], other_servos: Sequence[BusServo] = ()
) -> Iterator[CheckResult]:
    """Yield the result of each check of the `servos` of `part`. `other_servos` share the bus, and reduce its rate."""
    presence_results = list(check_presence(transport, servos))
    yield from presence_results
    if not any(result.remedy for result in presence_results):
        yield from _check_state(transport, servos, part)
        yield from _check_dynamics(transport.protocol, servos, part)
        yield _check_bus_rate(transport, [*servos, *other_servos], parse_bus_options(part).rate)


def raise_first_failure(results: Iterable[CheckResult]) -> None:
    """Raise `DeviceError` for the first failed check in `results`, without evaluating later ones."""
    for result in results:
        if result.remedy:
            raise DeviceError(result.detail, remedy=result.remedy)


def get_present_position(servo: BusServo) -> int:
    """Return the position [ticks], without the whole turns that an unpowered servo discards when it is enabled."""
    return servo["position"] if servo["torque"] else servo["position"] % TICKS_PER_TURN


def create_limiters(protocol: ServoProtocol, servos: Sequence[BusServo], part: Part) -> list[EffortLimiter]:
    """Return the effort limiter of each servo. `run_servo_checks` must have measured their supply voltage."""
    is_gripper = isinstance(part, HandPart)
    return [EffortLimiter(protocol, servo, joint, is_gripper=is_gripper) for servo, joint in zip(servos, part.joints)]


def _create_result(check: str, failures: list[str], success_detail: str, remedy: str) -> CheckResult:
    return CheckResult(check, "; ".join(failures), remedy) if failures else CheckResult(check, success_detail)


def check_presence(transport: BusTransport, servos: Sequence[BusServo]) -> Iterator[CheckResult]:
    """Read each servo's control table, and yield whether all respond and are supported. All other checks need this."""
    protocol, path = transport.protocol, transport.port.path
    unresponsive_servos = [
        servo
        for servo in servos
        if transport.read_block([servo], protocol.eeprom_block, max_attempts=3)
        or transport.read_block([servo], protocol.verification_block)
    ]
    yield _create_result(
        ID_CHECK,
        [f"no response from {', '.join(map(str, unresponsive_servos))} on {path}"] if unresponsive_servos else [],
        f"{protocol.name} {', '.join(str(servo.id) for servo in servos)} on {path}",
        f"check power and cables, and that each has its id and {transport.baud} baud (`deploy calibrate --set-ids`)",
    )
    if not unresponsive_servos:
        models = protocol.models
        yield _create_result(
            "models",
            [f"{servo} is model {servo['model']}" for servo in servos if servo["model"] not in models],
            ", ".join(dict.fromkeys(models[servo["model"]].name for servo in servos if servo["model"] in models)),
            f"this driver supports {', '.join(model.name for model in models.values())}",
        )


def _measure_health(transport: BusTransport, servos: Sequence[BusServo]) -> float:
    """Set each servo's `supply_voltage`, and return the highest temperature [deg C]."""
    voltages, temperatures = [], []
    for _ in range(HEALTH_SAMPLE_COUNT):
        transport.read_block(servos, transport.protocol.health_block, max_attempts=1)
        voltages.append([servo["voltage"] for servo in servos])
        temperatures.append([servo["temperature"] for servo in servos])
    for servo, samples in zip(servos, zip(*voltages)):
        servo.supply_voltage = max(statistics.median(samples), 1) / 10
    return max(map(statistics.median, zip(*temperatures)))


def _check_state(transport: BusTransport, servos: Sequence[BusServo], part: Part) -> Iterator[CheckResult]:
    """Yield the results for the servos' error flags, operating modes and calibration."""
    protocol = transport.protocol
    max_temperature = _measure_health(transport, servos)
    yield _create_result(
        "health",
        [f"{servo} reports {flags}" for servo in servos if (flags := protocol.format_error_flags(servo))],
        f"{min(servo.supply_voltage for servo in servos):g} V, at most {max_temperature:g} deg C",
        "support the arm, remove the cause, then switch the servos' power off and on",
    )
    mode_problems = [
        f"{servo} has {name} {servo[name]}, not {expected}"
        for servo in servos
        for name, expected in protocol.get_position_mode_settings(servo).items()
        if servo[name] != expected
    ]
    mode_problems += [f"{servo} is in multi-turn mode" for servo in servos if servo["lowest"] == servo["highest"]]
    yield _create_result("modes", mode_problems, "single-turn position control", CALIBRATION_REMEDY)
    mismatches = list(_find_calibration_mismatches(servos, part))
    yield _create_result("calibration", mismatches, "it matches the servos", CALIBRATION_REMEDY)


def _find_calibration_mismatches(servos: Sequence[BusServo], part: Part) -> Iterator[str]:
    if uncalibrated_joints := [servo.joint_name for servo in servos if servo.joint_name not in part.calibration]:
        yield f"there is no calibration for {', '.join(uncalibrated_joints)}"
        return
    for servo in servos:
        encoder = part.calibration[servo.joint_name]
        expected = {"id": encoder.id, "offset": encoder.offset, "lowest": encoder.lowest, "highest": encoder.highest}
        position = get_present_position(servo)
        if name := next((name for name, value in expected.items() if servo[name] != value), None):
            yield f"{servo} has {name} {servo[name]}, not {expected[name]}, as if calibrated for another robot"
        elif not encoder.lowest - TRAVEL_TOLERANCE <= position <= encoder.highest + TRAVEL_TOLERANCE:
            yield f"{servo} reads {position}, outside its calibrated travel of {encoder.lowest} to {encoder.highest}"


def _check_dynamics(protocol: ServoProtocol, servos: Sequence[BusServo], part: Part) -> Iterator[CheckResult]:
    """Yield whether the servos can meet the rig's efforts, speeds and lag, at their present supply voltage and gain."""
    failures, lags = [], {}
    for servo, joint, limiter in zip(servos, part.joints, create_limiters(protocol, servos, part)):
        condition = f"that {servo} reaches on {servo.supply_voltage:g} V"
        if joint.max_effort > (max_torque := protocol.max_binding_duty * limiter.stall_torque):
            failures.append(f"max_effort {joint.max_effort:g} is above the {max_torque:.2f} N m {condition}")
        if joint.max_velocity > (max_speed := limiter.no_load_speed):
            failures.append(f"max_velocity {joint.max_velocity:g} is above the {max_speed:.2f} rad/s {condition}")
        if gain := protocol.get_duty_per_error(servo):
            lags[servo] = 1 / (gain * max_speed)
    yield _create_result("effort caps", failures, "each is below the stall torque", "lower that limit in the rig file")
    if lags:
        slowest_servo = max(lags, key=lags.__getitem__)
        position_gain = slowest_servo["position_gain"]
        detail = f"{slowest_servo} has P = {position_gain}, and so lags by {lags[slowest_servo] * 1e3:.0f} ms"
        remedy = f"set `lag` to at least {0.7 * lags[slowest_servo]:.3f} in the rig file, and check `sag`"
        yield CheckResult("tracking", detail, remedy if lags[slowest_servo] > 2 * part.lag + part.delay else "")
    if changes := [(servo, *setting) for servo in servos for setting in protocol.get_profile_settings(servo).items()]:
        servo, name, value = changes[0]
        yield CheckResult("motion profile", f"enabling raises {name} from {servo[name]} to {value}, as LeRobot does")


def _check_bus_rate(transport: BusTransport, servos: Sequence[BusServo], min_rate: float) -> CheckResult:
    """Return whether all `servos` can be read at `min_rate` [Hz]."""
    rate = 1 / transport.measure_cycle_time(servos)
    timer_path = Path("/sys/bus/usb-serial/devices") / Path(transport.port.path).resolve().name / "latency_timer"
    detail = f"{len(servos)} servos can be read at {rate:.0f} Hz"
    if timer_path.exists():
        detail += f", with a USB latency timer of {timer_path.read_text().strip()} ms"
    if rate >= min_rate:
        return CheckResult("bus rate", detail)
    remedy = f"set the USB latency timer to 1 ms by a udev rule ({timer_path}), or raise the baud rate"
    return CheckResult("bus rate", f"{detail}, and `rate` requires {min_rate:g} Hz", remedy)
