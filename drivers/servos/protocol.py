"""The packet format and register layout of a servo product family. This module performs no I/O."""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, NamedTuple

import msgspec

from drivers.servos.registers import ControlTable, Register, RegisterBlock

TICKS_PER_TURN = 4096
RADIANS_PER_TICK = math.tau / TICKS_PER_TURN
MAX_SERVO_ID = 252
BROADCAST_ID = 0xFE
PING, READ, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83  # Instruction codes.
MAX_SPEED_CAP = 32767  # The largest value of the `speed_cap` register.


class Packet(msgspec.Struct, frozen=True, gc=False):
    """A decoded request or reply."""

    id: int
    code: int  # The instruction of a request, or the status byte of a reply.
    data: bytes


class ServoModel(NamedTuple):
    """The motor constants of one servo model, at the output shaft."""

    name: str
    torque_per_volt: float  # [N m / V] at stall
    speed_per_volt: float = 0.0  # [rad/s / V] at which the back-EMF equals the drive voltage
    torque_per_load: float = 0.0  # [N m] per unit of `load`, or 0 if `load` is the duty cycle in thousandths


class ServoProtocol(ABC):
    """The codec and the control table layout of one manufacturer's servos."""

    name: ClassVar[str]
    # The names of the EEPROM registers are stored in servo backups and printed with --json, so they must not change.
    registers: ClassVar[dict[str, Register]]
    models: ClassVar[dict[int, ServoModel]]  # By model number.
    baud_codes: ClassVar[dict[int, int]]  # The `baud` register's value by baud rate, with the commonest rate first.
    motion_block: ClassVar[RegisterBlock]  # Read in every cycle.
    health_block: ClassVar[RegisterBlock]  # Read periodically. It includes `motion_block` and the caps.
    verification_block: ClassVar[RegisterBlock]  # Read after a write. It adds all registers that `enable` writes.
    eeprom_block: ClassVar[RegisterBlock]
    error_flags: ClassVar[dict[int, str]]  # The meaning of each bit of the `error` register.
    alert_mask: ClassVar[int]  # The bits of a reply's status byte that indicate a set error flag.
    header: ClassVar[bytes]
    frame_prefix: ClassVar[struct.Struct]  # The start of a frame. Its one field is the number of bytes that follow it.
    address_size: ClassVar[int]  # [bytes] of an address or a length in a request
    reply_overhead: ClassVar[int]  # [bytes] of a reply besides its data
    offset_sign: ClassVar[int]  # reported position = raw position + offset_sign * offset
    max_offset: ClassVar[int]  # [ticks]
    wraps_offset: ClassVar[bool]  # Whether the firmware is known to reduce that sum modulo one turn.
    velocity_unit: ClassVar[float]  # [rad/s] per unit of the `velocity` register
    full_duty: ClassVar[int]  # The `duty_cap` that allows the full supply voltage.
    max_binding_duty: ClassVar[float] = 1.0  # The duty cycle above which a higher cap gives no more torque.
    load_sign: ClassVar[int] = 1  # The sign of `load` while the servo drives towards higher ticks.
    unlock_settings: ClassVar[dict[str, int]] = {}  # Written before an EEPROM write.
    lock_settings: ClassVar[dict[str, int]] = {}  # Written after an EEPROM write.
    watchdog_settings: ClassVar[dict[str, int]] = {}  # Written when the torque is enabled. Empty without a watchdog.

    @abstractmethod
    def encode_packet(self, packet: Packet, *, reply: bool = False) -> bytes:
        """Return the frame of a request, or with `reply` of a status packet."""

    @abstractmethod
    def _decode_frame(self, frame: bytes, is_reply: bool) -> Packet | None:
        """Return the packet in `frame`, or None if it is corrupt or its direction does not match `is_reply`."""

    @abstractmethod
    def get_limit_settings(self, table: ControlTable, max_speed: float) -> dict[str, int]:
        """Return the register values that limit the speed to `max_speed` [rad/s] and select the fastest profile."""

    @abstractmethod
    def get_position_mode_settings(self, table: ControlTable) -> dict[str, int]:
        """Return the EEPROM values that select single-turn position control."""

    def parse_packets(self, received: bytes, max_length: int, *, replies: bool = True) -> tuple[list[Packet], bytes]:
        """Return the complete packets in `received`, and the bytes at its end that may start another one.

        Noise is skipped, and so is a frame that is longer than `max_length` [bytes].
        """
        packets: list[Packet] = []
        received_size, offset = len(received), 0
        header, unpack_prefix, prefix_size = self.header, self.frame_prefix.unpack_from, self.frame_prefix.size
        while (start := received.find(header, offset)) >= 0 and start + prefix_size <= received_size:
            length = prefix_size + unpack_prefix(received, start)[0]
            if length > max_length:
                offset = start + 1
            elif (end := start + length) > received_size:
                break
            elif packet := self._decode_frame(received[start:end], replies):
                packets.append(packet)
                offset = end
            else:
                offset = start + 1
        return packets, received[start if start >= 0 else max(offset, received_size + 1 - len(header)) :]

    def _encode_address_range(self, address: int, size: int) -> bytes:
        return address.to_bytes(self.address_size, "little") + size.to_bytes(self.address_size, "little")

    def encode_sync_read(self, block: RegisterBlock, ids: Iterable[int]) -> bytes:
        """Return the request for `block` from the servos `ids`, which reply in that sequence."""
        return self.encode_packet(Packet(BROADCAST_ID, SYNC_READ, self._encode_address_range(*block) + bytes(ids)))

    def encode_sync_write(self, name: str, values: Mapping[int, int]) -> bytes:
        """Return the request that writes `values`, which are keyed by servo id, to the register `name`."""
        return self.create_sync_write_encoder(name, tuple(values))(values.values())

    def create_sync_write_encoder(self, name: str, ids: tuple[int, ...]) -> Callable[[Iterable[int]], bytes]:
        """Return a function that encodes a write of one value for each of `ids` to the register `name`.

        That function raises `OverflowError` if the register cannot hold a value.
        """
        register = self.registers[name]
        address_range = self._encode_address_range(register.address, register.size)
        pack_fields = struct.Struct(f"<{len(address_range)}s" + f"B{register.format_code}" * len(ids)).pack
        fields = [address_range, *(field for servo_id in ids for field in (servo_id, 0))]

        def encode_values(values: Iterable[int]) -> bytes:
            fields[2::2] = register.encode_sign_magnitude(values) if register.sign_mask else values
            try:
                return self.encode_packet(Packet(BROADCAST_ID, SYNC_WRITE, pack_fields(*fields)))
            except struct.error as error:
                raise register.create_overflow_error(fields[2::2]) from error

        return encode_values

    def get_model(self, table: ControlTable, supply_voltage: float) -> ServoModel:
        """Return the motor constants of the servo with this `table`, on `supply_voltage` [V]."""
        return self.models[table["model"]]

    def get_profile_settings(self, table: ControlTable) -> dict[str, int]:
        """Return the write-protected values that must be set before the fastest motion profile can be selected."""
        return {}

    def get_duty_per_error(self, table: ControlTable) -> float | None:
        """Return the position controller's gain [1/rad], or None if it is not known to limit the tracking."""
        return None

    def get_continuous_duty(self, table: ControlTable) -> float:
        """Return the duty cycle that the servo sustains indefinitely without triggering its overload protection."""
        return 1.0

    def format_error_flags(self, table: ControlTable) -> str:
        """Return the comma-separated names of the set error flags, or "" if none is set."""
        return ", ".join(description for mask, description in self.error_flags.items() if table["error"] & mask)
