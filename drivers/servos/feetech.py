"""Feetech's serial protocol and the STS series' memory table."""

import math
import struct
from typing import ClassVar

from drivers.servos.protocol import BROADCAST_ID, MAX_SPEED_CAP, RADIANS_PER_TICK, Packet, ServoModel, ServoProtocol
from drivers.servos.registers import ControlTable, Register, RegisterBlock

DUTY_PER_ERROR = 0.166  # [1/rad] per unit of `position_gain`
FASTEST_PROFILE = 254  # LeRobot also writes this value to registers 41 and 85 on every connection.
# The 12 V variant reports the same model number, so only the supply voltage distinguishes it from the 7.4 V one.
STS3215_12V = ServoModel("STS3215", 0.740, 0.480)
MIN_12V_SUPPLY = 9.0  # [V]
FINE_SPEED, MULTI_TURN_READINGS = 0x04, 0x10  # Bits of the `phase` register.


def compute_checksum(data: bytes) -> int:
    """Return the inverted low byte of the sum of `data`."""
    return ~sum(data) & 0xFF


class FeetechSts(ServoProtocol):
    """The Feetech STS series."""

    name = "Feetech"
    registers: ClassVar = {
        "firmware": Register(0, 2),
        "model": Register(3, 2),
        "id": Register(5, 1),
        "baud": Register(6, 1),
        "reply_level": Register(8, 1),
        "lowest": Register(9, 2),
        "highest": Register(11, 2),
        "duty_limit": Register(16, 2),
        "phase": Register(18, 1),
        "position_gain": Register(21, 1),
        "offset": Register(31, 2, sign_bit=11),
        "mode": Register(33, 1),
        "overload_threshold": Register(36, 1),
        "torque": Register(40, 1),
        "acceleration_cap": Register(41, 1),
        "goal": Register(42, 2, sign_bit=15),
        "speed_cap": Register(46, 2, sign_bit=15),
        "duty_cap": Register(48, 2),
        "lock": Register(55, 1),
        "position": Register(56, 2, sign_bit=15),
        "velocity": Register(58, 2, sign_bit=15),
        "load": Register(60, 2, sign_bit=10),
        "voltage": Register(62, 1),
        "temperature": Register(63, 1),
        "error": Register(65, 1),
        "max_acceleration": Register(85, 1),
        "acceleration_multiplier": Register(86, 1),
    }
    # Measured values. The torque is the motor's at the output shaft, of which gear friction absorbs about a third.
    models: ClassVar = {777: ServoModel("STS3215", 0.608, 0.932)}
    baud_codes: ClassVar = {1_000_000: 0, 500_000: 1, 250_000: 2, 115_200: 4}
    motion_block = RegisterBlock(56, 8)
    health_block = RegisterBlock(40, 26)
    verification_block = RegisterBlock(40, 47)
    eeprom_block = RegisterBlock(0, 40)
    error_flags: ClassVar = {0x01: "voltage", 0x02: "encoder", 0x04: "overheating", 0x08: "current", 0x20: "overload"}
    alert_mask = 0xFF
    header = b"\xff\xff"
    frame_prefix = struct.Struct("3xB")
    address_size = 1
    reply_overhead = 6
    offset_sign = -1
    max_offset = 2047
    wraps_offset = True
    velocity_unit = RADIANS_PER_TICK
    full_duty = 1000
    max_binding_duty = 0.8
    load_sign = -1
    unlock_settings: ClassVar = {"lock": 0}
    lock_settings: ClassVar = {"lock": 1}

    def encode_packet(self, packet: Packet, *, reply: bool = False) -> bytes:
        body = bytes([packet.id, len(packet.data) + 2, packet.code]) + packet.data
        return self.header + body + bytes([compute_checksum(body)])

    def _decode_frame(self, frame: bytes, is_reply: bool) -> Packet | None:
        # Some adapters echo requests. This driver's requests all have the broadcast id, which no reply has.
        if len(frame) < 6 or frame[2] > BROADCAST_ID - is_reply or compute_checksum(frame[2:-1]) != frame[-1]:
            return None
        return Packet(frame[2], frame[4], frame[5:-1])

    def get_limit_settings(self, table: ControlTable, max_speed: float) -> dict[str, int]:
        speed_cap = max_speed / RADIANS_PER_TICK / (1 if table["phase"] & FINE_SPEED else 50)
        return self.lock_settings | {
            "acceleration_cap": FASTEST_PROFILE,
            "speed_cap": min(math.ceil(speed_cap), MAX_SPEED_CAP),
        }

    def get_model(self, table: ControlTable, supply_voltage: float) -> ServoModel:
        return STS3215_12V if supply_voltage > MIN_12V_SUPPLY else super().get_model(table, supply_voltage)

    def get_profile_settings(self, table: ControlTable) -> dict[str, int]:
        return {"max_acceleration": FASTEST_PROFILE} if 0 < table["max_acceleration"] < FASTEST_PROFILE else {}

    def get_duty_per_error(self, table: ControlTable) -> float:
        return DUTY_PER_ERROR * max(table["position_gain"], 1)

    def get_continuous_duty(self, table: ControlTable) -> float:
        return max(table["overload_threshold"] - 2, 0) / 100

    def get_position_mode_settings(self, table: ControlTable) -> dict[str, int]:
        return {"mode": 0, "phase": table["phase"] & ~MULTI_TURN_READINGS}
