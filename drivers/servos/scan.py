"""Read-only discovery of servos with unknown protocol, baud rate and ids, and the initial setup of a new servo."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from drivers.serial_port import SerialPort
from drivers.servos.motors import Dynamixel, Feetech
from drivers.servos.protocol import MAX_SERVO_ID, ServoProtocol
from drivers.servos.registers import RegisterBlock
from drivers.servos.transport import BITS_PER_BYTE, EEPROM_WRITE_TIME, INITIAL_LATENCY, BusServo, BusTransport
from hal.errors import DeviceError

LISTEN_TIME = 0.1  # [s] in which a streaming sensor transmits, and a servo bus does not
# [s] beyond the transmission time: the longest return delay (0.51 ms), a USB frame (1 ms) and a margin.
REPLY_WINDOW = 0.002
MAX_REPLY_BYTES = 16


class DiscoveredServo(NamedTuple):
    """A servo that replied to a scan."""

    protocol: ServoProtocol
    baud: int
    id: int
    model_number: int

    def __str__(self) -> str:
        model = self.protocol.models.get(self.model_number)
        model_name = model.name if model else f"model {self.model_number}"
        return f"{self.protocol.name} {model_name}, id {self.id}, at {self.baud} baud"


def scan_bus(
    path: str, protocols: Sequence[ServoProtocol] = (Feetech.protocol, Dynamixel.protocol)
) -> list[DiscoveredServo]:
    """Return the servos on the port `path`, for the first protocol and baud rate at which any replies."""
    _check_port_is_idle(path, next(iter(protocols[0].baud_codes)))
    candidates = [(rank, protocol, baud) for protocol in protocols for rank, baud in enumerate(protocol.baud_codes)]
    for _, protocol, baud in sorted(candidates, key=lambda candidate: candidate[0]):
        if model_numbers := _scan_ids(path, protocol, baud):
            return [DiscoveredServo(protocol, baud, servo_id, number) for servo_id, number in model_numbers.items()]
    return []


def set_id_and_baud(path: str, discovered_servo: DiscoveredServo, new_id: int, new_baud: int) -> None:
    """Write `new_id` and `new_baud` to the only servo on the port `path`.

    Each value takes effect immediately, so they are verified together, at the end.
    """
    protocol = discovered_servo.protocol
    servo = BusServo(protocol, discovered_servo.id)
    with closing(BusTransport(protocol, path, discovered_servo.baud)) as transport:
        if transport.read_block([servo], protocol.health_block) or servo["torque"]:
            raise DeviceError(f"{servo} has its torque on or does not respond", remedy="switch its supply off and on")
        transport.write_registers({servo: protocol.unlock_settings}, protocol.health_block)
        for name, current_id, value in (
            ("id", discovered_servo.id, new_id),
            ("baud", new_id, protocol.baud_codes[new_baud]),
        ):
            transport.port.send(protocol.encode_sync_write(name, {current_id: value}))
            time.sleep(EEPROM_WRITE_TIME)
    with closing(BusTransport(protocol, path, new_baud)) as transport:
        transport.write_registers({BusServo(protocol, new_id): protocol.lock_settings}, protocol.health_block)


def _check_port_is_idle(path: str, baud: int) -> None:
    """Raise `DeviceError` if the device on `path` transmits without a request."""
    with closing(SerialPort(path, baud)) as port:
        time.sleep(INITIAL_LATENCY)
        port.receive()  # Discard any late reply to an earlier request.
        port.wait_readable(LISTEN_TIME)
        if port.receive():
            raise DeviceError(
                f"the device on {path} sends unsolicited data, so it is not a servo bus, but may be a tactile board",
                remedy="name the port of the servos' adapter",
            )


def _scan_ids(path: str, protocol: ServoProtocol, baud: int) -> dict[int, int]:
    """Return the model number of each servo that replies, by id.

    Each id has its own time slot for the reply. All input is parsed at the end, so adapter latency loses no reply.
    """
    register, received_bytes = protocol.registers["model"], b""
    with closing(SerialPort(path, baud)) as port:
        for servo_id in range(MAX_SERVO_ID + 1):
            request = protocol.encode_sync_read(RegisterBlock(register.address, register.size), [servo_id])
            port.send(request)
            time.sleep(2 * BITS_PER_BYTE * len(request) / baud + REPLY_WINDOW)
            received_bytes += port.receive()
        time.sleep(INITIAL_LATENCY)
        received_bytes += port.receive()
    replies, _ = protocol.parse_packets(received_bytes, MAX_REPLY_BYTES)
    return {reply.id: register.decode(reply.data) for reply in replies if len(reply.data) == register.size}
