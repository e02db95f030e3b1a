"""Dynamixel Protocol 2.0 and the X series' control table."""

import math
import struct
from functools import reduce
from typing import ClassVar

from drivers.servos.protocol import BROADCAST_ID, MAX_SPEED_CAP, Packet, ServoModel, ServoProtocol
from drivers.servos.registers import ControlTable, Register, RegisterBlock

HEADER = b"\xff\xff\xfd\x00"
REBOOT, STATUS, FAST_SYNC_READ = 0x08, 0x55, 0x8A  # Instruction codes.
FULL_PWM = 885
RPM = math.tau / 60  # [rad/s]
VELOCITY_UNIT = 0.229 * RPM  # [rad/s]
WATCHDOG_UNIT = 0.02  # [s]
_CRC_TABLE = [
    reduce(lambda crc, _: (crc << 1 ^ 0x8005 * (crc >> 15)) & 0xFFFF, range(8), byte << 8) for byte in range(256)
]
# Keeping the CRC's two bytes apart avoids shifts, masks and the allocation of large integers.
_CRC_HIGH_BYTES, _CRC_LOW_BYTES = zip(*(divmod(crc, 256) for crc in _CRC_TABLE))
_pack_id_and_length = struct.Struct("<BH").pack


def compute_crc16(data: bytes, initial_crc: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """Return the low and the high byte of the CRC-16 (polynomial 0x8005) of `data`, continued from `initial_crc`."""
    low, high = initial_crc
    high_bytes, low_bytes = _CRC_HIGH_BYTES, _CRC_LOW_BYTES
    for byte in data:
        index = high ^ byte
        high = low ^ high_bytes[index]
        low = low_bytes[index]
    return low, high


_HEADER_CRC = compute_crc16(HEADER)


class DynamixelX(ServoProtocol):
    """The Dynamixel X series on Protocol 2.0."""

    name = "Dynamixel"
    registers: ClassVar = {
        "model": Register(0, 2),
        "firmware": Register(6, 1),
        "id": Register(7, 1),
        "baud": Register(8, 1),
        "return_delay": Register(9, 1),
        "drive_mode": Register(10, 1),
        "mode": Register(11, 1),
        "offset": Register(20, 4, signed=True),
        "duty_limit": Register(36, 2),
        "highest": Register(48, 4),
        "lowest": Register(52, 4),
        "torque": Register(64, 1),
        "reply_level": Register(68, 1),
        "error": Register(70, 1),
        "watchdog": Register(98, 1, signed=True),
        "duty_cap": Register(100, 2, signed=True),
        "acceleration_cap": Register(108, 4),
        "speed_cap": Register(112, 4),
        "goal": Register(116, 4, signed=True),
        "load": Register(126, 2, signed=True),
        "velocity": Register(128, 4, signed=True),
        "position": Register(132, 4, signed=True),
        "voltage": Register(144, 2),
        "temperature": Register(146, 1),
    }
    # Derived from the datasheets' stall torque, no-load speed and stall current. One unit of current is 1 or 2.69 mA.
    models: ClassVar = {
        1020: ServoModel("XM430-W350", 4.1 / 12, 46 * RPM / 12, 4.1 / 2.3 * 2.69e-3),
        1030: ServoModel("XM430-W210", 3.0 / 12, 77 * RPM / 12, 3.0 / 2.3 * 2.69e-3),
        1060: ServoModel("XL430-W250", 1.5 / 12, 61 * RPM / 12),
        1070: ServoModel("XC430-W150", 1.6 / 12, 106 * RPM / 12),
        1110: ServoModel("XH540-W150", 7.1 / 12, 70 * RPM / 12, 7.1 / 4.9 * 2.69e-3),
        1120: ServoModel("XM540-W270", 10.6 / 12, 30 * RPM / 12, 10.6 / 4.4 * 2.69e-3),
        1190: ServoModel("XL330-M077", 0.215 / 5, 383 * RPM / 5, 0.215 / 1.47 * 1e-3),
        1200: ServoModel("XL330-M288", 0.52 / 5, 103 * RPM / 5, 0.52 / 1.47 * 1e-3),
        1210: ServoModel("XC330-T181", 0.76 / 11.1, 104 * RPM / 11.1, 0.76 / 0.8 * 1e-3),
        1220: ServoModel("XC330-T288", 0.92 / 11.1, 65 * RPM / 11.1, 0.92 / 0.8 * 1e-3),
    }
    baud_codes: ClassVar = {1_000_000: 3, 57_600: 1, 115_200: 2, 2_000_000: 4, 3_000_000: 5, 4_000_000: 6}
    motion_block = RegisterBlock(126, 10)
    health_block = RegisterBlock(64, 83)
    verification_block = health_block
    eeprom_block = RegisterBlock(0, 64)
    error_flags: ClassVar = {
        0x01: "voltage",
        0x04: "overheating",
        0x08: "encoder",
        0x10: "electrical",
        0x20: "overload",
    }
    alert_mask = 0x80
    header = HEADER
    frame_prefix = struct.Struct("<5xH")
    address_size = 2
    reply_overhead = 11
    offset_sign = 1
    max_offset = 1024
    wraps_offset = False
    velocity_unit = VELOCITY_UNIT
    full_duty = FULL_PWM
    watchdog_settings: ClassVar = {"watchdog": round(0.1 / WATCHDOG_UNIT)}

    def encode_packet(self, packet: Packet, *, reply: bool = False) -> bytes:
        body = bytes([STATUS, packet.code] if reply else [packet.code]) + packet.data
        body = body.replace(b"\xff\xff\xfd", b"\xff\xff\xfd\xfd")  # Byte stuffing.
        content = _pack_id_and_length(packet.id, len(body) + 2) + body
        return HEADER + content + bytes(compute_crc16(content, _HEADER_CRC))

    def encode_fast_sync_reply(self, replies: list[Packet]) -> bytes:
        """Return the combined reply to a fast sync read. It has no byte stuffing, and each CRC is cumulative."""
        length = 1 + sum(len(reply.data) + 4 for reply in replies)
        frame = HEADER + _pack_id_and_length(BROADCAST_ID, length) + bytes([STATUS])
        for reply in replies:
            frame += bytes([reply.code, reply.id]) + reply.data
            frame += bytes(compute_crc16(frame))
        return frame

    def _decode_frame(self, frame: bytes, is_reply: bool) -> Packet | None:
        code_index, crc_index = 8 if is_reply else 7, len(frame) - 2
        if crc_index <= code_index or (frame[7] == STATUS) is not is_reply:
            return None
        low, high = compute_crc16(frame[4:crc_index], _HEADER_CRC)
        if low != frame[crc_index] or high != frame[crc_index + 1]:
            return None
        body = frame[code_index:crc_index].replace(b"\xff\xff\xfd\xfd", b"\xff\xff\xfd")
        return Packet(frame[4], body[0], body[1:])

    def get_limit_settings(self, table: ControlTable, max_speed: float) -> dict[str, int]:
        return {
            "watchdog": 0,  # Written first, because a servo whose watchdog has expired rejects the other writes.
            "acceleration_cap": 0,
            "speed_cap": min(math.ceil(max_speed / VELOCITY_UNIT), MAX_SPEED_CAP),
        }

    def get_position_mode_settings(self, table: ControlTable) -> dict[str, int]:
        return {"mode": 3, "drive_mode": 0}
