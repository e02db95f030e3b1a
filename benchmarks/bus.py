"""A cycle of seven servos (write the goals, read position and load) beside the vendors' SDKs and rustypot."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dynamixel_sdk
import scservo_sdk
from msgspec.structs import replace

from benchmarks.support import cycle_timing
from benchmarks.support.cycle_timing import Cycle, time_cycles
from benchmarks.support.results import make_row
from drivers.emulators.control import start_emulators
from drivers.servos.motors import BusMotors, Dynamixel, Feetech
from hal.clock import RealClock
from hal.errors import DeviceError
from hal.rig import Part, load_rig

ROUND_COUNT, CYCLE_COUNT, SILENT_CYCLE_COUNT = 5, 200, 20


def _get_center_goals(part: Part) -> dict[int, int]:
    return {encoder.id: (encoder.lowest + encoder.highest) // 2 for encoder in part.calibration.values()}


@contextmanager
def _open_own_driver(driver: type[BusMotors], part: Part) -> Iterator[Cycle]:
    def run_cycle() -> None:
        motors.write(goal)
        motors.flush_writes()
        with suppress(DeviceError):
            motors.read()

    motors, goal = driver(part, RealClock()), [(joint.lower + joint.upper) / 2 for joint in part.joints]
    motors.enable(motors.read().position)
    motors.flush_writes()
    yield run_cycle
    with suppress(DeviceError):  # it reports the silent servo
        motors.close()


@contextmanager
def _open_vendor_sdk(driver: type[BusMotors], part: Part) -> Iterator[Cycle]:
    sdk, registers = dynamixel_sdk if driver is Dynamixel else scservo_sdk, driver.protocol.registers
    address_ranges = {name: (register.address, register.size) for name, register in registers.items()}
    port = sdk.PortHandler(part.options["port"])
    port.setBaudRate(1_000_000)
    handler = (port, sdk.PacketHandler(2.0)) if driver is Dynamixel else (sdk.sms_sts(port),)
    reader, writer = (
        sdk.GroupSyncRead(*handler, *driver.protocol.motion_block),
        sdk.GroupSyncWrite(*handler, *address_ranges["goal"]),
    )
    goals = {servo_id: list(registers["goal"].encode(goal)) for servo_id, goal in _get_center_goals(part).items()}
    for servo_id, goal in goals.items():
        reader.addParam(servo_id)
        writer.addParam(servo_id, goal)

    def run_cycle() -> object:
        for servo_id, goal in goals.items():
            writer.changeParam(servo_id, goal)
        writer.txPacket()
        reader.txRxPacket()
        responding_ids = [servo_id for servo_id in goals if reader.data_dict[servo_id]]
        return [reader.getData(n, *address_ranges[name]) for n in responding_ids for name in ("position", "load")]

    yield run_cycle
    port.closePort()


def _time_rustypot(driver: type[BusMotors], part: Part) -> tuple[float, ...]:
    controller, goals = "Xl330PyController" if driver is Dynamixel else "Sts3215PyController", _get_center_goals(part)
    arguments = [
        CYCLE_COUNT,
        controller,
        part.options["port"],
        [*goals],
        [*goals.values()],
        driver.protocol.motion_block,
    ]
    times = subprocess.check_output(
        [cycle_timing.OLDER_PYTHON, "-I", cycle_timing.__file__], input=json.dumps(arguments), text=True
    )
    return tuple(map(float, times.split()))


def measure_rows(_seconds: float) -> list[dict[str, Any]]:
    return [*_compare_drivers(Dynamixel, "dynamixel-sdk"), *_compare_drivers(Feetech, "ftservo-python-sdk")]


def _compare_drivers(driver: type[BusMotors], sdk: str) -> list[dict[str, Any]]:
    rig, protocol_name = load_rig("iiwa"), driver.protocol.name
    options = {"port": "bus", "ids": {name: servo_id for servo_id, name in enumerate(rig.arm.names, 1)}}
    arm = replace(rig.arm, driver=f"{driver.__module__}:{driver.__name__}", options=options, max_age=1.0)
    arm = replace(
        arm, lag=0.06, joints=tuple(replace(joint, max_effort=1.0) for joint in arm.joints)
    )  # within a servo's range
    bridged_devices = {name: replace(rig.devices[name], driver=rig.arm.driver) for name in ("hand", "head", "tactile")}
    implementations = {"ours": _open_own_driver, sdk: _open_vendor_sdk}
    times: dict[str, list[tuple[float, ...]]] = {name: [] for name in (*implementations, "rustypot")}
    with start_emulators(replace(rig, arm=arm, cameras=None, **bridged_devices)) as emulators:
        for _ in range(ROUND_COUNT):
            for name, open_implementation in implementations.items():
                with open_implementation(driver, emulators.rig.arm) as run_cycle:
                    times[name].append(time_cycles(run_cycle, CYCLE_COUNT))
            times["rustypot"].append(_time_rustypot(driver, emulators.rig.arm))
        with _open_own_driver(driver, emulators.rig.arm) as run_cycle:
            emulators.inject("servo-silent")
            silent_duration = time_cycles(run_cycle, SILENT_CYCLE_COUNT)[0]
        with _open_vendor_sdk(driver, emulators.rig.arm) as run_cycle:
            sdk_silent_duration = time_cycles(run_cycle, SILENT_CYCLE_COUNT)[0]
    durations, cpu_times = (
        {name: statistics.median(t[column] for t in rounds) for name, rounds in times.items()} for column in (0, 1)
    )
    return [
        make_row(f"{protocol_name}: processor time of a cycle", "us", cpu_times["ours"], cpu_times[sdk], sdk, 5),
        make_row(
            f"{protocol_name}: processor time of a cycle",
            "us",
            cpu_times["ours"],
            cpu_times["rustypot"],
            "rustypot",
            1 / 1.3,
        ),
        make_row(f"{protocol_name}: length of a cycle", "us", durations["ours"], durations[sdk], sdk, 1),
        make_row(f"{protocol_name}: length of a cycle", "us", durations["ours"], durations["rustypot"], "rustypot"),
        make_row(f"{protocol_name}: a cycle with a silent servo", "us", silent_duration, sdk_silent_duration, sdk, 2),
        make_row(
            f"{protocol_name}: a cycle with a silent servo",
            "us",
            silent_duration,
            2 * durations["ours"],
            "two cycles",
            1,
        ),
    ]
